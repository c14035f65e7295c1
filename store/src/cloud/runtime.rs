//! The threads that talk to the network. Each process starts its own.

use crossbeam_channel::Receiver;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use crate::fork::{ForkLocal, PerProcess};
use crate::{Cancel, Error, ErrorKind, Result};

/// A running future, which stops when this is dropped.
pub struct Task(ForkLocal<AbortHandle>);

impl Task {
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Result<Self> {
        static RUNTIME: PerProcess<std::io::Result<Runtime>> = PerProcess::new();
        let runtime = RUNTIME.get_or_init(|| {
            let threads = crate::cores().min(4);
            let mut builder = Builder::new_multi_thread();
            builder
                .worker_threads(threads)
                .thread_name("mds-network")
                .enable_io()
                .enable_time()
                .build()
        });
        match runtime {
            Ok(runtime) => Ok(Self(ForkLocal::new(runtime.spawn(future).abort_handle()))),
            Err(cause) => {
                Err(Error::new(ErrorKind::Other, format_args!("starting network threads: {cause}")))
            }
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(handle) = self.0.get() {
            handle.abort();
        }
    }
}

/// Runs a future to its end, from any thread, even one of another runtime.
pub fn wait<T: Send + 'static>(
    cancel: &Cancel,
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (done, result) = crossbeam_channel::bounded(1);
    let _task = Task::spawn(async move { drop(done.send(future.await)) })?;
    receive(&result, cancel)?
}

pub fn receive<T>(channel: &Receiver<T>, cancel: &Cancel) -> Result<T> {
    let lost = || Error::new(ErrorKind::Other, "a network task ended without an answer");
    cancel.receive(channel)?.ok_or_else(lost)
}
