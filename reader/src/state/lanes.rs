//! Where a run's lanes are. A place is a few numbers, and never data.

use std::sync::Arc;

use mds_transform::RowShape;
use serde::{Deserialize, Serialize};

use super::{CountedPlace, Start, StoredShape};
use crate::Result;
use crate::error::invalid;
use crate::order::{Job, LaneShare, UNREACHED, check_count};

/// How a run's lanes make their rows, and how far they have come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lanes {
    pub count: u64,
    /// The global rows so far. Unless lanes cross epochs, each epoch counts its own.
    pub rows: u64,
    /// How rows are made: the kind of lane, and then its settings.
    pub making: String,
    /// In a mixture, the same for each of its streams, in the order of their joining.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<StreamLanes>,
    pub rule: Rule,
    /// Whether each sample gives one row.
    pub is_one_to_one: bool,
    /// Whether all rows are planned from counted lengths. The lanes then have no places.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_counted: bool,
    /// Whether each lane goes on into the next epoch in its own time.
    pub crosses_epochs: bool,
    /// The rows of a lane that a bucket sorts at a time, or 1.
    pub window: u64,
    /// Each shape of packed rows, after the row from which it holds. The first is from 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<(u64, StoredShape)>,
    /// Likewise each budget, or without one each number of rows that share a shape.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub group_sizes: Vec<(u64, u64)>,
    /// The epoch and the row at which all lanes began.
    pub origin: (u64, u64),
    /// The latest places of one rank's lanes, or of all. After a skip, they lie before `rows`.
    pub own: Arc<Snapshot>,
    /// The latest that were gathered from all ranks, unless `own` has all lanes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gathered: Option<Arc<Snapshot>>,
}

/// How the rows of one of a mixture's streams are made. That is decided when it joins the run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StreamLanes {
    pub making: String,
    /// Whether its rows are planned from counted lengths.
    pub is_counted: bool,
}

/// How lanes deal and sort. A run keeps its rule, since a change would lose or repeat samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rule {
    /// That of format 2. A lane has the same places in each epoch, and a bucket's window crosses epochs.
    Fixed,
    /// Lanes [change places](Lanes::rotates_in) each epoch, and a bucket's window ends with its epoch.
    Rotating,
}

/// Where some lanes are before one global row.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub rows: u64,
    /// Each lane that it has, with the rows that its bucket has given of its window. Sorted.
    pub lanes: Vec<(u64, u64)>,
    /// Sorted. A stream that a lane hasn't read has none. Under a bucket, they are of its window's start.
    pub places: Vec<Place>,
    /// How far these lanes have read: the epochs begun, or each of a mixture's streams' draws.
    pub reach: Vec<u64>,
    /// Under a bucket, they too are of its window's start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted: Vec<CountedPlace>,
    /// Sorted. Only where batches are of one shape, or within a budget.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Marks>,
}

/// A lane, a stream, and a bit for each row from its [`Place`] on, set if a batch has taken it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Marks(pub u64, pub u64, pub Vec<u64>);

/// Where one lane is in its samples, or in those of one of a mixture's streams.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[u64; 7]", into = "[u64; 7]")]
pub(crate) struct Place {
    pub lane: u64,
    pub stream: u64,
    pub epoch: u64,
    /// Among the lane's own in that epoch, the first that isn't used up. In a mixture's stream,
    /// they are numbered on through its epochs.
    pub sample: u64,
    /// The first of that sample's rows that isn't used up.
    pub row: u64,
    /// That row's tokens that have been packed.
    pub offset: u64,
    /// A bit for each row from that one on, set if `best_fit` has used it up.
    pub taken: u64,
}

impl From<[u64; 7]> for Place {
    fn from([lane, stream, epoch, sample, row, offset, taken]: [u64; 7]) -> Self {
        Self { lane, stream, epoch, sample, row, offset, taken }
    }
}

impl From<Place> for [u64; 7] {
    fn from(Place { lane, stream, epoch, sample, row, offset, taken }: Place) -> Self {
        [lane, stream, epoch, sample, row, offset, taken]
    }
}

impl Place {
    fn track(&self) -> (u64, u64) {
        (self.lane, self.stream)
    }
}

impl Snapshot {
    pub fn has(&self, share: LaneShare) -> bool {
        share.lanes().all(|lane| self.given_by(lane).is_some())
    }

