//! Going through all global rows, to tell which planned row each one gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::epoch::{Basis, DealtRow, StreamEpoch};
use crate::Result;
use crate::error::invalid;
use crate::order::{LaneShare, MixtureOrder, RowPicker};
use crate::pipeline::source::Source;
use crate::state::{CountedPlace, EpochBeginning, Lanes, Start};

pub(super) struct Dealer {
    run: Arc<(Source, Start, Lanes)>,
    share: LaneShare,
    /// By member.
    streams: Vec<Option<Stream>>,
    /// The next global row.
    row: u64,
    /// Rows before this one are only passed, on the way to where a pass begins.
    needed_from: u64,
    /// What picks for the next rows, and the order that it is of.
    picker: Option<(RowPicker, Arc<MixtureOrder>)>,
    /// The source as of the next rows, and the row at which that ends.
    source: Option<(Source, u64)>,
}

#[derive(Default)]
struct Stream {
    /// Where its latest epochs began. Rows before the first are of an earlier one, and are passed.
    beginnings: Vec<EpochBeginning>,
    ends: Vec<u64>,
    epoch: Option<StreamEpoch>,
    /// Before this row, nothing changes that its epoch was planned from.
    planned_until: u64,
}

impl Dealer {
    /// For lanes that begin at a row. `None` if no stream is counted.
    pub fn new(
        run: &Arc<(Source, Start, Lanes)>,
        share: LaneShare,
        first_row: u64,
    ) -> Option<Self> {
        let lanes = &run.2;
        let needed_from = lanes.window_start(lanes.rows.max(first_row));
        let mut row = needed_from.min(lanes.window_start(lanes.own.rows));
        let streams = lanes.streams.iter().map(|own| own.is_counted.then(Stream::default));
        let mut streams = Vec::from_iter(streams);
        for saved in &lanes.own.counted {
            let Some(Some(stream)) = streams.get_mut(saved.member) else { continue };
            // An earlier step is looked up from the stream's first epoch on.
            let beginning = saved.epoch.as_ref().filter(|own| own.row <= needed_from);
            row = row.min(beginning.map_or(0, |own| own.row));
            stream.beginnings.extend(beginning.cloned());
            stream.ends.clone_from(&saved.ends);
        }
        let (picker, source) = (None, None);
        let is_any_counted = streams.iter().any(Option::is_some);
        is_any_counted.then(|| Self {
            run: run.clone(),
            share,
            streams,
            row,
            needed_from,
            picker,
            source,
        })
    }

    pub fn is_counted(&self, member: usize) -> bool {
        self.streams.get(member).is_some_and(Option::is_some)
    }

    /// Whether a stream gives no row here, to any lane.
    pub fn has_ended(&self, order: &MixtureOrder, member: usize, row: u64) -> bool {
        let ends = self.streams.get(member).into_iter().flatten().flat_map(|own| &own.ends);
        let since = order.cap_at(member, row).start;
        order.quota_at(member, row) == Some(0)
            || ends.into_iter().any(|end| (since..=row).contains(end))
    }

    /// Whether the state tells all that is needed of the rows up to this one.
    fn is_passed(&self, row: u64) -> bool {
        let lanes = &self.run.2;
        row < self.needed_from.min(lanes.window_start(lanes.own.rows))
    }

    /// Deals all rows up to this one, and gives those of the rank's lanes, each with its member.
    pub fn deal_through(
        &mut self,
        order: &Arc<MixtureOrder>,
        last: u64,
    ) -> Result<BTreeMap<u64, (usize, DealtRow)>> {
        let mut dealt = BTreeMap::new();
        while self.row <= last && !self.is_passed(last) {
            let row = self.row;
            let member = self.pick(order)?;
            let is_due = |own: &Stream| own.beginnings.first().is_none_or(|first| first.row <= row);
            let stream = self.streams.get(member).and_then(Option::as_ref);
            if stream.is_some_and(is_due) && !order.is_dropped(member) {
                let taken = self.take(order, member)?;
                let stream = self.streams[member].get_or_insert_default();
                let Some((number, epoch)) = taken.zip(stream.epoch.as_ref()) else {
                    // Another stream gets this row.
                    stream.ends.push(row);
                    self.picker = None;
                    continue;
                };
                if row >= self.needed_from && row % self.share.stride == self.share.first {
                    dealt.insert(row, (member, epoch.row(number)));
                }
            }
            self.row += 1;
            if row.is_multiple_of(1 << 16) {
                self.run.0.cancel.check()?;
            }
        }
        Ok(dealt)
    }

    fn pick(&mut self, order: &Arc<MixtureOrder>) -> Result<usize> {
        let row = self.row;
        if let Some((picker, of)) = &self.picker
            && row < picker.end
            && Arc::ptr_eq(of, order)
        {
            return Ok(picker.stream_of(row));
        }
        let mut picker =
            order.picker_at(row, self.share.count, |member| self.has_ended(order, member, row))?;
        let ends = self.streams.iter().flatten().flat_map(|own| &own.ends);
        picker.end = ends.copied().filter(|&end| end > row).fold(picker.end, u64::min);
        Ok(self.picker.insert((picker, order.clone())).0.stream_of(row))
    }

