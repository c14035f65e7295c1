//! The threads of an ordered map.

use mds_transform::Workers;

use crate::Result;

/// Starts `count` threads, each of which works with what `prepare` gives it.
pub(super) fn spawn<I, R, W>(
    name: &str,
    count: usize,
    workers: Workers<I, R>,
    prepare: impl Fn() -> W + Clone + Send + 'static,
) -> Result<()>
where
    I: Iterator + Send + 'static,
    R: Send + 'static,
    W: FnMut(I::Item) -> R,
{
    for (workers, prepare) in std::iter::repeat_n((workers, prepare), count) {
        let thread = std::thread::Builder::new().name(name.into());
        let started = thread.spawn(move || workers.run(prepare()));
        started.map_err(|cause| mds_store::Error::from_io("starting a thread", cause))?;
    }
    Ok(())
}
