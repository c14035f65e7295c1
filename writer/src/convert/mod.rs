//! Turns raw corpora into data sets, on all cores and in bounded memory.
//!
//! Threads cut the input into chunks of whole records, others encode those, and the caller's thread
//! writes the results in input order.

#[cfg(feature = "arrow")]
mod batch;
mod encoder;
mod journal;
mod options;
mod packing;
mod pipeline;
mod receipts;
mod rejects;
mod sink;
mod tokens;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mds_format::{Column, Format, Schema};
use mds_sources::{Chunk, Inference, Input, Keys, Reading, Search, Share, Unit, guarded};
pub use mds_sources::{InputFormat, MAX_RECORD_BYTES, Opener, ReadOptions};
use mds_store::Cancel;
pub use mds_transform::TrainOn;

#[cfg(feature = "arrow")]
pub use self::batch::infer_schema;
use self::encoder::SampleEncoder;
use self::journal::{Identity, Journal};
pub use self::options::{Conversations, Conversion, Documents, Report, Tokenizing};
use self::pipeline::Pipeline;
use self::receipts::InputKey;
use self::sink::Sink;
use self::tokens::TokenColumns;
use crate::{Error, Result};

/// Hears how a conversion is going.
pub trait Observer {
    /// The columns are settled, and writing is about to start.
    fn schema(&mut self, _schema: &Schema) {}

    /// More of the input has been written.
    fn progress(&mut self, _progress: Progress) {}
}

impl Observer for () {}

/// How far a conversion has come.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Samples written.
    pub samples: u64,
    /// Records rejected.
    pub rejected: u64,
    /// Bytes read from the input files, before decompression.
    pub bytes_read: u64,
    /// The input files' size, unless one of them doesn't tell it.
    pub bytes_total: Option<u64>,
}

