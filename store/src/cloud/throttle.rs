//! Making fewer requests at once, while a server asks for that.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use chrono::DateTime;
use http::HeaderMap;
use tokio::sync::Notify;

/// Once so many requests may be under way again, there is no limit.
const UNLIMITED: usize = 256;

/// Answers to requests that were made together count as one.
const ONE_BURST: Duration = Duration::from_secs(1);

const WARN_EVERY: Duration = Duration::from_secs(60);

/// What `Retry-After` says, or the `RateLimit` of the Hugging Face Hub: `"resolvers";r=0;t=42`.
pub fn wanted_wait(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    let until = |date: &str| {
        SystemTime::from(DateTime::parse_from_rfc2822(date).ok()?)
            .duration_since(SystemTime::now())
            .ok()
    };
    let retry_after = text("retry-after").and_then(|text| seconds(text).or_else(|| until(text)));
    let used_up = text("ratelimit")
        .into_iter()
        .flat_map(|policies| policies.split(','))
        .filter_map(|policy| {
            let field =
                |name: &str| policy.split(';').find_map(|field| field.trim().strip_prefix(name));
            seconds(field("t=").filter(|_| field("r=").is_none_or(|left| left == "0"))?)
        });
    used_up.chain(retry_after).max()
}

/// The limit is halved when the server throttles, and grows by one for each round of requests that
/// it takes.
#[derive(Default)]
pub struct Throttle {
    state: Mutex<State>,
    has_room: Notify,
}

#[derive(Default)]
struct State {
    limit: Option<usize>,
    under_way: usize,
    successes: usize,
    halved_at: Option<Instant>,
    warned_at: Option<Instant>,
}

/// A request that is under way.
pub struct Turn<'a>(&'a Throttle);

impl Throttle {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn turn(&self) -> Turn<'_> {
        loop {
            // Made first, so that it hears of any turn that ends after the look below.
            let ended = self.has_room.notified();
            if let Some(turn) = self.try_turn() {
                return turn;
            }
            ended.await;
        }
    }

    fn try_turn(&self) -> Option<Turn<'_>> {
        let mut state = self.state();
        state.limit.is_none_or(|limit| state.under_way < limit).then(|| {
            state.under_way += 1;
            Turn(self)
        })
    }

    /// Whether it is time to tell the user again.
    pub fn should_warn(&self) -> bool {
        let mut state = self.state();
        let is_due = state.warned_at.is_none_or(|time| time.elapsed() > WARN_EVERY);
        if is_due {
            state.warned_at = Some(Instant::now());
        }
        is_due
    }
}

impl Turn<'_> {
    pub fn end(self, was_throttled: bool) {
        let mut state = self.0.state();
        match state.limit {
            _ if was_throttled
                && state.halved_at.is_some_and(|time| time.elapsed() < ONE_BURST) => {}
            limit if was_throttled => {
                state.limit = Some((limit.unwrap_or(UNLIMITED).min(state.under_way) / 2).max(1));
                state.halved_at = Some(Instant::now());
                state.successes = 0;
            }
            Some(limit) if state.successes + 1 >= limit => {
                state.limit = Some(limit + 1).filter(|&limit| limit < UNLIMITED);
                state.successes = 0;
            }
            Some(_) => state.successes += 1,
            None => {}
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.state().under_way -= 1;
        self.0.has_room.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_wait_that_a_header_asks_for_counts() {
        let wait = |pairs: &[(&'static str, &'static str)]| {
            let headers =
                pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            wanted_wait(&headers.collect()).map(|wait| wait.as_secs())
        };
        assert_eq!(wait(&[("retry-after", "7")]), Some(7));
        assert_eq!(
            wait(&[("retry-after", "7"), ("ratelimit", r#""api";r=3;t=99, "resolvers";r=0;t=42"#)]),
            Some(42)
        );
        assert!(wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")]) > Some(1000));
        assert_eq!(wait(&[("retry-after", "-1"), ("ratelimit", "t=soon")]), None);
    }

    #[test]
    fn the_limit_halves_once_for_a_burst_and_then_grows() {
        let throttle = Throttle::default();
        let all_turns = || Vec::from_iter((0..16).map_while(|_| throttle.try_turn()));
        let mut counts = Vec::new();
        for was_throttled in [true, false, false, false] {
            let turns = all_turns();
            counts.push(turns.len());
            turns.into_iter().for_each(|turn| turn.end(was_throttled));
        }
        assert_eq!(counts, [16, 8, 9, 10]);
    }
}
