//! What a conversion prints, while it runs and at its end.

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use indicatif::{HumanBytes, ProgressBar};
use mds_format::Schema;
use mds_store::Location;
use mds_writer::convert::{Observer, Progress, Report};
use serde_json::json;

use crate::terminal::{bytes_bar, columns_json, count, plain, print_json, write_columns};

pub struct Display {
    is_json: bool,
    started: Instant,
    columns: serde_json::Value,
    bar: Option<ProgressBar>,
}

impl Display {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, started: Instant::now(), columns: json!({}), bar: None }
    }

    pub fn clear(&self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }

    pub fn finish(self, report: &Report, out: &Location, rejects: Option<&Path>) -> io::Result<()> {
        let new = &report.index.shards[report.earlier_shards..];
        let seconds = self.started.elapsed().as_secs_f64();
        let samples: u64 = new.iter().map(|entry| u64::from(entry.samples)).sum();
        let bytes: u64 = new.iter().map(|entry| entry.stored().bytes).sum();
        let rejects =
            rejects.filter(|_| report.rejected > 0).map(|path| path.display().to_string());
        rejects.iter().for_each(|path| {
            log::warn!("rejected {}, which are in {path}", count(report.rejected, "record"))
        });
        if self.is_json {
            return print_json(&json!({
                "out": out.to_string(),
                "columns": self.columns,
                "samples": samples,
                "shards": new.len(),
                "bytes": bytes,
                "total_samples": report.index.samples(),
                "resumed_shards": report.resumed_shards,
                "rejected": report.rejected,
                "rejects": rejects,
                "tokens_left": report.tokens_left,
                "seconds": seconds,
            }));
        }
        let mut stdout = io::stdout().lock();
        let samples = count(samples, "sample");
        let shards = count(new.len() as u64, "shard");
        writeln!(
            stdout,
            "wrote {samples} in {shards} ({}) to {} in {seconds:.1} s",
            HumanBytes(bytes),
            plain(out)
        )?;
        let notes = [
            (
                report.resumed_shards > 0,
                format!(
                    "an earlier try had stored {}",
                    count(report.resumed_shards as u64, "shard")
                ),
            ),
            (
                report.earlier_shards > 0,
                format!("the data set now has {}", count(report.index.samples(), "sample")),
            ),
            (
                report.tokens_left > 0,
                format!(
                    "dropped the last {}, too few for a sample",
                    count(report.tokens_left, "token")
                ),
            ),
        ];
        notes
            .iter()
            .filter(|(applies, _)| *applies)
            .try_for_each(|(_, note)| writeln!(stdout, "{note}"))
    }
}

impl Observer for Display {
    fn schema(&mut self, schema: &Schema) {
        self.columns = columns_json(schema);
        if !self.is_json {
            // The conversion matters more than whether anyone reads this.
            let mut out = io::stdout().lock();
            let _ = writeln!(out, "columns").and_then(|()| write_columns(schema, &mut out));
        }
    }

    fn progress(&mut self, progress: Progress) {
        let bar = self.bar.get_or_insert_with(|| {
            // What an earlier try has done says nothing of the rate.
            let bar = bytes_bar(progress.bytes_total).with_position(progress.bytes_read);
            bar.reset_eta();
            bar
        });
        bar.set_position(progress.bytes_read);
        bar.set_message(match progress.rejected {
            0 => count(progress.samples, "sample"),
            rejected => format!("{}, {rejected} rejected", count(progress.samples, "sample")),
        });
    }
}
