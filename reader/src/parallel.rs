use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The results of `work` on `0..count`, in order, from all cores.
pub(crate) fn in_parallel<T: Send>(count: u64, work: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let next = AtomicU64::new(0);
    let take = || Some(next.fetch_add(1, Relaxed)).filter(|&at| at < count);
    let shares = on_threads(cores().min(count as usize), |_| {
        Vec::from_iter(std::iter::from_fn(take).map(|at| (at, work(at))))
    });
    let mut results = Vec::from_iter(shares.into_iter().flatten());
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The results of `work` on that many threads at once.
pub(crate) fn on_threads<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads = Vec::from_iter((0..count).map(|at| scope.spawn(move || work(at))));
        let joined = threads.into_iter().map(|it| it.join());
        joined.map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}
