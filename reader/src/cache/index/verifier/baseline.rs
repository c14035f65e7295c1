//! What a store held when a stream was opened, and whether a shard is of that time.
//!
//! Without hashes, two data sets of one shape have the same index and the same sizes. Only the
//! store's versions and times tell them apart.

use std::time::{Duration, SystemTime};

use mds_store::Revision;
use serde::{Deserialize, Serialize};

use crate::key::Key;

/// How far a store's clock may be from ours. S3 refuses requests beyond this.
const CLOCK_SKEW: Duration = Duration::from_secs(15 * 60);

/// An upload whose index is older than this is taken to have ended.
const LONGEST_UPLOAD: Duration = Duration::from_secs(24 * 3600);

/// How long after its last shard a parallel upload may finish others.
const LAST_SHARDS: Duration = Duration::from_secs(2);

/// Which version of a file a store has: its ETag and its time, as far as the store tells them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileVersion {
    /// A hash of the ETag, or of what the store has in its place.
    #[serde(rename = "version")]
    pub etag: Option<u64>,
    pub modified: Option<SystemTime>,
}

impl FileVersion {
    pub fn of(revision: &Revision) -> Self {
        let etag = revision.version.as_ref().map(|version| Key::of(version).short());
        Self { etag, modified: revision.modified }
    }

    pub fn tells_nothing(self) -> bool {
        self == Self::default()
    }

    /// Whether two versions are of the same bytes, if they can tell.
    pub fn has_content_of(self, other: Self) -> Option<bool> {
        let by_version = self.etag.zip(other.etag).map(|(ours, theirs)| ours == theirs);
        by_version.or(self.modified.zip(other.modified).map(|(ours, theirs)| ours == theirs))
    }
}

/// The index's last shard, at opening. Tools that copy the index first copy this one last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum LastShard {
    NotLookedAt,
    /// The upload is still going on.
    Absent,
    Seen(FileVersion),
}

/// When a shard was stored, compared with the opening.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    Older,
    Newer,
    /// Its time doesn't tell, so the index and the last shard have to.
    Unclear,
}

/// What a store held when a stream was opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// By this machine's clock.
    pub opened_at: SystemTime,
    /// Missing where the index was given, or the remote couldn't be reached.
    pub index: Option<FileVersion>,
    pub last_shard: LastShard,
    /// The latest time that the store showed at opening, by its own clock.
    pub written_until: Option<SystemTime>,
}

impl Baseline {
    /// For a store that hasn't been looked at.
    pub fn unseen(opened_at: SystemTime) -> Self {
        Self { opened_at, index: None, last_shard: LastShard::NotLookedAt, written_until: None }
    }

    pub fn new(opened_at: SystemTime, index: FileVersion, last_shard: LastShard) -> Self {
        let last_written = match last_shard {
            LastShard::Seen(shard) => shard.modified,
            LastShard::Absent | LastShard::NotLookedAt => None,
        };
        let written_until = index.modified.max(last_written);
        Self { opened_at, index: Some(index), last_shard, written_until }
    }

    /// Whether an index is so old that its last shard would tell nothing more.
    pub fn is_settled(index: FileVersion, opened_at: SystemTime) -> bool {
        index.modified.is_some_and(|modified| modified + LONGEST_UPLOAD < opened_at)
    }

    /// The same for all that opened the same data, whenever they did.
    pub fn data_id(&self) -> u64 {
        Key::of((self.index, self.last_shard)).short()
    }

    pub(super) fn age_of(&self, shard: FileVersion) -> Age {
        let Some(modified) = shard.modified else { return Age::Unclear };
        // Strictly before, since many stores count whole seconds.
        if Some(modified) < self.written_until || modified + CLOCK_SKEW < self.opened_at {
            return Age::Older;
        }
        let is_after_opening = match self.written_until {
            // Long after the upload, so it can't be one of its last shards. The opening's own
            // second then counts as afterwards.
            Some(until) if modified > until + LAST_SHARDS && is_whole_second(modified) => {
                modified + Duration::from_secs(1) > self.opened_at
            }
            until => modified > self.opened_at && Some(modified) > until,
        };
        if is_after_opening && self.last_shard != LastShard::Absent {
            Age::Newer
        } else {
            Age::Unclear
        }
    }
}

fn is_whole_second(time: SystemTime) -> bool {
    time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|since| since.subsec_nanos() == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn stored_at(seconds: u64) -> FileVersion {
        FileVersion { etag: None, modified: Some(at(seconds)) }
    }

    #[test]
    fn a_shard_that_is_newer_than_its_index_proves_nothing() {
        let last_shard = LastShard::Seen(stored_at(9_990));
        let baseline = Baseline::new(at(10_000), stored_at(5_000), last_shard);
        let ages =
            [5_001, 9_989, 9_990, 9_999, 10_000].map(|time| baseline.age_of(stored_at(time)));
        assert_eq!(ages, [Age::Older, Age::Older, Age::Unclear, Age::Unclear, Age::Newer]);
    }

    #[test]
    fn an_unfinished_upload_may_go_on_after_opening() {
        let baseline = Baseline::new(at(10_000), stored_at(9_999), LastShard::Absent);
        assert_eq!(baseline.age_of(stored_at(20_000)), Age::Unclear);
    }

    #[test]
    fn a_store_whose_clock_is_ahead_has_not_changed_for_that() {
        let baseline = Baseline::new(at(10_000), stored_at(10_600), LastShard::NotLookedAt);
        assert_eq!(baseline.age_of(stored_at(10_500)), Age::Older);
        assert_eq!(baseline.age_of(stored_at(10_601)), Age::Newer);
    }
}
