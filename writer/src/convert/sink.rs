//! One output's samples, written in order, with a note of where each shard starts.

use std::collections::VecDeque;

use bytes::Bytes;
use mds_format::{About, Index, Schema, TokenCount};
use mds_sources::Widening;

use super::encoder::{Encoded, SampleEncoder};
use super::journal::{Journal, Mark};
use super::options::Report;
use super::packing::Packing;
use super::recipe::Recipe;
use super::shuffle::Shuffle;
use super::tokens::TOKENS;
use crate::{Error, Result, Writer, WriterOptions};

/// A data set to write, and what an earlier try has left there.
pub struct Destination {
    pub output: WriterOptions,
    pub journal: Journal,
    /// The shards that an earlier try stored, and where the next one starts.
    pub resumed: (Index, Mark),
    /// Records whose lots are up to this, and above the previous output's, come here.
    pub last_lot: u64,
    pub limit: Option<u64>,
}

pub struct Sink<'a> {
    destination: &'a mut Destination,
    recipe: &'a Recipe,
    packer: Option<Packing>,
    shuffle: Option<Shuffle>,
    shards: Shards,
}

struct Shards {
    writer: Writer,
    /// Where the next sample is.
    mark: Mark,
    /// Samples that an earlier try has stored, which come again from the start of their chunk.
    to_skip: u64,
    /// The marks that aren't saved yet, each with the number of shards before it.
    marks: VecDeque<(usize, Mark)>,
    samples: u64,
    limit: u64,
    /// The number of the column of tokens, if they are counted.
    token_column: Option<usize>,
    tokens: u64,
}

impl<'a> Sink<'a> {
    pub fn new(
        destination: &'a mut Destination,
        recipe: &'a Recipe,
        encoder: &SampleEncoder,
        shuffle: Option<Shuffle>,
        counts_tokens: bool,
    ) -> Result<Self> {
        let schema = encoder.schema();
        let Destination { output, journal, resumed: (resumed, mark), limit, .. } = destination;
        if resumed.shards.last().is_some_and(|entry| entry.settings.schema != *schema) {
            let place = journal.store().location();
            return Err(Error::Input(format!(
                "{place} can't be resumed, since its shards have other columns than the input gives now"
            )));
        }
        let earlier = Index { shards: [&journal.base.shards[..], &resumed.shards].concat() };
        let numbers = earlier.shards.iter().filter_map(|entry| {
            entry.raw_data.basename.strip_prefix("shard.")?.split('.').next()?.parse().ok()
        });
        let next_number =
            numbers.map(|number: u32| number as usize + 1).fold(earlier.shards.len(), usize::max);
        let writer = Writer::after(Some((earlier, next_number)), schema.clone(), output.clone())?;
        journal.save(recipe, &resumed.shards, mark.clone())?;

        let packer = encoder
            .tokens()
            .and_then(|tokens| Packing::new(tokens, schema, mark.waiting_tokens.clone()));
        let shards = Shards {
            writer,
            mark: Mark { samples_done: 0, ..mark.clone() },
            to_skip: mark.samples_done,
            marks: VecDeque::new(),
            samples: resumed.samples(),
            limit: limit.unwrap_or(u64::MAX),
            token_column: schema
                .position(TOKENS)
                .filter(|_| counts_tokens && journal.widening.is_some()),
            tokens: mark.tokens,
        };
        Ok(Self { destination, recipe, packer, shuffle, shards })
    }

    pub fn samples(&self) -> u64 {
        self.shards.samples
    }

    pub fn last_lot(&self) -> u64 {
        self.destination.last_lot
    }

    pub fn is_full(&self) -> bool {
        self.shards.is_full()
    }

    /// Whether an earlier try has stored all that this gets of the chunk of `mark`.
    pub fn is_past(&self, mark: &Mark) -> bool {
        mark.chunk < self.destination.resumed.1.chunk
    }

    /// Notes that a resume can start at this chunk.
    pub fn begin_chunk(&mut self, mark: &Mark) {
        let waiting_tokens =
            self.packer.as_ref().map_or_else(Vec::new, |packer| packer.waiting().to_vec());
        self.shards.mark = Mark { waiting_tokens, tokens: self.shards.tokens, ..mark.clone() };
    }

    /// Adds a sample, or a document's tokens.
    #[inline]
    pub fn add(&mut self, sample: &[u8]) -> Result<()> {
        let mut write = |sample: &[u8]| match &mut self.shuffle {
            Some(shuffle) => shuffle.add(sample),
            None => self.shards.write(sample),
        };
        match &mut self.packer {
            Some(packer) => packer.add(sample, write),
            None => write(sample),
        }
    }

    /// Adds a whole chunk.
    pub fn add_all(&mut self, chunk: &Encoded<Bytes>) -> Result<()> {
        if self.packer.is_some() || self.shuffle.is_some() {
            return chunk.samples().try_for_each(|sample| self.add(sample));
        }
        self.shards.write_all(chunk)
    }

    /// Writes what the shuffle holds. `tick` is called now and then, with the samples so far.
    pub fn write_shuffled(&mut self, tick: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
        let Some(shuffle) = self.shuffle.take() else { return Ok(()) };
        let mut bytes = 0;
        shuffle.drain(&mut |sample| {
            self.shards.write(sample)?;
            bytes += sample.len();
            if bytes >= 1 << 20 {
                bytes = 0;
                tick(self.samples())?;
                if self.is_save_due()? {
                    self.save()?;
                }
            }
            Ok(!self.is_full())
        })
    }

