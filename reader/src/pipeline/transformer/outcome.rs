//! What a sample has become.

use std::sync::Arc;

use mds_transform::{Document, Head, Row};
use smallvec::SmallVec;

use crate::pipeline::overlong::Fitting;
use crate::{Error, Result};

/// What a sample's first transforms gave, if they have run ahead.
pub(in crate::pipeline) type Begun<'a> = Option<Result<Head<'a>>>;

/// A sample's row, or that of the one which stands in for it.
pub(in crate::pipeline) struct RowOfBatch<'a> {
    pub id: u64,
    pub row: Row<'a>,
    /// Why it is another's.
    pub loss: Option<Loss>,
}

/// What a lane gets of one sample.
pub(crate) struct Outcome {
    pub rows: SmallVec<[Item; 1]>,
    pub loss: Option<Loss>,
    pub fitting: Fitting,
}

/// Why a sample gave no row of its own.
pub(crate) enum Loss {
    Where,
    Excluded,
    Transform,
    Bad(Box<Error>),
}

/// One row, as a lane takes it. It is small, since the one thread that runs lanes moves it about.
#[derive(Clone)]
pub(crate) enum Item {
    Document(Arc<Document>),
    Row {
        id: u64,
        row: Box<Row<'static>>,
        length: u64,
        /// A hash of the axes in which a bucket's rows must agree. It is never 0.
        shape: u32,
        stream: usize,
        is_padding: bool,
    },
}

impl Item {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Document(document) if document.is_empty())
    }

    /// Its tokens, or the length by which a bucket sorts it.
    pub fn length(&self) -> u64 {
        match self {
            Self::Document(document) => document.len() as u64,
            Self::Row { length, .. } => *length,
        }
    }

    pub fn into_document(self) -> Option<Arc<Document>> {
        if let Self::Document(document) = self { Some(document) } else { None }
    }
}
