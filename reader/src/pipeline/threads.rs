//! The pipeline's threads, which nobody waits for.

use crate::Result;

pub(super) fn start(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let started = std::thread::Builder::new().name(name.into()).spawn(work);
    Ok(started.map(drop).map_err(|cause| mds_store::Error::from_io("starting a thread", cause))?)
}
