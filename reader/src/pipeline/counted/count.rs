//! Running the transforms over the data, to learn each sample's rows and their lengths.

use std::sync::Arc;

use super::feed::Feed;
use super::{MOST_ROWS, kept, too_many};
use crate::Result;
use crate::key::Key;
use crate::node::Heartbeat;
use crate::order::{Due, EpochStart, SampleRef};
use crate::pipeline::fetch::ListSamples;
use crate::pipeline::options::BatchOptions;
use crate::pipeline::overlong::LostTokens;
use crate::pipeline::pool::Pool;
use crate::pipeline::progress::Progress;
use crate::pipeline::source::Source;
use crate::pipeline::transformer::{Item, Transformer};
use crate::stats::Dropped;

/// An epoch's samples, each after its place.
pub(super) type EpochOrder = Arc<Vec<(u64, SampleRef)>>;

/// A sample's first word has a bit for each of these, and above them the number of its rows.
const CAUSES: [Dropped; 4] = [Dropped::Bad, Dropped::Where, Dropped::Transform, Dropped::Overlong];

pub(super) struct Count {
    /// For each sample a word, and then each of its rows' lengths.
    words: Vec<u32>,
    /// Where each sample's words begin.
    starts: Vec<u32>,
    /// Whether it is of all samples by id, and serves every epoch. Otherwise it follows one's order.
    pub is_by_id: bool,
    /// Whether `where` alone was asked, so that the lengths aren't known.
    pub lacks_lengths: bool,
    /// Under which the node keeps it.
    pub key: Option<Key>,
}

impl Count {
    /// The count for an epoch: the node's, or a new one.
    pub fn of(source: &Source, start: &EpochStart, order: &EpochOrder) -> Result<Self> {
        let (dataset, options) = (source.dataset(), &source.options);
        let lacks_lengths = options.pack.is_none()
            && options.bucket.is_none()
            && !options.transforms.changes_row_count()
            && !options.may_skip();
        let mut source = source.clone();
        if lacks_lengths {
            let BatchOptions { filter, timeout, threads, .. } = options.clone();
            let columns = Some(Vec::new());
            source.options =
                BatchOptions { filter, timeout, threads, columns, ..Default::default() };
        }
        let (options, date) = (&source.options, source.transformer.date);
        source.transformer = Transformer::new(dataset, 1, options, date)?.into();

        let samples = dataset.num_samples();
        let is_worth_it = samples <= MOST_ROWS.min(2 * order.len() as u64);
        let transforms = is_worth_it.then(|| options.transforms.identity_of_lengths()).flatten();
        let key = transforms.map(|transforms| key_of(&source, &transforms));
        let is_by_id = key.is_some();
        let batch_size = source.job.batch_size();
        let due = move |at: u64, (place, sample)| Due {
            sample,
            step: at / batch_size,
            place,
            epochs: 0.0,
        };
        let words = if let Some(key) = key {
            // The node's other ranks wait for it.
            source.threads = options.threads.unwrap_or_else(mds_store::cores);
            let dataset = dataset.clone();
            let list = (0..samples)
                .filter_map(move |id| Some(due(id, (id, dataset.inventory().locate(id)?))));
            let is_whole = |words: &[u32]| starts_in(words).len() as u64 == samples;
            let make = |heartbeat: &Heartbeat| run(&source, start, (list, samples), heartbeat);
            kept::recall(key, is_whole, make, &source.cancel)?
        } else {
            let (order, len) = (order.clone(), order.len() as u64);
            let list = (0..len).map(move |at| due(at, order[at as usize]));
            run(&source, start, (list, len), &Heartbeat::default())?
        };
        Ok(Self { starts: starts_in(&words), words, is_by_id, lacks_lengths, key })
    }

    /// The lengths of a sample's rows.
    pub fn lengths(&self, sample: usize) -> &[u32] {
        let start = self.starts[sample] as usize;
        &self.words[start + 1..][..self.words[start] as usize >> CAUSES.len()]
    }

    /// What `stats` counts of a sample.
    pub fn causes(&self, sample: usize) -> impl Iterator<Item = Dropped> {
        let word = self.words[self.starts[sample] as usize];
        CAUSES.into_iter().filter(move |&cause| word >> cause as u32 & 1 == 1)
    }
}

fn starts_in(words: &[u32]) -> Vec<u32> {
    let (mut starts, mut start) = (Vec::new(), 0);
    while let Some(&word) = words.get(start) {
        starts.push(start as u32);
        start += 1 + (word as usize >> CAUSES.len());
    }
    starts
}

/// All that a count by id follows from.
fn key_of(source: &Source, transforms: &str) -> Key {
    let (dataset, options, transformer) = (source.dataset(), &source.options, &source.transformer);
    let data = (dataset.cache().key_of_files(), dataset.inventory().subset_digest());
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
    let mut samples = ListSamples::start(at, list, transformer.is_narrow(), cancel.clone())?;
    samples.leave_uncounted();
    // Never on this thread, which a blocked function would keep from a timeout and from Ctrl-C.
    let pool = (!transformer.is_light()).then(|| Pool::start(transformer, *threads, cancel));
    let mut feed = Feed::new(source, samples, pool.transpose()?.map(Arc::new));
    let mut progress = Progress::new(format!("counting the rows of {len} samples"), len);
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
        let rows = (outcome.rows.len() as u32) << CAUSES.len();
        words.push(causes.fold(rows, |word, cause| word | 1 << cause as u32));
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
