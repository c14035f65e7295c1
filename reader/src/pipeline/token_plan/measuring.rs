//! Running the transforms over a stream's samples, and adding up what becomes of them.

use std::sync::Arc;

use mds_transform::{Document, Overlong, Pack, RowShape};

use super::run::Run;
use super::sampling::{self, StreamSample};
use super::tally::{Figure, Tally};
use crate::Result;
use crate::error::invalid;
use crate::pipeline::counted::feed::Feed;
use crate::pipeline::fetch::ListSamples;
use crate::pipeline::pool::{Pool, Transformed};
use crate::pipeline::progress::ProgressReport;
use crate::pipeline::transformer::{Item, Loss};

/// A stream that is measured whole keeps the lengths of about so many samples.
const MOST_LENGTHS: u64 = 1 << 16;

/// One epoch of a stream.
pub(super) struct Measured {
    /// In the order of the run's shapes.
    pub by_shape: Vec<InRows>,
    pub error: f64,
}

/// The same in rows of one shape.
pub(super) struct InRows {
    pub tally: Tally,
    /// Those of some documents, each with the number that it stands for.
    pub lengths: Vec<(usize, f64)>,
    pack: Pack,
}

/// How often one sample is added.
#[derive(Clone, Copy)]
struct Times {
    counts: f64,
    tokens: f64,
    lengths: f64,
}

pub(super) fn measure(run: &Run, is_exact: bool) -> Result<Vec<Measured>> {
    // Documents come whole, and are fitted here, so that what they lose can be seen.
    let mut source = run.source.clone();
    let mut recipes = source.transformer.recipes.clone();
    for pack in recipes.iter_mut().flat_map(|recipe| &mut recipe.pack) {
        *pack = pack.with_shape(RowShape::of_length(Pack::MAX_LENGTH));
    }
    source.follow(recipes, 1);
    let pool = Pool::start(&source.transformer, source.threads, &source.cancel)?;
    let feed = |samples: ListSamples| Feed::new(&source, samples, pool.clone());

    let mut samples = if is_exact { Vec::new() } else { sampling::draw(run)? }.into_iter();
    let of_stream = |(stream, pack): (usize, &Pack)| {
        let in_rows = |&shape| InRows {
            tally: Tally::default(),
            lengths: Vec::new(),
            pack: pack.with_shape(shape),
        };
        let mut own = Measured { by_shape: run.shapes.iter().map(in_rows).collect(), error: 0.0 };
        match samples.next().flatten() {
            Some(sample) => own.add_sample(run, stream, sample, &feed),
            None => own.add_all(run, stream, &feed),
        }
        .map(|()| own)
    };
    run.packs.iter().enumerate().map(of_stream).collect()
}

impl Measured {
    fn add_all(
        &mut self,
        run: &Run,
        stream: usize,
        feed: &dyn Fn(ListSamples) -> Feed,
    ) -> Result<()> {
        let ids = run.source.dataset().inventory().ids_of(stream);
        let len = ids.end - ids.start;
        let stride = len.div_ceil(MOST_LENGTHS);
        let mut feed = feed(sampling::read_all(run, ids)?);
        let mut progress = ProgressReport::new(format!("measuring {len} samples"), len);
        for done in 0.. {
            let Some(transformed) = feed.next()? else { break };
            let lengths = if done % stride == 0 { stride as f64 } else { 0.0 };
            self.add(run, transformed, Times { counts: 1.0, tokens: 1.0, lengths })?;
            progress.reach(done + 1);
            if done % 1024 == 0 {
                run.source.cancel.check()?;
            }
        }
        Ok(())
    }

