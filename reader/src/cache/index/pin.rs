//! What lets another process open a stream just as this one did.

use mds_format::{Index, ShardEntry};
use serde::{Deserialize, Serialize};

use super::identity::Opener;
use crate::key::Key;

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
    pub(crate) fn new(index: &Index, is_remote_known: bool, opener: Opener) -> Self {
        let digest = digest(&index.shards);
        Self { shards: index.shards.len(), digest, is_remote_known, opener: Some(opener) }
    }

    /// The index without the shards that were added since, unless the others have changed.
    pub(super) fn apply_to(self, mut index: Index) -> Option<Index> {
        index.shards.truncate(self.shards);
        (digest(&index.shards) == self.digest).then_some(index)
    }

    /// The same shards, for a stream that is opened from another remote or folder.
    pub fn moved(self) -> Self {
        Self { opener: None, ..self }
    }
}

fn digest(shards: &[ShardEntry]) -> u64 {
    shards.iter().fold(0, |digest, entry| Key::of((digest, entry.samples, &entry.raw_data)).short())
}
