//! A state's history, carried on under the streams and the schedule that there are now.
//!
//! What lies before the state's position stays as it was saved. From there on, the new ones hold.

use super::changes::Change;
use super::clock::Clock;
use super::given::Schedule;
use super::history::{Cap, Extent, Iterations, Member, MixtureHistory, Phase, phase_at};
use super::pass::position_in;
use crate::Result;
use crate::error::invalid;
use crate::order::{EpochStart, Job, OnMismatch};

/// Two shares that differ by less than this are the same weight, typed or rounded otherwise.
const TOLERANCE: f64 = 1e-4;

struct Resuming<'a> {
    job: &'a Job,
    schedule: &'a Schedule,
    start: &'a EpochStart,
    saved: &'a MixtureHistory,
    position: u64,
    history: MixtureHistory,
    /// Such a one had no weight before, which is no change of the schedule.
    has_replaced_a_stream: bool,
    /// Each change that can't hold, and what going on all the same comes to.
    mismatches: Vec<(String, &'static str)>,
}

impl Job {
    /// The history from `start` on, and a notice for the user. `clock` is that of the saved run.
    pub(crate) fn carry_on(
        &self,
        saved: &MixtureHistory,
        start: &EpochStart,
        clock: &Clock,
        on_mismatch: OnMismatch,
    ) -> Result<(MixtureHistory, Option<String>)> {
        saved.check()?;
        let mut resuming = Resuming {
            job: self,
            schedule: self.schedule()?,
            start,
            saved,
            position: position_in(saved, start),
            history: saved.clone(),
            has_replaced_a_stream: false,
            mismatches: Vec::new(),
        };
        resuming.history.resume_batching(self, resuming.position)?;
        resuming.compare_settings();
        resuming.match_streams()?;
        let phases_before = resuming.history.phases.clone();
        resuming.splice_schedule(clock);
        resuming.fit_iterations()?;
        let Resuming { history, mismatches, position, .. } = resuming;
        if mismatches.is_empty() || position == 0 {
            let overruling = history
                .change_at(position)
                .or(history.changes.iter().find(|change| change.at >= position));
            let notice = overruling.filter(|_| history.phases != phases_before).map(|change| {
                format!(
                    "the schedule has changed, but the state's weights from `set_weights` at {} overrule it until its next key. To replace them, set others at {}",
                    change.at,
                    change.at.max(position)
                )
            });
            return Ok((history, notice));
        }
        let told = mismatches
            .iter()
            .map(|(change, cost)| format!("{change}. Going on all the same {cost}"));
        let told =
            format!("the mixture can't go on exactly: {}", Vec::from_iter(told).join(". Also, "));
        match on_mismatch {
            OnMismatch::Warn => Ok((history, Some(told))),
            _ => Err(invalid!("{told}: to accept that, pass `on_mismatch=\"warn\"`")),
        }
    }
}

impl Job {
    /// Each member that hasn't been dropped and lacks some of its stream's shards, with all of them.
    fn grown_members<'a>(
        &'a self,
        start: &'a EpochStart,
    ) -> impl Iterator<Item = (usize, Extent)> + 'a {
        let members = start.mixture.iter().flat_map(|history| history.members.iter().enumerate());
        members.filter_map(|(slot, member)| {
            let has_grown = |&stream: &usize| {
                self.mix.inventory().streams[stream].len() as u64 > member.latest_extent().shards
            };
            Some((slot, self.extent_of(member.stream.filter(has_grown)?, u64::MAX)))
        })
    }

    /// Whether a mixture that counts rows has shards that were added since its state.
    pub(crate) fn has_new_shards(&self, start: &EpochStart) -> bool {
        self.grown_members(start).next().is_some()
    }

    /// Takes those in, given how many of each member's draws all lanes together have reached.
    pub(crate) fn take_in_new_shards(&self, start: &mut EpochStart, draws: &[u64]) {
        for (slot, whole) in Vec::from_iter(self.grown_members(start)) {
            let latest = draws.get(slot).and_then(|draws| draws.checked_sub(1));
            start
                .mixture
                .iter_mut()
                .for_each(|history| history.members[slot].grow_to(whole.clone(), latest));
        }
    }
}

