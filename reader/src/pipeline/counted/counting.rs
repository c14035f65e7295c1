//! Running the transforms over the data, to learn each sample's rows and their lengths.

use std::ops::Range;

use mds_transform::Overlong;

use super::count::{Count, EpochOrder, starts_in, words_of};
use super::feed::Feed;
use super::{MOST_ROWS, kept, too_many};
use crate::Result;
use crate::key::Key;
use crate::node::Heartbeat;
use crate::order::{Due, EpochStart};
use crate::pipeline::fetch::ListSamples;
use crate::pipeline::overlong::LostTokens;
use crate::pipeline::pool::Pool;
use crate::pipeline::progress::ProgressReport;
use crate::pipeline::recipe::Recipe;
use crate::pipeline::source::Source;
use crate::stats::Dropped;

/// What a count is of.
pub(super) struct Subject<'a> {
    pub start: &'a EpochStart,
    /// What the samples' seeds follow from, besides their places: an epoch, or a mixture's member.
    pub round: u64,
    pub order: &'a EpochOrder,
    /// The streams that the order has samples of.
    pub streams: Range<usize>,
}

/// The node's count, or a new one.
pub(super) fn count(source: &Source, subject: &Subject<'_>) -> Result<Count> {
    let (dataset, options, order) = (source.dataset(), &source.options, subject.order);
    let mut recipes = source.transformer.recipes.clone();
    let lacks_lengths = options.pack.is_none()
        && options.bucket.is_none()
        && !recipes.iter().any(|own| own.transforms.changes_row_count())
        && !source.transformer.skips_bad();
    let mut source = source.clone();
    if lacks_lengths {
        (source.options.ragged, source.options.casts) = Default::default();
        for recipe in &mut recipes {
            (recipe.columns, recipe.transforms) = (Some(Vec::new()), Default::default());
        }
    }
    source.follow(recipes, 1);

    let [first, last] =
        [subject.streams.start, subject.streams.end - 1].map(|it| dataset.inventory().ids_of(it));
    let (first_id, samples) = (first.start, last.end - first.start);
    let is_worth_it = samples <= MOST_ROWS.min(2 * order.len() as u64);
    let key = is_worth_it.then(|| key_of(&source, subject.streams.clone())).flatten();
    let batch_size = source.batch_size;
    let due =
        move |at: u64, (place, sample)| Due { sample, step: at / batch_size, place, epochs: 0.0 };
    let words = if let Some(key) = key {
        // The node's other ranks wait for it.
        source.threads = options.threads.unwrap_or_else(mds_store::cores);
        let dataset = dataset.clone();
        let list = (0..samples)
            .filter_map(move |at| Some(due(at, (at, dataset.inventory().locate(first_id + at)?))));
        let is_whole = |words: &[u32]| starts_in(words).len() as u64 == samples;
        let make = |heartbeat: &Heartbeat| run(&source, subject, (list, samples), heartbeat);
        kept::recall(key, is_whole, make, &source.cancel)?
    } else {
        let (order, len) = (order.clone(), order.len() as u64);
        let list = (0..len).map(move |at| due(at, order[at as usize]));
        run(&source, subject, (list, len), &Heartbeat::default())?
    };
    Ok(Count::new(words, key, lacks_lengths))
}

/// All that a count of some streams by id follows from, unless seeds have a say.
fn key_of(source: &Source, streams: Range<usize>) -> Option<Key> {
    let (dataset, options, transformer) = (source.dataset(), &source.options, &source.transformer);
    let data = (dataset.cache().key_of_content(), dataset.inventory().subset_digest());
    let of_stream = |stream: usize| {
        let Recipe { columns, excluded, transforms, pack, .. } = &transformer.recipes[stream];
        let pack = pack
            .as_ref()
            .map(|it| (&it.column, it.length, it.overlong, it.overlong(), &it.per_token));
        let filter = &options.streams[stream].filter;
        Some((stream, filter, excluded, transforms.identity_of_lengths()?, pack, columns))
    };
    let streams: Vec<_> = streams.map(of_stream).collect::<Option<_>>()?;
    let others = format!("{:?} {:?} {:?}", options.on_error, options.ragged, options.bucket);
    Some(Key::of((
        env!("CARGO_PKG_VERSION"),
        data,
        streams,
        &options.filter,
        transformer.date,
        (others, options.is_by_shape),
    )))
}

fn run(
    source: &Source,
    subject: &Subject<'_>,
    (list, len): (impl Iterator<Item = Due> + Clone + Send + 'static, u64),
    heartbeat: &Heartbeat,
) -> Result<Vec<u32>> {
    let Source { transformer, job, cancel, .. } = source;
    let at = (source.dataset(), job, subject.start);
    let mut samples = ListSamples::start(at, list, transformer.columns.as_deref(), cancel.clone())?;
    samples.leave_uncounted();
    samples.round = subject.round;
    let mut feed = Feed::new(source, samples, Pool::start(transformer, source.threads, cancel)?);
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
        words.push(Count::first_word(words_of(&outcome.rows, transformer).count(), causes));
        words.extend(words_of(&outcome.rows, transformer));
        heartbeat.beat();
        progress.reach(done);
        if done % 1024 == 0 {
            cancel.check()?;
        }
    }
    let packs = subject.streams.clone().filter_map(|stream| transformer.pack_of(stream));
    let mut lossy = packs.filter(|pack| pack.overlong() != Overlong::Split);
    lossy.try_for_each(|pack| lost_tokens.check(pack, 0))?;
    Ok(words)
}
