//! The one parallel map: any number of threads work, and results come in the order of the inputs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError, bounded};
use mds_store::{Cancel, Error, ErrorKind, Result};

/// Where one result will arrive. `None` marks the end, so that a thread's death can't pass for it.
type Slot<R> = Receiver<Option<R>>;

/// Splits a parallel map into the side that works and the side that takes the results.
///
/// At most `ahead` inputs are begun before their results are taken. The caller starts the threads,
/// and calls [`Workers::run`] on each.
pub fn ordered_map<I: Iterator, R>(inputs: I, ahead: usize) -> (Workers<I, R>, OrderedQueue<R>) {
    let (queue, slots) = bounded(ahead);
    let workers = Workers(Arc::new(Mutex::new(Some(Feed { inputs, queue }))));
    (workers, OrderedQueue { slots, awaited: None, arrived: None })
}

/// The working side of [`ordered_map`]. Clone it for each thread, and keep no clone besides.
pub struct Workers<I, R>(Arc<Mutex<Option<Feed<I, R>>>>);

struct Feed<I, R> {
    inputs: I,
    queue: Sender<Slot<R>>,
}

impl<I, R> Clone for Workers<I, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<I: Iterator, R> Workers<I, R> {
    /// Works until the inputs end, or the queue is dropped. An input is begun as soon as it is taken,
    /// so its work may wait for that of an earlier one.
    pub fn run(self, mut work: impl FnMut(I::Item) -> R) {
        while let Some((input, slot)) = self.take_input() {
            if slot.send(Some(work(input))).is_err() {
                // Nobody wants more, so the inputs can let go of what they hold.
                *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
            }
        }
    }

    fn take_input(&self) -> Option<(I::Item, Sender<Option<R>>)> {
        let (sender, slot) = bounded(1);
        let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Taken out meanwhile, so that a panic ends the queue, and leaves no gap in it.
        let mut feed = shared.take()?;
        let Some(input) = feed.next_input(slot) else {
            let _ = sender.send(None);
            return None;
        };
        *shared = Some(feed);
        Some((input, sender))
    }
}

impl<I: Iterator, R> Feed<I, R> {
    /// All that is serial. It keeps its name in profiles, so that they can show its share.
    #[inline(never)]
    fn next_input(&mut self, slot: Slot<R>) -> Option<I::Item> {
        self.queue.send(slot).ok()?;
        self.inputs.next()
    }
}

/// The results of [`ordered_map`], in order. Dropping it stops the work.
pub struct OrderedQueue<R> {
    slots: Receiver<Slot<R>>,
    /// The next result's slot, once it is out of the queue.
    awaited: Option<Slot<R>>,
    arrived: Option<Arrived<R>>,
}

enum Arrived<R> {
    Result(R),
    End,
    Panic,
}

impl<R> OrderedQueue<R> {
    /// The next result, or `None` at the end. Fails if a thread panicked, or `cancel` says so.
    pub fn next(&mut self, cancel: &Cancel) -> Result<Option<R>> {
        while !self.is_ready_within(Cancel::PATIENCE) {
            cancel.check()?;
        }
        match self.arrived.take_if(|arrived| matches!(arrived, Arrived::Result(_))) {
            Some(Arrived::Result(result)) => Ok(Some(result)),
            _ if matches!(self.arrived, Some(Arrived::End)) => Ok(None),
            _ => Err(Error::new(ErrorKind::Other, "a working thread panicked")),
        }
    }

    /// Whether [`Self::next`] would return without waiting.
    pub fn is_ready(&mut self) -> bool {
        self.is_ready_within(Duration::ZERO)
    }

    /// Like [`Self::is_ready`], after a wait of about `timeout` at most.
    pub fn is_ready_within(&mut self, timeout: Duration) -> bool {
        if self.arrived.is_none() {
            self.arrived = match self.receive_next(timeout) {
                Ok(Some(result)) => Some(Arrived::Result(result)),
                Ok(None) => Some(Arrived::End),
                Err(RecvTimeoutError::Disconnected) => Some(Arrived::Panic),
                Err(RecvTimeoutError::Timeout) => None,
            };
        }
        self.arrived.is_some()
    }

    /// How many results are ready or under way, after the next.
    pub fn begun(&self) -> usize {
        self.slots.len()
    }

    fn receive_next(&mut self, timeout: Duration) -> Result<Option<R>, RecvTimeoutError> {
        let slot = match self.awaited.take() {
            Some(slot) => slot,
            None => receive(&self.slots, timeout)?,
        };
        receive(&slot, timeout).inspect_err(|_| self.awaited = Some(slot.clone()))
    }
}

/// Reads no clock where a value is there already, or no wait is wanted.
fn receive<T>(channel: &Receiver<T>, timeout: Duration) -> Result<T, RecvTimeoutError> {
    match channel.try_recv() {
        Ok(value) => Ok(value),
        Err(TryRecvError::Empty) if timeout.is_zero() => Err(RecvTimeoutError::Timeout),
        Err(_) => channel.recv_timeout(timeout),
    }
}