impl Member {
    /// Shards that were added wait for the first of the stream's epochs that hasn't begun.
    fn grow_to(&mut self, whole: Extent, latest_draw: Option<u64>) {
        let first_epoch = latest_draw.map_or(0, |draw| self.epoch_of(draw).number + 1);
        self.extents.retain(|extent| extent.first_epoch < first_epoch);
        self.extents.push(Extent { first_epoch, ..whole });
    }
}

impl MixtureHistory {
    /// Whether both give the same samples, wherever their streams are stored.
    pub(crate) fn is_same_order(&self, other: &Self) -> bool {
        let are_alike = |(own, other): (&Member, &Member)| {
            let is_same = |(own, other): (&Extent, &Extent)| {
                own.first_epoch == other.first_epoch && own.matches(other)
            };
            (own.extents.len(), &own.caps) == (other.extents.len(), &other.caps)
                && own.extents.iter().zip(&other.extents).all(is_same)
        };
        (&self.phases, self.block, &self.per_stream)
            == (&other.phases, other.block, &other.per_stream)
            && self.members.iter().zip(&other.members).all(are_alike)
    }

    /// The shuffle block size, if streams are shuffled.
    pub(crate) fn block(&self) -> Option<u64> {
        self.block
    }

    /// Format 2 knew only the data set's subset, which with one stream is now that stream's own.
    pub(crate) fn migrate_subset(&mut self) {
        if let [only] = &mut self.members[..] {
            only.subset = self.subset.take();
        }
    }

    pub(crate) fn has(&self, change: &Change) -> bool {
        self.changes.around(change.at).0 == Some(change)
    }

    /// The first position of one of the data set's epochs.
    pub(crate) fn start_of(&self, epoch: u64) -> Result<u64> {
        self.check().map(|()| self.positions_of(epoch).start)
    }

    /// The length of one of the data set's epochs.
    pub(crate) fn length_of(&self, epoch: u64) -> Result<u64> {
        self.check()?;
        let positions = self.positions_of(epoch);
        Ok(positions.end - positions.start)
    }
}

