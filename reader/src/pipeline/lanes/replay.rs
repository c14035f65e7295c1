//! Bringing lanes to the row at which a pass begins.
//!
//! They start from the latest places that the state has for them, or else from the run's beginning,
//! and make the rows in between again. Skipping, looking up, and resuming from another rank's state
//! all come to that.

use super::rows::Rows;
use crate::Result;
use crate::error::invalid;
use crate::order::LaneShare;
use crate::pipeline::progress::ProgressReport;
use crate::pipeline::source::Source;
use crate::state::{Lanes, Place, Rule, Snapshot, Start};

const LACKING: &str = ", since the state lacks their places (`AllRanks` or `state_dict(all_ranks=True)` saves this wait)";

/// Some lanes, before the row `lanes.rows`.
pub(super) fn rows_of(
    source: &Source,
    start: &Start,
    lanes: &Lanes,
    share: LaneShare,
) -> Result<Rows> {
    let from = base_of(source, start, lanes, share, lanes.rows);
    if lanes.has_plain_epochs() {
        return Rows::start(source, start, lanes, share, moved_by_counting(lanes, share, from));
    }
    let (own, mut next) = (&lanes.own, from.rows);
    let mut rows = Rows::start(source, start, lanes, share, from)?;
    if next < own.rows && own.rows <= lanes.rows {
        // One lane that the state has is made again too, for there to be something to compare.
        if let Some(&(first, _)) =
            own.lanes.first().filter(|_| own.of_share(share).lanes.is_empty())
        {
            let alone = LaneShare { first, stride: lanes.count, ..share };
            let from = base_of(source, start, lanes, alone, own.rows - 1);
            let again = from.rows..own.rows;
            let (aside, start_aside) = source.aside(start)?;
            let mut known = Rows::start(&aside, &start_aside, lanes, alone, from)?;
            run(source, &mut known, again, LACKING)?;
            compare(start, &known, own)?;
        }
        run(source, &mut rows, next..own.rows, LACKING)?;
        compare(start, &rows, own)?;
        next = own.rows;
    }
    run(source, &mut rows, next..lanes.rows, "")?;
    Ok(rows)
}

/// The latest places of some lanes that aren't beyond a row.
fn base_of(source: &Source, start: &Start, lanes: &Lanes, share: LaneShare, row: u64) -> Snapshot {
    if let Some(snapshot) = lanes.latest_with(share, row) {
        return snapshot.of_share(share);
    }
    let is_first_epoch = lanes.crosses_epochs || lanes.origin.0 == start.epoch;
    let (epoch, rows) = if is_first_epoch { lanes.origin } else { (start.epoch, 0) };
    let place =
        |lane| Place { lane, epoch, sample: share.rows_among(lane, rows), ..Place::default() };
    let has_places = !lanes.counts_rows_in(&source.job);
    Snapshot {
        rows,
        lanes: share.lanes().map(|lane| (lane, 0)).collect(),
        places: share.lanes().filter(|_| has_places).map(place).collect(),
        reach: vec![if has_places { epoch + u64::from(rows > 0) } else { 0 }],
        ..Snapshot::default()
    }
}

/// Where each sample gives one row, a lane's window follows from its turn. No shard is read.
fn moved_by_counting(lanes: &Lanes, share: LaneShare, mut places: Snapshot) -> Snapshot {
    for (place, (lane, given)) in places.places.iter_mut().zip(&mut places.lanes) {
        let turn = share.rows_among(*lane, lanes.rows);
        let is_in_epoch = place.sample + *given == share.rows_among(*lane, places.rows);
        if is_in_epoch && places.rows < lanes.rows {
            let origin = if lanes.rule == Rule::Rotating { 0 } else { place.sample };
            place.sample = place.sample.max(turn - (turn - origin) % lanes.window);
            *given = turn - place.sample;
        }
    }
    Snapshot { rows: lanes.rows, ..places }
}

/// Makes the lanes' part of some global rows, and drops them.
fn run(source: &Source, rows: &mut Rows, all: std::ops::Range<u64>, why: &str) -> Result<()> {
    let what = format!(
        "making the rows {} to {} of {} lanes again{why}",
        all.start,
        all.end,
        rows.share.len()
    );
    let mut progress = ProgressReport::new(what, all.end.saturating_sub(all.start));
    for row in (rows.share.next_row(all.start)..all.end).step_by(rows.share.stride as usize) {
        source.cancel.check()?;
        rows.make(row)?;
        progress.reach(row + 1 - all.start);
    }
    Ok(())
}

/// We can't see that a Python function has changed, but a lane that ends up elsewhere shows it.
fn compare(start: &Start, rows: &Rows, saved: &Snapshot) -> Result<()> {
    let mut made = rows.snapshot(saved.rows);
    made.places.retain(|place| !rows.is_dropped(place.stream));
    let differs = |&&(lane, given): &&(u64, u64)| {
        let is_saved = |place: &Place| {
            let untouched = Place { lane, stream: place.stream, ..Place::default() };
            let mut of_lane = saved.places_of(lane).iter();
            of_lane.find(|own| own.stream == place.stream).unwrap_or(&untouched) == place
        };
        let mut marks = made.marks_of(lane).iter().filter(|own| !rows.is_dropped(own.1));
        let is_alike = made.places_of(lane).iter().all(is_saved)
            && marks.all(|own| saved.marks_of(lane).contains(own));
        saved.given_by(lane).is_some_and(|own| own != given || !is_alike)
    };
    let Some((lane, _)) = made.lanes.iter().find(differs) else { return Ok(()) };
    let cause = format!(
        "the state lacks some lanes, and making them again gives other rows than the run had: lane {lane} ends up elsewhere. A transform or the data has changed, or a function keeps state. Resume from all ranks' states"
    );
    if !start.is_lenient {
        return Err(invalid!(
            "{cause}, or give the data set `on_mismatch=\"warn\"` to repeat and miss some samples"
        ));
    }
    log::warn!("{cause}. Some samples are now repeated or missed");
    Ok(())
}
