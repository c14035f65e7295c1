//! The eviction policy, apart from any file. The cache and its forecast both go by it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mds_format::{ShardEntry, ShardPart};

use crate::options::DEFAULT_FETCHES;

/// How urgent a request for room is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// A reader is waiting. Any shard that isn't open may go, and failing that the limit is exceeded.
    Now,
    /// The shard is needed this many samples from now. Only shards needed well after it may go.
    Ahead(u64),
}

/// The bytes of a shard's two forms.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Forms {
    pub raw: u64,
    pub zip: u64,
}

impl Forms {
    /// The bytes of a shard's files.
    pub fn of(entry: &ShardEntry) -> Self {
        let of_part = |part: ShardPart<'_>| Self {
            raw: part.raw.bytes,
            zip: part.zip.map_or(0, |zip| zip.bytes),
        };
        entry.parts().map(of_part).fold(Self::default(), Self::plus)
    }

    pub fn total(self) -> u64 {
        self.raw.saturating_add(self.zip)
    }

    pub fn plus(self, other: Self) -> Self {
        Self { raw: self.raw.saturating_add(other.raw), zip: self.zip.saturating_add(other.zip) }
    }
}

/// What a cache could free of a shard.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub shard: usize,
    pub bytes: Forms,
    /// Samples until its next use: 0 while it is in use, `u64::MAX` if none is planned.
    pub distance: u64,
}

/// What a shard loses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Loss {
    Raw,
    All,
}

/// Sorts shards in the order of their going: the furthest next use first, and where that tells
/// nothing, the one that was used longest ago.
pub(crate) fn precedence<T: Ord>(
    distance: u64,
    last_use: impl FnOnce() -> T,
    shard: usize,
) -> (Reverse<u64>, Option<T>, usize) {
    (Reverse(distance), (distance == 0 || distance == u64::MAX).then(last_use), shard)
}

/// A cache's contents.
pub(crate) trait Contents {
    /// All shards, by [`precedence`].
    fn in_order(&self) -> impl Iterator<Item = Candidate>;

    /// Those of them that have a raw form.
    fn raw_in_order(&self) -> impl Iterator<Item = Candidate> {
        self.in_order().filter(|candidate| candidate.bytes.raw > 0)
    }

    /// Whether a shard can't lose this just now.
    fn is_pinned(&self, shard: usize, loss: Loss) -> bool;

    /// Only asked of a compressed cache.
    fn balance(&self) -> Balance {
        Balance::default()
    }
}

/// What decides between raw and compressed forms, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Balance {
    /// The limit, less the indexes.
    pub room: u64,
    /// The compressed forms of all shards that are here or will be wanted.
    pub zips: u64,
    /// The most raw bytes in use at one time.
    pub working_set: u64,
    /// The raw forms that are here or on their way.
    pub raw: u64,
    /// The largest shard.
    pub largest: u64,
}

impl Balance {
    /// How much room raw forms may take from compressed ones, by being fetched early. None where
    /// all compressed ones fit; otherwise enough to keep the network busy, and no more.
    fn raw_allowance(self) -> u64 {
        if self.zips.saturating_add(self.working_set) <= self.room {
            return 0;
        }
        let ahead = self.working_set.max(self.largest.saturating_mul(DEFAULT_FETCHES));
        self.working_set.saturating_add(ahead)
    }
}

/// The shards that make way.
#[derive(Default)]
pub(crate) struct Choice {
    pub victims: BTreeMap<usize, Loss>,
    /// The bytes that are still too many.
    pub excess: u64,
    /// Whether one of them is in use.
    pub is_thrashing: bool,
}

/// Frees `excess` bytes, as far as `need` allows. With `keeps_zips`, raw forms go first.
pub(crate) fn choose(
    contents: &impl Contents,
    excess: u64,
    need: Need,
    keeps_zips: bool,
) -> Choice {
    let least_distance = match need {
        Need::Now => 0,
        // Fetching early at the cost of a shard that is needed soon after gains no time, and adds a fetch.
        Need::Ahead(ahead) => ahead.saturating_mul(3).saturating_add(1),
    };
    let mut choice = Choice { excess, ..Choice::default() };
    if keeps_zips && excess > 0 {
        choice.take(contents, contents.raw_in_order(), Loss::Raw, least_distance.max(1));
        if choice.excess == 0 {
            return choice;
        }
        let balance = contents.balance();
        let raw_left = balance.raw.saturating_sub(excess - choice.excess);
        match need {
            Need::Ahead(_) if raw_left > balance.raw_allowance() => return choice,
            Need::Now if balance.raw_allowance() == 0 => {
                choice.take(contents, contents.raw_in_order(), Loss::Raw, 0);
            }
            _ => {}
        }
    }
    choice.take(contents, contents.in_order(), Loss::All, least_distance);
    choice
}

impl Choice {
    fn take(
        &mut self,
        contents: &impl Contents,
        in_order: impl Iterator<Item = Candidate>,
        loss: Loss,
        least_distance: u64,
    ) {
        for Candidate { shard, bytes, distance } in in_order {
            if self.excess == 0 || distance < least_distance {
                return;
            }
            let raw = if self.victims.contains_key(&shard) { 0 } else { bytes.raw };
            let freed = raw + if loss == Loss::All { bytes.zip } else { 0 };
            if freed > 0 && !contents.is_pinned(shard, loss) {
                self.victims.insert(shard, loss);
                self.is_thrashing |= distance == 0;
                self.excess = self.excess.saturating_sub(freed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shards 0 to 3, of 10 bytes and 2 compressed, each needed before the last. Shard 3 is open.
    struct Four(bool);

    impl Contents for Four {
        fn in_order(&self) -> impl Iterator<Item = Candidate> {
            let bytes = Forms { raw: 10, zip: 2 };
            (0..).zip([900, 100, 0, 0]).map(move |(shard, distance)| Candidate {
                shard,
                bytes,
                distance,
            })
        }

        fn is_pinned(&self, shard: usize, _: Loss) -> bool {
            shard == 3
        }

        fn balance(&self) -> Balance {
            Balance {
                room: 48,
                zips: if self.0 { 10 } else { 99 },
                working_set: 30,
                raw: 50,
                largest: 12,
            }
        }
    }

    #[test]
    fn raw_forms_go_before_any_compressed_one() {
        use Loss::*;
        let losses = |has_room, excess, need| {
            let choice = choose(&Four(has_room), excess, need, true);
            (Vec::from_iter(choice.victims.into_values()), choice.excess)
        };
        assert_eq!(losses(true, 11, Need::Now), (vec![Raw, Raw], 0));
        assert_eq!(losses(true, 21, Need::Now), (vec![Raw, Raw, Raw], 0));
        assert_eq!(losses(false, 21, Need::Now), (vec![All, Raw], 0));
        assert_eq!(losses(true, 11, Need::Ahead(50)), (vec![Raw], 1));
        assert_eq!(losses(false, 11, Need::Ahead(50)), (vec![All], 0));
        assert_eq!(losses(true, 40, Need::Now), (vec![All, All, All], 4));
    }
}
