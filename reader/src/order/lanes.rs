//! Lanes: what makes packed and bucketed batches the same on any number of ranks.
//!
//! Lane `l` of `n` reads the places `l`, `l + n`, ... of each epoch's canonical order, and makes rows
//! of those samples alone. Global row `r` is the next of lane `r % n`. A rank takes the rows whose
//! number is its own place in the cluster, modulo the ranks, as it does with samples. So its lanes
//! read the shards that its node would read anyway.

use serde::{Deserialize, Serialize};

use super::schedule::gcd;
use super::settings::check_count;
use super::{Job, Start, World};
use crate::Result;
use crate::error::invalid;

/// No run counts this far, and JSON holds all smaller numbers exactly.
pub(super) const UNREACHED: u64 = 1 << 53;

/// Where some lanes of a run are: one rank's, or all.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lanes {
    pub(crate) count: u64,
    /// The global rows so far.
    pub(crate) rows: u64,
    /// The nodes, and the ranks on each, among which the lanes were shared.
    pub(crate) cluster: [u64; 2],
    /// How rows are made: `pack` or `bucket`, and then settings.
    pub(crate) making: String,
    /// Sorted by lane.
    pub(crate) places: Vec<LanePlace>,
    /// Under a mixture, where each lane is in each stream that it has read. Sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) in_streams: Vec<StreamPlace>,
}

/// Where one lane is in one member of a mixture. The rest is as in a [`LanePlace`], but documents
/// are numbered on through the stream's epochs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[u64; 5]", into = "[u64; 5]")]
pub(crate) struct StreamPlace {
    pub lane: u64,
    pub member: u64,
    pub document: u64,
    pub offset: u64,
    pub taken: u64,
}

impl From<[u64; 5]> for StreamPlace {
    fn from([lane, member, document, offset, taken]: [u64; 5]) -> Self {
        Self { lane, member, document, offset, taken }
    }
}

impl From<StreamPlace> for [u64; 5] {
    fn from(place: StreamPlace) -> Self {
        [place.lane, place.member, place.document, place.offset, place.taken]
    }
}

impl StreamPlace {
    fn owner(&self) -> (u64, u64) {
        (self.lane, self.member)
    }
}

/// Where one lane is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[u64; 5]", into = "[u64; 5]")]
pub(crate) struct LanePlace {
    pub lane: u64,
    pub epoch: u64,
    /// Among the lane's own in that epoch, the first that isn't used up.
    pub document: u64,
    /// In packing, that document's tokens in earlier rows. In a bucket, the rows since it began.
    pub offset: u64,
    /// A bit for each document from that one on, set if `best_fit` has used it up.
    pub taken: u64,
}

impl From<[u64; 5]> for LanePlace {
    fn from([lane, epoch, document, offset, taken]: [u64; 5]) -> Self {
        Self { lane, epoch, document, offset, taken }
    }
}

impl From<LanePlace> for [u64; 5] {
    fn from(place: LanePlace) -> Self {
        [place.lane, place.epoch, place.document, place.offset, place.taken]
    }
}

/// The lanes that one of some ranks, or of some nodes, reads.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LaneShare {
    /// The number of all lanes.
    pub count: u64,
    pub first: u64,
    pub stride: u64,
}

impl LaneShare {
    pub fn of(world: World, count: u64) -> Self {
        let stride = gcd(world.size(), count);
        Self { count, first: world.place() % stride, stride }
    }

    pub fn len(self) -> usize {
        (self.count / self.stride) as usize
    }

    pub fn lanes(self) -> impl Iterator<Item = u64> {
        (self.first..self.count).step_by(self.stride as usize)
    }

    /// Which of these lanes makes a global row.
    pub fn index_of(self, row: u64) -> usize {
        (row % self.count / self.stride) as usize
    }

    /// The first global row from `row` on that one of these lanes makes.
    pub fn next_row(self, row: u64) -> u64 {
        row + (self.first + self.stride - row % self.stride) % self.stride
    }

    /// How many of the first `places` of the canonical order are a lane's.
    pub fn documents_among(self, lane: u64, places: u64) -> u64 {
        places.saturating_sub(lane).div_ceil(self.count)
    }
}

