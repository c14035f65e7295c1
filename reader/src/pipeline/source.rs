//! What the stages of one call of `batches` share.

use std::sync::Arc;

use mds_store::Cancel;
use mds_transform::{Overlong, PackMethod};

use super::counted::epoch::Latest;
use super::fetch::Stopper;
use super::lanes;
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
    pub counted: Arc<Latest>,
    pub stopper: Stopper,
    pub cancel: Cancel,
}

impl Source {
    /// What the options leave open is as the run has had it before `start`.
    pub fn new(
        (dataset, job, start): (&Dataset, &Job, &Start),
        options: &BatchOptions,
        stopper: Stopper,
    ) -> Result<Self> {
        options.check()?;
        let mut options = options.clone();
        if let Some(pack) = &mut options.pack {
            let recorded = start.lanes.as_ref().and_then(|lanes| lanes::defaults_in(lanes, pack));
            let suited = pack.defaults_for(&options.transforms, job.settings().is_evaluation());
            let released =
                start.history.packs_as_format_2.then_some((PackMethod::Concat, Overlong::Split));
            pack.set_defaults(recorded.or(released).unwrap_or(suited));
        }
        let ranks = job.world().size();
        Ok(Self {
            transformer: Transformer::new(dataset, ranks, &options, start.history.date)?.into(),
            job: job.clone(),
            counted: Arc::default(),
            threads: options
                .threads
                .unwrap_or_else(|| crate::launcher::share_of_cores(job.ranks_on_node)),
            cancel: stopper.or(dataset.options().cancel.clone()),
            stopper,
            ranks,
            options,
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
