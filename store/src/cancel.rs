use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::{Error, ErrorKind, Result};

/// Lets a caller stop a blocking call. Whatever waits or works for long asks it many times a second.
#[derive(Clone, Default)]
pub struct Cancel(Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>);

impl Cancel {
    /// The longest that a wait goes without asking.
    pub const PATIENCE: Duration = Duration::from_millis(50);

    /// Never stops anything.
    pub fn never() -> Self {
        Self(None)
    }

    /// Stops the call once `should_stop` says so.
    pub fn when(should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self::with_check(move || {
            if should_stop() { Err(Error::new(ErrorKind::Cancelled, "cancelled")) } else { Ok(()) }
        })
    }

    /// Stops the call with the error that `check` gives, which should be of the kind `Cancelled`.
    pub fn with_check(check: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(check)))
    }

    /// Fails if the call should stop.
    pub fn check(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |check| check())
    }

    /// Waits for a channel's next value, unless cancelled meanwhile. `None` if no sender is left.
    pub fn receive<T>(&self, channel: &Receiver<T>) -> Result<Option<T>> {
        loop {
            match channel.recv_timeout(Self::PATIENCE) {
                Err(RecvTimeoutError::Timeout) => self.check()?,
                received => return Ok(received.ok()),
            }
        }
    }

    /// Sleeps, unless cancelled meanwhile.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = duration.checked_sub(start.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(Self::PATIENCE));
        }
        Ok(())
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cancel")
    }
}
