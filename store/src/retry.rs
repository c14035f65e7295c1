//! The one budget for trying again.

use std::time::{Duration, Instant};

use crate::{Cancel, Error, ErrorKind, Result};

/// Counts one operation's failures in a row.
#[derive(Debug)]
pub struct Attempts {
    retries: u32,
    failures: u32,
    #[cfg(feature = "cloud")]
    throttles: u32,
    started: Instant,
}

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl Attempts {
    /// Allows one attempt, and `retries` more.
    pub fn new(retries: u32) -> Self {
        Self {
            retries,
            failures: 0,
            #[cfg(feature = "cloud")]
            throttles: 0,
            started: Instant::now(),
        }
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
        Ok(self.jittered(
            FIRST_PAUSE.saturating_mul(4u32.saturating_pow(self.failures - 1)).min(LONGEST_PAUSE),
        ))
    }

    /// The pause after a server has asked for fewer requests, perhaps for `wanted` long. `None` once
    /// that has gone on for longer than `budget`. Such answers don't count as failures until then.
    #[cfg(feature = "cloud")]
    pub(crate) fn pause_when_throttled(
        &mut self,
        wanted: Option<Duration>,
        budget: Duration,
    ) -> Option<Duration> {
        let left = budget
            .checked_sub(self.started.elapsed())
            .filter(|left| self.retries > 0 && !left.is_zero())?;
        let own =
            FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.throttles)).min(LONGEST_PAUSE);
        self.throttles += 1;
        Some(wanted.unwrap_or_default().saturating_add(self.jittered(own)).min(left))
    }

    /// Ranks that were refused together must not come back together. The seed is fresh, since a
    /// generator's state would be the same in all forked workers.
    fn jittered(&self, pause: Duration) -> Duration {
        let seed = u64::from(self.started.elapsed().subsec_nanos() ^ std::process::id());
        pause.mul_f64(0.75 + fastrand::Rng::with_seed(seed).f64() / 2.0)
    }
}

/// How long throttling or an outage is waited out: ten minutes, unless `MDS_OUTAGE_SECONDS` is set.
pub fn outage_budget() -> Result<Duration> {
    let Some(text) = std::env::var_os("MDS_OUTAGE_SECONDS").filter(|text| !text.is_empty()) else {
        return Ok(Duration::from_secs(600));
    };
    let seconds = text.to_str().and_then(|text| text.trim().parse().ok());
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or_else(|| {
        Error::new(
            ErrorKind::Invalid,
            format_args!("MDS_OUTAGE_SECONDS must be a number of seconds, but is {text:?}"),
        )
    })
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

    #[cfg(feature = "cloud")]
    #[test]
    fn throttling_is_waited_out_within_its_budget() {
        let minute = Duration::from_secs(60);
        let mut attempts = Attempts::new(1);
        let pauses =
            Vec::from_iter((0..20).map_while(|_| attempts.pause_when_throttled(None, minute)));
        assert!(pauses.len() == 20 && pauses[..5].is_sorted() && pauses[19] > minute / 4);
        assert!(Attempts::new(1).pause_when_throttled(Some(minute), 10 * minute).unwrap() > minute);
        assert!(
            Attempts::new(1).pause_when_throttled(Some(Duration::MAX), minute).unwrap() <= minute
        );
        assert_eq!(Attempts::new(1).pause_when_throttled(None, Duration::ZERO), None);
        assert_eq!(Attempts::new(0).pause_when_throttled(None, minute), None);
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
