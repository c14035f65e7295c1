//! The lengths and sizes of each column's values.

use mds_format::Value;
use mds_transform::{Cell, Row};
use serde::Serialize;

use super::images;
use super::numbers::{floats, number};
use crate::tools::html::escape;
use crate::{Result, Sample};

const BINS: usize = 20;

/// What has been measured of some samples.
#[derive(Debug, Default)]
pub struct Lengths(Vec<(String, &'static str, Vec<f64>)>);

/// One measure of one column.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Spread {
    pub column: String,
    /// Such as `characters` or `bytes`. Of a single number it is `value`.
    pub unit: &'static str,
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Lengths {
    /// Measures all of a sample's columns.
    pub fn add_sample(&mut self, sample: &Sample) -> Result<()> {
        let mut row = Row::default();
        sample.read_row(None, &mut row)?;
        row.iter().for_each(|(name, cell)| self.add_value(name, cell));
        Ok(())
    }

    pub(super) fn add_value(&mut self, name: &str, cell: &Cell<'_>) {
        let sizes = images::sizes(cell);
        let mut add = |unit, count: usize| self.add(name, unit, count as f64);
        for &(width, height) in &sizes {
            add("pixels wide", width);
            add("pixels high", height);
        }
        match cell.value().ok().flatten() {
            Some(Value::Str(text)) => add("characters", text.chars().count()),
            Some(Value::Bytes(bytes)) => add("bytes", bytes.len()),
            Some(Value::List(items)) => add("items", items.len()),
            Some(Value::Json("null")) => {}
            Some(Value::Json(text)) => {
                match serde_json::from_str::<Vec<serde::de::IgnoredAny>>(text) {
                    Ok(items) => add("items", items.len()),
                    Err(_) => add("characters", text.chars().count()),
                }
            }
            Some(Value::Number(text)) => self.add(name, "value", text.parse().unwrap_or(f64::NAN)),
            _ if !sizes.is_empty() => {}
            _ => match cell.length() {
                Some(length) => add("long", length),
                None => self.add(name, "value", floats(cell).first().copied().unwrap_or(f64::NAN)),
            },
        }
    }

    pub(super) fn add(&mut self, name: &str, unit: &'static str, value: f64) {
        if !value.is_finite() {
            return;
        }
        match self.0.iter_mut().find(|own| (&*own.0, own.1) == (name, unit)) {
            Some((_, _, values)) => values.insert(values.partition_point(|&it| it < value), value),
            None => self.0.push((name.into(), unit, vec![value])),
        }
    }

    /// In the order in which they first came.
    pub fn spreads(&self) -> impl Iterator<Item = Spread> {
        self.0.iter().map(|(column, unit, sorted)| Spread {
            column: column.clone(),
            unit,
            least: sorted[0],
            median: sorted[sorted.len() / 2],
            most: sorted[sorted.len() - 1],
        })
    }

    /// A histogram of each, under a heading.
    pub(super) fn draw(&self, heading: &str) -> String {
        let chart = |(spread, (_, _, values)): (Spread, &(_, _, Vec<f64>))| {
            let Spread { least, median, most, .. } = spread;
            let are_whole = values.iter().all(|value| value.fract() == 0.0);
            let range = if are_whole || least == most { most - least + 1.0 } else { most - least };
            let bins = if are_whole || least == most { BINS.min(range as usize) } else { BINS };
            let mut counts = vec![0; bins];
            for value in values {
                counts[(((value - least) * bins as f64 / range) as usize).min(bins - 1)] += 1;
            }
            let tallest = counts.iter().copied().max().unwrap_or(1);
            let bar =
                |count| format!("<i title={count} style=height:{}%></i>", 100 * count / tallest);
            let bars = String::from_iter(counts.iter().map(bar));
            let [least, median, most] = [least, median, most].map(number);
            format!(
                "<figure><figcaption><b>{}</b> {}</figcaption><div class=bins>{bars}</div>\
                 <small><span>{least}</span><span>median {median}</span><span>{most}</span></small></figure>",
                escape(spread.column),
                spread.unit,
            )
        };
        let charts = String::from_iter(self.spreads().zip(&self.0).map(chart));
        if charts.is_empty() {
            charts
        } else {
            format!("<h2>{heading}</h2><div class=charts>{charts}</div>")
        }
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [least, median, most] = [self.least, self.median, self.most].map(number);
        let unit = if self.unit == "value" { String::new() } else { format!(" {}", self.unit) };
        if least == most {
            write!(f, "{least}{unit}")
        } else {
            write!(f, "{least} to {most}{unit}, median {median}")
        }
    }
}
