//! Which samples of a large stream are measured, and how far off the result may be.
//!
//! It is a [multistage sample](https://en.wikipedia.org/wiki/Multistage_sampling). Shards are drawn
//! from all over the stream, in proportion to their bytes in the index. Those bytes only weigh the
//! shards, so it does no harm that they are estimates for a corpus that is read in place. A shard's
//! samples are put to `where` and grouped by their stored size, and one of each group is transformed.
//! So a long tail of sizes is known in full, and only the tokens for each byte are estimated.
//!
//! Beside real runs over 450 MB of Python files under a `where`, ten seeds were at most 1.0% off, with
//! stated errors of 0.7% to 1.2%.

use std::ops::Range;

use super::run::Run;
use crate::Result;
use crate::error::invalid;
use crate::order::{Due, Rng, SampleRef};
use crate::pipeline::fetch::ListSamples;

/// The bytes of shards that are opened, and those of samples that are transformed.
const OPENED: Budget = Budget { of_one: 512 << 20, of_all: 4 << 30 };
const TRANSFORMED: Budget = Budget { of_one: 16 << 20, of_all: 128 << 20 };

/// The fewest and the most shards that are drawn from a stream.
const DRAWS: [f64; 2] = [4.0, 256.0];

/// The most samples of a stream that `where` is asked about.
const MOST_LOOKED_AT: usize = 1 << 17;

/// A shard's samples make at least so many groups, however large they are.
const FEWEST_GROUPS: f64 = 4.0;

/// A normal variable is within so many standard deviations 95% of the time.
const CONFIDENCE: f64 = 1.96;

struct Budget {
    of_one: u64,
    of_all: u64,
}

impl Budget {
    fn for_each_of(&self, streams: usize) -> f64 {
        self.of_one.min(self.of_all / streams as u64) as f64
    }
}

pub(super) struct StreamSample {
    pub shards: Vec<ShardSample>,
    /// The share of the stream's bytes that those have.
    covered: f64,
}

pub(super) struct ShardSample {
    shard: usize,
    /// How often it was drawn.
    draws: f64,
    /// The shards like it that it stands for.
    weight: f64,
    looked_at: usize,
    /// The samples of the shard that each of those stands for.
    stride: f64,
    /// Those of them that `where` or `exclude` drops.
    pub dropped_by_where: f64,
    pub excluded: f64,
    /// By size.
    pub picks: Vec<Pick>,
}

/// The sample that is transformed for a group of like size.
pub(super) struct Pick {
    pub sample: SampleRef,
    /// The group's samples, and its bytes.
    pub samples: f64,
    bytes: f64,
    /// Those bytes over its own.
    pub times: f64,
    /// Its own, once they are measured.
    pub tokens: f64,
}

/// For each stream its sample, or `None` if it is small enough to be measured whole.
pub(super) fn draw(run: &Run) -> Result<Vec<Option<StreamSample>>> {
    let dataset = run.source.dataset();
    let streams = &dataset.inventory().streams;
    let budget = TRANSFORMED.for_each_of(streams.len());
    let mut rng = Rng::new(run.source.job.seed_of_run(&run.start).into());
    let mut samples = Vec::from_iter(streams.iter().map(|shards| {
        let bytes = Vec::from_iter(shards.clone().map(|shard| {
            let (stored, chosen) =
                (dataset.cache().sizes(shard), dataset.inventory().shard_sizes[shard]);
            (shard, stored.raw.max(1) as f64 * f64::from(chosen) / f64::from(stored.samples.max(1)))
        }));
        let opened =
            shards.clone().map(|shard| dataset.cache().sizes(shard).raw as f64).sum::<f64>();
        let draws = OPENED.for_each_of(streams.len()) / (opened / shards.len() as f64);
        let all: f64 = bytes.iter().map(|own| own.1).sum();
        // Each shard costs the transforming of a few samples, which may be whole books.
        let affordable =
            budget / FEWEST_GROUPS * dataset.inventory().samples_in(shards) as f64 / all;
        let draws = draws.min(affordable).clamp(DRAWS[0], DRAWS[1]) as usize;
        (all > budget).then(|| draw_shards(bytes, draws, &mut rng))
    }));

    let mut list = Vec::new();
    for stream in samples.iter_mut().flatten() {
        let most = MOST_LOOKED_AT / stream.shards.len();
        for own in &mut stream.shards {
            let size = dataset.inventory().shard_sizes[own.shard] as usize;
            own.looked_at = size.min(most);
            own.stride = size as f64 / own.looked_at as f64;
            list.extend((0..own.looked_at).map(|part| {
                let [first, end] = [part, part + 1].map(|part| part * size / own.looked_at);
                SampleRef::new(
                    own.shard as u32,
                    (first as u64 + rng.below((end - first) as u64)) as u32,
                )
            }));
        }
    }
    if list.is_empty() {
        return Ok(samples);
    }
    let mut reader = read(run, list)?;
    for stream in samples.iter_mut().flatten() {
        let budget = budget / stream.shards.len() as f64;
        for own in &mut stream.shards {
            own.picks = pick(own.look(run, &mut reader)?, budget, &mut rng);
        }
    }
    Ok(samples)
}

