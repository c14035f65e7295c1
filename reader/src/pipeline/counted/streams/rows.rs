//! Making the rows that were dealt to a rank's lanes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use mds_transform::PackedRow;

use super::dealer::Dealer;
use super::epoch::{DealtPiece, DealtRow};
use crate::Result;
use crate::error::invalid;
use crate::order::{LaneShare, MixtureOrder};
use crate::pipeline::fetch::LaneSamples;
use crate::pipeline::lanes::{Content, LaneRow};
use crate::pipeline::pool::{Pending, Pool, Transformed, transform};
use crate::pipeline::source::Source;
use crate::pipeline::transformer::Item;
use crate::state::{Lanes, Snapshot, Start};

/// A member, and one of its draws.
type Draw = (usize, u64);

pub(crate) struct CountedRows {
    dealer: Dealer,
    source: Source,
    share: LaneShare,
    /// Each one's stream.
    members: Vec<Option<usize>>,
    /// Without it, a sample is transformed when it is needed.
    pool: Option<Arc<Pool>>,
    /// The rank's rows that are still to be made.
    dealt: BTreeMap<u64, (usize, DealtRow)>,
    /// For each lane and member, the row that will probably come next.
    foreseen: HashMap<(u64, usize), DealtRow>,
    /// The samples of all those, each with its number of pieces in them.
    held: HashMap<Draw, (Option<Result<Transformed>>, usize)>,
    jobs: VecDeque<(Vec<Draw>, Pending)>,
}

impl CountedRows {
    /// For lanes that begin at a row, with `source` as of that. `None` if no stream is counted.
    pub fn new(
        run: &Arc<(Source, Start, Lanes)>,
        source: &Source,
        (share, first_row): (LaneShare, u64),
        pool: Option<Arc<Pool>>,
    ) -> Option<Self> {
        let dealer = Dealer::new(run, share, first_row)?;
        let (dealt, foreseen, held, jobs) = Default::default();
        let members = run.1.members(source.options.streams.len());
        Some(Self {
            dealer,
            source: source.clone(),
            share,
            members,
            pool,
            dealt,
            foreseen,
            held,
            jobs,
        })
    }

    pub fn is_counted(&self, member: usize) -> bool {
        self.dealer.is_counted(member)
    }

    /// The member of a row that has been claimed, and the row itself if that is counted.
    ///
    /// Only a lane knows when it has used up an uncounted stream. Its row then goes to another such
    /// stream. If there is none, the lane reads a counted one that has no cap, beside the plan.
    pub fn pick(
        &mut self,
        samples: &mut LaneSamples,
        (order, row): (&Arc<MixtureOrder>, u64),
        used_up: &[bool],
    ) -> Result<(usize, Option<LaneRow>)> {
        self.deal_through(samples, order, row)?;
        if let Some((member, dealt)) = self.dealt.remove(&row) {
            return Ok((member, Some(self.make(samples, row, member, dealt)?)));
        }
        let dealer = &self.dealer;
        let has_ended = |member| dealer.has_ended(order, member, row);
        let member = order.stream_of_row(row, self.share.count, has_ended)?;
        if dealer.is_counted(member) {
            return Ok((member, Some(LaneRow::new(Content::Dropped, 0, member))));
        }
        if !used_up[member] {
            return Ok((member, None));
        }
        let other = order.substitute_at(row, |it| !dealer.is_counted(it) && !used_up[it]);
        let other =
            other.or_else(|_| order.substitute_at(row, |it| order.quota_at(it, row).is_none()));
        Ok((other?, None))
    }

    /// Adds the counted streams to a snapshot. All rows before that must have been claimed.
    pub fn add_places(
        &mut self,
        samples: &mut LaneSamples,
        order: &Arc<MixtureOrder>,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        self.deal_through(samples, order, snapshot.rows - 1)?;
        snapshot.counted = self.dealer.places(snapshot.rows);
        self.dealer.reach().for_each(|(member, draws)| snapshot.reach_at_least(member, draws));
        Ok(())
    }

    fn deal_through(
        &mut self,
        samples: &mut LaneSamples,
        order: &Arc<MixtureOrder>,
        last: u64,
    ) -> Result<()> {
        for (row, (member, dealt)) in self.dealer.deal_through(order, last)? {
            self.hold(samples, row, member, &dealt);
            self.dealt.insert(row, (member, dealt));
        }
        Ok(())
    }

