//! What lets another process open a stream just as this one did.

use mds_format::{Identity, Index};
use serde::{Deserialize, Serialize};

use super::table::{ShardTable, Summary};
use super::verifier::Opener;

/// Identifies the index that a stream was opened with, which may have grown since.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexPin {
    shards: usize,
    identity: Identity,
    files: u64,
    pub(super) is_remote_known: bool,
    #[serde(default)]
    pub(super) opener: Option<Opener>,
}

impl IndexPin {
    pub(crate) fn new(index: &ShardTable, is_remote_known: bool, opener: Opener) -> Self {
        let Summary { identity, files, .. } = index.summary;
        Self { shards: index.len(), identity, files, is_remote_known, opener: Some(opener) }
    }

    /// The index without the shards that were added since, unless the others have changed.
    pub(super) fn apply_to(self, mut index: ShardTable) -> Option<ShardTable> {
        if index.len() > self.shards {
            index = ShardTable::new(Index { shards: index.whole().shards[..self.shards].into() });
        }
        let Summary { identity, files, .. } = index.summary;
        (identity.matches(self.identity) && files == self.files).then_some(index)
    }

    /// The same shards, for a stream that is opened from another remote or folder.
    pub fn moved(self) -> Self {
        Self { opener: None, ..self }
    }
}