impl Resuming<'_> {
    fn compare_settings(&mut self) {
        let has_begun = self.position > 0 || self.start.has_settled_order();
        let block = self.job.resumed_block(self.start, self.saved.block.filter(|_| has_begun));
        let describe = |block: Option<u64>| {
            block.map_or("off".into(), |block| format!("in blocks of {block}"))
        };
        if self.position == 0 {
            self.history.block = block;
        } else if block != self.saved.block {
            let change = format!(
                "the shuffle was {} and is {}",
                describe(self.saved.block),
                describe(block)
            );
            self.mismatches.push((change, "keeps the state's"));
        }
        self.history.subset = self.job.subset_word();
        if self.history.subset != self.saved.subset {
            self.mismatches
                .push(("the subset is another".into(), "repeats some samples, and misses others"));
        }
    }

    fn match_streams(&mut self) -> Result<()> {
        let slots = self.slots_of_streams();
        self.history.members.iter_mut().for_each(|member| member.stream = None);
        for (stream, slot) in slots.into_iter().enumerate() {
            let now = self.job.new_member(self.schedule, stream);
            match slot {
                Some(slot) if self.has_shards_of(stream, slot) => self.renew(stream, slot, now)?,
                Some(slot) => {
                    let then = self.saved.members[slot].latest_extent();
                    let (name, whole) = (self.schedule.describe(stream), &now.extents[0]);
                    let content = self.job.extent_of(stream, then.shards).content;
                    let has_same_data =
                        content.zip(then.content).is_none_or(|(now, then)| now.matches(then));
                    let change = if has_same_data && now.subset != self.saved.members[slot].subset {
                        format!("the subset of {name} is another")
                    } else if (then.shards, &then.digest) == (whole.shards, &whole.digest) {
                        format!("{name} has the same shape, but other content or other files")
                    } else {
                        format!(
                            "{name} had {} samples in {} shards, and its {} in {} don't begin with those",
                            then.samples, then.shards, whole.samples, whole.shards
                        )
                    };
                    let cost = if self.job.mix.inventory().has_split_of(stream) {
                        "starts that stream over, and trains on validation samples of its `Split`"
                    } else {
                        "starts that stream over"
                    };
                    self.mismatches.push((change, cost));
                    self.has_replaced_a_stream = true;
                    self.history.members.push(now);
                }
                None => self.history.members.push(now),
            }
        }
        for member in &mut self.history.members {
            let most = member.stream.map_or(Some(0), |stream| self.schedule.caps[stream]);
            member.caps.retain(|cap| cap.from < self.position);
            if member.caps.last().is_none_or(|cap| cap.most != most) {
                member.caps.push(Cap { from: self.position, most });
            }
        }
        let count = self.history.members.len();
        let MixtureHistory { phases, changes, .. } = &mut self.history;
        for Phase { shares, ramp, .. } in phases {
            shares.resize(count, 0);
            ramp.iter_mut().for_each(|ramp| ramp.last_shares.resize(count, 0));
        }
        changes.widen(count);
        Ok(())
    }

    /// The saved member that each stream is: by its name, or else its place, or else its shards.
    fn slots_of_streams(&self) -> Vec<Option<usize>> {
        let labels = &self.schedule.labels;
        let members = &self.saved.members;
        let name_of = |stream: usize, slot: usize| {
            labels[stream].name.as_ref().zip(members[slot].name.as_ref())
        };
        let has_moved =
            |stream, slot| name_of(stream, slot).is_none() && self.has_shards_of(stream, slot);
        let signs: [&dyn Fn(usize, usize) -> bool; 4] = [
            &|stream, slot| name_of(stream, slot).is_some_and(|(now, then)| now == then),
            &|stream, slot| format!("{:016x}", labels[stream].source) == members[slot].source,
            &|stream, slot| members[slot].stream == Some(stream) && has_moved(stream, slot),
            &|stream, slot| members[slot].stream.is_some() && has_moved(stream, slot),
        ];
        // A stream that was begun anew has left a dropped member of the same name behind.
        let mut free = Vec::from_iter((0..members.len()).rev());
        free.sort_by_key(|&slot| members[slot].stream.unwrap_or(usize::MAX));
        let mut slots = vec![None; labels.len()];
        for is_same in signs {
            for (stream, slot) in slots.iter_mut().enumerate().filter(|(_, slot)| slot.is_none()) {
                *slot =
                    free.iter().position(|&slot| is_same(stream, slot)).map(|at| free.remove(at));
            }
        }
        slots
    }

    /// Whether a stream begins with all the shards that a saved member had.
    fn has_shards_of(&self, stream: usize, slot: usize) -> bool {
        let is_there = |then: &Extent| self.job.extent_of(stream, then.shards).matches(then);
        let then = &self.saved.members[slot];
        then.subset == self.job.subset_word_of(stream) && then.extents.iter().all(is_there)
    }

    fn renew(&mut self, stream: usize, slot: usize, mut now: Member) -> Result<()> {
        let then = &self.saved.members[slot];
        let whole = std::mem::replace(&mut now.extents, then.extents.clone()).remove(0);
        // The index may have gained hashes since.
        for extent in &mut now.extents {
            extent.content = self.job.extent_of(stream, extent.shards).content;
        }
        // Where positions count rows, only all lanes together tell how far a stream has come.
        if whole.shards > then.latest_extent().shards && self.start.row.is_none() {
            let nodes = self.job.epoch(self.start).canonical_nodes;
            let latest = self.saved.latest_draw(slot, nodes, self.position)?;
            now.grow_to(whole, latest);
        }
        self.history.members[slot] = Member { caps: then.caps.clone(), ..now };
        Ok(())
    }

    fn splice_schedule(&mut self, clock: &Clock) {
        let given = self.schedule.phases_among(&self.history.members, clock);
        if !self.has_replaced_a_stream {
            self.compare_past(&given, clock.known_from());
        }
        self.history.splice(self.schedule, given, self.position);
    }

    /// Both schedules are straight between their keys, so those are the places to compare.
    fn compare_past(&mut self, given: &[Phase], from: u64) {
        let Some(first) = given.first() else { return };
        let past = first.start.max(from)..self.position;
        let starts = given
            .iter()
            .chain(&self.history.phases)
            .map(|phase| phase.start)
            .chain([past.start, past.end]);
        let mut places = Vec::from_iter(starts.flat_map(|start| [start.saturating_sub(1), start]));
        places.retain(|place| past.contains(place));
        places.sort_unstable();
        let members = &self.history.members;
        // Only the streams that are left can be compared, so those are scaled to the whole.
        let weights_at = |phases: &[Phase], place: u64| {
            let phase = &phases[phase_at(phases, place).unwrap_or(0)];
            let shares =
                phase.on_line(phase.ramp.as_ref().map_or(0, |ramp| 2 * (place - ramp.from)));
            let mut weights = vec![0.0; self.schedule.labels.len()];
            for (member, share) in members.iter().zip(shares) {
                member.stream.inspect(|&stream| weights[stream] = share as f64);
            }
            let total: f64 = weights.iter().sum();
            (total > 0.0).then(|| Vec::from_iter(weights.iter().map(|weight| weight / total)))
        };
        let change = places.into_iter().find_map(|place| {
            let then = weights_at(&self.history.phases, place)?;
            let now = weights_at(given, place)?;
            let differences = then.iter().zip(&now).map(|(then, now)| (then - now).abs()).enumerate();
            let (stream, difference) = differences.max_by(|one, other| one.1.total_cmp(&other.1))?;
            (difference > TOLERANCE).then(|| {
                format!(
                    "its past has changed, since at position {place} {} had the weight {:.4} and now has {:.4}. Give the new weights a phase at {} or later",
                    self.schedule.describe(stream),
                    then[stream],
                    now[stream],
                    past.end
                )
            })
        });
        self.mismatches.extend(change.map(|change| (change, "keeps the past as it was")));
    }

    /// The state's epoch keeps its length if the ranks can share the rest. Later ones get today's.
    fn fit_iterations(&mut self) -> Result<()> {
        let regular = self.job.iteration_length();
        let iterations = &mut self.history.iterations;
        if self.position == 0 || self.start.row.is_some() {
            *iterations = vec![Iterations { first_epoch: 0, start: 0, length: regular }];
            return Ok(());
        }
        let EpochStart { epoch, sample_in_epoch: done, .. } = *self.start;
        let positions = self.saved.positions_of(epoch);
        let saved_length = positions.end - positions.start;
        let left = saved_length.checked_sub(done).ok_or_else(|| {
            invalid!(
                "Resuming further into the dataset ({done}) than it has samples ({saved_length})"
            )
        })?;
        let unit = self
            .history
            .per_stream
            .as_ref()
            .map_or(self.job.world.size(), |sizes| sizes.size_at(self.position));
        let length = match left.is_multiple_of(unit) {
            _ if done == 0 => regular,
            true => saved_length,
            false => done + left.next_multiple_of(self.job.global_batch_size()),
        };
        iterations.retain(|own| own.first_epoch < epoch);
        iterations.push(Iterations { first_epoch: epoch, start: positions.start, length });
        iterations.push(Iterations {
            first_epoch: epoch + 1,
            start: positions.start + length,
            length: regular,
        });
        iterations.dedup_by_key(|own| own.length);
        Ok(())
    }
}
