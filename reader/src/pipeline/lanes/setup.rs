//! How a pass's lanes work, by its options and by the state that it goes on from.

use std::sync::Arc;

use mds_transform::RowShape;

use super::{making, replay};
use crate::Result;
use crate::error::invalid;
use crate::order::{BatchingMethod, EpochStart, Job, UNREACHED, Weight, check_count};
use crate::pipeline::counted;
use crate::pipeline::options::BatchOptions;
use crate::pipeline::source::Source;
use crate::state::{Lanes, Origin, PassKind, Rule, Skip, Start, StoredShape};

/// The start of a pass with lanes, which has begun: any skip is made, and any change is recorded.
/// Epochs that no lane has begun go by `later`. Also gives a notice for the user.
///
/// Only for an uncounted pass that ends with its lanes is a skip left to do, since its steps are uneven.
pub(crate) fn begin(
    source: &Source,
    start: &Start,
    later: &EpochStart,
) -> Result<(Start, Option<String>)> {
    let Source { job, options, .. } = source;
    let before = start;
    let mut start = Start { order: start.before_skip(), ..start.clone() };
    if options.pack.is_some() && !start.history.packs_as_format_2 {
        for epochs in [&start.order, later] {
            refuse_proportions(&job.mix_at(epochs)?.weighting.weights)?;
        }
    }
    let (mut lanes, notice) = match start.lanes.take() {
        Some(saved) => carry_on(source, &start, saved)?,
        None => {
            let epoch = start.epoch;
            start.history.plans.retain(|plan| plan.epoch < epoch);
            (first_lanes(source, &start)?, None)
        }
    };
    start.order.sample_in_epoch = 0;
    let was_spent = std::mem::take(&mut start.order.is_spent);
    if notice.is_some() {
        start.note_mismatch();
    }
    start.history.lanes = Some(lanes.count);
    check(job, options, &lanes)?;
    let at = (lanes.epoch_in(&start), lanes.rows);
    source.note_exclusions(&mut start, at);

    let is_other_order = if lanes.crosses_epochs {
        take_in_changes(source, &mut start, &mut lanes, later).map(|()| false)?
    } else {
        !was_spent && start.note_version(job)?
    };
    options.pack.iter().try_for_each(|pack| note_shape(&mut lanes, pack.shape()))?;
    if options.groups() {
        note_group_size(source, &mut lanes)?;
    }
    if lanes.is_counted && !source.is_foreseen {
        counted::begin(source, &mut start, &lanes)?;
    }
    note_pass(source, &mut start, &lanes, is_other_order)?;
    if skip(source, &mut start, &mut lanes, later)? {
        note_pass(source, &mut start, &lanes, false)?;
    }
    start.lanes = Some(lanes);
    start.place_keys(job, before)?;
    Ok((start, notice))
}

/// The rest of a bucket's window has its old shape, so a new one holds from the next.
fn note_shape(lanes: &mut Lanes, shape: RowShape) -> Result<()> {
    let first = if lanes.is_counted { lanes.rows } else { lanes.rows_read() };
    let fits = |then: &RowShape| {
        then.length <= shape.length && RowShape { length: shape.length, ..*then } == shape
    };
    if lanes.shape_at(lanes.rows).is_some_and(|then| first > lanes.rows && !fits(&then)) {
        return Err(invalid!(
            "the `bucket` still holds the rows {} to {first}, which don't fit this `pack`. Inside its window, rows can only get longer. For any other shape, resume from a state at a multiple of {} rows",
            lanes.rows,
            lanes.window * lanes.count
        ));
    }
    if lanes.shape_at(first) != Some(shape) {
        lanes.shapes.retain(|&(own, _)| own < first);
        let first = if lanes.shapes.is_empty() { 0 } else { first };
        lanes.shapes.push((first, StoredShape(Some(shape))));
    }
    Ok(())
}

/// Without a budget, the rows that share a shape are a step's if they are counted, and otherwise a batch's.
fn note_group_size(source: &Source, lanes: &mut Lanes) -> Result<()> {
    let rows = if lanes.is_counted { source.job.global_batch_size() } else { source.batch_size };
    check_count("the batch size", rows, 31)?;
    let size = source.options.budget().unwrap_or(rows);
    if lanes.group_size_at(lanes.rows) != size {
        lanes.group_sizes.retain(|&(first, _)| first < lanes.rows);
        let first = if lanes.group_sizes.is_empty() { 0 } else { lanes.rows };
        lanes.group_sizes.push((first, size));
    }
    Ok(())
}