    /// The number of the planned row that the next global row gets. `None` at the stream's cap.
    fn take(&mut self, order: &MixtureOrder, member: usize) -> Result<Option<usize>> {
        let (row, lane) = (self.row, (self.row % self.share.count) as usize);
        let stream = self.streams[member].get_or_insert_default();
        if row < stream.planned_until
            && let Some(number) = stream.epoch.as_mut().and_then(|epoch| epoch.take(lane))
        {
            return Ok(Some(number));
        }
        let (source, start, lanes) = &*self.run;
        self.source.take_if(|(_, until)| row >= *until);
        let (source, until) = self.source.get_or_insert_with(|| {
            (source.at_row(start, lanes, row), lanes.next_change(start, row))
        });
        stream.planned_until = order.cap_at(member, row).end.min(*until);
        let basis = Basis {
            stream: start.members(source.options.streams.len())[member].unwrap_or_default(),
            quota: order.quota_at(member, row).unwrap_or(u64::MAX),
            lanes: lanes.count as usize,
            source,
            start,
            order,
            member,
        };
        match (&mut stream.epoch, stream.beginnings.first()) {
            (Some(epoch), _) => epoch.follow(&basis)?,
            (None, Some(saved)) => stream.epoch = Some(plan_again(&basis, saved)?),
            (None, None) => {}
        }
        match stream.epoch.as_mut().and_then(|epoch| epoch.take(lane)) {
            None => stream.begin_epoch(&basis, row, lane),
            taken => Ok(taken),
        }
    }

    /// A lane's next row of a stream, as far as that can be foreseen.
    pub fn upcoming(&self, member: usize, lane: usize) -> Option<DealtRow> {
        let epoch = self.streams[member].as_ref()?.epoch.as_ref()?;
        epoch.peek(lane).map(|number| epoch.row(number))
    }

    /// For a state before a row, once all earlier ones have been dealt.
    pub fn places(&mut self, rows: u64) -> Vec<CountedPlace> {
        let before = self.run.2.window_start(rows);
        let streams = self.streams.iter_mut().enumerate();
        let places = streams.filter_map(|(member, stream)| {
            let Stream { beginnings, ends, .. } = stream.as_mut()?;
            beginnings
                .drain(..beginnings.partition_point(|own| own.row < before).saturating_sub(1));
            let epoch = beginnings.first().filter(|own| own.row < before).cloned();
            let ends = Vec::from_iter(ends.iter().copied().filter(|&end| end < before));
            (epoch.is_some() || !ends.is_empty()).then_some(CountedPlace { member, epoch, ends })
        });
        places.collect()
    }

    /// Each member whose epoch has been planned, and the draw after that.
    pub fn reach(&self) -> impl Iterator<Item = (usize, u64)> {
        let streams = self.streams.iter().enumerate();
        streams.filter_map(|(member, own)| Some((member, own.as_ref()?.epoch.as_ref()?.draws.end)))
    }
}

impl Stream {
    /// Goes on to the next epoch that has a row, and takes that. If there is none, nothing changes.
    fn begin_epoch(&mut self, basis: &Basis<'_>, row: u64, lane: usize) -> Result<Option<usize>> {
        let (mut passed, mut barren) = (None::<StreamEpoch>, 0);
        loop {
            let before = passed.as_ref().or(self.epoch.as_ref());
            let next = before.map(StreamEpoch::next).unwrap_or_default();
            if next.0 >= basis.quota {
                return Ok(None);
            }
            basis.source.cancel.check()?;
            let mut epoch = StreamEpoch::plan(basis, next, before)?;
            if let Some(number) = epoch.take(lane) {
                let (draw, carried) = (epoch.draws.start, epoch.carried.clone());
                self.beginnings.push(EpochBeginning { row, draw, carried, digest: epoch.digest() });
                self.epoch = Some(epoch);
                return Ok(Some(number));
            }
            barren = if epoch.is_barren() { barren + 1 } else { 0 };
            if barren == 2 && epoch.draws.end < basis.quota {
                return Err(invalid!(
                    "stream {} has given no row and no token for two epochs, so no batch can be filled: check `where`, `exclude` and `transforms`",
                    basis.stream
                ));
            }
            passed = Some(epoch);
        }
    }
}

fn plan_again(basis: &Basis<'_>, saved: &EpochBeginning) -> Result<StreamEpoch> {
    let epoch = StreamEpoch::plan(basis, (saved.draw, saved.carried.clone()), None)?;
    if epoch.digest() != saved.digest && !basis.start.is_lenient {
        return Err(invalid!(
            "the samples of stream {} give other lengths than they gave the run: a transform or the data has changed, or a function keeps state. To repeat and miss some of them, give the data set `on_mismatch=\"warn\"`",
            basis.stream
        ));
    }
    Ok(epoch)
}