    fn add_sample(
        &mut self,
        run: &Run,
        stream: usize,
        mut sample: StreamSample,
        feed: &dyn Fn(ListSamples) -> Feed,
    ) -> Result<()> {
        let picks = sample.shards.iter().flat_map(|shard| &shard.picks);
        let mut feed = feed(sampling::read(run, picks.map(|pick| pick.sample).collect())?);
        for shard in &mut sample.shards {
            let scale = shard.scale();
            for InRows { tally, .. } in &mut self.by_shape {
                tally[Figure::Samples] += scale * (shard.dropped_by_where + shard.excluded);
                tally[Figure::Where] += scale * shard.dropped_by_where;
            }
            for pick in &mut shard.picks {
                let transformed =
                    feed.next()?.ok_or_else(|| invalid!("a shard has ended early"))?;
                let tokens = scale * pick.times;
                let times = Times { counts: scale * pick.samples, tokens, lengths: tokens };
                pick.tokens = self.add(run, transformed, times)?;
            }
        }
        // These two numbers are known, and a few shards would seldom have any of a short `exclude`.
        let (samples, dataset) = (run.samples_of(stream), run.source.dataset());
        let shards = dataset.inventory().streams[stream].clone();
        let stored: f64 = shards.map(|shard| f64::from(dataset.cache().sizes(shard).samples)).sum();
        let excluded = run.source.transformer.recipes[stream].excluded.len() as f64;
        for InRows { tally, .. } in &mut self.by_shape {
            tally.scale_counts(samples / tally[Figure::Samples]);
            tally[Figure::Excluded] = excluded * samples / stored;
        }
        self.error = sample.error();
        Ok(())
    }

    /// Gives the sample's tokens in today's rows.
    fn add(&mut self, run: &Run, transformed: Transformed, times: Times) -> Result<f64> {
        let Transformed { outcome, id, .. } = transformed;
        let documents = outcome.rows.into_iter().filter_map(Item::into_document);
        let mut documents = Vec::from_iter(documents.filter_map(Arc::into_inner));
        let mut own = Tally::default();
        own[Figure::Samples] = 1.0;
        if let Some(loss) = outcome.loss {
            own[match loss {
                Loss::Where => Figure::Where,
                Loss::Excluded => Figure::Excluded,
                Loss::Transform => Figure::Transform,
                Loss::Bad(_) => Figure::Bad,
            }] = 1.0;
        }
        let blame = |cause| run.source.transformer.blame(id, cause);
        let pack = &self.by_shape[0].pack;
        let is_limited = pack.overlong.is_none() && pack.overlong() != Overlong::Split;
        let trained = |all: &[Document]| {
            let limited = all.iter().filter(|_| is_limited).map(Document::trained);
            limited.sum::<mds_transform::Result<usize>>().map(|sum| sum as f64).map_err(blame)
        };
        own[Figure::TrainedIfWhole] = trained(&documents)?;
        let whole_lengths = Vec::from_iter(documents.iter().map(Document::len));
        let mut latest_tokens = 0.0;
        // Each shape is no longer than the one before, so a document can be fitted to each in turn.
        for (shape, InRows { tally, lengths, pack }) in self.by_shape.iter_mut().enumerate() {
            let mut own = own;
            for (document, &whole) in documents.iter_mut().zip(&whole_lengths) {
                document.fit(pack).map_err(blame)?;
                let len = document.len();
                own[Figure::Tokens] += len as f64;
                own[Figure::LostTokens] += (whole - len) as f64;
                own[if len == 0 { Figure::Dropped } else { Figure::Truncated }] +=
                    f64::from(len < whole);
                lengths.extend((len > 0 && times.lengths > 0.0).then_some((len, times.lengths)));
            }
            own[Figure::Squares] = own[Figure::Tokens].powi(2);
            own[Figure::TrainedButLost] = own[Figure::TrainedIfWhole] - trained(&documents)?;
            own.scale_counts(times.counts / times.tokens);
            tally.add(&own, times.tokens);
            if shape == run.latest_shape() {
                latest_tokens = own[Figure::Tokens];
            }
        }
        Ok(latest_tokens)
    }
}
