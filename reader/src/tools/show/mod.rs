//! One HTML page of a data set's samples, or of what a step held. It fetches nothing and runs no script.

mod batched;
mod chat;
mod choosing;
#[cfg_attr(not(feature = "images"), path = "no_images.rs")]
mod images;
mod lengths;
mod meanings;
mod media;
mod numbers;
mod packed;
mod page;
mod text;
mod tokens;
mod values;

use std::sync::Arc;

use mds_transform::{Cell, Named, Tokenizer};

pub use self::lengths::{Lengths, Spread};
use self::page::Page;
use crate::error::invalid;
use crate::order::Job;
use crate::pipeline::fetch::SamplesById;
use crate::pipeline::{NextPass, SampleTransformer};
use crate::setters::setters;
use crate::{BatchOptions, Dataset, Result};

const MOST_SAMPLES: usize = 10_000;

/// Makes values that can be shown of an object which a user's function gave, after its name.
pub type ObjectViewer = Arc<dyn Fn(&str, &Cell<'_>) -> Named<'static> + Send + Sync>;

/// What a page shows.
#[derive(Clone)]
#[non_exhaustive]
pub struct ShowOptions {
    /// The most samples: 100 unless set. Packed rows are shown whole.
    pub samples: usize,
    /// What the page calls the data. Unless set, its first stream's place.
    pub title: Option<String>,
    /// Said of a step, below the title.
    pub remark: String,
    /// Stands out at the top.
    pub warning: Option<String>,
    /// Of a step, only this rank's batch, with replicas counted once.
    pub rank: Option<u64>,
    /// Turns ids into text, in place of a transform's tokenizer or the one that the data records.
    pub tokenizer: Option<Tokenizer>,
    /// Without it, a [foreign](Cell::Foreign) value is only named.
    pub objects: Option<ObjectViewer>,
}

impl Default for ShowOptions {
    fn default() -> Self {
        Self {
            samples: 100,
            title: None,
            remark: String::new(),
            warning: None,
            rank: None,
            tokenizer: None,
            objects: None,
        }
    }
}

setters! {
    ShowOptions {
        samples: usize,
    }
    optional {
        title: String,
        rank: u64,
        tokenizer: Tokenizer,
        objects: ObjectViewer,
    }
}

fn check_count(samples: usize) -> Result<()> {
    if (1..=MOST_SAMPLES).contains(&samples) {
        return Ok(());
    }
    Err(invalid!("a page has from 1 to {MOST_SAMPLES} samples, and not {samples}"))
}

impl Dataset {
    /// A page of the samples with these ids, or of some of each stream, and what transforms make of them.
    #[doc(hidden)]
    pub fn show_samples(
        &self,
        job: &Job,
        ids: Option<Vec<u64>>,
        options: &BatchOptions,
        show: &ShowOptions,
    ) -> Result<String> {
        check_count(ids.as_ref().map_or(show.samples, Vec::len))?;
        if show.rank.is_some() {
            return Err(invalid!("`rank` chooses among a step's batches, so it needs a step"));
        }
        let transformer = SampleTransformer::new(self, job, options)?;
        let mut samples = SamplesById::new(self);
        let (ids, summary) = choosing::choose(self, ids, show.samples, &mut samples)?;
        samples.expect(ids.iter().copied())?;
        let mut page = Page::new(self, options, show, samples);
        for id in ids {
            page.add_sample(id, transformer.as_ref())?;
        }
        Ok(page.finish("Samples", &summary))
    }

    /// A page of a step's batches, which are made again as by [`Self::look_up`].
    #[doc(hidden)]
    pub fn show_step(
        &self,
        job: &Job,
        run: &NextPass,
        (epoch, step): (u64, u64),
        options: &BatchOptions,
        show: &ShowOptions,
    ) -> Result<String> {
        check_count(show.samples)?;
        let mut samples = SamplesById::new(self);
        let mut replay = self.look_up(job, run, epoch, step, options)?;
        let made = replay.next_batches(show.rank, show.samples, &mut samples)?;
        let mut page = Page::new(self, options, show, samples);
        made.batches.iter().try_for_each(|batch| page.add_batch(batch))?;
        let ranks = match (made.ranks, &made.batches[..]) {
            (1, _) => String::new(),
            (all, [one]) => format!(" This is the batch of rank {}, of {all} ranks.", one.rank),
            (all, some) if some.len() as u64 == all => format!(" It had {all} ranks."),
            (all, some) => format!(" These are the first {} of its {all} ranks.", some.len()),
        };
        let since = if epoch > 0 { format!(" from epoch {epoch}") } else { String::new() };
        let end = options.steps.filter(|&steps| epoch == 0 && step >= steps);
        let end = end.map(|steps| format!("The run ends before it, after {steps} steps. "));
        let end = end.unwrap_or_default();
        let summary = format!("{end}It is in epoch {}.{ranks} {}", made.epoch, show.remark);
        Ok(page.finish(&format!("Step {step}{since}"), &summary))
    }
}
