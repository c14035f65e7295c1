//! The one budget for trying again.

use std::time::{Duration, Instant};

use crate::{Cancel, Error, ErrorKind, Result};

/// Counts one operation's failures in a row.
#[derive(Debug)]
pub struct Attempts {
    retries: u32,
    failures: u32,
    started: Instant,
}

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl Attempts {
    /// Allows one attempt, and `retries` more.
    pub fn new(retries: u32) -> Self {
        Self { retries, failures: 0, started: Instant::now() }
    }

    /// Calls `attempt` until it succeeds, fails for good, or has used up the budget.
    pub fn run<T>(mut self, cancel: &Cancel, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => cancel.sleep(self.pause_after(error)?)?,
            }
        }
    }

    /// The pause before the next attempt, or else the error to give up with.
    pub(crate) fn pause_after(&mut self, error: Error) -> Result<Duration> {
        self.failures += 1;
        if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid | ErrorKind::Cancelled) {
            return Err(error);
        }
        if self.failures > self.retries {
            let count = self.failures;
            let seconds = self.started.elapsed().as_secs_f64();
            let plural = if count == 1 { "" } else { "s" };
            return Err(
                error.adding(format_args!(", after {count} attempt{plural} in {seconds:.1} s"))
            );
        }
        let pause = FIRST_PAUSE.saturating_mul(4u32.saturating_pow(self.failures - 1));
        // Ranks that were refused together must not come back together. The seed is fresh, since
        // a generator's state would be the same in all forked workers.
        let seed = u64::from(self.started.elapsed().subsec_nanos() ^ std::process::id());
        Ok(pause.min(LONGEST_PAUSE).mul_f64(0.75 + fastrand::Rng::with_seed(seed).f64() / 2.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_up_to_a_cap_and_then_the_error_counts_the_attempts() {
        let mut attempts = Attempts::new(40);
        let mut fail = || attempts.pause_after(Error::new(ErrorKind::Other, "503"));
        let pauses: Vec<_> = (0..40).map(|_| fail().unwrap()).collect();
        assert!(pauses[..4].is_sorted() && pauses[0] < Duration::from_secs(1));
        assert!(pauses.iter().all(|pause| *pause < LONGEST_PAUSE * 2));
        assert!(fail().unwrap_err().to_string().starts_with("503, after 41 attempts in "));
    }

    #[test]
    fn a_missing_file_is_not_asked_for_again() {
        let mut calls = 0;
        let result: Result<()> = Attempts::new(5).run(&Cancel::never(), || {
            calls += 1;
            Err(Error::new(ErrorKind::NotFound, "gone"))
        });
        assert_eq!((calls, result.unwrap_err().to_string()), (1, "gone".into()));
    }
}
