//! Words for all that rows follow from, besides the order, exclusions and a packed row's shape. A
//! state keeps them, and goes on only with the same.

use mds_transform::{Pack, Transforms};
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::error::invalid;
use crate::pipeline::counted::counts_stream;
use crate::pipeline::options::{BatchOptions, Ragged};
use crate::pipeline::recipe::words_for;
use crate::pipeline::source::Source;
use crate::state::{Lanes, Start, StreamLanes};

/// How the words begin for batches of one shape, or within a budget.
pub(crate) const GROUPS: &str = "groups";

/// A mixture's streams come and go, so their own options are kept [apart](of_members).
pub(super) fn of_all(source: &Source) -> String {
    let options = &source.options;
    let making = words(options, options.pack.as_ref(), &options.transforms);
    if source.job.has_mixture() || !options.streams.iter().any(|own| own.shapes_rows()) {
        return making;
    }
    let each = String::from_iter((0..options.streams.len()).map(|at| of_stream(source, at)));
    format!("{making} streams={:016x}", xxh3_64(each.as_bytes()))
}

fn of_stream(source: &Source, stream: usize) -> String {
    let recipe = &source.transformer.recipes[stream];
    let making = words(&source.options, recipe.pack.as_ref(), &recipe.transforms);
    match &source.options.streams[stream].filter {
        Some(condition) => format!("{making} own-where={:016x}", xxh3_64(condition.as_bytes())),
        None => making,
    }
}

/// For each stream that a mixture has had. One that was dropped stays as it was saved.
pub(super) fn of_members(
    source: &Source,
    start: &Start,
    lanes: u64,
    saved: Option<&Lanes>,
) -> Vec<StreamLanes> {
    if !source.job.has_mixture() {
        return Vec::new();
    }
    let members = start.members(source.options.streams.len()).into_iter().enumerate();
    let of_member = |(member, stream): (usize, Option<usize>)| {
        let then = saved.and_then(|saved| saved.streams.get(member));
        let Some(stream) = stream else { return then.cloned().unwrap_or_default() };
        // A released state may lack the places of a stream that other ranks have read.
        let is_released = saved.is_some() && start.history.packs_as_format_2;
        let is_counted = match then {
            Some(then) => then.is_counted,
            None => !is_released && counts_stream(source, stream, lanes),
        };
        StreamLanes { making: of_stream(source, stream), is_counted }
    };
    members.map(of_member).collect()
}

/// Refuses a `count` that one of a mixture's streams can't follow, since it has joined the run otherwise.
pub(super) fn check_counts(source: &Source, start: &Start, lanes: &Lanes) -> Result<()> {
    let Some(asked) = source.options.count else { return Ok(()) };
    let mut members = start.members(source.options.streams.len()).into_iter().zip(&lanes.streams);
    match members.find_map(|(stream, own)| stream.filter(|_| own.is_counted != asked)) {
        None => Ok(()),
        Some(stream) => Err(invalid!(
            "in the state's run, stream {stream} {} counted, and must go on so: leave out `count`",
            if asked { "isn't" } else { "is" }
        )),
    }
}

/// Refuses a state whose rows were made otherwise, or gives a notice if the user accepts that.
pub(super) fn compare(source: &Source, start: &Start, saved: &Lanes) -> Result<Option<String>> {
    let now = of_all(source);
    let is_same_kind = saved.making.split(' ').next() == now.split(' ').next()
        && saved.is_one_to_one == source.options.is_one_to_one();
    let is_by_stream = is_same_kind && source.job.has_mixture();
    let change = if is_by_stream && !(saved.streams.is_empty() && saved.making != now) {
        change_of_a_stream(source, start, saved)
    } else {
        let then = &saved.making;
        (!is_same_kind || *then != now).then(|| {
            format!("the state's rows were made by {then:?}, and these would be by {now:?}")
        })
    };
    let Some(change) = change else { return Ok(None) };
    if !is_same_kind {
        return Err(invalid!(
            "{change}. A run can't begin or cease to pack, to bucket, or to drop or multiply samples"
        ));
    }
    let notice = format!(
        "{change}. With other `transforms`, `where`, `pad` or `bucket`, the samples under way are in part repeated or missed"
    );
    if !start.is_lenient {
        return Err(invalid!(
            "{notice}. To go on all the same, give the data set `on_mismatch=\"warn\"`"
        ));
    }
    Ok(Some(notice))
}

fn change_of_a_stream(source: &Source, start: &Start, saved: &Lanes) -> Option<String> {
    let mut members = start.members(source.options.streams.len()).into_iter().enumerate();
    members.find_map(|(member, stream)| {
        let (stream, now) = (stream?, of_stream(source, stream?));
        // Released runs had no options of a stream's own.
        let was_read = saved.own.places.iter().any(|place| place.stream == member as u64);
        let released = was_read && source.options.streams[stream].shapes_rows();
        let then = saved.streams.get(member).map(|own| &own.making);
        let then = then.or(released.then_some(&saved.making)).filter(|it| !it.is_empty())?;
        (*then != now).then(|| {
            format!("the state's rows were made by {then:?}, and these would be by {now:?}, in stream {stream}")
        })
    })
}

fn words(options: &BatchOptions, pack: Option<&Pack>, transforms: &Transforms) -> String {
    let padded = options.padded().map(|(name, padding)| match padding.max_length {
        Some(most) => format!(" {name}:{most}"),
        None => format!(" {name}"),
    });
    let bucket = options.bucket.as_ref().map(|bucket| match &bucket.by {
        Some(by) => format!("bucket {} by={by}", bucket.window),
        None => format!("bucket {}{}", bucket.window, String::from_iter(padded)),
    });
    let packing = |pack: &Pack| words_for(pack, (pack.method(), pack.overlong()));
    let mut making = match (pack, bucket) {
        (Some(pack), Some(bucket)) => format!("sorted-{} {bucket}", packing(pack)),
        (pack, bucket) => pack.map(packing).or(bucket).unwrap_or_else(|| "rows".into()),
    };
    if options.groups() {
        let multiple = options.bucket_multiple();
        let ragged = Vec::from_iter(options.ragged.iter().map(|(name, ragged)| match ragged {
            Ragged::Pad(padding) => format!("{name}:{}", padding.max_length.unwrap_or(0)),
            Ragged::Flat { .. } => name.clone(),
        }));
        making = match options.budget() {
            Some(_) => {
                format!("{GROUPS}-within {multiple} {making} {}", ragged.join(","))
            }
            None if options.drop_last => format!("{GROUPS} {making} drop_last"),
            None => format!("{GROUPS} {making}"),
        };
    }
    if let Some(condition) = &options.filter {
        making += &format!(" where={:016x}", xxh3_64(condition.as_bytes()));
    }
    format!("{making} transforms={:016x}", xxh3_64(transforms.identity().as_bytes()))
}
