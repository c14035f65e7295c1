//! Batches, gathered ahead by threads and handed out in order.

mod array_plan;
mod host;
mod layout;
mod options;

use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_channel::{Receiver, Sender, bounded};
use mds_format::Value;
use mds_store::Cancel;
use mds_store::fork::Process;

pub(crate) use self::array_plan::ArrayPlan;
pub use self::host::HostArray;
use self::host::HostSink;
#[cfg(feature = "cuda")]
pub(crate) use self::host::check_type;
pub use self::options::{BatchOptions, Padding, Ragged};
use crate::error::invalid;
use crate::order::{Checkpoint, Job, Start};
use crate::stats::{Counter, Meter};
use crate::{Error, Result, Sample, Samples, Stopper};

/// Where a batch's arrays go.
pub(crate) trait Sink: Send + Sync + 'static {
    type Array: Send + 'static;

    fn place(&self, plans: &[ArrayPlan<'_>]) -> Result<Vec<Self::Array>>;

    /// Called on each gathering thread, before anything else.
    fn prepare_thread(&self) -> Result<()> {
        Ok(())
    }

    fn upkeep(&self) -> Option<Arc<dyn Upkeep>> {
        None
    }
}

/// Work that a sink needs done now and then, on the thread that takes the batches.
pub(crate) trait Upkeep: Send + Sync {
    fn is_due(&self) -> bool;

    /// This may wait.
    fn run(&self) -> Result<()>;
}

/// Some samples, by column. Numbers and arrays are joined into one array each, and all else is a list.
pub struct Batch<A = HostArray> {
    ids: Vec<u64>,
    arrays: Vec<(String, A)>,
    lists: Vec<String>,
    samples: Vec<Sample>,
}

impl<A> Batch<A> {
    /// The id of each sample.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// A column of numbers or arrays, with an axis for the samples first; or a mask, or offsets.
    pub fn array(&self, name: &str) -> Result<&A> {
        let found = self.arrays.iter().find(|(it, _)| it == name).map(|(_, array)| array);
        found.ok_or_else(|| invalid!("the batch has no array {name:?}"))
    }

    /// Takes the arrays out, each with its name, for keeping.
    pub fn take_arrays(&mut self) -> Vec<(String, A)> {
        std::mem::take(&mut self.arrays)
    }

    /// The names of the columns that are lists.
    pub fn list_names(&self) -> &[String] {
        &self.lists
    }

    /// A column of text, bytes or the like. Its values are read from the shards, which stay open
    /// for as long as the batch lives.
    pub fn list(&self, name: &str) -> Result<Vec<Value<'_>>> {
        if !self.lists.iter().any(|it| it == name) {
            return Err(invalid!("the batch has no list {name:?}"));
        }
        self.samples.iter().map(|sample| sample.get(name)).collect()
    }

    /// The samples that the lists are read from. Without a list, there are none.
    pub fn listed_samples(&self) -> &[Sample] {
        &self.samples
    }
}

/// `None` marks the epoch's end, so that a thread's death can't pass for it.
type Gathered<A> = Result<Option<Batch<A>>>;

/// The rest of an epoch, in batches. After an error there are no more.
pub struct Batches<A = HostArray> {
    /// A batch's place in the queue is taken with its samples, and filled once it is gathered.
    queue: Option<Receiver<Receiver<Gathered<A>>>>,
    awaited: Option<Receiver<Gathered<A>>>,
    job: Job,
    start: Start,
    received: u64,
    cancel: Cancel,
    stopper: Stopper,
    upkeep: Option<Arc<dyn Upkeep>>,
    /// Whether `is_ready` has just promised that `next` won't wait.
    is_promised: bool,
    meter: Arc<Meter>,
    process: Process,
}

impl Samples {
    /// The samples that are left, in batches of the order's `batch_size`.
    pub fn batches(self, options: &BatchOptions) -> Result<Batches> {
        options.check()?;
        self.gather_into(options, HostSink::new(4 * options.prefetch + 8))
    }

    pub(crate) fn gather_into<S: Sink>(
        mut self,
        options: &BatchOptions,
        sink: S,
    ) -> Result<Batches<S::Array>> {
        options.check()?;
        let mut options = options.clone();
        if let Some(all) = &self.options.columns
            && let Some(name) = options.columns.iter().flatten().find(|name| !all.contains(name))
        {
            return Err(invalid!("the data set was opened without the column {name:?}"));
        }
        options.columns = options.columns.or_else(|| self.options.columns.clone());
        self.serve_batches(options.columns.is_some());
        let (sender, queue) = bounded(options.prefetch);
        let batches = Batches {
            queue: Some(queue),
            awaited: None,
            job: self.job.clone(),
            start: self.start.clone(),
            received: self.taken,
            cancel: self.options.cancel.clone(),
            stopper: self.stopper.clone(),
            upkeep: sink.upkeep(),
            is_promised: false,
            meter: self.meter.clone(),
            process: Process::current(),
        };
        let (threads, size) = (options.threads, self.job.settings.batch_size as usize);
        let gatherer =
            Arc::new(Gatherer { source: Mutex::new(Some((self, sender))), size, options, sink });
        for gatherer in std::iter::repeat_n(gatherer, threads) {
            let thread = std::thread::Builder::new().name("mds-gather".into());
            thread
                .spawn(move || gatherer.run())
                .map_err(|cause| mds_store::Error::from_io("starting a thread", cause))?;
        }
        Ok(batches)
    }
}

