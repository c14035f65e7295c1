//! Live figures, summed over a rank's workers.

mod counter;
mod meter;
mod page;
mod streams;

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) use self::counter::Counter;
use self::counter::{COUNTERS, Unit, waits_of_readers};
pub(crate) use self::meter::{Laps, Meter, Tally};
pub(crate) use self::page::{Page, Steering};
pub(crate) use self::streams::Dropped;
pub use self::streams::StreamStats;
use crate::Result;
use crate::error::invalid;

/// The figures at one moment. The names are the same every time, and every value is finite.
#[derive(Debug, Clone, PartialEq)]
pub struct Stats {
    figures: Vec<Figure>,
    pub(crate) streams: Vec<StreamStats>,
}

/// One of the [`Stats`].
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Figure {
    /// Its name, such as `wait_download_seconds`.
    pub name: &'static str,
    /// Its value.
    pub value: f64,
    /// What it means.
    pub about: &'static str,
    /// Whether it only ever grows.
    pub is_total: bool,
    /// Whether it is a whole number.
    pub is_count: bool,
}

impl Stats {
    /// Every figure.
    pub fn figures(&self) -> &[Figure] {
        &self.figures
    }

    /// Each stream's own, where there are several or a mixture.
    pub fn streams(&self) -> &[StreamStats] {
        &self.streams
    }

    /// The value of this name.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.figures.iter().find(|figure| figure.name == name).map(|figure| figure.value)
    }

    /// Prometheus's text format, with these labels on every line.
    pub fn to_prometheus(&self, labels: &[(&str, &str)]) -> Result<String> {
        let labels = labels.iter().map(|&(name, value)| {
            let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !is_word || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
                return Err(invalid!("{name:?} can't name a label: use letters, digits and _"));
            }
            Ok(label(name, value))
        });
        let labels = labels.collect::<Result<Vec<_>>>()?;
        let braced = |labels: &[String]| match labels {
            [] => String::new(),
            _ => format!("{{{}}}", labels.join(",")),
        };
        let mut text = String::new();
        for Figure { name, value, about, is_total, .. } in &self.figures {
            let name = declare(&mut text, name, about, *is_total);
            let _ = writeln!(text, "{name}{} {value}", braced(&labels));
        }
        for (name, about, is_total, value_of) in
            OF_STREAMS.iter().filter(|_| !self.streams.is_empty())
        {
            let name = declare(&mut text, name, about, *is_total);
            for stream in &self.streams {
                let labels = [&labels[..], &[label("stream", &stream.name)]].concat();
                let _ = writeln!(text, "{name}{} {}", braced(&labels), value_of(stream));
            }
        }
        Ok(text)
    }
}

/// A figure's name, its meaning, whether it only grows, and its value.
type OfStream = (&'static str, &'static str, bool, fn(&StreamStats) -> f64);

const OF_STREAMS: [OfStream; 8] = [
    ("stream_samples", "Samples read of one stream", true, |stream| stream.samples as f64),
    ("stream_tokens", "Their tokens, in packed or bucketed batches", true, |stream| {
        stream.tokens as f64
    }),
    ("stream_skipped_samples", "Its bad samples that were left out", true, |stream| {
        stream.skipped_samples as f64
    }),
    ("stream_dropped_by_where", "Its samples for which `where` didn't hold", true, |stream| {
        stream.dropped_by_where as f64
    }),
    (
        "stream_dropped_by_transforms",
        "Its samples for which a generator gave no row",
        true,
        |stream| stream.dropped_by_transforms as f64,
    ),
    ("stream_excluded_samples", "Its samples that `exclude` names", true, |stream| {
        stream.excluded_samples as f64
    }),
    ("stream_overlong_samples", "Its samples that were longer than a packed row", true, |stream| {
        stream.overlong_samples as f64
    }),
    ("stream_epochs", "Passes of all ranks through one stream", false, |stream| stream.epochs),
];

fn label(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}

/// Writes the lines that come before a figure's values, and gives its full name.
fn declare(text: &mut String, name: &str, about: &str, is_total: bool) -> String {
    let (suffix, kind) = if is_total { ("_total", "counter") } else { ("", "gauge") };
    let name = format!("mds_{name}{suffix}");
    let _ = writeln!(text, "# HELP {name} {about}.\n# TYPE {name} {kind}");
    name
}

/// Rates are taken over at least this long, so that frequent calls don't make them jump.
const RATE_WINDOW: Duration = Duration::from_secs(10);

/// Two earlier readings, the older first.
#[derive(Default)]
pub(crate) struct Marks(Option<[Mark; 2]>);

/// What had been read by some time.
#[derive(Clone, Copy)]
struct Mark {
    time: Duration,
    samples: u64,
    bytes: u64,
}

