//! A cache without files.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use crate::cache::policy::{self, Balance, Candidate, Contents, Forms, Loss, Need, precedence};
use crate::order::{Use, next_use, working_set};

/// By the step of the next use, which sorts as the distance to it does, and doesn't change.
type Place = (Reverse<u64>, Option<u64>, usize);

#[derive(Default)]
pub(super) struct Imagined {
    pub step: u64,
    pub used: u64,
    pub keeps_zips: bool,
    samples_per_step: u64,
    /// This epoch's uses and the next one's, sorted.
    timetable: Vec<Use>,
    held: HashMap<usize, Entry>,
    all: BTreeSet<Place>,
    raw: BTreeSet<Place>,
    balance: Balance,
}

#[derive(Clone, Copy)]
struct Entry {
    bytes: Forms,
    last_use: u64,
    place: Place,
}

impl Imagined {
    pub fn new(room: u64, samples_per_step: u64, keeps_zips: bool, largest: u64) -> Self {
        let balance = Balance { room, largest, ..Balance::default() };
        Self { balance, samples_per_step, keeps_zips, ..Self::default() }
    }

    pub fn follow(&mut self, mut timetable: Vec<Use>, sizes: &[Forms]) {
        timetable.sort_unstable();
        if self.keeps_zips {
            let wanted =
                timetable.iter().map(|span| span.shard as usize).chain(self.held.keys().copied());
            let zips: u64 =
                BTreeSet::from_iter(wanted).into_iter().map(|shard| sizes[shard].zip).sum();
            let working_set = working_set(timetable.iter(), sizes.len(), |shard| sizes[shard].raw);
            self.balance = Balance { zips, working_set, ..self.balance };
        }
        self.timetable = timetable;
        for (shard, entry) in self.held.clone() {
            self.set(shard, entry.bytes, entry.last_use);
        }
    }

    pub fn bytes(&self, shard: usize) -> Forms {
        self.held.get(&shard).map(|held| held.bytes).unwrap_or_default()
    }

    /// Notes what there is of a shard, and when it is needed next.
    pub fn set(&mut self, shard: usize, bytes: Forms, last_use: u64) {
        if let Some(old) = self.held.remove(&shard) {
            self.all.remove(&old.place);
            self.raw.remove(&old.place);
            self.used -= old.bytes.total();
            self.balance.raw -= old.bytes.raw;
        }
        if bytes.total() > 0 {
            let next =
                next_use(&self.timetable, shard, self.step).map_or(u64::MAX, |span| span.first);
            let place = precedence(next, || last_use, shard);
            self.held.insert(shard, Entry { bytes, last_use, place });
            self.all.insert(place);
            self.raw.extend((bytes.raw > 0).then_some(place));
            self.used += bytes.total();
            self.balance.raw += bytes.raw;
        }
    }

    /// Makes room for `bytes`, and tells whether the shard may come.
    pub fn admit(&mut self, bytes: u64, need: Need) -> bool {
        let excess = (self.used + bytes).saturating_sub(self.balance.room);
        self.balance.raw += bytes;
        let choice = policy::choose(self, excess, need, self.keeps_zips);
        self.balance.raw -= bytes;
        if choice.excess > 0 && need != Need::Now {
            return false;
        }
        for (shard, loss) in choice.victims {
            let Entry { bytes, last_use, .. } = self.held[&shard];
            let zip = if loss == Loss::Raw { bytes.zip } else { 0 };
            self.set(shard, Forms { raw: 0, zip }, last_use);
        }
        true
    }

    fn describe(&self, &(Reverse(next), _, shard): &Place) -> Candidate {
        let distance = match next {
            u64::MAX => next,
            _ => next.saturating_sub(self.step).saturating_mul(self.samples_per_step),
        };
        Candidate { shard, bytes: self.bytes(shard), distance }
    }

    /// Those in use count as open, and so needn't be gone through.
    fn idle<'a>(&'a self, places: &'a BTreeSet<Place>) -> impl Iterator<Item = Candidate> {
        places
            .iter()
            .map(|place| self.describe(place))
            .take_while(|candidate| candidate.distance > 0)
    }
}

impl Contents for Imagined {
    fn in_order(&self) -> impl Iterator<Item = Candidate> {
        self.idle(&self.all)
    }

    fn raw_in_order(&self) -> impl Iterator<Item = Candidate> {
        self.idle(&self.raw)
    }

    fn is_pinned(&self, _: usize, _: Loss) -> bool {
        false
    }

    fn balance(&self) -> Balance {
        self.balance
    }
}
