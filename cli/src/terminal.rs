//! Printing for people. Names from data and file systems may hold anything, and must stay text.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};
use mds_format::{Schema, json};

/// The text with its control characters spelled out.
pub fn plain(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if json::acts_on_terminal(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// An error or a warning as it may be shown: plain, and without a URL's secrets.
pub fn printable(message: impl Display) -> String {
    plain(mds_store::redact(&message.to_string()))
}

pub fn report(level: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{level}: {}", printable(message));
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
    write_named(schema.columns().iter().map(|column| (column.name(), column.encoding_name())), out)
}

/// Lists values after their names, one to a line.
pub fn write_named(
    named: impl IntoIterator<Item = (impl Display, impl Display)>,
    out: &mut impl Write,
) -> io::Result<()> {
    let lines = Vec::from_iter(named.into_iter().map(|(name, value)| (plain(name), plain(value))));
    let width = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(60);
    lines.iter().try_for_each(|(name, value)| writeln!(out, "  {name:width$}  {value}"))
}

/// A count and its noun, such as `1,200 samples`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// A time in the unit that suits it.
pub fn seconds(seconds: f64) -> String {
    match seconds {
        0.0 => "0 s".into(),
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..600.0 => format!("{seconds:.1} s"),
        ..36_000.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

/// Each column's encoding, by its name.
pub fn columns_json(schema: &Schema) -> serde_json::Value {
    schema.columns().iter().map(|column| (column.name(), column.encoding_name())).collect()
}

/// Prints one line of JSON, in ASCII.
pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    let mut line = Vec::new();
    json::respell(value.to_string().as_bytes(), &mut line).map_err(io::Error::other)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

/// A bar with the rate and the time left. It draws itself on standard error, if that is a terminal.
pub fn bytes_bar(total: Option<u64>) -> ProgressBar {
    match total {
        Some(total) => styled(
            ProgressBar::new(total),
            "{wide_bar} {percent:>3}%  {bytes_per_sec}  {eta} left  {msg}",
        ),
        None => styled(ProgressBar::new_spinner(), "{spinner} {bytes}  {bytes_per_sec}  {msg}"),
    }
}

/// A bar for work that comes in few, large steps.
pub fn steps_bar(total: u64) -> ProgressBar {
    ticking(styled(ProgressBar::new(total), "{wide_bar} {percent:>3}%  {elapsed}"))
}

pub fn spinner() -> ProgressBar {
    ticking(styled(ProgressBar::new_spinner(), "{spinner} {elapsed}  {msg}"))
}

fn ticking(bar: ProgressBar) -> ProgressBar {
    bar.enable_steady_tick(std::time::Duration::from_millis(200));
    bar
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
}
