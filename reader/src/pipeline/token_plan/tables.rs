//! A plan as text.

use std::fmt;

use indicatif::HumanCount;

use super::{StreamPlan, TokenPlan};

type Column = (&'static str, fn(&StreamPlan) -> String);

const GIVES: &[Column] = &[
    ("tokens", |own| rounded(own.tokens)),
    ("share", |own| percent(own.share)),
    ("epochs", |own| format!("{:.2}", own.epochs)),
    ("an epoch", |own| rounded(own.tokens_per_epoch)),
    ("error", |own| {
        if own.error == 0.0 { "exact".into() } else { format!("±{:.2}%", 100.0 * own.error) }
    }),
    ("overlap", |own| if own.is_counted { "counted".into() } else { percent(own.overlap) }),
    ("first epoch ends", |own| step(own.first_epoch_ends_at)),
    ("runs out", |own| step(own.runs_out_at)),
];

const LOSES: &[Column] = &[
    ("samples", |own| rounded(own.samples)),
    ("dropped by where", |own| rounded(own.losses.dropped_by_where)),
    ("excluded", |own| rounded(own.losses.excluded_samples)),
    ("dropped by transforms", |own| rounded(own.losses.dropped_by_transforms)),
    ("skipped", |own| rounded(own.losses.skipped_samples)),
    ("dropped as overlong", |own| rounded(own.losses.dropped_as_overlong)),
    ("truncated", |own| rounded(own.losses.truncated_documents)),
    ("lost tokens", |own| rounded(own.losses.lost_tokens)),
    ("padding", |own| rounded(own.padding_tokens)),
];

impl TokenPlan {
    /// The whole run in one line.
    pub fn summary(&self) -> String {
        let padding = self.padding_tokens as f64;
        format!(
            "{} steps with {} tokens, and {} padding",
            HumanCount(self.steps),
            rounded(self.tokens),
            percent(padding / (self.tokens as f64 + padding).max(1.0))
        )
    }

    /// What the streams give, and what they lose. Each table's first row has the headings, and a
    /// column of nothing but zeros is left out.
    pub fn tables(&self) -> [Vec<Vec<String>>; 2] {
        [GIVES, LOSES].map(|columns| {
            let has_figures =
                |column: &&Column| self.streams.iter().any(|own| column.1(own) != "0");
            let columns = Vec::from_iter(columns.iter().filter(has_figures));
            let headings = ["stream"].into_iter().chain(columns.iter().map(|column| column.0));
            let rows = self.streams.iter().map(|own| {
                [plain(&own.name)]
                    .into_iter()
                    .chain(columns.iter().map(|column| column.1(own)))
                    .collect()
            });
            [headings.map(String::from).collect()].into_iter().chain(rows).collect()
        })
    }
}

impl fmt::Display for TokenPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        for table in self.tables() {
            let width_of = |at: usize| table.iter().map(|row| row[at].chars().count()).max();
            // Formatting takes no width beyond 16 bits.
            let widths =
                Vec::from_iter((0..table[0].len()).map(|at| width_of(at).unwrap_or(0).min(60)));
            writeln!(f)?;
            for row in &table {
                write!(f, "\n{:1$}", row[0], widths[0])?;
                row.iter()
                    .zip(&widths)
                    .skip(1)
                    .try_for_each(|(cell, &width)| write!(f, "  {cell:>width$}"))?;
            }
        }
        self.notices.iter().try_for_each(|notice| write!(f, "\n\nNote: {}.", plain(notice)))
    }
}

/// A name may hold anything, and must stay text.
fn plain(text: &str) -> String {
    let spelled = |c: char| {
        if mds_format::json::acts_on_terminal(c) {
            c.escape_default().collect()
        } else {
            String::from(c)
        }
    };
    text.chars().map(spelled).collect()
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn step(step: Option<u64>) -> String {
    step.map_or("-".into(), |step| format!("step {}", HumanCount(step)))
}

/// A large number gets the suffix that a job file would give it.
fn rounded(number: u64) -> String {
    let units = [(1e12, "t"), (1e9, "b"), (1e6, "m")];
    match units.into_iter().find(|&(unit, _)| number as f64 >= unit) {
        Some((unit, suffix)) => format!("{:.2}{suffix}", number as f64 / unit),
        None => HumanCount(number).to_string(),
    }
}
