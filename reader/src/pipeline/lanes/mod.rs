//! Groups of packed or bucketed rows. See [`crate::order::Lanes`] for which lane makes which.
//!
//! Threads take the lanes from a [`table`] in turn, and have each [`lane`] make its next row. The
//! [`cutter`] gets those rows in order, and cuts the rank's batches from them.

mod bucket;
mod cutter;
mod documents;
mod lane;
mod mixed;
mod packing;
mod table;

use std::sync::{Arc, Mutex};

use mds_store::Cancel;
use mds_transform::ordered_map;
use xxhash_rust::xxh3::xxh3_64;

use self::cutter::{Cutter, Ending};
use self::documents::{Documents, Source};
use self::lane::{Lane, StridedLane};
use self::mixed::{MixedLane, MixedSource};
use self::table::Table;
use super::group::Groups;
use super::options::BatchOptions;
use super::threads;
use super::transformer::Transformer;
use crate::Result;
use crate::error::invalid;
use crate::order::{BatchingMethod, Job, LaneShare, Lanes, Position, Start};
use crate::pipeline::fetch::{LaneSamples, MixedSamples, Stopper};

/// The most rows that a thread makes at a time.
const MOST_ROWS_AT_ONCE: u64 = 256;

pub(super) fn groups(
    transformer: &Arc<Transformer>,
    job: &Job,
    start: &Start,
    options: &BatchOptions,
    thread_count: usize,
    stopper: &Stopper,
) -> Result<Groups> {
    let dataset = &transformer.dataset;
    let mut start = start.for_lanes().clone();
    let skipped = std::mem::take(&mut start.steps_to_skip);
    let start = &start;
    let mut notices = dataset.check_pass(job, start)?;
    let wanted = options.pack.as_ref().and_then(|pack| pack.lanes);
    let (mut lanes, notice) = job.lanes_at(start, wanted, making(options))?;
    notices.extend(notice);
    let share = LaneShare::of(job.world(), lanes.count);
    let epoch_size = job.as_of(start)?.epoch_size();
    check(job, start, options, epoch_size, share)?;

    let cancel = stopper.or(dataset.options().cancel.clone());
    let own_lanes = match job.has_mixture() {
        true => mixed_lanes(transformer, job, start, options, &lanes, cancel.clone())?,
        false => strided_lanes(
            transformer,
            job,
            start,
            options,
            &mut lanes,
            &mut notices,
            cancel.clone(),
        )?,
    };

    let mut position = Position::new(job, start, 0);
    position.step = options.steps.map(|_| job.steps_before(start)).transpose()?;
    let ending = ending(job, options, position.step, skipped, lanes.rows, epoch_size);
    let table = Arc::new(Table::new(own_lanes, share, lanes.rows, cancel.clone()));
    // Without transforms a row is so little work that handing it over would cost more.
    let (thread_count, batches_at_once) =
        if transformer.has_no_transforms() { (1, 8) } else { (thread_count, 1) };
    let at_once = (batches_at_once * job.global_batch_size()).min(MOST_ROWS_AT_ONCE * share.stride);
    let end = ending.row();
    let stretches = (lanes.rows..end).step_by(at_once as usize);
    let stretches = stretches.map(move |first| first..end.min(first + at_once));
    let (workers, rows) = ordered_map(stretches, 2 * thread_count);
    threads::spawn("mds-lanes", thread_count, workers, move || {
        let table = table.clone();
        move |stretch| table.make_rows(stretch)
    })?;

    let mut cutter = Cutter::new(rows, lanes, position, ending, options.drop_last, cancel);
    cutter.skip(skipped)?;
    let position = cutter.position();
    let count = cutter.groups_left();
    let each = Box::new(std::iter::from_fn(move || cutter.next_group().transpose()));
    Ok(Groups { each, count, position, notices })
}

