//! Which samples a page shows, when it isn't told.

use std::ops::Range;

use indicatif::HumanCount;

use crate::pipeline::fetch::SamplesById;
use crate::{Dataset, Result};

/// The ids, and a sentence that says which they are. Each stream gets an equal share of `count`.
///
/// Data is often sorted, so they are spread over a stream, unless that would fetch many whole shards.
pub(super) fn choose(
    dataset: &Dataset,
    given: Option<Vec<u64>>,
    count: usize,
    samples: &mut SamplesById<'_>,
) -> Result<(Vec<u64>, String)> {
    let (inventory, all) = (dataset.inventory(), dataset.num_samples());
    let of_all = |ids: &[u64]| format!("{} of {} samples", ids.len(), HumanCount(all));
    if let Some(ids) = given {
        ids.iter().try_for_each(|&id| dataset.original_id(id).map(drop))?;
        let summary = format!("{}, chosen by id.", of_all(&ids));
        return Ok((ids, summary));
    }
    let mut streams = Vec::from_iter((0..inventory.streams.len()).map(|it| inventory.ids_of(it)));
    // What a small stream can't use of its share is left for the others.
    streams.sort_by_key(|ids| ids.end - ids.start);
    let (mut ids, mut spread) = (Vec::new(), Vec::new());
    for (at, Range { start, end }) in streams.iter().cloned().enumerate() {
        let share = ((count - ids.len()).div_ceil(streams.len() - at) as u64).min(end - start);
        let apart = Vec::from_iter((0..share).map(|nth| start + nth * (end - start) / share));
        let is_spread = are_cheap(dataset, &apart, samples)?;
        ids.extend(if is_spread { apart } else { (start..start + share).collect() });
        spread.push(is_spread);
    }
    ids.sort_unstable();
    let (each, which) = match streams.len() {
        1 => ("", "evenly spread"),
        _ => (" of each stream", "evenly spread over each stream"),
    };
    let which = if ids.len() as u64 == all {
        "which is all".into()
    } else if spread.iter().all(|&own| own) {
        which.into()
    } else if spread.contains(&true) {
        format!("{which}, or its first where it comes in whole shards")
    } else {
        format!("the first{each}, since this data comes in whole shards")
    };
    let summary = format!("{}: {which}.", of_all(&ids));
    Ok((ids, summary))
}

/// Whether each is here, or comes by itself. A range of a compressed shard brings much else.
fn are_cheap(dataset: &Dataset, ids: &[u64], samples: &mut SamplesById<'_>) -> Result<bool> {
    let cache = dataset.cache();
    let shard_of = |id: u64| dataset.inventory().locate(id).map_or(0, |at| at.shard());
    let absent = Vec::from_iter(ids.iter().copied().filter(|&id| !cache.has(shard_of(id))));
    let has_ranges =
        |&id: &u64| cache.wants_range(shard_of(id)) && cache.entry(shard_of(id)).zip_data.is_none();
    match absent.first() {
        None => Ok(true),
        // Only a request tells whether a server honours ranges.
        Some(&first) if absent.iter().all(has_ranges) => {
            samples.expect([first])?;
            Ok(has_ranges(&first))
        }
        Some(_) => Ok(false),
    }
}
