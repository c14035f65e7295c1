//! Dealing encoded chunks to the outputs, and what those share: rejects, counts and duplicates.

use std::sync::Arc;

use mds_format::About;
use mds_sources::{Keys, Position, Widening};

use super::about::by_column;
use super::duplicates::Duplicates;
use super::encoder::{ColumnNotes, SampleEncoder, warn_of_emptied};
use super::journal::Mark;
use super::options::{Conversion, Report};
use super::pipeline::Done;
use super::recipe::Recipe;
use super::rejects::Rejects;
use super::shuffle::Shuffle;
use super::sink::{Destination, Sink};
use crate::{Error, Result};

pub struct Outputs<'a> {
    sinks: Vec<Sink<'a>>,
    rejects: Option<Rejects>,
    duplicates: Option<Duplicates>,
    /// The latest chunk, and the counts after it.
    mark: Mark,
    /// Whether a sample depends on all records before it, so that a resume must read those again.
    replays: bool,
    keys: &'a Keys,
    about: About,
    latest_about: Option<Arc<About>>,
    /// Each column that is read.
    columns: Vec<(String, ColumnNotes)>,
}

impl<'a> Outputs<'a> {
    pub fn new(
        conversion: &Conversion,
        destinations: &'a mut [Destination],
        recipe: &'a Recipe,
        encoder: &SampleEncoder,
        keys: &'a Keys,
        about: About,
    ) -> Result<Self> {
        let marks = destinations.iter().map(|destination| &destination.resumed.1);
        let mut mark = marks.min_by_key(|mark| mark.chunk).cloned().unwrap_or_default();
        let kept = mark.rejects_bytes.or((!conversion.append).then_some(0));
        let rejects =
            conversion.rejects.as_ref().map(|path| Rejects::open(path, kept)).transpose()?;
        mark.rejects_bytes = rejects.as_ref().map(|rejects| rejects.bytes);
        let is_resumed =
            destinations.iter().any(|destination| !destination.resumed.0.shards.is_empty());
        let notes = ColumnNotes { had_key: is_resumed, was_emptied: false };

        let preparing = &conversion.preparing;
        let scratch = preparing.scratch.clone().unwrap_or_else(std::env::temp_dir);
        let duplicates = Duplicates::new(conversion, destinations, encoder, keys, &scratch)?;
        let mut sinks = Vec::new();
        for destination in destinations {
            let (_, own) = &mut destination.resumed;
            own.rejects_bytes = own.rejects_bytes.or(mark.rejects_bytes);
            destination.output.max_workers = Some(destination.output.workers(conversion.threads()));
            let shuffle = preparing.shuffle.map(|seed| Shuffle::new(seed, &scratch)).transpose()?;
            sinks.push(Sink::new(destination, recipe, encoder, shuffle, about.tokens.is_some())?);
        }
        Ok(Self {
            sinks,
            rejects,
            duplicates,
            mark: Mark { samples_done: 0, ..mark },
            replays: preparing.shuffle.is_some() || preparing.dedupe.is_some(),
            keys,
            about,
            latest_about: None,
            columns: encoder.names_read().iter().map(|name| (name.clone(), notes)).collect(),
        })
    }

    /// The first chunk that any output needs.
    pub fn start(&self) -> Position {
        self.mark.chunk
    }

    /// The samples that are written, and the records that are rejected.
    pub fn counts(&self) -> (u64, u64) {
        (self.sinks.iter().map(Sink::samples).sum(), self.mark.rejected)
    }

    pub fn are_full(&self) -> bool {
        self.sinks.iter().all(Sink::is_full)
    }

    pub fn write(&mut self, done: &Done) -> Result<()> {
        self.mark.chunk = done.position;
        for sink in self.sinks.iter_mut().filter(|sink| !self.replays && !sink.is_past(&self.mark))
        {
            sink.begin_chunk(&self.mark);
        }
        self.note(done)?;
        // A shard shares only chunks that it gets all of, since a few samples would keep much memory.
        if let ([only], None) = (&mut self.sinks[..], &self.duplicates)
            && only.last_lot() == u64::MAX
        {
            return if only.is_past(&self.mark) { Ok(()) } else { only.add_all(&done.encoded) };
        }
        for (sample, chosen) in done.encoded.samples().zip(&done.chosen) {
            if let Some(duplicates) = &mut self.duplicates
                && duplicates.is_repeat(sample, chosen)?
            {
                self.mark.dropped.duplicates += 1;
                continue;
            }
            let sink = self.sinks.iter_mut().find(|sink| chosen.lot <= sink.last_lot());
            sink.filter(|sink| !sink.is_past(&self.mark))
                .map_or(Ok(()), |sink| sink.add(sample))?;
        }
        Ok(())
    }