/// Stops the reading threads when a run ends, however it does.
#[derive(Default)]
struct Stop(Arc<AtomicBool>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Conversion {
    /// Converts. After bad input, the shards that it stored are removed. After a fault of the disk
    /// or the network they stay, for [`Self::resume`].
    pub fn run(&self, observer: &mut dyn Observer) -> Result<Report> {
        self.check()?;
        let units = self.find_input()?;
        let stop = Stop::default();
        let journal = Journal::open(self, InputKey::of(&units))?;
        let tokens = self.tokenizing.as_ref().map(|options| TokenColumns::load(options, self));
        let tokens = tokens.transpose()?.map(Arc::new);
        let identity = Identity::new(self, &units, tokens.as_deref().map(TokenColumns::digest));
        let resumed = journal.resume(&identity)?;

        let appended = journal.base.shards.last().map(|entry| &*entry.settings);
        if appended.is_some_and(|settings| settings.format != Format::Mds) {
            return Err(Error::Input(
                "only a data set in the format mds can be appended to".into(),
            ));
        }
        let (given, keys) =
            self.given_columns(tokens.as_deref(), appended.map(|settings| &settings.schema))?;
        let is_stopped = stop.0.clone();
        let cancel = self.output.cancel.clone();
        let stopped = Cancel::when(move || is_stopped.load(Relaxed));
        let cancel = Cancel::with_check(move || stopped.check().and_then(|()| cancel.check()));
        let input = Arc::new(Input { units, options: self.read.clone(), keys, cancel });

        let mut reading = Reading::new(input.clone());
        let (columns, taken) = self.infer_columns(&mut reading, &input.keys, given)?;
        let encoder = SampleEncoder::new(columns, &input.keys, tokens)?
            .with_jpeg_tiles(self.output.jpeg_tiles);
        appended
            .map_or(Ok(()), |settings| check_same_columns(encoder.schema(), &settings.schema))?;
        observer.schema(encoder.schema());

        let (part, parts) = self.part.map_or((0, 1), |part| (part.index, part.count));
        let share = Share::new(input.units.len(), part as usize, parts as usize);
        let first_unit = share.units.start;
        let sizes = input.units[share.units.clone()].iter().map(|unit| unit.size());
        let mut progress = Progress { bytes_total: sizes.clone().sum(), ..Progress::default() };
        let starts = Vec::from_iter(
            sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size.unwrap_or(0)))),
        );
        let (_, mark) = &resumed;
        reading.narrow(taken, share, mark.chunk);

        let mut sink = Sink::new(self, &encoder, journal, identity, resumed)?;
        let pipeline = Pipeline {
            encoder: &encoder,
            threads: self.threads.unwrap_or_else(mds_store::cores).max(1),
            skips_bad_records: self.rejects.is_some(),
            stop: &|| stop.0.store(true, Relaxed),
        };
        let written = pipeline.run(reading, |done| {
            self.output.cancel.check()?;
            if let Some(done) = done {
                sink.write(done)?;
                (progress.samples, progress.rejected) = sink.counts();
                progress.bytes_read = starts[done.position.unit() - first_unit] + done.bytes_read;
                observer.progress(progress);
            }
            sink.note_stored_shards()
        });
        sink.finish(written)
    }

    fn find_input(&self) -> Result<Vec<Unit>> {
        let local = self.output.local.as_deref();
        // Other parts write beside this one's folder.
        let all_parts = local
            .filter(|folder| self.part.is_some_and(|part| folder.ends_with(part.folder())))
            .and_then(|folder| folder.parent());
        let own_paths = [local, self.rejects.as_deref(), all_parts].into_iter().flatten();
        let own_url = self.output.remote.as_ref().map(|remote| match self.part {
            Some(_) => remote.location().split().0,
            None => remote.location().clone(),
        });
        let search = Search {
            format: self.read.format,
            opener: &self.opener,
            cancel: &self.output.cancel,
            own_paths: own_paths.filter_map(|path| path.canonicalize().ok()).collect(),
            own_url,
        };
        mds_sources::units(&self.inputs, &search)
    }

    /// The columns, and the chunks that were read to find them. Every part and every try looks at
    /// the same first records, and so has the same columns.
    fn infer_columns(
        &self,
        reading: &mut Reading,
        keys: &Keys,
        given: Vec<Column>,
    ) -> Result<(Vec<Column>, Vec<Chunk>)> {
        let mut inference = Inference::new(keys, self.rejects.is_some());
        let mut taken = Vec::new();
        while inference.wants_more()
            && let Some(chunk) = reading.next().transpose()?
        {
            guarded(|| chunk.records.place(0).to_string(), || inference.look_at(&*chunk.records))?;
            taken.extend(Some(chunk).filter(|chunk| !chunk.records.is_empty()));
        }
        Ok((inference.columns(given)?, taken))
    }

    fn check(&self) -> Result<()> {
        self.output.check()?;
        let real = |path: &std::path::Path| {
            path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.into())
        };
        let is_inside = |(rejects, out): (&std::path::PathBuf, &std::path::PathBuf)| {
            real(rejects).starts_with(real(out))
        };
        let is_packed =
            self.tokenizing.as_ref().is_some_and(|options| options.concat_tokens.is_some());
        let cause = if self.output.local.is_none() && self.output.remote.is_none() {
            "neither `local` nor `remote` is set"
        } else if self.rejects.as_ref().zip(self.output.local.as_ref()).is_some_and(is_inside) {
            "the file of rejects must lie outside the data set"
        } else if is_packed && (self.select.is_some() || !self.columns.is_empty()) {
            "packed samples have tokens alone, so --select and --column don't apply"
        } else if self.tokenizing.is_none() && !matches!(self.documents, Documents::Text) {
            "`documents` needs `tokenizing`"
        } else if self.append && self.part.is_some() {
            "a part can't be appended: convert into another folder, and merge"
        } else {
            return Ok(());
        };
        Err(Error::Input(cause.into()))
    }

    /// The columns that aren't inferred: the user's, those that become tokens, and those that are
    /// appended to.
    fn given_columns(
        &self,
        tokens: Option<&TokenColumns>,
        appended: Option<&Schema>,
    ) -> Result<(Vec<Column>, Keys)> {
        let used_up = tokens.map_or(&[][..], TokenColumns::inputs);
        let made = tokens.map(TokenColumns::outputs).unwrap_or_default();
        let named = self.columns.iter().map(|(name, encoding)| Column::new(name, encoding));
        let mut given = named.collect::<Result<Vec<_>, _>>()?;
        given.extend_from_slice(used_up);
        for column in appended.iter().flat_map(|schema| schema.columns()) {
            if given.iter().chain(&made).all(|known| known.name() != column.name()) {
                given.push(column.clone());
            }
        }
        let names = given.iter().map(|known| known.name().to_owned()).collect();
        let mut keys =
            Keys { selected: self.select.clone(), renamed: self.rename.clone(), given: names };
        if let Some(tokenizing) = &self.tokenizing {
            let needed =
                Vec::from_iter(used_up.iter().map(|column| keys.key_of(column.name()).to_owned()));
            keys.selected = keys
                .selected
                .or(tokenizing.concat_tokens.map(|_| Vec::new()))
                .map(|selected| [selected, needed].concat());
        }
        Ok((given, keys))
    }
}

fn check_same_columns(input: &Schema, appended: &Schema) -> Result<()> {
    if input == appended {
        return Ok(());
    }
    let [ours, theirs] = [input, appended].map(|schema| {
        Vec::from_iter(
            schema
                .columns()
                .iter()
                .map(|column| format!("{}={}", column.name(), column.encoding_name())),
        )
    });
    Err(Error::Input(format!("the input has the columns {ours:?}, but the data set {theirs:?}")))
}