/// Runs `work` on some threads, and hands each result to `take` on this one.
pub fn for_each_in_order<I: IntoIterator<IntoIter: Send>, R: Send>(
    inputs: I,
    threads: usize,
    work: impl Fn(I::Item) -> R + Sync,
    mut take: impl FnMut(R),
) {
    /// Enough that one slow input leaves no thread idle.
    const AHEAD: usize = 1024;
    std::thread::scope(|scope| {
        let (workers, mut results) = ordered_map(inputs.into_iter(), AHEAD);
        for workers in std::iter::repeat_n(workers, threads.max(1)) {
            scope.spawn(|| workers.run(&work));
        }
        // The one error is a panic, which the scope passes on.
        while let Ok(Some(result)) = results.next(&Cancel::never()) {
            take(result);
        }
    });
}

/// The results of `work` on some threads, of which this is one.
pub fn map_in_order<I: IntoIterator<Item: Send>, R: Send>(
    inputs: I,
    threads: usize,
    work: impl Fn(I::Item) -> R + Sync,
) -> Vec<R> {
    let inputs = Vec::from_iter(inputs);
    let count = inputs.len();
    if count.min(threads) < 2 {
        return inputs.into_iter().map(work).collect();
    }
    let (workers, mut results) = ordered_map(inputs.into_iter(), count + 1);
    std::thread::scope(|scope| {
        for workers in std::iter::repeat_n(workers.clone(), threads.min(count) - 1) {
            scope.spawn(|| workers.run(&work));
        }
        workers.run(&work);
    });
    // The one error is a panic, which the scope has passed on.
    std::iter::from_fn(|| results.next(&Cancel::never()).ok()?).collect()
}

/// Like [`map_in_order`], but it ends at the first failure, or when `cancel` says so. `work` gets a
/// `Cancel` of its own, since the caller's may answer only on the caller's thread.
pub fn side_by_side<T: Send, R: Send, E: Send + From<mds_store::Error>>(
    items: Vec<T>,
    threads: usize,
    cancel: &Cancel,
    work: impl Fn(T, &Cancel) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let count = items.len();
    if count.min(threads) < 2 {
        return items.into_iter().map(|item| work(item, cancel)).collect();
    }
    let has_ended = Arc::new(AtomicBool::new(false));
    let seen_by_threads = has_ended.clone();
    let stop = Cancel::when(move || seen_by_threads.load(Relaxed));
    let (workers, mut queue) = ordered_map(items.into_iter(), count);
    std::thread::scope(|scope| {
        for workers in std::iter::repeat_n(workers, threads.min(count)) {
            scope.spawn(|| {
                workers.run(|item| stop.check().map_err(E::from).and_then(|()| work(item, &stop)))
            });
        }
        let results = (0..count).map_while(|_| {
            while !queue.is_ready_within(Cancel::PATIENCE) {
                if let Err(error) = cancel.check() {
                    return Some(Err(error.into()));
                }
            }
            // The one error is a panic, which the scope passes on.
            queue.next(cancel).ok()?
        });
        let results = results.collect();
        has_ended.store(true, Relaxed);
        results
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn results_keep_their_order_whichever_is_done_first() {
        let slow_start = |number: u64| {
            std::thread::sleep(Duration::from_micros(500 * (number % 4)));
            number
        };
        assert_eq!(map_in_order(0..100, 5, slow_start), Vec::from_iter(0..100));
    }

    #[test]
    fn a_panic_is_an_error_and_never_the_end() {
        for panics_in_inputs in [false, true] {
            let fail_at_two = |number: u32, is_due: bool| {
                assert!(!(is_due && number == 2));
                number
            };
            let inputs = (0..5).map(move |number| fail_at_two(number, panics_in_inputs));
            let (workers, mut queue) = ordered_map(inputs, 8);
            let thread =
                std::thread::spawn(move || workers.run(|number| fail_at_two(number, true)));
            assert!(thread.join().is_err());
            let mut next = || queue.next(&Cancel::never()).ok();
            assert_eq!(
                [next(), next(), next(), next()],
                [Some(Some(0)), Some(Some(1)), None, None]
            );
        }
    }

    #[test]
    fn work_stays_within_its_bound_and_ends_with_the_queue() {
        let begun = AtomicUsize::new(0);
        let (workers, mut queue) = ordered_map(0.., 3);
        std::thread::scope(|scope| {
            scope.spawn(|| workers.run(|_: u64| begun.fetch_add(1, SeqCst)));
            assert_eq!(queue.next(&Cancel::never()).unwrap(), Some(0));
            std::thread::sleep(Duration::from_millis(30));
            drop(queue);
        });
        assert!(begun.into_inner() <= 1 + 3);
    }
}