    fn note(&mut self, done: &Done) -> Result<()> {
        if let Some(rejects) = self.rejects.as_mut().filter(|_| done.rejected > 0) {
            rejects.add(&done.rejects)?;
            self.mark.rejects_bytes = Some(rejects.bytes);
        }
        self.mark.rejected += done.rejected;
        self.mark.dropped.filtered += done.dropped.filtered;
        self.mark.dropped.empty += done.dropped.empty;
        self.columns
            .iter_mut()
            .zip(&done.encoded.columns)
            .for_each(|((_, notes), more)| notes.add(*more));
        if let Some((about, place)) = &done.about
            && !self.latest_about.as_ref().is_some_and(|latest| Arc::ptr_eq(latest, about))
        {
            let is_kept = |name: &str| self.columns.iter().any(|(own, _)| own == name);
            let classes = About { tokens: None, ..by_column(about, self.keys, is_kept) };
            self.about.join(&classes).map_err(|cause| Error::Input(format!("{place}: {cause}")))?;
            self.latest_about = Some(about.clone());
        }
        Ok(())
    }

    /// Saves each journal that is due.
    pub fn note_stored_shards(&mut self) -> Result<()> {
        for sink in &mut self.sinks {
            if sink.is_save_due()? {
                self.rejects.iter().try_for_each(Rejects::sync)?;
                sink.save()?;
            }
        }
        Ok(())
    }

    /// Writes what the shuffles hold. `tick` is called now and then, with the samples so far.
    pub fn write_shuffled(&mut self, mut tick: impl FnMut(u64) -> Result<()>) -> Result<()> {
        let mut before = 0;
        for sink in &mut self.sinks {
            sink.write_shuffled(&mut |samples| tick(before + samples))?;
            before += sink.samples();
        }
        Ok(())
    }

    /// Removes all that was written, for another try with wider columns.
    pub fn start_over(self, widening: &Widening) -> Result<()> {
        self.sinks.into_iter().try_for_each(|sink| sink.start_over(widening))
    }

    /// Commits the data sets, unless `written` or this fails.
    pub fn finish(mut self, written: Result<()>) -> Result<Report> {
        let committed = written.and_then(|()| {
            self.rejects.iter().try_for_each(Rejects::sync)?;
            // All first, since an index that is published must keep its shards.
            self.sinks.iter_mut().try_for_each(Sink::prepare)?;
            self.sinks.iter_mut().map(|sink| sink.commit(&self.about)).collect::<Result<Vec<_>>>()
        });
        let mut reports = match committed {
            Ok(reports) => reports,
            // The same run may get past a fault of the disk or the network.
            Err(Error::Store(error)) => {
                if self.rejects.iter().all(|rejects| rejects.sync().is_ok()) {
                    self.sinks.iter_mut().for_each(|sink| drop(sink.save()));
                }
                return Err(error
                    .adding(". The shards so far are kept: pass --resume to go on")
                    .into());
            }
            Err(error) => {
                self.sinks.into_iter().for_each(Sink::abandon);
                return Err(error);
            }
        };
        self.sinks.iter_mut().zip(&reports).for_each(|(sink, report)| sink.close(&report.index));
        for (name, notes) in self.columns.iter().filter(|_| self.counts().0 > 0) {
            if !notes.had_key {
                log::warn!("no record has the key {name:?}, so that column is null throughout");
            } else if notes.was_emptied {
                warn_of_emptied(name);
            }
        }
        let first = reports.remove(0);
        Ok(Report {
            rejected: self.mark.rejected,
            dropped: self.mark.dropped,
            other_splits: reports,
            ..first
        })
    }
}
