//! Printing for people. Names from data and file systems may hold anything, and must stay text.

use std::fmt::Display;
use std::io::{self, Write};

use mds_format::Schema;

/// The text with its control characters spelled out.
pub fn plain(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

pub fn report(level: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{level}: {}", plain(message));
}

pub fn show_warnings() {
    struct Warnings;
    impl log::Log for Warnings {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with("mds_")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                report("warning", record.args());
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// Lists columns and their encodings, one to a line.
pub fn write_columns(schema: &Schema, out: &mut impl Write) -> io::Result<()> {
    let names: Vec<String> = schema.columns().iter().map(|column| plain(column.name())).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).min(60);
    let mut rows = names.iter().zip(schema.columns());
    rows.try_for_each(|(name, column)| {
        writeln!(out, "  {name:width$}  {}", plain(column.encoding_name()))
    })
}

/// A count and its noun, such as `1,200 samples`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}
