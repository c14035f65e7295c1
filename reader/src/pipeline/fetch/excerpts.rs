//! Serving a reader by ranges: its first samples, while their shards arrive; and all that it takes
//! from shards of which it needs too little to fetch them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};
use mds_store::Cancel;

use super::fetch_mode::{FetchPolicy, SAMPLES_AHEAD};
use crate::Result;
use crate::cache::{FetchMode, Ranged};
use crate::dataset::Dataset;
use crate::order::{SampleRef, Use};
use crate::shard::{OpenShard, Sample};
use crate::stats::Counter;

/// The most bytes that are asked for, among the samples that are looked at ahead.
const BYTES_AHEAD: u64 = 64 << 20;

const REQUESTS_AT_ONCE: usize = 32;

/// The most offsets and frames that are kept.
const HELD_BYTES: u64 = 64 << 20;

/// The first samples take at most this part of the bytes that the reader's shards have.
const EARLY_SHARE: u64 = 25;

/// After the first batch, an early request counts as this much, since it competes with the shards.
const EARLY_REQUEST_BYTES: u64 = 128 << 10;

pub(super) struct Excerpts {
    dataset: Dataset,
    /// The shards that are not fetched whole.
    only_by_range: HashSet<usize>,
    policy: FetchPolicy,
    may_keep_offsets: bool,
    early: Early,
    shards: HashMap<usize, Arc<Ranged>>,
    /// By [`SampleRef`].
    asked: HashMap<u64, Arc<PendingExcerpt>>,
    /// The samples that may be taken before looking ahead again.
    until_next_look: usize,
    is_stopped: Arc<AtomicBool>,
}

/// What is left for the first samples.
struct Early {
    bytes: u64,
    /// Those whose requests are free.
    first_batch: u64,
    samples: u64,
}

/// Consecutive samples of one shard, which are on their way.
struct PendingExcerpt {
    excerpt: std::sync::OnceLock<Option<Arc<OpenShard>>>,
    /// Ends when the excerpt is set, or never will be.
    done: Receiver<()>,
}

struct RangeRequest {
    shard: usize,
    ranged: Arc<Ranged>,
    samples: Range<u32>,
    run: Arc<PendingExcerpt>,
    _done: Sender<()>,
}

impl Excerpts {
    /// For a reader that has these uses.
    pub fn new(
        dataset: &Dataset,
        uses: &[Use],
        fetch_policy: &FetchPolicy,
        batch_size: u64,
    ) -> Self {
        let cache = dataset.cache();
        let mut shards =
            Vec::from_iter(uses.iter().flat_map(|span| cache.and_joined(span.shard as usize)));
        shards.sort_unstable();
        shards.dedup();
        let planned =
            shards.iter().map(|&shard| cache.sizes(shard).fetched).fold(0, u64::saturating_add);
        let early = Early {
            bytes: planned / EARLY_SHARE / fetch_policy.readers.max(1),
            first_batch: batch_size,
            samples: batch_size.saturating_mul(16).clamp(512, 4096),
        };
        let mut excerpts = Self {
            dataset: dataset.clone(),
            only_by_range: HashSet::new(),
            policy: fetch_policy.clone(),
            may_keep_offsets: true,
            early,
            shards: HashMap::new(),
            asked: HashMap::new(),
            until_next_look: 0,
            is_stopped: Arc::default(),
        };
        excerpts.follow(uses);
        excerpts
    }

    /// Decides which shards of these uses come only by range.
    pub fn follow(&mut self, uses: &[Use]) {
        let shards = uses.iter().map(|span| span.shard as usize);
        self.only_by_range = shards.filter(|&shard| self.policy.uses_ranges(shard)).collect();
        self.may_keep_offsets = true;
    }

    /// Those of some uses whose shards are fetched whole.
    pub fn whole(&self, uses: &[Use]) -> Vec<Use> {
        uses.iter()
            .copied()
            .filter(|span| !self.only_by_range.contains(&(span.shard as usize)))
            .collect()
    }

    pub fn is_only_by_range(&self, shard: usize) -> bool {
        self.only_by_range.contains(&shard)
    }

