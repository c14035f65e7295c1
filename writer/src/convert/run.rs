//! One run of a conversion, from its first records to its commit.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mds_format::{About, Column, Encoding, Format, Schema};
use mds_sources::{
    Choosing, Chunk, Inference, Inferred, Input, Keys, Reading, Share, Survey, Unit, Widening,
    check_loading, guarded, warn_of_unloaded,
};
use mds_store::Cancel;

use super::about;
use super::encoder::{Encoded, SampleEncoder};
use super::options::{Conversion, Observer, Progress, Report};
use super::outputs::Outputs;
use super::pipeline::{Done, Pipeline, Worker};
use super::receipts::InputKey;
use super::recipe::Recipe;
use super::setup::check_same_columns;
use super::sink::Destination;
use super::tokens::TokenColumns;
use crate::slabs::Slabs;
use crate::{Error, Result};

/// The chunks that a pipe is surveyed for, after a misfit: about 256 MB.
const SURVEYED_OF_A_PIPE: usize = 512;

struct ConversionRun<'a> {
    conversion: &'a Conversion,
    units: Arc<[Unit]>,
    /// The user's.
    keys: Keys,
    choosing: Choosing,
    tokens: Option<Arc<TokenColumns>>,
    recipe: Recipe,
    /// What the input records, by key.
    about: About,
    may_widen: bool,
}

/// The input, being read. Dropping this stops its threads.
struct Pass {
    reading: Reading,
    /// The chunks that inference has looked at.
    taken: Vec<Chunk>,
    stop: Stop,
}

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
        let choosing = self.choosing()?;
        let mut corpus = self.find_input()?;
        let mut destinations = self.open_destinations(InputKey::of(&corpus.units))?;
        let tokens = self.tokenizing.as_ref().map(|options| TokenColumns::load(options, self));
        let tokens = tokens.transpose()?.map(Arc::new);
        let training_classes =
            if self.classes.is_none() { corpus.shifting_classes()? } else { Vec::new() };
        let recipe = Recipe::new(
            self,
            &corpus.units,
            &training_classes,
            tokens.as_deref().map(TokenColumns::digest),
        );
        for destination in &mut destinations {
            destination.resumed = destination.journal.resume(&recipe)?;
        }
        let first = &mut destinations[0].journal;
        let appended = first.base.shards.last().map(|entry| entry.settings.clone());
        if appended.as_ref().is_some_and(|settings| settings.format != Format::Mds) {
            return Err(Error::Input(
                "only a data set in the format mds can be appended to".into(),
            ));
        }
        let (given, mut keys) = self
            .given_columns(tokens.as_deref(), appended.as_ref().map(|settings| &settings.schema))?;
        // A run that an earlier release began ends as it began.
        keys.is_strict = self.strict || first.widening.is_none();
        choosing.add_to(&mut keys);
        check_loading(&keys, &given, self.read.root.as_deref(), &corpus.units)?;
        about::label_media(self, &mut corpus, &keys, first)?;
        let may_widen = !keys.is_strict && !self.append;
        let run = ConversionRun {
            conversion: self,
            units: corpus.units.into(),
            keys,
            choosing,
            tokens,
            recipe,
            about: corpus.about,
            may_widen,
        };
        run.convert(given, &mut destinations, observer)
    }
}