type Source<A> = (Samples, Sender<Receiver<Gathered<A>>>);

struct Gatherer<S: Sink> {
    source: Mutex<Option<Source<S::Array>>>,
    size: usize,
    options: BatchOptions,
    sink: S,
}

impl<S: Sink> Gatherer<S> {
    fn run(&self) {
        if let Err(error) = self.sink.prepare_thread() {
            let source = self.source.lock().unwrap_or_else(PoisonError::into_inner).take();
            let (done, place) = bounded(1);
            let _ = done.send(Err(error));
            let _ = source.map(|(_, queue)| queue.send(place));
        }
        while self.gather_next().is_some() {}
    }

    fn gather_next(&self) -> Option<()> {
        let (done, place) = bounded(1);
        let samples = {
            let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
            // Taken out meanwhile, so that a panic ends the queue, and leaves no gap in it.
            let (mut samples, queue) = source.take()?;
            queue.send(place).ok()?;
            let taken: Result<Vec<_>> = samples.by_ref().take(self.size).collect();
            let fewest = if self.options.drop_last { self.size } else { 1 };
            let taken = taken.map(|taken| (taken.len() >= fewest).then_some(taken));
            *source = matches!(taken, Ok(Some(_))).then_some((samples, queue));
            taken
        };
        done.send(samples.and_then(|samples| samples.map(|it| self.gather(it)).transpose())).ok()
    }

    fn gather(&self, mut samples: Vec<Sample>) -> Result<Batch<S::Array>> {
        let (plans, lists) = layout::plan(&samples, &self.options)?;
        let placed = self.sink.place(&plans)?;
        let arrays = plans.into_iter().map(|plan| plan.name).zip(placed).collect();
        let ids = samples.iter().map(Sample::id).collect();
        if lists.is_empty() {
            samples.clear();
        }
        Ok(Batch { ids, arrays, lists, samples })
    }
}

impl<A> Batches<A> {
    /// The position after the batches that were handed out, whatever has been gathered ahead.
    pub fn checkpoint(&self) -> Checkpoint {
        self.job.checkpoint(&self.start, self.job.consumed_by_all(&self.start, self.received))
    }

    /// What stops the gathering from another thread. Dropping the iterator stops it too.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Whether `next` would return without waiting.
    pub fn is_ready(&mut self) -> bool {
        if self.awaited.is_none() && self.process.is_current() {
            self.awaited = self.queue.as_ref().and_then(|queue| queue.try_recv().ok());
        }
        self.is_promised = self.awaited.as_ref().is_some_and(|place| !place.is_empty())
            && self.due_upkeep().is_none();
        self.is_promised
    }

    fn due_upkeep(&self) -> Option<&dyn Upkeep> {
        self.upkeep.as_deref().filter(|upkeep| self.process.is_current() && upkeep.is_due())
    }

    fn receive<T>(&self, channel: &Receiver<T>) -> Result<T> {
        if !self.process.is_current() {
            return Err(Error::forked_iterator());
        }
        if let Ok(value) = channel.try_recv() {
            return Ok(value);
        }
        let received = self.meter.time(Counter::WaitBatch, || self.cancel.receive(channel))?;
        received.ok_or_else(|| invalid!("a gathering thread panicked"))
    }

    fn close(&mut self) {
        self.stopper.stop();
        let channels = (self.queue.take(), self.awaited.take(), self.upkeep.take());
        // Their threads stayed with the parent.
        if !self.process.is_current() {
            std::mem::forget(channels);
        }
    }
}

impl<A> Iterator for Batches<A> {
    type Item = Result<Batch<A>>;

    fn next(&mut self) -> Option<Self::Item> {
        if !std::mem::take(&mut self.is_promised)
            && let Some(Err(error)) = self.due_upkeep().map(Upkeep::run)
        {
            self.close();
            return Some(Err(error));
        }
        let queue = self.queue.as_ref()?;
        self.meter.set_batches_ready(queue.len());
        let gathered = match &self.awaited {
            Some(place) => self.receive(place),
            None => self.receive(queue).and_then(|place| self.receive(&place)),
        };
        let batch = gathered.and_then(|gathered| gathered).transpose();
        match &batch {
            Some(Ok(batch)) => {
                (self.awaited, self.received) = (None, self.received + batch.ids.len() as u64)
            }
            _ => self.close(),
        }
        batch
    }
}

impl<A> Drop for Batches<A> {
    fn drop(&mut self) {
        self.close();
    }
}
