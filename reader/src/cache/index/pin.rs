//! What lets another process open a stream just as this one did.

use mds_format::Index;
use serde::{Deserialize, Serialize};

use super::identity::Opener;
use super::table::ShardTable;

/// Identifies the index that a stream was opened with, which may have grown since.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexPin {
    shards: usize,
    digest: u64,
    pub(super) is_remote_known: bool,
    #[serde(default)]
    pub(super) opener: Option<Opener>,
}

impl IndexPin {
    pub(crate) fn new(index: &ShardTable, is_remote_known: bool, opener: Opener) -> Self {
        let digest = index.summary.digest;
        Self { shards: index.len(), digest, is_remote_known, opener: Some(opener) }
    }

    /// The index without the shards that were added since, unless the others have changed.
    pub(super) fn apply_to(self, mut index: ShardTable) -> Option<ShardTable> {
        if index.len() > self.shards {
            index = ShardTable::new(Index { shards: index.whole().shards[..self.shards].into() });
        }
        (index.summary.digest == self.digest).then_some(index)
    }

    /// The same shards, for a stream that is opened from another remote or folder.
    pub fn moved(self) -> Self {
        Self { opener: None, ..self }
    }
}