impl Lanes {
    /// The lanes of several ranks' states together.
    pub(super) fn merge<'a>(first: &Self, all: impl Iterator<Item = &'a Self>) -> Result<Self> {
        let mut places = Vec::new();
        let mut in_streams = Vec::new();
        for other in all {
            if (other.count, other.rows, &other.making) != (first.count, first.rows, &first.making)
            {
                return Err(not_of_one_step());
            }
            places.extend(&other.places);
            in_streams.extend(&other.in_streams);
        }
        places.sort_unstable();
        places.dedup();
        in_streams.sort_unstable();
        in_streams.dedup();
        let merged = Self { places, in_streams, ..first.clone() };
        if merged.has_each_place_once() { Ok(merged) } else { Err(not_of_one_step()) }
    }

    fn has_each_place_once(&self) -> bool {
        self.places.is_sorted_by(|one, next| one.lane < next.lane)
            && self.in_streams.is_sorted_by(|one, next| one.owner() < next.owner())
    }

    /// Notes where a lane has come to in a stream.
    pub(crate) fn move_in_stream(&mut self, place: StreamPlace) {
        match self.in_streams.binary_search_by_key(&place.owner(), StreamPlace::owner) {
            Ok(at) => self.in_streams[at] = place,
            Err(at) => self.in_streams.insert(at, place),
        }
    }

    /// The last of a member's draws that any lane has begun.
    pub(super) fn latest_draw(&self, member: usize) -> Result<Option<u64>> {
        if (self.places.len() as u64) < self.count {
            return Err(invalid!(
                "a stream has grown, and all ranks must agree on the epoch that gets its new shards: pass a list of all ranks' states, or save with `all_ranks=True`"
            ));
        }
        let own = self.in_streams.iter().filter(|place| place.member == member as u64);
        let latest = own.filter_map(|place| {
            let begun = place.taken | u64::from(place.offset > 0);
            let documents =
                place.document + begun.checked_ilog2().map_or(0, |last| u64::from(last) + 1);
            Some(documents.checked_sub(1)? * self.count + place.lane)
        });
        Ok(latest.max())
    }

    /// Refuses a state that is damaged, or that lacks lanes which the ranks of `world` need.
    pub(super) fn check(&self, world: World) -> Result<()> {
        check_count("lanes", self.count, 20)?;
        let is_sound = self.rows < UNREACHED
            && self.has_each_place_once()
            && self
                .in_streams
                .iter()
                .all(|place| place.lane < self.count && place.document < UNREACHED / self.count)
            && self.places.iter().all(|&place| {
                place.lane < self.count && <[u64; 5]>::from(place).iter().all(|&n| n < UNREACHED)
            });
        if !is_sound {
            return Err(invalid!("the state's `lanes` are damaged"));
        }
        let is_whole = self.places.len() as u64 == self.count;
        // Some ranks of another cluster might find their lanes here, and then wait for the others.
        let is_own = self.cluster == world.shape()
            && LaneShare::of(world, self.count).lanes().all(|lane| self.place_of(lane).is_some());
        if is_whole || is_own {
            return Ok(());
        }
        let [nodes, ranks_per_node] = self.cluster;
        Err(invalid!(
            "the state has {} of {} lanes, as saved on {nodes} x {ranks_per_node} ranks, and this is rank {} of {} x {}. Each rank's state has its own lanes: pass them all, as a list of all ranks' states",
            self.places.len(),
            self.count,
            world.rank,
            world.nodes,
            world.ranks_per_node
        ))
    }

    fn place_of(&self, lane: u64) -> Option<LanePlace> {
        let found = self.places.binary_search_by_key(&lane, |place| place.lane);
        found.ok().map(|at| self.places[at])
    }

    /// Whether none has anything left of an epoch.
    pub(crate) fn have_ended(&self, epoch: u64) -> bool {
        self.places.iter().all(|place| place.epoch > epoch)
    }
}

pub(super) fn not_of_one_step() -> crate::Error {
    invalid!("the states are not all of one run at one step")
}

