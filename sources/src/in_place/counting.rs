//! What counting a corpus works with, and comes to.

use std::path::PathBuf;

use mds_format::About;
use mds_store::Cancel;

use super::catalog::ListedColumn;
use crate::formats::Memo;

/// The surroundings of a count.
#[derive(Clone)]
pub struct Counting<'a> {
    pub memo: &'a dyn Memo,
    /// Hears now and then of so many more stored bytes that are counted, and of how many in all.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
    /// The real path of a folder that is no part of the corpus, even if it lies within.
    pub cache: Option<PathBuf>,
    pub cancel: &'a Cancel,
}

/// What a count found, beside the pieces that it has put into the parts.
pub(super) struct Found {
    pub columns: Vec<ListedColumn>,
    /// By key.
    pub about: About,
}