    /// The rows that a lane has given of its window. `None` if this lacks the lane.
    pub fn given_by(&self, lane: u64) -> Option<u64> {
        let found = self.lanes.binary_search_by_key(&lane, |&(lane, _)| lane);
        found.ok().map(|at| self.lanes[at].1)
    }

    pub fn places_of(&self, lane: u64) -> &[Place] {
        let [first, end] =
            [lane, lane + 1].map(|it| self.places.partition_point(|own| own.lane < it));
        &self.places[first..end]
    }

    pub fn marks_of(&self, lane: u64) -> &[Marks] {
        let [first, end] = [lane, lane + 1].map(|it| self.marks.partition_point(|own| own.0 < it));
        &self.marks[first..end]
    }

    pub fn set_marks(&mut self, marks: Marks) {
        match self.marks.binary_search_by_key(&(marks.0, marks.1), |own| (own.0, own.1)) {
            Ok(at) => self.marks[at] = marks,
            Err(at) => self.marks.insert(at, marks),
        }
    }

    /// The part that is of some lanes.
    pub fn of_share(&self, share: LaneShare) -> Self {
        let has = |lane: u64| lane % share.stride == share.first;
        Self {
            rows: self.rows,
            lanes: self.lanes.iter().copied().filter(|&(lane, _)| has(lane)).collect(),
            places: self.places.iter().copied().filter(|place| has(place.lane)).collect(),
            reach: self.reach.clone(),
            counted: self.counted.clone(),
            marks: self.marks.iter().filter(|marks| has(marks.0)).cloned().collect(),
        }
    }

    pub fn move_to(&mut self, place: Place) {
        match self.places.binary_search_by_key(&place.track(), Place::track) {
            Ok(at) => self.places[at] = place,
            Err(at) => self.places.insert(at, place),
        }
    }

    pub fn reach_at_least(&mut self, stream: usize, reach: u64) {
        if self.reach.len() <= stream {
            self.reach.resize(stream + 1, 0);
        }
        self.reach[stream] = self.reach[stream].max(reach);
    }

    fn is_sound(&self, count: u64) -> bool {
        let is_sound_place = |place: &Place| {
            self.given_by(place.lane).is_some()
                && place.sample < UNREACHED / count
                && <[u64; 7]>::from(*place).iter().all(|&number| number < UNREACHED)
        };
        self.rows < UNREACHED
            && self.lanes.is_sorted_by(|one, next| one.0 < next.0)
            && self.lanes.iter().all(|&(lane, given)| lane < count && given < UNREACHED)
            && self.places.is_sorted_by(|one, next| one.track() < next.track())
            && self.places.iter().all(is_sound_place)
            && self.marks.is_sorted_by(|one, next| (one.0, one.1) < (next.0, next.1))
            && self.counted.iter().all(CountedPlace::is_sound)
            && self.reach.iter().all(|&reach| reach < UNREACHED)
    }
}

impl Lanes {
    pub fn all(&self) -> LaneShare {
        LaneShare::all(self.count)
    }

    /// Whether an epoch's rows follow from its size, and all lanes end it together.
    pub fn has_plain_epochs(&self) -> bool {
        self.is_one_to_one && !self.crosses_epochs
    }

    /// Whether a job's mixture picks the stream of each row, and not of each sample.
    pub fn counts_rows_in(&self, job: &Job) -> bool {
        job.has_mixture() && !self.is_one_to_one
    }

    /// Whether lanes change places with each epoch. Otherwise one would stay ahead for ever: without a
    /// shuffle by its shorter documents, and with a row for each sample by having one sample fewer.
    pub fn rotates_in(&self, job: &Job) -> bool {
        self.rule == Rule::Rotating
            && self.crosses_epochs
            && (self.is_one_to_one || !job.settings().shuffle)
    }

    /// The latest snapshot that has these lanes, and isn't beyond a row.
    pub fn latest_with(&self, share: LaneShare, row: u64) -> Option<&Arc<Snapshot>> {
        let mut snapshots = [&self.own].into_iter().chain(&self.gathered);
        snapshots.find(|snapshot| snapshot.rows <= row && snapshot.has(share))
    }

    /// The same lanes, some of which have come to other places.
    pub fn at(&self, own: Arc<Snapshot>) -> Self {
        let gathered = self.latest_with(self.all(), own.rows).filter(|_| !own.has(self.all()));
        Self { rows: own.rows, gathered: gathered.cloned(), own, ..self.clone() }
    }