    fn track_of(&self, samples: &LaneSamples, row: u64, member: usize) -> usize {
        self.share.index_of(row) * samples.streams() + member
    }

    /// Keeps a row's samples until they are [released](Self::release), and has the pool transform them.
    fn hold(&mut self, samples: &mut LaneSamples, row: u64, member: usize, dealt: &DealtRow) {
        let mut new = Vec::new();
        for piece in &dealt.pieces {
            let (_, pieces) = self.held.entry((member, piece.draw)).or_default();
            new.extend((*pieces == 0).then_some((member, piece.draw)));
            *pieces += 1;
        }
        let (Some(pool), track) = (&self.pool, self.track_of(samples, row, member)) else { return };
        for draws in new.chunks(pool.job_size()) {
            let job = draws.iter().map(|&(_, draw)| samples.read_draw(track, draw)).collect();
            self.jobs.push_back((draws.into(), pool.submit(job)));
        }
    }

    fn release(&mut self, member: usize, dealt: DealtRow) {
        for draw in dealt.pieces.iter().map(|piece| (member, piece.draw)) {
            if let Some((_, pieces)) = self.held.get_mut(&draw) {
                *pieces -= 1;
                if *pieces == 0 {
                    self.held.remove(&draw);
                }
            }
        }
    }

    fn make(
        &mut self,
        samples: &mut LaneSamples,
        row: u64,
        member: usize,
        dealt: DealtRow,
    ) -> Result<LaneRow> {
        let lane = row % self.share.count;
        // Before this row's samples go, since the lane's next may have more of them.
        let next = self.dealer.upcoming(member, lane as usize).unwrap_or_default();
        self.hold(samples, row, member, &next);
        let foreseen = self.foreseen.insert((lane, member), next);

        let (track, mut packed) = (self.track_of(samples, row, member), PackedRow::default());
        let mut unpacked = None;
        for piece in &dealt.pieces {
            match self.item(samples, track, member, piece)? {
                Some(Item::Document(document)) => {
                    let [start, end] = [piece.piece.start, piece.piece.end]
                        .map(|it| document.len().min(it as usize));
                    packed.push(&document, start..end);
                }
                item => unpacked = item.and_then(LaneRow::of_item),
            }
        }
        let dataset = self.source.dataset();
        if let Some(stream) = self.members[member] {
            dataset.meter().set_epochs(stream, dealt.epochs);
        }
        for &(id, cause) in &dealt.dropped {
            self.source.transformer.count_dropped(id, cause);
        }
        foreseen.into_iter().chain([dealt]).for_each(|done| self.release(member, done));
        Ok(unpacked.unwrap_or_else(|| LaneRow::of_packed(packed, member)))
    }

    fn item(
        &mut self,
        samples: &mut LaneSamples,
        track: usize,
        member: usize,
        DealtPiece { draw, piece, counted }: &DealtPiece,
    ) -> Result<Option<Item>> {
        let Source { transformer, cancel, .. } = &self.source;
        let transformed = loop {
            let (held, _) = self.held.entry((member, *draw)).or_default();
            match (held.take(), self.pool.is_some()) {
                (Some(transformed), _) => break held.insert(Ok(transformed?)),
                (None, false) => {
                    *held = Some(transform(transformer, samples.read_draw(track, *draw)?))
                }
                (None, true) => {
                    let (draws, pending) = self
                        .jobs
                        .pop_front()
                        .ok_or_else(|| invalid!("a planned sample is missing"))?;
                    let results = cancel.receive(&pending)?;
                    let results =
                        results.ok_or_else(|| invalid!("a transforming thread panicked"))?;
                    for (draw, result) in draws.iter().zip(results) {
                        self.held.get_mut(draw).map(|(held, _)| held.insert(result));
                    }
                }
            }
        };
        let Ok(transformed) = transformed else { unreachable!("a failure has been returned") };
        if let Some((count, sample)) = counted {
            count.check(*sample, transformed, transformer)?;
        }
        Ok(transformed.outcome.rows.get(piece.row as usize).cloned())
    }
}
