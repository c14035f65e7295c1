//! Telling the user how far long work before the first batch has come.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work that ends sooner shows nothing.
const SHOWN_AFTER: Duration = Duration::from_secs(1);
const LOGGED_EVERY: Duration = Duration::from_secs(10);

/// A bar on a terminal, and elsewhere lines in the log.
pub(super) struct ProgressReport {
    what: String,
    all: u64,
    began: Instant,
    logged: Instant,
    bar: Option<ProgressBar>,
}

impl ProgressReport {
    pub fn new(what: String, all: u64) -> Self {
        Self { what, all, began: Instant::now(), logged: Instant::now(), bar: None }
    }

    pub fn reach(&mut self, done: u64) {
        let elapsed = self.began.elapsed();
        if elapsed < SHOWN_AFTER {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg}\n{wide_bar} {percent}%, {eta} to go");
            let bar = ProgressBar::new(self.all).with_style(style.expect("the template is right"));
            bar.with_message(self.what.clone())
                .with_position(done)
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_position(done);
        if bar.is_hidden() && self.logged.elapsed() > LOGGED_EVERY {
            self.logged = Instant::now();
            let share = done as f64 / self.all as f64;
            let left = elapsed.as_secs_f64() * (1.0 / share - 1.0);
            log::warn!("{}: {:.0}% done, about {left:.0} s to go", self.what, 100.0 * share);
        }
    }
}