fn strided_lanes(
    transformer: &Arc<Transformer>,
    job: &Job,
    start: &Start,
    options: &BatchOptions,
    lanes: &mut Lanes,
    notices: &mut Vec<String>,
    cancel: Cancel,
) -> Result<Vec<Lane>> {
    let share = LaneShare::of(job.world(), lanes.count);
    let epoch_size = job.as_of(start)?.epoch_size();
    let (samples, of_order) =
        LaneSamples::start(&transformer.dataset, job, start, share, &lanes.places, cancel)?;
    notices.extend(of_order);
    let source =
        Arc::new(Source { samples: Mutex::new(samples), transformer: transformer.clone() });
    let last_epoch = options.steps.map_or(start.epoch(), |_| u64::MAX);
    let own_lanes = lanes.places.iter_mut().enumerate().map(|(index, place)| {
        let per_epoch = share.documents_among(place.lane, epoch_size);
        let documents = Documents::new(source.clone(), index, place, per_epoch, last_epoch);
        let lane =
            StridedLane::new(documents, *place, options, job.seed_of_run(start), share.count);
        *place = lane.place();
        Lane::Strided(lane)
    });
    Ok(own_lanes.collect())
}

fn mixed_lanes(
    transformer: &Arc<Transformer>,
    job: &Job,
    start: &Start,
    options: &BatchOptions,
    lanes: &Lanes,
    cancel: Cancel,
) -> Result<Vec<Lane>> {
    let Some(pack) = options.pack.clone() else {
        return Err(invalid!("`bucket` can't be combined with a `mixture`"));
    };
    if options.steps.is_none() {
        return Err(invalid!("packed rows of a `mixture` have no epochs, so they need `steps`"));
    }
    let share = LaneShare::of(job.world(), lanes.count);
    let samples = MixedSamples::start(&transformer.dataset, job, start, lanes, cancel)?;
    let members = samples.members();
    let source = Arc::new(MixedSource {
        samples: Mutex::new(samples),
        transformer: transformer.clone(),
        pack,
        share,
    });
    let lane = |number| Lane::Mixed(MixedLane::new(source.clone(), number, members, lanes));
    Ok(share.lanes().map(lane).collect())
}

fn check(
    job: &Job,
    start: &Start,
    options: &BatchOptions,
    epoch_size: u64,
    share: LaneShare,
) -> Result<()> {
    let settings = job.settings();
    if settings.batching_method != BatchingMethod::Random && !job.has_mixture() {
        return Err(invalid!(
            "`pack` and `bucket` regroup samples, so they can't keep `{}` batching",
            settings.batching_method
        ));
    }
    match options.steps {
        _ if job.has_mixture() => Ok(()),
        Some(_) if epoch_size < share.count => Err(invalid!(
            "an epoch of {epoch_size} samples can't feed {} lanes: lower `lanes` or the global batch size",
            share.count
        )),
        None if options.pack.is_some() && job.world().size() > 1 && !settings.is_evaluation() => {
            Err(invalid!(
                "packing on several ranks needs `steps`: their documents fill different numbers of rows, so some would end early and leave the others waiting. With `evaluation`, they may"
            ))
        }
        None if start.lanes.is_some() && start.step.is_some() => Err(invalid!(
            "the state was saved with `steps`, so its lanes may be in several epochs: pass `steps`"
        )),
        _ => Ok(()),
    }
}

fn ending(
    job: &Job,
    options: &BatchOptions,
    step: Option<u64>,
    skipped: u64,
    rows: u64,
    epoch_size: u64,
) -> Ending {
    if let Some((all, done)) = options.steps.zip(step) {
        let left = all
            .saturating_sub(done)
            .saturating_add(skipped)
            .saturating_mul(job.global_batch_size());
        return Ending::AtRow(rows.saturating_add(left).min(Ending::NEVER));
    }
    if options.pack.is_some() {
        return Ending::WithLanes;
    }
    // As in the plain order, a few repeats give all ranks equally many samples.
    let ranks = if job.settings().is_evaluation() { 1 } else { job.world().size() };
    Ending::AtRow(rows + epoch_size.saturating_sub(rows).next_multiple_of(ranks))
}

/// All that rows follow from, besides the order.
fn making(options: &BatchOptions) -> String {
    let transforms = xxh3_64(options.transforms.identity().as_bytes());
    let own = match &options.pack {
        Some(pack) => format!("pack {} {} {}", pack.column, pack.method.name(), pack.length),
        None => {
            let padded = options.padded().map(|(name, padding)| match padding.max_length {
                Some(most) => format!(" {name}:{most}"),
                None => format!(" {name}"),
            });
            format!("bucket {}{}", options.bucket.unwrap_or(0), String::from_iter(padded))
        }
    };
    format!("{own} transforms={transforms:016x}")
}