impl ConversionRun<'_> {
    fn convert(
        mut self,
        given: Vec<Column>,
        destinations: &mut [Destination],
        observer: &mut dyn Observer,
    ) -> Result<Report> {
        let mut pass = self.begin_pass();
        let mut inferred = self.infer(&mut pass, given)?;
        warn_of_unloaded(pass.reading.input(), &pass.taken);
        for entry in destinations.iter().filter_map(|own| own.resumed.0.shards.last()) {
            keep_lists_as_json(&mut inferred.columns, &entry.settings.schema);
        }
        self.about.join(&inferred.about).map_err(|cause| Error::Input(cause.to_string()))?;
        let of_text = inferred.columns.iter().filter(|column| column.encoding_name() == "str");
        let text_keys =
            of_text.map(|column| inferred.keys.key_of(column.name()).to_owned()).collect();
        self.choosing.look_at_first(pass.taken.iter().map(|chunk| &*chunk.records), text_keys)?;
        let mut widening = destinations[0].journal.widening.clone().unwrap_or_default();
        if widening.is_empty() && inferred.is_uneven && self.may_widen {
            widening = self.survey_first_chunks(&pass.taken, &inferred)?;
        }
        for destination in destinations.iter_mut() {
            destination.journal.widening.iter_mut().for_each(|saved| saved.clone_from(&widening));
        }
        loop {
            if let Some(report) =
                self.try_with(pass, &inferred, &mut widening, destinations, observer)?
            {
                widening.warn();
                return Ok(report);
            }
            pass = self.begin_pass();
        }
    }

    fn begin_pass(&self) -> Pass {
        let stop = Stop::default();
        let is_stopped = stop.0.clone();
        let stopped = Cancel::when(move || is_stopped.load(Relaxed));
        let Conversion { output, read, tokenizing, .. } = self.conversion;
        let cancel = output.cancel.clone();
        let input = Input {
            units: self.units.clone(),
            is_one_file: self.units.len() == 1,
            options: read.clone(),
            keys: self.keys.clone(),
            is_packed: tokenizing
                .as_ref()
                .is_some_and(|tokens| tokens.concat_tokens.is_some() && tokens.wrap),
            workers: Some(self.conversion.threads()),
            cancel: Cancel::with_check(move || stopped.check().and_then(|()| cancel.check())),
        };
        Pass { reading: Reading::new(input.into()), taken: Vec::new(), stop }
    }

    /// Every part and every try looks at the same first records, and so starts with the same columns.
    fn infer(&self, pass: &mut Pass, given: Vec<Column>) -> Result<Inferred> {
        let mut inference = Inference::new(&self.keys, self.conversion.rejects.is_some());
        while inference.wants_more()
            && let Some(chunk) = pass.reading.next().transpose()?
        {
            guarded(|| chunk.records.place(0).to_string(), || inference.look_at(&*chunk.records))?;
            pass.taken.extend(Some(chunk).filter(|chunk| !chunk.records.is_empty()));
        }
        inference.finish(given)
    }

    fn survey_first_chunks(&self, chunks: &[Chunk], inferred: &Inferred) -> Result<Widening> {
        let mut worker = self.worker(inferred.columns.clone(), &inferred.keys)?;
        // A bad record is reported in its turn, by the part that has it.
        worker.skips_bad_records = true;
        let mut all = worker.survey.clone();
        for chunk in chunks {
            let done =
                guarded(|| chunk.records.place(0).to_string(), || worker.work_on(chunk, true))?;
            if let Some((all, (_, found))) = all.as_mut().zip(done.misfit) {
                all.merge(&found);
            }
        }
        Ok(all.map(|all| all.widening()).unwrap_or_default())
    }

    fn worker(&self, columns: Vec<Column>, keys: &Keys) -> Result<Worker> {
        let skips_bad_records = self.conversion.rejects.is_some();
        let survey = self.may_widen.then(|| Survey::new(columns.clone(), keys, !skips_bad_records));
        let encoder = SampleEncoder::new(columns, keys, self.tokens.clone())?
            .with_jpeg_tiles(self.conversion.output.jpeg_tiles);
        Ok(Worker {
            encoder,
            choosing: self.choosing.clone(),
            survey,
            skips_bad_records,
            encoded: Encoded::default(),
            slabs: Arc::new(Slabs::new(None).into()),
        })
    }

    /// Converts, or else adds to `widening` and gives `None`.
    fn try_with(
        &self,
        Pass { mut reading, taken, stop }: Pass,
        inferred: &Inferred,
        widening: &mut Widening,
        destinations: &mut [Destination],
        observer: &mut dyn Observer,
    ) -> Result<Option<Report>> {
        let conversion = self.conversion;
        let (columns, keys) = widening.apply(&inferred.columns, &inferred.keys)?;
        let worker = self.worker(columns, &keys)?;
        let schema = worker.encoder.schema();
        let mut about = About::default();
        for Destination { journal, .. } in destinations.iter() {
            journal
                .base
                .shards
                .last()
                .map_or(Ok(()), |entry| check_same_columns(schema, &entry.settings.schema))?;
            about = about::of_result(&self.about, &keys, schema, self.tokens.as_deref(), journal)?;
        }
        observer.schema(schema);

        let (part, parts) = conversion.part.map_or((0, 1), |part| (part.index, part.count));
        let share = Share::new(self.units.len(), part as usize, parts as usize);
        let mut meter = Meter::new(&self.units, &share, observer);
        let mut outputs =
            Outputs::new(conversion, destinations, &self.recipe, &worker.encoder, &keys, about)?;
        reading.narrow(taken, share, outputs.start());
        let pipeline = Pipeline {
            worker: &worker,
            threads: conversion.threads(),
            stop: &|| stop.0.store(true, Relaxed),
        };
        let mut misfit: Option<(String, Survey)> = None;
        let mut to_survey = self.chunks_to_survey();
        let written = pipeline.run(reading, |done| {
            conversion.output.cancel.check()?;
            if let Some(done) = done {
                match (&mut misfit, &done.misfit) {
                    (None, None) => outputs.write(done)?,
                    (None, Some(first)) => misfit = Some(first.clone()),
                    (Some((_, all)), Some((_, found))) => all.merge(found),
                    (Some(_), None) => {}
                }
                to_survey -= usize::from(misfit.is_some());
                meter.note_chunk(done, outputs.counts());
            }
            outputs.note_stored_shards()?;
            Ok(if outputs.are_full() || to_survey == 0 {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        });
        let written = match misfit {
            Some((fault, survey)) => match self.widen(widening, survey.widening(), &fault, written)
            {
                Ok(()) => return outputs.start_over(widening).map(|()| None),
                failed => failed,
            },
            None => written.and_then(|()| {
                outputs.write_shuffled(|samples| {
                    meter.note_samples(samples);
                    Ok(conversion.output.cancel.check()?)
                })
            }),
        };
        outputs.finish(written).map(Some)
    }

    fn pipe(&self) -> Option<String> {
        self.units
            .iter()
            .flat_map(Unit::files)
            .find(|file| !file.is_repeatable())
            .map(|file| file.place())
    }

    /// How many chunks are looked at from a misfit on.
    fn chunks_to_survey(&self) -> usize {
        let preparing = &self.conversion.preparing;
        match self.pipe() {
            Some(_) => SURVEYED_OF_A_PIPE,
            // Most of the input may lie beyond the limit.
            None if preparing.limit.is_some() && preparing.shuffle.is_none() => 1,
            None => usize::MAX,
        }
    }

    /// `surveyed` is how the survey ended, and `fault` is of the record that began it.
    fn widen(
        &self,
        widening: &mut Widening,
        found: Widening,
        fault: &str,
        surveyed: Result<()>,
    ) -> Result<()> {
        let before = widening.clone();
        widening.extend(found);
        if let Some(pipe) = self.pipe() {
            let (place, _) = fault.rsplit_once(". ").unwrap_or((fault, ""));
            let flags = widening.flags();
            return Err(Error::Input(format!(
                "{place}. Since {pipe} can't be read twice, pass these flags for all that has come so far: {flags}"
            )));
        }
        surveyed?;
        if *widening == before {
            return Err(Error::Input(fault.into()));
        }
        log::warn!("a later record needs wider columns, so the conversion starts over");
        Ok(())
    }
}

/// An earlier release stored Parquet's lists of images as JSON, and its run must end as it began.
fn keep_lists_as_json(columns: &mut [Column], resumed: &Schema) {
    for begun in resumed.columns().iter().filter(|begun| begun.encoding_name() == "json") {
        let is_now_list = |column: &&mut Column| {
            column.name() == begun.name()
                && matches!(column.encoding(), Some(Encoding::ImageList(_)))
        };
        columns.iter_mut().filter(is_now_list).for_each(|column| column.clone_from(begun));
    }
}

/// Tells an observer how far a pass has come.
struct Meter<'a> {
    observer: &'a mut dyn Observer,
    progress: Progress,
    first_unit: usize,
    /// The bytes before each of the share's units.
    starts: Vec<u64>,
}

impl<'a> Meter<'a> {
    fn new(units: &[Unit], share: &Share, observer: &'a mut dyn Observer) -> Self {
        let sizes = units[share.units.clone()].iter().map(Unit::size);
        let progress = Progress { bytes_total: sizes.clone().sum(), ..Progress::default() };
        let starts =
            sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size.unwrap_or(0))));
        Self { observer, progress, first_unit: share.units.start, starts: starts.collect() }
    }

    fn note_chunk(&mut self, done: &Done, (samples, rejected): (u64, u64)) {
        self.progress.rejected = rejected;
        self.progress.bytes_read =
            self.starts[done.position.unit() - self.first_unit] + done.bytes_read;
        self.note_samples(samples);
    }

    fn note_samples(&mut self, samples: u64) {
        self.progress.samples = samples;
        self.observer.progress(self.progress);
    }
}