fn first_lanes(source: &Source, start: &Start) -> Result<Lanes> {
    let Source { job, options, .. } = source;
    let wanted = options.pack.as_ref().and_then(|pack| pack.lanes);
    let count = wanted.or(start.history.lanes).unwrap_or(job.global_batch_size());
    check_count("lanes", count, 20)?;
    let is_one_to_one = options.is_one_to_one();
    if job.has_mixture() && !is_one_to_one {
        if start.origin_before_skip() == Origin::Resumed && job.mixture_position(start)? > 0 {
            return Err(invalid!(
                "with `pack`, `where` or a generator, a mixture's positions count rows, so it can't go on from a state that counts samples"
            ));
        }
        if start.epoch > 0 && start.origin_before_skip() != Origin::Incremented {
            return Err(invalid!(
                "with `pack`, `where` or a generator, a mixture is one run of rows, so epoch {} would repeat them all. For more rows, raise `steps`",
                start.epoch
            ));
        }
    }
    // These epochs are whole batches, or must end with one. Others run on, so that all batches are full.
    let settings = job.settings();
    let has_whole_epochs = job.has_mixture()
        || settings.is_evaluation()
        || settings.batching_method != BatchingMethod::Random;
    // A checkpoint of plain batches is at one place in the order for all lanes.
    let size = job.mix_at(start)?.epoch_size();
    let rows = start.sample_in_epoch().map_or(size, |consumed| consumed.min(size));
    Ok(Lanes {
        count,
        rows,
        making: making::of_all(source),
        streams: making::of_members(source, start, count, None),
        rule: Rule::Rotating,
        is_one_to_one,
        is_counted: counted::is_wanted(source, options, start, count)?,
        crosses_epochs: options.steps.is_some() && !(is_one_to_one && has_whole_epochs),
        window: options.sorting_window(),
        shapes: Vec::new(),
        group_sizes: Vec::new(),
        origin: (start.epoch, rows),
        own: Arc::default(),
        gathered: None,
    })
}

/// They share out documents, and so give a stream of long ones far more of the tokens than they say.
fn refuse_proportions(weights: &[Weight]) -> Result<()> {
    let proportion = |weight: &Weight| match *weight {
        Weight::Proportion(share) => Some(share),
        _ => None,
    };
    match weights.iter().map(proportion).collect::<Option<Vec<_>>>() {
        Some(shares) if shares.len() > 1 => Err(invalid!(
            "`proportion` counts documents, so under `pack` the streams would get other shares of the tokens. Take it off the streams, give the data set `mixture=Mixture({{0: {shares:?}}})`, and pass `steps`"
        )),
        _ => Ok(()),
    }
}

/// A state's lanes under today's options, and a notice for the user.
fn carry_on(source: &Source, start: &Start, saved: Lanes) -> Result<(Lanes, Option<String>)> {
    let Source { job, options, .. } = source;
    if let Some(count) =
        options.pack.as_ref().and_then(|pack| pack.lanes).filter(|&it| it != saved.count)
    {
        return Err(invalid!("the state has {} lanes, so `lanes` can't be {count}", saved.count));
    }
    if saved.crosses_epochs && options.steps.is_none() && !job.has_mixture() {
        return Err(invalid!(
            "the state was saved with `steps`, so its lanes may be in several epochs: pass `steps`"
        ));
    }
    let asked = options.count.or(options.epoch_steps.map(|_| true));
    if !job.has_mixture() && asked.is_some_and(|asked| asked != saved.is_counted) {
        let how = if saved.is_counted { "was counted" } else { "wasn't counted" };
        return Err(invalid!(
            "the state's run {how}, and must go on so: leave out `count` and `epoch_steps`"
        ));
    }
    let notice = making::compare(source, start, &saved)?;
    let lanes = Lanes {
        making: making::of_all(source),
        streams: making::of_members(source, start, saved.count, Some(&saved)),
        crosses_epochs: saved.crosses_epochs || options.steps.is_some() && !saved.is_one_to_one,
        window: options.sorting_window(),
        ..saved
    };
    making::check_counts(source, start, &lanes)?;
    Ok((lanes, notice))
}

/// Refuses the pairs that have no meaning, and lanes that would leave ranks waiting for each other.
fn check(job: &Job, options: &BatchOptions, lanes: &Lanes) -> Result<()> {
    let (settings, count) = (job.settings(), lanes.count);
    let (ranks, global_batch) = (job.world().size(), job.global_batch_size());
    let method = settings.batching_method;
    let what = if options.groups() {
        "a `bucket` of one shape or with a budget"
    } else {
        "`pack`, `where` or a generator"
    };
    let refusal = match method {
        // Otherwise most of each rank's work would be other ranks' rows.
        _ if !lanes.is_counted
            && !options.groups()
            && !count.is_multiple_of(ranks)
            && !global_batch.is_multiple_of(count) =>
        {
            format!(
                "{count} lanes can't be shared by {ranks} ranks with a global batch of {global_batch}: choose a global batch that divides the lanes, or is a multiple of them"
            )
        }
        BatchingMethod::DevicePerStream => format!(
            "lanes give the same rows on any ranks, and `{method}` batching doesn't: use `per_stream`"
        ),
        BatchingMethod::Random => String::new(),
        _ if lanes.counts_rows_in(job) && lanes.window == 1 => String::new(),
        _ if !lanes.is_one_to_one && !job.has_mixture() => format!(
            "`{method}` batching counts out each batch's samples, but with {what} their number varies: use a `Mixture`, whose weights count rows"
        ),
        BatchingMethod::PerStream if count.is_multiple_of(global_batch) && !job.has_mixture() => {
            String::new()
        }
        _ if count != global_batch => format!(
            "the run has {count} lanes, so `{method}` batching can't go on with a global batch of {global_batch}"
        ),
        _ => String::new(),
    };
    let has_uneven_end = !lanes.is_one_to_one && !lanes.is_counted && options.steps.is_none();
    match () {
        _ if !refusal.is_empty() => Err(invalid!("{refusal}")),
        _ if settings.marks_padding()
            && !lanes.is_one_to_one
            && (lanes.crosses_epochs || !lanes.is_counted) =>
        {
            Err(invalid!(
                "with {what}, `evaluation=\"pad\"` needs a counted epoch: leave out `steps`, and pass `count=True`"
            ))
        }
        _ if has_uneven_end && job.has_mixture() => Err(invalid!(
            "with {what}, the rows of a `mixture` have no epochs, so they need `steps`"
        )),
        _ if has_uneven_end && ranks > 1 && !settings.is_evaluation() => Err(invalid!(
            "without a count, {what} on several ranks needs `steps`: their samples give different numbers of rows, so some would end early and leave the others waiting"
        )),
        _ => Ok(()),
    }
}

