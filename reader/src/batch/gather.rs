//! The gathering threads: each takes a batch's samples in turn, and then collates them on its own.

use std::sync::Arc;

use mds_transform::{Row, ordered_map};

use super::array_plan::Blame;
use super::batches::{Batches, Pipeline};
use super::collated::Batch;
use super::host::HostSink;
use super::layout;
use super::options::BatchOptions;
use super::sink::Sink;
use crate::Result;
use crate::error::invalid;
use crate::order::Position;
use crate::samples::Samples;
use crate::shard::Sample;

impl Samples {
    /// The samples that are left, in batches of the order's `batch_size`.
    pub fn batches(self, options: &BatchOptions) -> Result<Batches> {
        options.check()?;
        self.gather_into(options, HostSink::new(4 * options.prefetch + 8))
    }

    pub(super) fn gather_into<S: Sink>(
        mut self,
        options: &BatchOptions,
        sink: S,
    ) -> Result<Batches<S::Array>> {
        options.check()?;
        let mut options = options.clone();
        if let Some(opened) = self.dataset().columns() {
            let columns = options.columns.get_or_insert_with(|| opened.into());
            if let Some(name) = columns.iter().find(|name| !opened.contains(name)) {
                return Err(invalid!("the data set was opened without the column {name:?}"));
            }
        }
        self.serve_batches(options.columns.is_some());
        let mut batches = Batches::of(&self);
        let drop_last = options.drop_last;
        let groups = std::iter::from_fn(move || self.take_batch(drop_last).transpose());
        let (workers, queue) = ordered_map(groups, options.prefetch);
        batches.connect(Pipeline { queue, upkeep: sink.upkeep() });

        let threads = options.threads;
        let collator = Arc::new(Collator { options, sink });
        for workers in std::iter::repeat_n(workers, threads) {
            let collator = collator.clone();
            let gather = move || {
                let mut failure = collator.sink.prepare_thread().err();
                workers.run(|group| match failure.take() {
                    Some(error) => Err(error),
                    None => collator.collate(group?),
                });
            };
            let thread = std::thread::Builder::new().name("mds-gather".into());
            thread
                .spawn(gather)
                .map_err(|cause| mds_store::Error::from_io("starting a thread", cause))?;
        }
        Ok(batches)
    }

    fn take_batch(&mut self, drop_last: bool) -> Result<Option<Group>> {
        let size = self.reached().job().batch_size() as usize;
        let samples: Vec<_> = self.by_ref().take(size).collect::<Result<_>>()?;
        let fewest = if drop_last { size } else { 1 };
        Ok((samples.len() >= fewest).then(|| Group { samples, position: self.reached().clone() }))
    }
}

/// A batch's samples, and the position after them.
struct Group {
    samples: Vec<Sample>,
    position: Position,
}

type Named<T> = Vec<(String, T)>;

struct Collator<S> {
    options: BatchOptions,
    sink: S,
}

impl<S: Sink> Collator<S> {
    fn collate(&self, Group { mut samples, position }: Group) -> Result<Batch<S::Array>> {
        let columns = self.options.columns.as_deref();
        let rows = samples.iter().map(|sample| sample.row(columns)).collect::<Result<Vec<_>>>()?;
        let (arrays, lists) = self.place(&rows, &|row, cause| samples[row].blame(cause))?;
        drop(rows);
        let ids = samples.iter().map(Sample::id).collect();
        if lists.is_empty() {
            samples.clear();
        }
        Ok(Batch { ids, arrays, lists, samples, position })
    }

    /// The rows' arrays, and the names of the columns that stay lists.
    fn place(&self, rows: &[Row<'_>], blame: Blame<'_>) -> Result<(Named<S::Array>, Vec<String>)> {
        let (plans, lists) = layout::plan(rows, &self.options, blame)?;
        let placed = self.sink.place(&plans)?;
        Ok((plans.into_iter().map(|plan| plan.name).zip(placed).collect(), lists))
    }
}
