//! What the stages of one call of `batches` share.

use std::sync::Arc;

use mds_store::Cancel;

use super::fetch::Stopper;
use super::options::BatchOptions;
use super::transformer::Transformer;
use crate::Result;
use crate::dataset::Dataset;
use crate::order::Job;
use crate::state::Start;

#[derive(Clone)]
pub(crate) struct Source {
    pub transformer: Arc<Transformer>,
    pub job: Job,
    pub options: BatchOptions,
    /// How many threads transform.
    pub threads: usize,
    /// The ranks among which an epoch's last rows are evened out. A lookup does the work of all.
    pub ranks: u64,
    pub stopper: Stopper,
    pub cancel: Cancel,
}

impl Source {
    pub fn new(
        dataset: &Dataset,
        job: &Job,
        options: &BatchOptions,
        stopper: Stopper,
    ) -> Result<Self> {
        options.check()?;
        Ok(Self {
            transformer: Transformer::new(dataset, job, options)?.into(),
            job: job.clone(),
            options: options.clone(),
            threads: options
                .threads
                .unwrap_or_else(|| crate::launcher::share_of_cores(job.ranks_on_node)),
            ranks: job.world().size(),
            cancel: stopper.or(dataset.options().cancel.clone()),
            stopper,
        })
    }

    pub fn dataset(&self) -> &Dataset {
        &self.transformer.dataset
    }

    /// The same with a mixture's weights as they are now, for reading that is no part of the run.
    pub fn aside(&self, start: &Start) -> Result<(Self, Start)> {
        let (job, order) = self.job.aside(start)?;
        Ok((Self { job, ..self.clone() }, Start { order, ..start.clone() }))
    }
}