/// New shards and new weights count from an epoch that no lane has begun. So that all ranks agree on
/// it, they need the places of all lanes.
fn take_in_changes(
    source: &Source,
    start: &mut Start,
    lanes: &mut Lanes,
    later: &EpochStart,
) -> Result<()> {
    let job = &source.job;
    if start.history.versions.is_empty() {
        start.note_version(job)?;
    }
    let version = start.new_version(job, later)?;
    if version.is_none() && !job.has_new_shards(start) {
        return Ok(());
    }
    if lanes.is_counted {
        let epochs_begun = start.epoch + u64::from(!start.history.plans_of(start.epoch).is_empty());
        Arc::make_mut(&mut lanes.own).reach = vec![epochs_begun];
    } else if lanes.own.rows != lanes.rows || !lanes.own.has(lanes.all()) {
        let (aside, start) = source.aside(start)?;
        *lanes = lanes
            .at(replay::rows_of(&aside, &start, lanes, lanes.all())?.state(lanes.rows)?.into());
    }
    match version {
        Some(mut version) => {
            version.first_epoch = lanes.own.reach.first().copied().unwrap_or(0);
            start.add_version(version);
        }
        None => job.take_in_new_shards(&mut start.order, &lanes.own.reach),
    }
    Ok(())
}

/// In an epoch that all lanes end together.
fn steps_left(source: &Source, start: &Start, count: u64, rows: u64) -> Result<u64> {
    let left = match start.history.plans_of(start.epoch).last() {
        Some(plan) => plan.end.saturating_sub(rows),
        None => source.job.end_of_rows(start, count, rows, source.ranks)? - rows,
    };
    let global_batch = source.job.global_batch_size();
    Ok(if source.options.drop_last { left / global_batch } else { left.div_ceil(global_batch) })
}

fn note_pass(
    source: &Source,
    start: &mut Start,
    lanes: &Lanes,
    is_other_order: bool,
) -> Result<()> {
    let steps_from = |rows| steps_left(source, start, lanes.count, rows);
    let is_known = lanes.has_plain_epochs() || lanes.is_counted && !lanes.crosses_epochs;
    let epoch_steps = if is_known { Some([steps_from(lanes.rows)?, steps_from(0)?]) } else { None };
    let kind = PassKind { drop_last: source.options.drop_last, has_lanes: true, epoch_steps };
    let epoch = lanes.epoch_in(start);
    start.begin(&source.job, (epoch, lanes.rows), kind, is_other_order);
    Ok(())
}

/// Moves `rows` past the steps that are to be skipped, and tells whether it did. The lanes' places
/// stay, and a replay brings them there.
pub(crate) fn skip(
    source: &Source,
    start: &mut Start,
    lanes: &mut Lanes,
    later: &EpochStart,
) -> Result<bool> {
    let job = &source.job;
    let Some(Skip { mut steps, .. }) =
        start.skip.take_if(|_| lanes.crosses_epochs || lanes.is_one_to_one || lanes.is_counted)
    else {
        return Ok(false);
    };
    while !lanes.crosses_epochs
        && let left = steps_left(source, start, lanes.count, lanes.rows)?
        && steps > left
    {
        if source.options.steps.is_none() || steps_left(source, start, lanes.count, 0)? == 0 {
            return Err(too_far(steps, left));
        }
        steps -= left;
        start.order = later.moved_to(start.epoch + 1);
        start.note_version(job)?;
        *lanes = Lanes { rows: 0, own: Arc::default(), gathered: None, ..lanes.clone() };
    }
    lanes.rows = steps.saturating_mul(job.global_batch_size()).saturating_add(lanes.rows);
    if lanes.rows >= UNREACHED {
        return Err(invalid!("steps and rows must be below 2**53"));
    }
    Ok(true)
}

pub(super) fn too_far(steps: u64, left: u64) -> crate::Error {
    invalid!(
        "{steps} steps can't be passed over, since the epoch ends after {left}. With `steps`, batches go on into the next"
    )
}