    /// The global rows that have been made, which a bucket does a window at a time.
    pub fn rows_read(&self) -> u64 {
        match self.window {
            1 => self.rows,
            window => self.rows.next_multiple_of(window * self.count),
        }
    }

    /// The first row of the window that a row is in.
    pub fn window_start(&self, row: u64) -> u64 {
        if self.window == 1 { row } else { row - row % (self.window * self.count) }
    }

    /// The epoch by which the history counts its rows.
    pub fn epoch_in(&self, start: &Start) -> u64 {
        if self.crosses_epochs { self.origin.0 } else { start.epoch }
    }

    /// The first row after this one from which rows have another shape or size, or other samples are excluded.
    pub fn next_change(&self, start: &Start, row: u64) -> u64 {
        let unit = if self.window == 1 { 1 } else { self.window * self.count };
        let exclusions = start.history.exclusions.positions_in(self.epoch_in(start));
        let rows = exclusions.map(|it| it.next_multiple_of(unit));
        let rows = rows.chain(self.shapes.iter().map(|&(first, _)| first));
        let rows = rows.chain(self.group_sizes.iter().map(|&(first, _)| first));
        rows.filter(|&first| first > row).min().unwrap_or(u64::MAX)
    }

    pub fn shape_at(&self, row: u64) -> Option<RowShape> {
        self.shapes.iter().rfind(|(first, _)| *first <= row).and_then(|&(_, shape)| shape.0)
    }

    /// 0 unless batches have one shape or a budget.
    pub fn group_size_at(&self, row: u64) -> u64 {
        self.group_sizes.iter().rfind(|(first, _)| *first <= row).map_or(0, |&(_, size)| size)
    }

    /// The lanes of several ranks' states together.
    pub(super) fn merge<'a>(first: &Self, all: impl Iterator<Item = &'a Self>) -> Result<Self> {
        let mut own = Snapshot {
            rows: first.own.rows,
            counted: first.own.counted.clone(),
            ..Snapshot::default()
        };
        let alone = |lanes: &Self| Self { own: Arc::default(), gathered: None, ..lanes.clone() };
        for other in all {
            if alone(other) != alone(first)
                || (other.own.rows, &other.own.counted) != (own.rows, &own.counted)
            {
                return Err(not_of_one_step());
            }
            own.lanes.extend(&other.own.lanes);
            own.places.extend(&other.own.places);
            own.marks.extend_from_slice(&other.own.marks);
            for (stream, &reach) in other.own.reach.iter().enumerate() {
                own.reach_at_least(stream, reach);
            }
        }
        own.lanes.sort_unstable();
        own.lanes.dedup();
        own.places.sort_unstable();
        own.places.dedup();
        own.marks.sort_unstable();
        own.marks.dedup();
        if !own.is_sound(first.count) {
            return Err(not_of_one_step());
        }
        Ok(Self { rows: first.rows, ..first.at(own.into()) })
    }

    /// Refuses lanes from a state, on which arithmetic could fail.
    pub(super) fn check(&self) -> Result<()> {
        check_count("lanes", self.count, 20)?;
        let snapshots = || [&self.own].into_iter().chain(&self.gathered);
        let is_sound = [self.rows, self.origin.0, self.origin.1].iter().all(|&n| n < UNREACHED)
            && (1..=1 << 16).contains(&self.window)
            && self.shapes.first().is_none_or(|&(row, _)| row == 0)
            && self.shapes.iter().all(|(_, shape)| shape.0.is_some())
            && self.group_sizes.first().is_none_or(|&(row, _)| row == 0)
            && self.group_sizes.iter().all(|(_, size)| (1..1 << 32).contains(size))
            && snapshots().all(|snapshot| snapshot.is_sound(self.count));
        if is_sound { Ok(()) } else { Err(invalid!("the state's lanes are damaged")) }
    }
}

impl Start {
    /// Whether its lanes have nothing left of an epoch of so many samples, as far as it tells.
    pub(super) fn have_ended(&self, lanes: &Lanes, epoch_size: u64) -> bool {
        let plan = self.history.plans_of(self.epoch).last();
        match () {
            _ if lanes.crosses_epochs => false,
            _ if lanes.is_counted => plan.is_some_and(|plan| lanes.rows >= plan.end),
            _ if lanes.is_one_to_one => lanes.rows >= epoch_size,
            _ => lanes.own.places.iter().all(|place| place.epoch > self.epoch),
        }
    }
}

pub(super) fn not_of_one_step() -> crate::Error {
    invalid!("the states are not all of one run at one step")
}