impl Job {
    /// The rank's lanes at `start`, and a notice for the user. `wanted` is their number, if the
    /// user chose it.
    pub(crate) fn lanes_at(
        &self,
        start: &Start,
        wanted: Option<u64>,
        making: String,
    ) -> Result<(Lanes, Option<String>)> {
        let global_batch = self.global_batch_size();
        let count = wanted.or(start.lane_count).unwrap_or(global_batch);
        check_count("lanes", count, 20)?;
        if let Some(saved) = start.lanes.as_ref().filter(|saved| saved.count != count) {
            return Err(invalid!(
                "the state has {} lanes, so `lanes` can't be {count}",
                saved.count
            ));
        }
        // Otherwise most of each rank's work would be other ranks' rows.
        if !count.is_multiple_of(self.world.size()) && !global_batch.is_multiple_of(count) {
            return Err(invalid!(
                "{count} lanes can't be shared by {} ranks with a global batch of {global_batch}: choose a global batch that divides the lanes, or is a multiple of them",
                self.world.size()
            ));
        }
        let share = LaneShare::of(self.world, count);
        let cluster = self.world.shape();
        let Some(saved) = &start.lanes else {
            if self.has_mixture() && start.is_resumed && self.mixture_position(start)? > 0 {
                return Err(invalid!(
                    "with `pack` a mixture's positions count rows, so it can't go on from a state that counts samples"
                ));
            }
            if self.has_mixture() && start.epoch > 0 && !start.is_counted {
                return Err(invalid!(
                    "with `pack` a mixture is one run of rows, so epoch {} would repeat them all. For more rows, raise `steps`",
                    start.epoch
                ));
            }
            // A checkpoint of plain batches is at one place in the order for all lanes.
            let size = self.mix_at(start)?.epoch_size();
            let rows = if start.is_spent { size } else { start.sample_in_epoch.min(size) };
            let places = share.lanes().map(|lane| {
                let document = share.documents_among(lane, rows);
                LanePlace { lane, epoch: start.epoch, document, ..LanePlace::default() }
            });
            let places = places.collect();
            return Ok((
                Lanes { count, rows, cluster, making, places, in_streams: Vec::new() },
                None,
            ));
        };
        saved.check(self.world)?;
        let notice = compare_making(&saved.making, &making, start.is_lenient)?;
        let places = share.lanes().filter_map(|lane| saved.place_of(lane)).collect();
        let in_streams =
            saved.in_streams.iter().filter(|place| place.lane % share.stride == share.first);
        let in_streams = in_streams.copied().collect();
        Ok((Lanes { count, rows: saved.rows, cluster, making, places, in_streams }, notice))
    }

    /// The job of one rank that makes all ranks' rows, and the latest start from which it can reach
    /// a step. It takes no part in the run.
    pub(crate) fn for_replay(&self, run: &Start, epoch: u64, step: u64) -> Result<(Self, Start)> {
        let (job, run) = self.aside(run.for_lanes())?;
        let global_batch = self.global_batch_size();
        let is_before = |lanes: &Lanes| lanes.rows <= step.saturating_mul(global_batch);
        let has_all = |lanes: &Lanes| lanes.places.len() as u64 == lanes.count;
        if run.lanes.as_ref().is_some_and(|lanes| is_before(lanes) && !has_all(lanes)) {
            log::warn!(
                "the state has one rank's lanes only, so rows are made again from the run's beginning: all ranks' states would save that"
            );
        }
        // Without `steps`, rows are counted in each epoch anew.
        let first_epoch = if run.step.is_some() { 0 } else { run.epoch };
        let start = match run.lanes.as_ref().is_some_and(|lanes| is_before(lanes) && has_all(lanes))
            && epoch == first_epoch
        {
            true => run.clone(),
            false => run.moved_to(epoch),
        };
        let mut settings = job.settings.clone();
        settings.num_canonical_nodes = Some(self.epoch(&run).canonical_nodes);
        settings.batch_size = global_batch;
        Ok((Self { settings, world: World::ALONE, ranks_on_node: 1, ..job }, start))
    }

    /// The job whose step `n` has document `n` of each of some lanes. Its shuffle is this one's.
    pub(crate) fn of_lanes(&self, start: &Start, share: LaneShare) -> Self {
        let mut settings = self.settings.clone();
        settings.num_canonical_nodes = Some(self.epoch(start).canonical_nodes);
        settings.batch_size = share.len() as u64;
        let world = World { nodes: 1, ranks_per_node: share.stride, rank: share.first };
        Self { settings, world, is_padded: false, ..self.clone() }
    }
}

fn compare_making(then: &str, now: &str, is_lenient: bool) -> Result<Option<String>> {
    if then == now {
        return Ok(None);
    }
    let change = format!("the state's rows were made by {then:?}, and these would be by {now:?}");
    if then.split(' ').next() != now.split(' ').next() {
        return Err(invalid!("{change}"));
    }
    let cost = "With other `transforms`, `pad` or `bucket`, the documents under way are in part repeated or missed";
    match is_lenient {
        true => Ok(Some(format!("{change}. {cost}"))),
        false => {
            Err(invalid!("{change}. {cost}. To go on all the same, pass `on_mismatch=\"warn\"`"))
        }
    }
}