    /// Takes note of the shards that have been stored, and tells whether the journal may be saved.
    pub fn is_save_due(&mut self) -> Result<bool> {
        self.shards.writer.collect_ready()?;
        let stored = self.shards.writer.index().shards.len();
        Ok(self.destination.journal.is_due()
            && self.shards.marks.front().is_some_and(|(before, _)| *before <= stored))
    }

    /// Saves the start of the shard after the last whole one.
    pub fn save(&mut self) -> Result<()> {
        let Shards { writer, marks, .. } = &mut self.shards;
        let journal = &mut self.destination.journal;
        let stored = &writer.index().shards;
        let whole = marks.partition_point(|(before, _)| *before <= stored.len());
        let Some((before, mark)) = marks.drain(..whole).next_back() else { return Ok(()) };
        journal.save(self.recipe, &stored[journal.base.shards.len()..before], mark)
    }

    /// Does all before [`Self::commit`] that may find the conversion to be of no use.
    pub fn prepare(&mut self) -> Result<()> {
        self.shards.writer.store_all()?;
        self.destination.journal.check_index_unchanged()
    }

    /// Publishes the data set. Its journal stays until [`Self::close`].
    pub fn commit(&mut self, about: &About) -> Result<Report> {
        let journal = &self.destination.journal;
        if !about.is_empty() {
            journal.write_about(&self.with_token_count(about.clone()))?;
        }
        Ok(Report {
            index: self.shards.writer.finish()?.clone(),
            earlier_shards: journal.base.shards.len(),
            resumed_shards: self.destination.resumed.0.shards.len(),
            rejected: 0,
            tokens_left: self
                .packer
                .as_ref()
                .filter(|_| !self.is_full())
                .map_or(0, Packing::tokens_left),
            dropped: Default::default(),
            other_splits: Vec::new(),
        })
    }

    fn with_token_count(&self, mut about: About) -> About {
        let Journal { base, base_about, .. } = &self.destination.journal;
        let samples = base.samples() + self.shards.samples;
        let before =
            if base.shards.is_empty() { Some(0) } else { base_about.tokens_in(base.samples()) };
        let counted = before
            .filter(|_| self.shards.token_column.is_some())
            .map(|before| before + self.shards.tokens);
        // An append that was cut off just before its commit has recorded the sum already.
        let tokens = counted.or(base_about.tokens_in(samples));
        if let Some(own) = &mut about.tokens {
            own.count = tokens.map(|tokens| TokenCount { tokens, samples });
        }
        about
    }

    pub fn close(&mut self, committed: &Index) {
        let journal = &mut self.destination.journal;
        match journal.write_receipt(committed) {
            Ok(()) => journal.close(),
            Err(error) => log::warn!("the append is whole, but its journal is left: {error}"),
        }
    }

    /// Removes this conversion's shards, and then its journal.
    pub fn abandon(self) {
        self.shards.writer.discard();
        let Destination { journal, resumed: (resumed, _), .. } = self.destination;
        journal.remove(&resumed.shards);
        journal.close();
    }

    /// Removes this conversion's shards, for another try with wider columns.
    pub fn start_over(self, widening: &Widening) -> Result<()> {
        let Destination { journal, resumed, .. } = self.destination;
        journal.widening = Some(widening.clone());
        // First, so that a kill leaves no journal of shards that are gone.
        journal.save(self.recipe, &[], Mark::default())?;
        self.shards.writer.discard();
        let (stale, _) = std::mem::take(resumed);
        journal.remove(&stale.shards);
        Ok(())
    }
}

impl Shards {
    fn is_full(&self) -> bool {
        self.samples >= self.limit && self.to_skip == 0
    }

    #[inline]
    fn write(&mut self, sample: &[u8]) -> Result<()> {
        if self.is_full() {
            return Ok(());
        }
        if self.to_skip > 0 {
            self.to_skip -= 1;
        } else {
            if self.writer.would_block(sample.len()) {
                self.marks.push_back((self.writer.ended_shards() + 1, self.mark.clone()));
            }
            self.writer.write_unchanged(sample)?;
            self.samples += 1;
        }
        self.mark.samples_done += 1;
        self.count_tokens(sample)
    }

    /// Like [`Self::write`] for each sample, but only the first of each shard is copied.
    fn write_all(&mut self, chunk: &Encoded<Bytes>) -> Result<()> {
        let mut next = 0;
        while next < chunk.ends.len() && !self.is_full() {
            let wanted = if self.to_skip > 0 { 0 } else { self.limit - self.samples };
            let ends = &chunk.ends[next..];
            let ends = &ends[..wanted.min(ends.len() as u64) as usize];
            let count = self.writer.fill_shard(&chunk.bytes, chunk.start_of(next), ends)?;
            if count == 0 {
                self.write(chunk.sample(next))?;
            } else if self.token_column.is_some() {
                (next..next + count).try_for_each(|at| self.count_tokens(chunk.sample(at)))?;
            }
            self.samples += count as u64;
            self.mark.samples_done += count as u64;
            next += count.max(1);
        }
        Ok(())
    }

    #[inline]
    fn count_tokens(&mut self, sample: &[u8]) -> Result<()> {
        if let Some(column) = self.token_column {
            self.tokens += tokens_in(&self.writer.settings().schema, column, sample)?;
        }
        Ok(())
    }
}

fn tokens_in(schema: &Schema, column: usize, sample: &[u8]) -> Result<u64> {
    let bytes = schema.fields(sample)?.nth(column).unwrap_or_default();
    let value = schema.columns()[column].decode(bytes)?;
    Ok(value.as_array().map_or(0, |array| array.shape().iter().product::<usize>() as u64))
}
