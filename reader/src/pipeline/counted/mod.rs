//! Exact epochs of packed, filtered or multiplied rows.
//!
//! Lanes that take equally many samples, but give equally many rows, drift apart. With few samples for
//! each, an epoch's steps then miss some and repeat others, and ranks can't tell when it ends. So
//! here every rank first has all lengths, from [`counting`]. From those, [`planning`] gives all of an
//! [`epoch`]'s rows, and a [`pass`] makes the rank's own. A state then needs no lane's place.
//!
//! A mixture has no common epoch, so its [`streams`] are counted one by one.

mod count;
mod counting;
pub(super) mod dealing;
pub(super) mod epoch;
pub(super) mod feed;
mod groups;
mod kept;
mod pass;
mod planning;
mod rows;
mod steps;
mod streams;

use std::ops::Range;
use std::sync::Arc;

use self::epoch::CountedEpoch;
pub(super) use self::pass::CountedPass;
pub(super) use self::steps::CountedSteps;
pub(super) use self::streams::CountedRows;
use super::options::BatchOptions;
use super::source::Source;
use crate::error::invalid;
use crate::state::{Lanes, Start};
use crate::{Error, Result};

/// With so many samples for each, lanes drift apart by little of an epoch.
const LARGE: u64 = 1000;

/// Unless ranks need whole epochs, no more is read for a count that nobody asked for.
const MOST_BYTES: u64 = 16 << 30;

/// Every rank holds the plan of a whole epoch, at about 100 bytes for each sample or row.
const MOST_ROWS: u64 = 50_000_000;

fn too_many() -> Error {
    invalid!(
        "an epoch of over {MOST_ROWS} samples or rows can't be counted: pass `steps` and `count=False`"
    )
}

/// Whether a run with these options, which begins at `start`, is counted.
pub(super) fn is_wanted(
    source: &Source,
    options: &BatchOptions,
    start: &Start,
    lanes: u64,
) -> Result<bool> {
    let job = &source.job;
    let asked = options.count.or(options.epoch_steps.map(|_| true));
    if job.has_mixture() && options.epoch_steps.is_some() {
        return Err(invalid!(
            "the rows of a `mixture` have no epochs, so it takes no `epoch_steps`"
        ));
    }
    if job.has_mixture() && options.groups() && asked == Some(true) {
        return Err(invalid!(
            "under a `mixture`, batches of one shape or within a budget aren't counted: leave out `count`"
        ));
    }
    if options.is_one_to_one() || job.has_mixture() {
        return Ok(false);
    }
    let samples = job.mix_at(start)?.epoch_size();
    let is_small = || is_small(source, 0..source.dataset().cache().len(), samples);
    Ok(asked.unwrap_or_else(|| match options.steps {
        Some(_) => samples < LARGE * lanes && is_small(),
        None => job.world().size() > 1 || !start.history.packs_as_format_2 && is_small(),
    }))
}

/// Whether one of a mixture's streams is counted, if it joins the run now.
pub(crate) fn counts_stream(source: &Source, stream: usize, lanes: u64) -> bool {
    let inventory = source.dataset().inventory();
    let shards = inventory.streams[stream].clone();
    let samples = inventory.samples_in(&shards);
    let needs_exact_epochs = samples < LARGE * lanes || source.job.has_cap(stream);
    let by_default = || needs_exact_epochs && is_small(source, shards, samples);
    let options = &source.options;
    !options.is_one_to_one() && !options.groups() && options.count.unwrap_or_else(by_default)
}

/// Whether so many of some shards' samples may be counted unasked.
fn is_small(source: &Source, shards: Range<usize>, samples: u64) -> bool {
    let sizes = shards.map(|shard| source.dataset().cache().sizes(shard));
    let (stored, bytes) =
        sizes.fold((0, 0), |sums, own| (sums.0 + u64::from(own.samples), sums.1 + own.raw));
    samples <= MOST_ROWS
        && bytes as f64 * (samples as f64 / stored as f64).min(1.0) < MOST_BYTES as f64
}

/// Plans the rest of the epoch that a pass begins in, and puts that into the history.
pub(super) fn begin(source: &Source, start: &mut Start, lanes: &Lanes) -> Result<()> {
    let epoch = CountedEpoch::planned(source, start, lanes, (start.epoch, lanes.rows), 0)?;
    start.history.set_plans(&epoch.plans);
    Ok(())
}

/// For rows that run on through the epochs: moves `start` into the one after an epoch that has ended.
pub(super) fn enter_next(
    source: &Source,
    start: &mut Start,
    lanes: &Lanes,
    ended: &CountedEpoch,
) -> Result<Arc<CountedEpoch>> {
    let epoch = ended.next(source, start, lanes, ended.end())?;
    if epoch.end() == ended.first_row() && epoch.lead.is_empty() {
        return Err(invalid!(
            "the samples have given no row and no token for two epochs, so no batch can be filled: check `where` and `transforms`"
        ));
    }
    // Such an epoch can be planned again from the one before it, and a run may have thousands.
    if ended.plans.len() == 1 && ended.number() > lanes.origin.0 {
        start.history.plans.retain(|plan| plan.epoch != ended.number());
    }
    start.history.set_plans(&epoch.plans);
    start.order.epoch = epoch.number();
    Ok(epoch)
}