    pub fn has_ranged_shards(&self) -> bool {
        !self.only_by_range.is_empty()
    }

    /// If this shard was to come by range and no longer can, gives up on all like it, and tells so.
    pub fn give_up_on(&mut self, shard: usize) -> bool {
        let has_failed = self.only_by_range.contains(&shard) && !self.policy.uses_ranges(shard);
        if has_failed {
            self.only_by_range.retain(|&shard| self.policy.uses_ranges(shard));
        }
        has_failed
    }

    /// A sample whose shard isn't open, if a range is the way to it. `coming` gives the samples after
    /// it, at most [`SAMPLES_AHEAD`].
    pub fn take(
        &mut self,
        place: SampleRef,
        coming: impl FnOnce() -> Result<Vec<SampleRef>>,
        cancel: &Cancel,
    ) -> Result<Option<Sample>> {
        let is_asked = self.asked.contains_key(&place.0);
        let may_ask = self.early.samples > 0 || self.only_by_range.contains(&place.shard());
        if !((is_asked || may_ask) && self.dataset.cache().wants_range(place.shard())) {
            return Ok(None);
        }
        self.until_next_look = self.until_next_look.saturating_sub(1);
        if !is_asked || self.until_next_look == 0 {
            self.ask_for([place].into_iter().chain(coming()?), cancel)?;
        }
        let Some(run) = self.asked.get(&place.0) else { return Ok(None) };
        if run.excerpt.get().is_none() {
            let is_from_peer = self.dataset.cache().reads_from_peer(place.shard());
            let cause = if is_from_peer { Counter::WaitPeer } else { Counter::WaitDownload };
            let is_still_wanted = || self.dataset.cache().wants_range(place.shard());
            self.dataset.meter().time(cause, || run.wait_while(is_still_wanted, cancel))?;
        }
        let inventory = self.dataset.inventory();
        let excerpt = run.excerpt.get().cloned().flatten();
        Ok(excerpt.map(|excerpt| {
            Sample::in_excerpt(excerpt, inventory.stored_index(place), inventory.id_of(place))
        }))
    }

    /// Asks for those of some samples that come by range, and forgets all others.
    fn ask_for(&mut self, places: impl Iterator<Item = SampleRef>, cancel: &Cancel) -> Result<()> {
        let cache = self.dataset.cache().clone();
        let mut earlier = std::mem::take(&mut self.asked);
        let mut wants_range = HashMap::new();
        let mut seen = HashSet::new();
        let mut wanted = Vec::new();
        let mut bytes_ahead = 0;
        for place in places.filter(|place| seen.insert(place.0)) {
            let shard = place.shard();
            if bytes_ahead > BYTES_AHEAD
                || !*wants_range.entry(shard).or_insert_with(|| cache.wants_range(shard))
            {
                continue;
            }
            let bytes = cache.bytes_of_a_range(shard);
            bytes_ahead += bytes;
            if let Some(run) = earlier.remove(&place.0) {
                self.asked.insert(place.0, run);
            } else if self.only_by_range.contains(&shard)
                || (!cache.is_shared_with_peers(shard, cancel)? && self.early.spend(bytes))
            {
                wanted.push(place);
            }
        }
        self.until_next_look = (self.asked.len() + wanted.len()).div_ceil(2);
        if self.shards.values().map(|shard| shard.held_bytes()).sum::<u64>() > HELD_BYTES
            || self.shards.len() > 16 * SAMPLES_AHEAD
        {
            self.shards.clear();
            // With so many shards in use, each one's offsets would be fetched again and again.
            self.may_keep_offsets = false;
        }
        let inventory = self.dataset.inventory();
        let runs = runs_of(
            wanted.iter().map(|&place| (place.shard(), inventory.stored_index(place) as u32)),
        );
        let (requests, queue) = crossbeam_channel::unbounded();
        for StoredRun { shard, samples, members } in runs {
            let ranged =
                self.shards.get(&shard).cloned().unwrap_or_else(|| self.ranged(shard).into());
            self.shards.insert(shard, ranged.clone());
            let (done_sender, done) = crossbeam_channel::bounded(0);
            let run = Arc::new(PendingExcerpt { excerpt: Default::default(), done });
            self.asked.extend(members.into_iter().map(|member| (wanted[member].0, run.clone())));
            let _ = requests.send(RangeRequest { shard, ranged, samples, run, _done: done_sender });
        }
        for _ in 0..queue.len().min(REQUESTS_AT_ONCE) {
            let queue = queue.clone();
            let cache = cache.clone();
            let is_stopped = self.is_stopped.clone();
            let cancel = Cancel::when(move || is_stopped.load(Relaxed));
            let work = move || {
                for request in queue
                    .try_iter()
                    .filter(|request| cancel.check().is_ok() && cache.wants_range(request.shard))
                {
                    let excerpt = cache.read_range(
                        request.shard,
                        &request.ranged,
                        request.samples.clone(),
                        &cancel,
                    );
                    let _ = request.run.excerpt.set(excerpt.ok().flatten().map(Arc::new));
                }
            };
            // Without any thread, the requests are dropped, and whole shards serve.
            let _ = std::thread::Builder::new().name("mds-ranges".into()).spawn(work);
        }
        Ok(())
    }

