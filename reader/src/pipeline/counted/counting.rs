//! Running the transforms over the data, to learn each sample's rows and their lengths.

use std::sync::Arc;

use super::count::{Count, EpochOrder, starts_in};
use super::feed::Feed;
use super::{MOST_ROWS, kept, too_many};
use crate::Result;
use crate::key::Key;
use crate::node::Heartbeat;
use crate::order::{Due, EpochStart};
use crate::pipeline::fetch::ListSamples;
use crate::pipeline::options::BatchOptions;
use crate::pipeline::overlong::LostTokens;
use crate::pipeline::pool::Pool;
use crate::pipeline::progress::ProgressReport;
use crate::pipeline::source::Source;
use crate::pipeline::transformer::{Item, Transformer};
use crate::stats::Dropped;

/// The count for an epoch: the node's, or a new one.
pub(super) fn count(source: &Source, start: &EpochStart, order: &EpochOrder) -> Result<Count> {
    let (dataset, options) = (source.dataset(), &source.options);
    let lacks_lengths = options.pack.is_none()
        && options.bucket.is_none()
        && !options.transforms.changes_row_count()
        && !options.may_skip();
    let mut source = source.clone();
    if lacks_lengths {
        let BatchOptions { filter, timeout, threads, .. } = options.clone();
        let columns = Some(Vec::new());
        source.options = BatchOptions { filter, timeout, threads, columns, ..Default::default() };
    }
    let (options, date) = (&source.options, source.transformer.date);
    source.transformer = Transformer::new(dataset, 1, options, date)?.into();

    let samples = dataset.num_samples();
    let is_worth_it = samples <= MOST_ROWS.min(2 * order.len() as u64);
    let transforms = is_worth_it.then(|| options.transforms.identity_of_lengths()).flatten();
    let key = transforms.map(|transforms| key_of(&source, &transforms));
    let batch_size = source.job.batch_size();
    let due =
        move |at: u64, (place, sample)| Due { sample, step: at / batch_size, place, epochs: 0.0 };
    let words = if let Some(key) = key {
        // The node's other ranks wait for it.
        source.threads = options.threads.unwrap_or_else(mds_store::cores);
        let dataset = dataset.clone();
        let list =
            (0..samples).filter_map(move |id| Some(due(id, (id, dataset.inventory().locate(id)?))));
        let is_whole = |words: &[u32]| starts_in(words).len() as u64 == samples;
        let make = |heartbeat: &Heartbeat| run(&source, start, (list, samples), heartbeat);
        kept::recall(key, is_whole, make, &source.cancel)?
    } else {
        let (order, len) = (order.clone(), order.len() as u64);
        let list = (0..len).map(move |at| due(at, order[at as usize]));
        run(&source, start, (list, len), &Heartbeat::default())?
    };
    Ok(Count::new(words, key, lacks_lengths))
}

/// All that a count by id follows from.
fn key_of(source: &Source, transforms: &str) -> Key {
    let (dataset, options, transformer) = (source.dataset(), &source.options, &source.transformer);
    let data = (dataset.cache().key_of_content(), dataset.inventory().subset_digest());
    let pack = options
        .pack
        .as_ref()
        .map(|it| (&it.column, it.length, it.overlong, it.overlong(), &it.per_token));
    let rows = (&options.filter, transforms, transformer.date, pack);
    let others = format!("{:?} {:?} {:?}", options.on_error, options.ragged, options.bucket);
    Key::of((env!("CARGO_PKG_VERSION"), data, rows, &transformer.columns, others))
}

pub(super) fn length_of(item: &Item) -> u32 {
    item.length().try_into().unwrap_or(u32::MAX)
}

fn run(
    source: &Source,
    start: &EpochStart,
    (list, len): (impl Iterator<Item = Due> + Clone + Send + 'static, u64),
    heartbeat: &Heartbeat,
) -> Result<Vec<u32>> {
    let Source { transformer, job, options, threads, cancel, .. } = source;
    let at = (source.dataset(), job, start);
    let mut samples = ListSamples::start(at, list, transformer.columns.as_deref(), cancel.clone())?;
    samples.leave_uncounted();
    // Never on this thread, which a blocked function would keep from a timeout and from Ctrl-C.
    let pool = (!transformer.is_light()).then(|| Pool::start(transformer, *threads, cancel));
    let mut feed = Feed::new(source, samples, pool.transpose()?.map(Arc::new));
    let mut progress = ProgressReport::new(format!("counting the rows of {len} samples"), len);
    let lost_tokens = LostTokens::default();
    let mut words = Vec::new();
    for done in 1.. {
        let Some(transformed) = feed.next()? else { break };
        let outcome = transformed.outcome;
        if (words.len() + outcome.rows.len()) as u64 > 2 * MOST_ROWS {
            return Err(too_many());
        }
        lost_tokens.add(outcome.fitting);
        let overlong = outcome.fitting.is_overlong.then_some(Dropped::Overlong);
        let causes = transformer.judge(outcome.loss)?.into_iter().chain(overlong);
        words.push(Count::first_word(outcome.rows.len(), causes));
        words.extend(outcome.rows.iter().map(length_of));
        heartbeat.beat();
        progress.reach(done);
        if done % 1024 == 0 {
            cancel.check()?;
        }
    }
    options.pack.iter().try_for_each(|pack| lost_tokens.check(pack, 0))?;
    Ok(words)
}
