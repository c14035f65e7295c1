//! Work on many files or ranges at once, which ends at the first failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mds_store::Cancel;
use mds_transform::ordered_map;

use crate::{Error, Result};

/// The results in order. `work` gets a `Cancel` of its own, since the caller's may answer only on
/// the caller's thread.
pub fn side_by_side<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    cancel: &Cancel,
    work: impl Fn(T, &Cancel) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let count = items.len();
    if count < 2 {
        return items.into_iter().map(|item| work(item, cancel)).collect();
    }
    let has_ended = Arc::new(AtomicBool::new(false));
    let seen_by_threads = has_ended.clone();
    let stop = Cancel::when(move || seen_by_threads.load(Relaxed));
    let (workers, mut queue) = ordered_map(items.into_iter(), count);
    std::thread::scope(|scope| {
        for workers in std::iter::repeat_n(workers, threads.min(count)) {
            scope.spawn(|| {
                workers
                    .run(|item| stop.check().map_err(Error::from).and_then(|()| work(item, &stop)))
            });
        }
        let results = (0..count).map(|_| {
            while !queue.is_ready_within(Cancel::PATIENCE) {
                cancel.check()?;
            }
            match queue.next(cancel) {
                Ok(Some(result)) => result,
                _ => Err(Error::Closed("a thread ended before its work did".into())),
            }
        });
        let results = results.collect();
        has_ended.store(true, Relaxed);
        results
    })
}