/// A reader of samples from few shards. Each shard counts as a step, so that several are fetched at once.
pub(super) fn read(run: &Run, list: Vec<SampleRef>) -> Result<ListSamples> {
    let shards = list.chunk_by(|one, next| one.shard() == next.shard());
    let inventory = run.source.dataset().inventory();
    let dues = (0..).zip(shards).flat_map(|(step, samples)| {
        samples.iter().map(move |&sample| Due {
            sample,
            step,
            place: inventory.id_of(sample),
            epochs: 0.0,
        })
    });
    read_list(run, Vec::from_iter(dues).into_iter())
}

/// A reader of all samples with these ids.
pub(super) fn read_all(run: &Run, ids: Range<u64>) -> Result<ListSamples> {
    let (dataset, batch_size) = (run.source.dataset().clone(), run.source.job.batch_size());
    let first = ids.start;
    let due = move |id| {
        let sample = dataset.inventory().locate(id)?;
        Some(Due { sample, step: (id - first) / batch_size, place: id, epochs: 0.0 })
    };
    read_list(run, ids.filter_map(due))
}

fn read_list(
    run: &Run,
    list: impl Iterator<Item = Due> + Clone + Send + 'static,
) -> Result<ListSamples> {
    let source = &run.source;
    let at = (source.dataset(), &source.job, &run.start.order);
    let columns = source.transformer.columns.as_deref();
    let mut reader = ListSamples::start(at, list, columns, source.cancel.clone())?;
    reader.leave_uncounted();
    Ok(reader)
}

/// One from each of so many equal parts of the stream's bytes, or all if there are no more.
fn draw_shards(mut bytes: Vec<(usize, f64)>, draws: usize, rng: &mut Rng) -> StreamSample {
    bytes.retain(|own| own.1 > 0.0);
    let all: f64 = bytes.iter().map(|own| own.1).sum();
    let part = all / draws as f64;
    let mut points = (0..draws).map(|at| rng.uniform(at as f64 * part, part)).peekable();
    let takes_all = bytes.len() <= draws;
    let (mut sample, mut end) = (StreamSample { shards: Vec::new(), covered: 0.0 }, 0.0);
    for (shard, size) in bytes {
        end += size;
        let hits = std::iter::from_fn(|| points.next_if(|&point| point <= end)).count() as f64;
        let (draws, weight) = if takes_all { (1.0, 1.0) } else { (hits, hits * part / size) };
        if draws > 0.0 {
            sample.covered += size / all;
            sample.shards.push(ShardSample {
                shard,
                draws,
                weight,
                looked_at: 0,
                stride: 1.0,
                dropped_by_where: 0.0,
                excluded: 0.0,
                picks: Vec::new(),
            });
        }
    }
    sample
}

