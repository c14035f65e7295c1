//! Writing encoded chunks in order, and noting where each shard starts.

use std::collections::VecDeque;

use mds_format::Index;

use super::encoder::SampleEncoder;
use super::journal::{Identity, Journal, Mark};
use super::options::{Conversion, Report};
use super::packing::Packing;
use super::pipeline::Done;
use super::rejects::Rejects;
use crate::{Error, Result, Writer};

pub struct Sink {
    shards: Shards,
    packer: Option<Packing>,
    rejects: Option<Rejects>,
    rejected: u64,
    journal: Journal,
    identity: Identity,
    /// The shards that an earlier try stored.
    resumed: Index,
    /// Each column that is read, and whether any record had its key.
    keys_seen: Vec<(String, bool)>,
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
}

impl Sink {
    pub fn new(
        conversion: &Conversion,
        encoder: &SampleEncoder,
        mut journal: Journal,
        identity: Identity,
        (resumed, mut mark): (Index, Mark),
    ) -> Result<Self> {
        let schema = encoder.schema();
        let kept = mark.rejects_bytes.or((!conversion.append).then_some(0));
        let rejects =
            conversion.rejects.as_ref().map(|path| Rejects::open(path, kept)).transpose()?;
        mark.rejects_bytes = rejects.as_ref().map(|rejects| rejects.bytes);

        let earlier = Index { shards: [&journal.base.shards[..], &resumed.shards].concat() };
        let numbers = earlier.shards.iter().filter_map(|entry| {
            entry.raw_data.basename.strip_prefix("shard.")?.split('.').next()?.parse().ok()
        });
        let next_number =
            numbers.map(|number: u32| number as usize + 1).fold(earlier.shards.len(), usize::max);
        let writer =
            Writer::after(Some((earlier, next_number)), schema.clone(), conversion.output.clone())?;
        journal.save(&identity, &resumed.shards, mark.clone())?;

        let packer = encoder
            .tokens()
            .and_then(|tokens| Packing::new(tokens, schema, mark.waiting_tokens.clone()));
        let rejected = mark.rejected;
        let to_skip = mark.samples_done;
        let shards =
            Shards { writer, mark, to_skip, marks: VecDeque::new(), samples: resumed.samples() };
        let keys_seen = encoder
            .names_read()
            .iter()
            .map(|name| (name.clone(), !resumed.shards.is_empty()))
            .collect();
        Ok(Self { shards, packer, rejects, rejected, journal, identity, resumed, keys_seen })
    }

    /// The samples that are written, and the records that are rejected.
    pub fn counts(&self) -> (u64, u64) {
        (self.shards.samples, self.rejected)
    }

    pub fn write(&mut self, done: &Done) -> Result<()> {
        let Self { shards, packer, rejects, .. } = self;
        shards.mark = Mark {
            chunk: done.position,
            samples_done: 0,
            waiting_tokens: packer
                .as_ref()
                .map_or_else(Vec::new, |packer| packer.waiting().to_vec()),
            rejected: self.rejected,
            rejects_bytes: rejects.as_ref().map(|rejects| rejects.bytes),
        };
        rejects
            .iter_mut()
            .filter(|_| done.rejected > 0)
            .try_for_each(|rejects| rejects.add(&done.rejects))?;
        self.rejected += done.rejected;
        self.keys_seen
            .iter_mut()
            .zip(&done.encoded.keys_seen)
            .for_each(|((_, any), here)| *any |= here);
        done.encoded.samples().try_for_each(|sample| match packer {
            Some(packer) => packer.add(sample, |sample| shards.write(sample)),
            None => shards.write(sample),
        })
    }

    /// Saves the start of the shard after the last whole one, unless that was done just now.
    pub fn note_stored_shards(&mut self) -> Result<()> {
        self.shards.writer.collect_ready()?;
        if self.journal.is_due() { self.save() } else { Ok(()) }
    }

    fn save(&mut self) -> Result<()> {
        let Shards { writer, marks, .. } = &mut self.shards;
        let stored = &writer.index().shards;
        let whole = marks.partition_point(|(before, _)| *before <= stored.len());
        let Some((before, mark)) = marks.drain(..whole).next_back() else { return Ok(()) };
        self.rejects.iter().try_for_each(Rejects::sync)?;
        self.journal.save(&self.identity, &stored[self.journal.base.shards.len()..before], mark)
    }

    /// Commits the data set, unless `written` or this fails.
    pub fn finish(mut self, written: Result<()>) -> Result<Report> {
        let committed = written.and_then(|()| {
            self.rejects.iter().try_for_each(Rejects::sync)?;
            self.journal.check_index_unchanged()?;
            self.shards.writer.finish().cloned()
        });
        let index = match committed {
            Ok(index) => index,
            // The same run may get past a fault of the disk or the network.
            Err(Error::Store(error)) => {
                let _ = self.save();
                return Err(error
                    .adding(". The shards so far are kept: pass --resume to go on")
                    .into());
            }
            Err(error) => {
                self.shards.writer.discard();
                self.journal.close(&self.resumed.shards);
                return Err(error);
            }
        };
        for (name, _) in self.keys_seen.iter().filter(|(_, seen)| !seen && self.shards.samples > 0)
        {
            log::warn!("no record has the key {name:?}, so that column is null throughout");
        }
        let report = Report {
            index,
            earlier_shards: self.journal.base.shards.len(),
            resumed_shards: self.resumed.shards.len(),
            rejected: self.rejected,
            tokens_left: self.packer.as_ref().map_or(0, Packing::tokens_left),
        };
        match self.journal.write_receipt(&report.index) {
            Ok(()) => self.journal.close(&[]),
            Err(error) => log::warn!("the append is whole, but its journal is left: {error}"),
        }
        Ok(report)
    }
}

impl Shards {
    #[inline]
    fn write(&mut self, sample: &[u8]) -> Result<()> {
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
        Ok(())
    }
}
