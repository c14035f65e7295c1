//! Where the node's readers are, and so when each shard is needed next.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::cache::joins::Overlaps;
use crate::key::Key;
use crate::node::{Lock, StateFolder, map_words};
use crate::order::memo::SharedWords;
use crate::order::{Use, next_use, working_set};

/// A few words in the state folder that count only while their writer lives and holds them.
pub(crate) struct Claim {
    state: Arc<StateFolder>,
    name: String,
    lock: Lock,
}

impl Claim {
    pub fn stake(state: &Arc<StateFolder>, folder: &str, words: &[u64]) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let key = Key::of((
            std::process::id(),
            std::time::SystemTime::now(),
            COUNT.fetch_add(1, Ordering::Relaxed),
        ));
        let claim =
            Self { state: state.clone(), name: format!("{folder}/{key}"), lock: Lock::share(key) };
        state.write(&claim.name, bytemuck::cast_slice(words));
        claim
    }

    fn update(&self, words: &[u64]) {
        let bytes = bytemuck::cast_slice(words);
        let file = self
            .state
            .path(&self.name)
            .and_then(|path| File::options().write(true).open(path).ok());
        if file.is_none_or(|file| file.write_all_at(bytes, 0).is_err()) {
            self.state.write(&self.name, bytes);
        }
    }

    /// The living claims in a folder. Dead ones are removed.
    pub fn all<const N: usize>(state: &StateFolder, folder: &str) -> Vec<[u64; N]> {
        let read = |entry: fs::DirEntry| {
            if !Lock::is_held(Key::parse(entry.file_name().to_str()?)?) {
                let _ = fs::remove_file(entry.path());
                return None;
            }
            bytemuck::pod_collect_to_vec(&fs::read(entry.path()).ok()?).try_into().ok()
        };
        state.list(folder).filter_map(read).collect()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.lock.is_ours() {
            self.state.remove(&self.name);
        }
    }
}

/// A rank's uses of shards, in this epoch and perhaps the next.
#[derive(Clone)]
pub(crate) struct Timetable {
    /// Sorted by shard, and then by time.
    pub uses: Vec<Use>,
    /// The samples that the node consumes in a step, which makes jobs' distances comparable.
    pub samples_per_step: u64,
}

/// One reader, as evictors see it: a timetable, and a step in it.
pub(crate) struct Presence {
    claim: Claim,
    overlaps: Arc<Overlaps>,
    timetable: AtomicU64,
    step: AtomicU64,
}

impl Presence {
    pub(in crate::cache) fn new(
        state: &Arc<StateFolder>,
        overlaps: Arc<Overlaps>,
        timetable: &Timetable,
        step: u64,
    ) -> Self {
        let presence = Self {
            claim: Claim::stake(state, "readers", &[0, step]),
            overlaps,
            timetable: 0.into(),
            step: step.into(),
        };
        presence.follow(timetable);
        presence
    }

    /// Publishes a timetable. A rank's workers have the same one, and so share one file.
    pub fn follow(&self, timetable: &Timetable) {
        let joined = self.overlaps.uses_of_joined(&timetable.uses);
        let [own, joined] = [&timetable.uses, &joined].map(|uses| bytemuck::cast_slice(uses));
        let words = [&[timetable.samples_per_step], own, joined].concat();
        let id = Key::of(&words).short();
        // Claimed before it is written, or an evictor could take it for litter.
        self.timetable.store(id, Ordering::Relaxed);
        self.move_to(self.step.load(Ordering::Relaxed));
        let state = &self.claim.state;
        let name = timetable_name(id);
        if state.path(&name).is_some_and(|path| !path.exists()) {
            state.write(&name, bytemuck::cast_slice(&words));
        }
    }

    pub fn move_to(&self, step: u64) {
        self.step.store(step, Ordering::Relaxed);
        self.claim.update(&[self.timetable.load(Ordering::Relaxed), step]);
    }
}

fn timetable_name(id: u64) -> String {
    format!("timetables/{id}")
}

/// The readers that follow one timetable.
struct Group {
    /// The samples per step, and then the uses.
    words: SharedWords,
    slowest: u64,
    fastest: u64,
}

impl Group {
    fn distance(&self, to: &Use) -> u64 {
        to.first.saturating_sub(self.fastest).saturating_mul(self.samples_per_step())
    }

    fn samples_per_step(&self) -> u64 {
        self.words[0]
    }

    fn uses(&self) -> &[Use] {
        bytemuck::try_cast_slice(&self.words[1..]).unwrap_or_default()
    }
}

/// All living readers of a cache, at one moment.
pub(super) struct Readers(Vec<Group>);

impl Readers {
    pub fn look(state: &StateFolder) -> Self {
        let published: Vec<_> = state.list("timetables").collect();
        let mut steps = HashMap::new();
        for [timetable, step] in Claim::all(state, "readers") {
            let (slowest, fastest) = steps.entry(timetable).or_insert((step, step));
            *slowest = step.min(*slowest);
            *fastest = step.max(*fastest);
        }
        for entry in published {
            if entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok())
                .is_some_and(|id| !steps.contains_key(&id))
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        let groups = steps.into_iter().filter_map(|(id, (slowest, fastest))| {
            Some(Group { words: map_words(state, &timetable_name(id))?, slowest, fastest })
        });
        Self(groups.collect())
    }

    /// Samples until any reader needs a shard: 0 while it is in use, `u64::MAX` if none plans to.
    pub fn distance(&self, shard: usize) -> u64 {
        let distances = self.0.iter().filter_map(|group| {
            next_use(group.uses(), shard, group.slowest).map(|next| group.distance(next))
        });
        distances.min().unwrap_or(u64::MAX)
    }

    /// The shards that are needed sooner than this one, if that is needed at all.
    pub fn needed_before(&self, shard: usize, shards: usize) -> HashSet<usize> {
        let distance = self.distance(shard);
        let sooner = self.0.iter().filter(|_| distance != u64::MAX).flat_map(|group| {
            let is_sooner =
                move |span: &&Use| span.last >= group.slowest && group.distance(span) < distance;
            group.uses().iter().filter(is_sooner).map(|span| span.shard as usize)
        });
        sooner.filter(|&other| other < shards).collect()
    }

    /// Whether each shard is in any reader's timetable.
    pub fn planned(&self, shards: usize) -> Vec<bool> {
        let mut is_planned = vec![false; shards];
        for span in
            self.0.iter().flat_map(Group::uses).filter(|span| (span.shard as usize) < shards)
        {
            is_planned[span.shard as usize] = true;
        }
        is_planned
    }

    /// The most bytes that are in use at one step.
    pub fn working_set(&self, shards: usize, size: impl Fn(usize) -> u64) -> u64 {
        let uses =
            self.0.iter().flat_map(Group::uses).filter(|span| (span.shard as usize) < shards);
        working_set(uses, shards, size)
    }
}