impl Meter {
    pub fn read(&self, marks: &mut Marks) -> Stats {
        let words = self.counts();
        let mut totals = words.counters.each_ref().map(|counter| counter.load(Relaxed));
        for lane in &words.lanes {
            totals[Counter::Samples as usize] += lane.samples.load(Relaxed);
            totals[Counter::Bytes as usize] += lane.bytes.load(Relaxed);
        }
        let total = |counter: Counter| totals[counter as usize];
        let mut figures = Vec::from_iter(COUNTERS.iter().map(|&(counter, name, unit, about)| {
            let is_count = unit == Unit::Count;
            let value = total(counter) as f64 / if is_count { 1.0 } else { 1e9 };
            Figure { name, value, about, is_total: true, is_count }
        }));
        let name = "wait_seconds";
        let about = "Readers waited for data, whatever the cause";
        let value = waits_of_readers().map(total).sum::<u64>() as f64 / 1e9;
        figures.push(Figure { name, value, about, is_total: true, is_count: false });

        let began = Duration::from_nanos(words.began_at.load(Relaxed));
        let now = (meter::now(), total(Counter::Samples), total(Counter::Bytes));
        let [samples, bytes] = marks.rates(began, now);
        let latencies = words.latencies.each_ref().map(|count| count.load(Relaxed));
        let fetches = words.fetches.iter().filter(|seat| seat.is_taken()).count() as f64;
        let batches = words.batches_ready.load(Relaxed) as f64;
        let latency = |share| percentile(&latencies, share);
        let gauges = [
            ("samples_per_second", samples, "Samples read lately", false),
            ("bytes_per_second", bytes, "Bytes of samples read lately", false),
            (
                "latency_p50_seconds",
                latency(0.5),
                "Half of all requests were answered by then",
                false,
            ),
            ("latency_p90_seconds", latency(0.9), "9 in 10 requests were answered by then", false),
            (
                "latency_p99_seconds",
                latency(0.99),
                "99 in 100 requests were answered by then",
                false,
            ),
            ("fetch_queue_depth", fetches, "Shards being fetched or decompressed now", true),
            ("batch_queue_depth", batches, "Native batches queued when the last was taken", true),
        ];
        figures.extend(gauges.map(|(name, value, about, is_count)| Figure {
            name,
            value,
            about,
            is_total: false,
            is_count,
        }));
        Stats { figures, streams: Vec::new() }
    }
}

impl Marks {
    fn rates(&mut self, began: Duration, (time, samples, bytes): (Duration, u64, u64)) -> [f64; 2] {
        let now = Mark { time, samples, bytes };
        if began.is_zero() {
            return [0.0; 2];
        }
        let [older, newer] = self.0.get_or_insert([Mark { time: began, samples: 0, bytes: 0 }; 2]);
        if now.time.saturating_sub(newer.time) >= RATE_WINDOW {
            *older = std::mem::replace(newer, now);
        }
        let seconds = now.time.saturating_sub(older.time).as_secs_f64().max(1e-6);
        [now.samples.saturating_sub(older.samples), now.bytes.saturating_sub(older.bytes)]
            .map(|count| count as f64 / seconds)
    }
}

fn percentile(buckets: &[u64], share: f64) -> f64 {
    let wanted = buckets.iter().sum::<u64>() as f64 * share;
    let mut seen = 0;
    let reached = buckets.iter().position(|&count| {
        seen += count;
        count > 0 && seen as f64 >= wanted
    });
    reached.map_or(0.0, meter::latency_of)
}

#[cfg(test)]
mod tests {
    use mds_store::Observer;

    use super::*;

    fn meter() -> Meter {
        Meter::over(&tempfile::tempfile().unwrap()).unwrap()
    }

    #[test]
    fn percentiles_are_within_a_tenth() {
        let meter = meter();
        (1..=1000).for_each(|millis| meter.requested(Duration::from_millis(millis)));
        let stats = meter.read(&mut Marks::default());
        for (name, exact) in [("p50", 0.5), ("p90", 0.9), ("p99", 0.99)] {
            let told = stats.get(&format!("latency_{name}_seconds")).unwrap();
            assert!((told / exact - 1.0).abs() < 0.1, "{name}: {told}");
        }
    }

    #[test]
    fn more_readers_than_lanes_are_all_counted() {
        let meter = meter();
        let mut tallies = Vec::from_iter((0..300).map(|_| meter.tally()));
        tallies.iter_mut().for_each(|tally| tally.count(7));
        tallies.clear();
        meter.tally().count(7);
        assert_eq!(meter.read(&mut Marks::default()).get("sample_bytes"), Some(301.0 * 7.0));
    }

    #[test]
    fn rates_forget_what_is_long_past() {
        let mut marks = Marks::default();
        let at = Duration::from_secs;
        assert_eq!(marks.rates(at(100), (at(105), 50, 500)), [10.0, 100.0]);
        assert_eq!(marks.rates(at(100), (at(200), 100, 1000)), [1.0, 10.0]);
        assert_eq!(marks.rates(at(100), (at(220), 500, 1000)), [20.0, 0.0]);
    }
}
