//! What a conversion prints, while it runs and at its end.

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use indicatif::{HumanBytes, ProgressBar};
use mds_format::Schema;
use mds_store::Location;
use mds_writer::convert::{Dropped, Observer, Progress, Report};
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

    /// `places` has the output, or each split's.
    pub fn finish(
        self,
        report: &Report,
        places: &[Location],
        rejects: Option<&Path>,
    ) -> io::Result<()> {
        let seconds = self.started.elapsed().as_secs_f64();
        let rejects =
            rejects.filter(|_| report.rejected > 0).map(|path| path.display().to_string());
        if let Some(path) = &rejects {
            log::warn!("rejected {}, which are in {path}", count(report.rejected, "record"));
        }
        let outputs = [report].into_iter().chain(&report.other_splits).zip(places);
        for (_, place) in
            outputs.clone().filter(|(own, _)| own.index.samples() == 0 && report.rejected == 0)
        {
            log::warn!("{place} has no samples");
        }
        let Dropped { filtered, duplicates, empty, .. } = report.dropped;
        if self.is_json {
            let mut result = output_json(report, &places[0]);
            if places.len() > 1 {
                result = json!({ "splits": Vec::from_iter(outputs.map(|(own, place)| output_json(own, place))) });
            }
            result["columns"] = self.columns;
            result["rejected"] = report.rejected.into();
            result["rejects"] = rejects.into();
            result["dropped"] =
                json!({ "filtered": filtered, "duplicates": duplicates, "empty": empty });
            result["seconds"] = seconds.into();
            return print_json(&result);
        }
        let mut stdout = io::stdout().lock();
        for (own, place) in outputs {
            write_output(own, place, seconds, &mut stdout)?;
        }
        let dropped = [
            (filtered, "record", " by --where"),
            (duplicates, "duplicate", ""),
            (empty, "empty document", ""),
        ];
        let mut dropped = dropped.into_iter().filter(|(number, ..)| *number > 0);
        dropped.try_for_each(|(number, noun, cause)| {
            writeln!(stdout, "left out {}{cause}", count(number, noun))
        })
    }
}

/// The samples, the shards and the stored bytes that a conversion has added.
fn added_by(report: &Report) -> [u64; 3] {
    let new = &report.index.shards[report.earlier_shards..];
    let samples = new.iter().map(|entry| u64::from(entry.samples)).sum();
    [samples, new.len() as u64, new.iter().map(|entry| entry.stored().bytes).sum()]
}

fn output_json(report: &Report, place: &Location) -> serde_json::Value {
    let [samples, shards, bytes] = added_by(report);
    json!({
        "out": place.to_string(),
        "samples": samples,
        "shards": shards,
        "bytes": bytes,
        "total_samples": report.index.samples(),
        "resumed_shards": report.resumed_shards,
        "tokens_left": report.tokens_left,
    })
}

fn write_output(
    report: &Report,
    place: &Location,
    seconds: f64,
    out: &mut impl Write,
) -> io::Result<()> {
    let [samples, shards, bytes] = added_by(report);
    let samples = count(samples, "sample");
    let shards = count(shards, "shard");
    writeln!(
        out,
        "wrote {samples} in {shards} ({}) to {} in {seconds:.1} s",
        HumanBytes(bytes),
        plain(place)
    )?;
    if report.resumed_shards > 0 {
        writeln!(
            out,
            "an earlier try had stored {}",
            count(report.resumed_shards as u64, "shard")
        )?;
    }
    if report.earlier_shards > 0 {
        writeln!(out, "the data set now has {}", count(report.index.samples(), "sample"))?;
    }
    if report.tokens_left > 0 {
        writeln!(
            out,
            "dropped the last {}, too few for a sample",
            count(report.tokens_left, "token")
        )?;
    }
    Ok(())
}

impl Observer for Display {
    fn schema(&mut self, schema: &Schema) {
        // A run with wider columns starts over.
        self.clear();
        self.bar = None;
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