/// Picks about `budget` bytes. Groups have equal sums of the sizes' roots, which is
/// [the best allocation](https://en.wikipedia.org/wiki/Neyman_allocation) where a sample's cost and
/// the spread of its tokens both grow with its size.
fn pick(mut kept: Vec<(f64, SampleRef)>, budget: f64, rng: &mut Rng) -> Vec<Pick> {
    kept.sort_by(|one, other| one.0.total_cmp(&other.0));
    let sum_of = |power: f64| kept.iter().map(|own| own.0.powf(power)).sum::<f64>();
    let cost =
        |quota: f64| kept.iter().map(|own| own.0 * (own.0.sqrt() / quota).min(1.0)).sum::<f64>();
    let mut quota = (sum_of(1.5) / budget).min(sum_of(0.5) / FEWEST_GROUPS);
    // The largest are taken once at most, which leaves more for the others.
    while quota > 1.0 && cost(0.8 * quota) <= budget {
        quota *= 0.8;
    }
    let mut picks = Vec::new();
    let mut rest = &kept[..];
    while !rest.is_empty() {
        let mut roots = 0.0;
        let fits = rest.iter().take_while(|own| {
            roots += own.0.sqrt();
            roots - own.0.sqrt() / 2.0 <= quota
        });
        let (group, later) = rest.split_at(fits.count().max(1));
        let bytes = group.iter().map(|own| own.0).sum();
        // By size, so that its tokens for each byte are an unbiased estimate of the group's.
        let mut point = rng.uniform(0.0, bytes);
        let found = group.iter().find(|own| {
            point -= own.0;
            point < 0.0
        });
        let &(size, sample) = found.unwrap_or(&group[0]);
        picks.push(Pick {
            sample,
            samples: group.len() as f64,
            bytes,
            times: bytes / size,
            tokens: 0.0,
        });
        rest = later;
    }
    picks
}

impl ShardSample {
    /// The stream's samples that each one stands for which was looked at.
    pub fn scale(&self) -> f64 {
        self.weight * self.stride
    }

    /// Gives the samples that are kept, each after its size.
    fn look(&mut self, run: &Run, reader: &mut ListSamples) -> Result<Vec<(f64, SampleRef)>> {
        run.source.cancel.check()?;
        let (transformer, inventory) = (&run.source.transformer, run.source.dataset().inventory());
        let first_id = inventory.id_of(SampleRef::new(self.shard as u32, 0));
        let mut kept = Vec::new();
        for _ in 0..self.looked_at {
            let sample = reader.next()?.ok_or_else(|| invalid!("a shard has ended early"))?.sample;
            match transformer.is_kept(&sample) {
                Ok(false) if transformer.is_excluded(sample.id()) => self.excluded += 1.0,
                Ok(false) => self.dropped_by_where += 1.0,
                // A failure comes again if it is picked, and `on_error` then decides.
                Ok(true) | Err(_) => {
                    let place = SampleRef::new(self.shard as u32, (sample.id() - first_id) as u32);
                    kept.push((sample.stored_len().max(1) as f64, place));
                }
            }
        }
        Ok(kept)
    }

    fn tokens(&self) -> f64 {
        self.scale() * self.picks.iter().map(|own| own.times * own.tokens).sum::<f64>()
    }

    /// The variance of [`Self::tokens`] that comes of not measuring all of this shard.
    fn variance(&self) -> f64 {
        let per_byte = |own: &Pick| own.times * own.tokens / own.bytes;
        // A group has one pick, so its neighbour tells how much picks vary.
        let of_picks = self.picks.windows(2).map(|pair| {
            let apart = pair[1].bytes * (per_byte(&pair[1]) - per_byte(&pair[0]));
            (1.0 - 1.0 / pair[1].samples) * apart * apart / 2.0
        });
        let squares: f64 = self.picks.iter().map(|own| own.times * own.tokens.powi(2)).sum();
        let spread = squares - (self.tokens() / self.scale()).powi(2) / self.looked_at as f64;
        let of_stride = (1.0 - 1.0 / self.stride) * spread.max(0.0);
        self.scale().powi(2) * (of_picks.sum::<f64>() + of_stride)
    }
}

impl StreamSample {
    /// The relative error of the stream's tokens, at 95% confidence.
    pub fn error(&self) -> f64 {
        let sum_of =
            |figure: &dyn Fn(&ShardSample) -> f64| self.shards.iter().map(figure).sum::<f64>();
        let (tokens, draws) = (sum_of(&ShardSample::tokens), sum_of(&|own| own.draws));
        let freedom = (draws - 1.0).max(1.0);
        // Each draw is an estimate of the whole stream.
        let squares =
            sum_of(&|own| own.draws * (own.tokens() / own.draws * draws - tokens).powi(2));
        let within = sum_of(&ShardSample::variance);
        // What the draws differ by, beyond the noise of measuring each.
        let between =
            (1.0 - self.covered).max(0.0) * (squares / (draws * freedom) - within).max(0.0);
        // About Student's quantile, since so few shards tell their own spread poorly.
        let student = CONFIDENCE + 2.4 / freedom + 3.6 / freedom.powi(2);
        let error = (student.powi(2) * between + CONFIDENCE.powi(2) * within).sqrt();
        if tokens > 0.0 { error / tokens } else { 1.0 }
    }
}
