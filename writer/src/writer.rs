//! Cutting a stream of samples into shards.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use mds_format::{Index, Schema, ShardEntry, ShardLayout, ShardSettings, Value};
use mds_store::fork::ForkLocal;
use mds_store::{Cancel, ErrorKind};

use crate::output::Output;
use crate::slabs::Body;
use crate::{Error, Result, WriterOptions, tiles};

type Stored = mds_store::Result<ShardEntry>;

/// Writes one data set. Only [`Self::finish`] publishes an index: a writer that fails, or is
/// dropped, leaves none.
pub struct Writer {
    settings: Arc<ShardSettings>,
    output: Arc<Output>,
    layout: ShardLayout,
    body: Body,
    sample: Vec<u8>,
    index: Index,
    is_continued: bool,
    jpeg_tiles: bool,
    /// Counted only while tiling, for its warnings.
    samples_written: u64,
    next_number: usize,
    /// The shards that threads are storing. Those threads stay with the parent at a fork.
    in_progress: VecDeque<ForkLocal<Receiver<Stored>>>,
    workers: usize,
    cancel: Cancel,
    closed_because: Option<String>,
}

impl Writer {
    /// Starts a data set with these columns.
    pub fn create(schema: Schema, options: WriterOptions) -> Result<Self> {
        Self::after(None, schema, options)
    }

    /// Given the shards that are stored already and the next one's number, goes on after them.
    pub(crate) fn after(
        earlier: Option<(Index, usize)>,
        schema: Schema,
        options: WriterOptions,
    ) -> Result<Self> {
        let settings = Arc::new(options.settings(schema)?);
        let output = Arc::new(Output::create(&options, earlier.is_some())?);
        let (index, next_number) = earlier.unwrap_or_default();
        Ok(Self {
            output,
            layout: ShardLayout::new(&settings),
            body: Body::new(settings.size_limit),
            settings,
            sample: Vec::new(),
            is_continued: !index.shards.is_empty(),
            jpeg_tiles: options.jpeg_tiles,
            samples_written: 0,
            index,
            next_number,
            in_progress: VecDeque::new(),
            workers: options.workers(1),
            cancel: options.cancel,
            closed_because: None,
        })
    }

    /// The settings that each shard records.
    pub fn settings(&self) -> &Arc<ShardSettings> {
        &self.settings
    }

    /// The folder that files are written into.
    pub fn local(&self) -> &Path {
        &self.output.local
    }

