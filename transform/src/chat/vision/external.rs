//! A processor whose work another transform does, such as a call of transformers' in Python.

use std::sync::Arc;

use mds_format::DType;
use smallvec::SmallVec;

use super::alignment::trained_among;
use super::{Processed, Processor};
use crate::chat::{Chat, Conversation};
use crate::pack::as_integers;
use crate::{
    ArrayType, Cell, Context, Deferred, Error, INPUT_IDS, Media, Named, Numbers, Result, Transform,
};

/// An array with more bytes is made again for its batch, and doesn't wait in a lane.
const MOST_BYTES_KEPT: usize = 4096;

/// Any model's processor.
pub struct ExternalProcessor {
    /// It gets a conversation's `text`, and then the columns of images. It gives `input_ids` and the
    /// columns of `media`, and fails if the images are not as many as the placeholders.
    pub call: Arc<dyn Transform>,
    /// The token that the template prints for an image.
    pub placeholder: String,
    /// What `call` gives.
    pub media: Media,
}

struct Calling {
    call: Arc<dyn Transform>,
    placeholder: u32,
    media: Media,
}

impl Chat {
    /// Takes columns of images too, after those of the messages, and has a processor make their tokens.
    pub fn with_external(self, processor: ExternalProcessor) -> Result<Self> {
        let ExternalProcessor { call, placeholder, media } = processor;
        self.id_of(&placeholder).map(|placeholder| self.with(Calling { call, placeholder, media }))
    }
}

impl Processor for Calling {
    fn media(&self) -> &Media {
        &self.media
    }

    fn identity(&self) -> Option<String> {
        self.call.identity_of_lengths()
    }

    fn defers(&self) -> bool {
        true
    }

    fn process(
        &self,
        text: String,
        before: Conversation,
        mut columns: Named<'_>,
        context: &Context<'_, '_>,
    ) -> Result<Processed> {
        for (_, cell) in &mut columns {
            if let Cell::Deferred(array) = cell {
                *array = array.prepared()?;
            }
        }
        columns.insert(0, ("text".into(), Cell::Text(text)));
        let (mut ids, mut per_token, mut arrays) = (Vec::new(), Vec::new(), Named::new());
        for (name, cell) in self.call.apply(columns, context)? {
            let Cell::Numbers(numbers) = cell else {
                return Err(Error::Invalid(format!("the processor's {name:?} is no array")));
            };
            if name == INPUT_IDS {
                ids.extend(as_integers(&numbers)?.into_iter().map(|id| id as u32));
            } else if self.media.per_token.contains(&name) {
                per_token.push((name, as_integers(&numbers)?));
            } else if self.media.arrays.contains(&name) {
                arrays.push((name, Made::cell(numbers.into_owned(), context.is_outline)));
            } else {
                return Err(Error::Invalid(format!("the processor gave {name:?} only now")));
            }
        }
        let is_trained = trained_among(&ids, &before, self.placeholder).ok_or_else(|| {
            let cause = "the processor has changed the text between the images, so the answers can't be found among its ids";
            Error::BadRow(cause.into())
        })?;
        Ok(Processed { conversation: Conversation { ids, is_trained }, per_token, arrays })
    }
}

/// A large array that the processor has made. In outline it has no bytes.
#[derive(Clone)]
struct Made(Arc<Numbers<'static>>);

impl Made {
    fn cell(mut numbers: Numbers<'static>, is_outline: bool) -> Cell<'static> {
        if numbers.bytes.len() <= MOST_BYTES_KEPT {
            return Cell::Numbers(numbers);
        }
        if is_outline {
            numbers.bytes = Vec::new().into();
        }
        Cell::Deferred(Arc::new(Self(Arc::new(numbers))))
    }
}

impl Deferred for Made {
    fn dtype(&self) -> DType {
        self.0.dtype
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        self.0.shape.clone()
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        Ok(Arc::new(self.clone()))
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        kind.cast_from(self.0.dtype, &self.0.bytes, target)
    }
}