    fn ranged(&self, shard: usize) -> Ranged {
        self.dataset.cache().ranged(shard, |member| {
            if !self.only_by_range.contains(&shard) {
                // These are the first samples, and the whole shard is on its way.
                return FetchMode::Ranges { keeps_offsets: false };
            }
            match self.policy.mode_of(shard, member) {
                FetchMode::Ranges { keeps_offsets } => {
                    FetchMode::Ranges { keeps_offsets: keeps_offsets && self.may_keep_offsets }
                }
                FetchMode::Whole => FetchMode::Whole,
            }
        })
    }
}

impl PendingExcerpt {
    /// The whole shard may arrive first, or its peer be found to be away.
    fn wait_while(&self, is_wanted: impl Fn() -> bool, cancel: &Cancel) -> Result<()> {
        while self.done.recv_timeout(Cancel::PATIENCE).is_err_and(|error| error.is_timeout())
            && is_wanted()
        {
            cancel.check()?;
        }
        Ok(())
    }
}

impl Drop for Excerpts {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
    }
}

impl Early {
    /// Takes a sample of so many bytes out of what is left, unless that is too little.
    fn spend(&mut self, bytes: u64) -> bool {
        let cost = bytes + if self.first_batch > 0 { 0 } else { 2 * EARLY_REQUEST_BYTES };
        if self.samples == 0 || cost > self.bytes {
            self.samples = 0;
            return false;
        }
        self.bytes -= cost;
        self.samples -= 1;
        self.first_batch = self.first_batch.saturating_sub(1);
        true
    }
}

#[derive(Debug, PartialEq)]
struct StoredRun {
    shard: usize,
    samples: Range<u32>,
    /// Which of the wanted samples it has, by their turns.
    members: Vec<usize>,
}

/// Joins samples that have at most one other between them, so under half of a run is waste. The runs
/// come in order of need.
fn runs_of(wanted: impl Iterator<Item = (usize, u32)>) -> Vec<StoredRun> {
    let single = |(turn, (shard, index))| StoredRun {
        shard,
        samples: index..index + 1,
        members: vec![turn],
    };
    let mut runs = Vec::from_iter(wanted.enumerate().map(single));
    runs.sort_by_key(|run| (run.shard, run.samples.start));
    runs.dedup_by(|next, kept| {
        let is_near = next.shard == kept.shard && next.samples.start <= kept.samples.end + 1;
        if is_near {
            kept.samples.end = next.samples.end;
            kept.members.append(&mut next.members);
        }
        is_near
    });
    runs.sort_by_cached_key(|run| run.members.iter().copied().min());
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_joined_and_the_first_needed_comes_first() {
        let runs = runs_of([(1, 9), (0, 4), (0, 2), (1, 5), (0, 7), (1, 10)].into_iter());
        let runs =
            Vec::from_iter(runs.into_iter().map(|run| (run.shard, run.samples, run.members)));
        assert_eq!(
            runs,
            [(1, 9..11, vec![0, 5]), (0, 2..5, vec![2, 1]), (1, 5..6, vec![3]), (0, 7..8, vec![4])]
        );
    }
}