    /// The shards that are known to be stored. After [`Self::finish`], that is all of them.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Adds a sample, given a value for each column, by name and in any order.
    pub fn write(&mut self, values: &[(&str, Value<'_>)]) -> Result<()> {
        if self.settings.format.newline().is_some() {
            return Err(Error::Input(
                "a text format takes whole lines: use `write_encoded`".into(),
            ));
        }
        let schema = &self.settings.schema;
        let mut sample = std::mem::take(&mut self.sample);
        sample.clear();
        let invalid = mds_format::Error::Invalid;
        schema.encode_with(&mut sample, |at, out| {
            let column = &schema.columns()[at];
            match values.iter().find(|(name, _)| *name == column.name()) {
                Some((_, value)) => column.encode(value, out),
                None => {
                    Err(invalid(format!("the sample has no value for column {:?}", column.name())))
                }
            }
        })?;
        if values.len() > schema.columns().len() {
            let names: Vec<_> = values.iter().map(|(name, _)| name).collect();
            return Err(invalid(format!(
                "the sample has more values than there are columns: {names:?}"
            ))
            .into());
        }
        let written = self.write_encoded(&sample);
        self.sample = sample;
        written
    }

    /// Whether writing an encoded sample of this many bytes would end a shard, and so may wait.
    pub fn would_block(&self, sample_len: usize) -> bool {
        // If the very first sample is over the limit, an empty shard is cut, as upstream does.
        !(self.layout.has_room_for(sample_len) || self.is_continued && self.layout.is_empty())
    }

    /// Whether it tiles JPEGs, so that each write takes milliseconds.
    pub fn tiles_jpegs(&self) -> bool {
        self.jpeg_tiles
    }

    /// Adds a sample that [`Schema::encode`] made.
    #[inline]
    pub fn write_encoded(&mut self, sample: &[u8]) -> Result<()> {
        if self.jpeg_tiles { self.write_tiled(sample) } else { self.write_unchanged(sample) }
    }

    fn write_tiled(&mut self, sample: &[u8]) -> Result<()> {
        let mut tiled = Vec::with_capacity(sample.len());
        let place = || format!("sample {}", self.samples_written);
        tiles::tile_sample(&self.settings.schema, sample, &place, &mut tiled)?;
        self.write_unchanged(&tiled)?;
        self.samples_written += 1;
        Ok(())
    }

    /// A conversion has tiled any JPEGs already, on all its threads.
    #[inline]
    pub(crate) fn write_unchanged(&mut self, sample: &[u8]) -> Result<()> {
        self.check_open()?;
        if self.would_block(sample.len()) {
            self.layout.check_storable(sample.len())?;
            self.or_close(Self::cut_shard)?;
        }
        self.layout.push(sample.len())?;
        self.body.add_copy(sample);
        Ok(())
    }

    /// Adds as many consecutive samples as the current shard has room for, without copying them, and
    /// tells how many. The first begins at `start` of `bytes`, and each ends at one of `ends`.
    #[cfg(feature = "convert")]
    pub(crate) fn fill_shard(
        &mut self,
        bytes: &bytes::Bytes,
        start: usize,
        ends: &[usize],
    ) -> Result<usize> {
        self.check_open()?;
        let count = self.layout.fill(start, ends);
        if let Some(&end) = ends[..count].last() {
            self.body.add_shared(bytes.slice(start..end));
        }
        Ok(count)
    }

    /// Ends the current shard early, unless it is empty.
    pub fn end_shard(&mut self) -> Result<()> {
        self.check_open()?;
        if self.layout.is_empty() { Ok(()) } else { self.or_close(Self::cut_shard) }
    }

    /// Stores the last shard, waits for all of them, and publishes the index.
    pub fn finish(&mut self) -> Result<&Index> {
        self.store_all()?;
        self.or_close(|writer| Ok(writer.output.commit(&writer.index, &writer.cancel)?))?;
        self.close("it has finished".into());
        Ok(&self.index)
    }

    /// Stores the last shard, and waits for all of them.
    pub(crate) fn store_all(&mut self) -> Result<()> {
        self.end_shard()?;
        // No shard follows, so its memory can be freed as it is written.
        self.body = Body::new(self.settings.size_limit);
        self.or_close(|writer| {
            while !writer.in_progress.is_empty() {
                writer.collect_oldest()?;
            }
            Ok(())
        })
    }

    /// Gives up. No index appears, and shards that are already stored stay.
    pub fn abort(&mut self) {
        if self.closed_because.is_none() {
            self.close("it was aborted".into());
        }
    }

    /// Gives up, and removes the shards that were stored.
    #[cfg(feature = "convert")]
    pub(crate) fn discard(mut self) {
        self.abort();
        self.output.discard(&self.cancel);
    }

    /// The shards that have been ended, whether or not they are stored yet.
    #[cfg(feature = "convert")]
    pub(crate) fn ended_shards(&self) -> usize {
        self.index.shards.len() + self.in_progress.len()
    }

    /// Takes the shards that are stored into the index, which tells of a failure early.
    pub(crate) fn collect_ready(&mut self) -> Result<()> {
        let needs_no_wait = |shard: &ForkLocal<Receiver<Stored>>| {
            shard.get().is_none_or(|stored| !stored.is_empty())
        };
        while self.in_progress.front().is_some_and(needs_no_wait) {
            self.collect_oldest()?;
        }
        Ok(())
    }

    fn cut_shard(&mut self) -> Result<()> {
        self.collect_ready()?;
        while self.in_progress.len() >= self.workers {
            self.collect_oldest()?;
        }
        let shard = self.layout.take(self.body.take());
        let number = self.next_number;
        self.next_number += 1;
        let output = self.output.clone();
        let settings = self.settings.clone();
        let (done, stored) = crossbeam_channel::bounded(1);
        std::thread::Builder::new()
            .name("mds-shard".into())
            .spawn(move || drop(done.send(output.store_shard(number, shard, settings))))
            .map_err(|cause| mds_store::Error::from_io("starting a thread", cause))?;
        self.in_progress.push_back(ForkLocal::new(stored));
        Ok(())
    }

    fn collect_oldest(&mut self) -> Result<()> {
        let lost = |why| Error::from(mds_store::Error::new(ErrorKind::Other, why));
        let Some(oldest) = self.in_progress.front() else { return Ok(()) };
        let forked = || lost("a writer with shards in progress can't be used after a fork");
        let stored = self.cancel.receive(oldest.get().ok_or_else(forked)?)?;
        self.in_progress.pop_front();
        let entry = stored.ok_or_else(|| lost("a thread panicked while storing a shard"))??;
        self.index.shards.push(entry);
        Ok(())
    }

    #[inline]
    fn check_open(&self) -> Result<()> {
        match &self.closed_because {
            None => Ok(()),
            Some(reason) => Err(Error::Closed(format!(
                "the writer of {} is closed: {reason}",
                self.local().display()
            ))),
        }
    }

    /// After a shard is lost, going on would give a data set with a hole in it.
    fn or_close(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        step(self).inspect_err(|error| self.close(error.to_string()))
    }

    fn close(&mut self, reason: String) {
        self.closed_because = Some(reason);
        self.layout.take(());
        self.body = Body::new(None);
        if !self.in_progress.iter().any(ForkLocal::is_inherited) {
            self.output.stop();
        }
        self.in_progress.clear();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.abort();
    }
}
