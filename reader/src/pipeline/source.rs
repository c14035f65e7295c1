//! What the stages of one call of `batches` share.

use std::sync::Arc;

use mds_store::Cancel;
use mds_transform::RowShape;

use super::counted::epoch::Latest;
use super::fetch::Stopper;
use super::options::BatchOptions;
use super::recipe::Recipe;
use super::transformer::Transformer;
use crate::Result;
use crate::dataset::Dataset;
use crate::order::Job;
use crate::state::{Lanes, Start};

#[derive(Clone)]
pub(crate) struct Source {
    pub transformer: Arc<Transformer>,
    pub job: Job,
    pub options: BatchOptions,
    /// The rank's batch size. That of `job` is 1 where each global row is a whole batch.
    pub batch_size: u64,
    /// How many threads transform.
    pub threads: usize,
    /// The ranks among which an epoch's last rows are evened out. A lookup does the work of all.
    pub ranks: u64,
    /// Whether the history has the data set's exclusions, so that no later pass adds them.
    pub has_noted_exclusions: bool,
    pub counted: Arc<Latest>,
    /// Whether the run is only foreseen, so that beginning it mustn't count the data.
    pub is_foreseen: bool,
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
        let mut options = options.with_streams_of(dataset, start);
        options.check()?;
        let mut recipes = Recipe::of_streams((dataset, job, start), &mut options)?;
        super::media::settle(&mut options, &mut recipes)?;
        let ranks = job.world().size();
        let mut own = Self {
            transformer: Transformer::new(dataset, ranks, &options, recipes, start.history.date)
                .into(),
            job: job.clone(),
            batch_size: job.batch_size(),
            has_noted_exclusions: false,
            counted: Arc::default(),
            is_foreseen: false,
            threads: options
                .threads
                .unwrap_or_else(|| crate::launcher::share_of_cores(job.ranks_on_node)),
            cancel: stopper.or(dataset.options().cancel.clone()),
            stopper,
            ranks,
            options,
        };
        if own.options.groups() && !(own.options.groups_by_number() && own.is_counted(start)?) {
            own.job = job.on_cluster(job.world(), 1);
        }
        Ok(own)
    }

    fn is_counted(&self, start: &Start) -> Result<bool> {
        let lanes = start.history.lanes.unwrap_or(0).max(self.job.global_batch_size());
        match &start.lanes {
            Some(saved) => Ok(saved.is_counted),
            None => super::counted::is_wanted(self, &self.options, start, lanes),
        }
    }

    pub fn dataset(&self) -> &Dataset {
        &self.transformer.dataset
    }

    /// Adds the streams' exclusions to the history, from an epoch and a position on.
    pub fn note_exclusions(&self, start: &mut Start, at: (u64, u64)) {
        let BatchOptions { streams, streams_drop, .. } = &self.options;
        if *streams_drop || streams.iter().any(|own| own.exclude.is_some()) {
            start.history.streams_drop = Some(*streams_drop);
        }
        if !self.has_noted_exclusions {
            let members = start.members(streams.len()).into_iter().enumerate();
            let given = members.filter_map(|(at, own)| Some((at, streams[own?].excluded())));
            start.history.exclusions.note(at, given);
        }
    }

    /// The same as it was earlier in the run: with a version of its exclusions, and rows of a shape.
    pub fn as_of(&self, start: &Start, version: usize, shape: Option<RowShape>) -> Self {
        let mut own = self.clone();
        let exclusions = &start.history.exclusions;
        let pack = self.options.pack.as_ref().zip(shape).filter(|(it, shape)| it.shape() != *shape);
        if version == exclusions.latest() && pack.is_none() {
            return own;
        }
        let mut recipes = self.transformer.recipes.clone();
        for (member, stream) in start.members(recipes.len()).into_iter().enumerate() {
            let Some(recipe) = stream.map(|stream| &mut recipes[stream]) else { continue };
            recipe.excluded = exclusions.ids(version, member).into();
            recipe.pack = recipe.pack.as_ref().map(|it| it.with_shape(shape.unwrap_or(it.shape())));
        }
        own.options.pack = pack.map(|(it, shape)| it.with_shape(shape)).or(own.options.pack);
        own.follow(recipes, self.ranks);
        own
    }

    /// The same as it was for one row of lanes. A bucket's rows go by their window's start.
    pub fn at_row(&self, start: &Start, lanes: &Lanes, row: u64) -> Self {
        let (epoch, first) = (lanes.epoch_in(start), lanes.window_start(row));
        self.as_of(start, start.history.exclusions.version_at(epoch, first), lanes.shape_at(row))
            .with_budget(lanes.group_size_at(row))
    }

    /// The same with an earlier budget, if it has one.
    pub fn with_budget(mut self, then: u64) -> Self {
        let bucket = self.options.bucket.as_mut();
        if let Some(budget) = bucket.and_then(|own| own.budget.as_mut()).filter(|it| **it != then) {
            *budget = then;
            self.follow(self.transformer.recipes.clone(), self.ranks);
        }
        self
    }

    /// Transforms in another way, for one of so many readers.
    pub fn follow(&mut self, recipes: Vec<Recipe>, readers: u64) {
        let date = self.transformer.date;
        self.transformer =
            Transformer::new(self.dataset(), readers, &self.options, recipes, date).into();
    }

    /// The same with a mixture's weights as they are now, for reading that is no part of the run.
    pub fn aside(&self, start: &Start) -> Result<(Self, Start)> {
        let (job, order) = self.job.aside(start)?;
        Ok((Self { job, ..self.clone() }, Start { order, ..start.clone() }))
    }
}
