//! Charts as inline SVG.

use std::fmt::{Display, Write};

use mds_reader::internal::html::escape;

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 280.0;
const LEFT: f64 = 78.0;
const RIGHT: f64 = 36.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 44.0;

/// An axis from zero.
pub struct Axis {
    pub name: &'static str,
    pub end: f64,
    pub label: fn(f64) -> String,
    /// Ticks are round numbers of this.
    pub unit: f64,
}

impl Axis {
    /// A few round values, each with its label.
    fn ticks(&self) -> Vec<(f64, String)> {
        let power = self.unit * 10f64.powf((self.end / self.unit / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|step| self.end / step <= 5.0).unwrap_or(self.end);
        let values = (0..=5).map(|at| f64::from(at) * step).filter(|value| *value <= self.end);
        let mut ticks = Vec::from_iter(values.map(|value| (value, (self.label)(value))));
        ticks.retain(|(_, label)| !label.is_empty());
        ticks
    }
}

pub struct Chart {
    across: Axis,
    up: Axis,
    marks: String,
    legend: String,
}

impl Chart {
    pub fn new(mut across: Axis, mut up: Axis) -> Self {
        for axis in [&mut across, &mut up] {
            axis.end = if axis.end > 0.0 { axis.end } else { 1.0 };
        }
        Self { across, up, marks: String::new(), legend: String::new() }
    }

    fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        let width = WIDTH - LEFT - RIGHT;
        let height = HEIGHT - TOP - BOTTOM;
        (LEFT + x / self.across.end * width, TOP + (1.0 - y / self.up.end) * height)
    }

    /// Says what a colour stands for. Colours are the style sheet's classes.
    pub fn key(&mut self, colour: &str, name: &str) {
        let _ = write!(self.legend, "<span><i class='{colour}'></i>{}</span>", escape(name));
    }

    fn path(&self, points: impl IntoIterator<Item = (f64, f64)>) -> String {
        let places = points.into_iter().map(|point| self.place(point));
        places.map(|(x, y)| format!("{x:.1},{y:.1} ")).collect()
    }

    pub fn line(&mut self, colour: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        let points = self.path(points);
        let _ = write!(self.marks, "<polyline class='{colour}' points='{points}'/>");
    }

    /// A filled shape, which shows `hint` under the pointer.
    pub fn area(
        &mut self,
        colour: &str,
        corners: impl IntoIterator<Item = (f64, f64)>,
        hint: &str,
    ) {
        let points = self.path(corners);
        let hint = escape(hint);
        let _ = write!(
            self.marks,
            "<polygon class='{colour}' points='{points}'><title>{hint}</title></polygon>"
        );
    }

    /// A box between two corners, which shows `hint` under the pointer.
    pub fn bar(&mut self, colour: &str, low: (f64, f64), high: (f64, f64), hint: impl Display) {
        let (left, bottom) = self.place(low);
        let (right, top) = self.place(high);
        let width = (right - left).max(0.5);
        let height = bottom - top;
        let hint = escape(hint);
        let _ = write!(
            self.marks,
            "<rect class='{colour}' x='{left:.1}' y='{top:.2}' width='{width:.1}' height='{height:.2}'><title>{hint}</title></rect>"
        );
    }

    pub fn render(&self, title: &str) -> String {
        let mut axes = String::new();
        let title = escape(title);
        let floor = HEIGHT - BOTTOM;
        for (value, label) in self.up.ticks() {
            let y = self.place((0.0, value)).1;
            let end = WIDTH - RIGHT;
            let x = LEFT - 6.0;
            let _ = write!(
                axes,
                "<path d='M{LEFT} {y:.1}H{end}'/><text x='{x}' y='{y:.1}' dy='4' text-anchor='end'>{label}</text>"
            );
        }
        for (value, label) in self.across.ticks() {
            let x = self.place((value, 0.0)).0;
            let _ = write!(axes, "<text x='{x:.1}' y='{floor}' dy='18'>{label}</text>");
        }
        let Self { across, up, marks, legend } = self;
        let across = across.name;
        let up = up.name;
        let x = (WIDTH + LEFT - RIGHT) / 2.0;
        let y = -floor / 2.0;
        format!(
            "<figure><h2>{title}</h2><svg viewBox='0 0 {WIDTH} {HEIGHT}' role='img' aria-label='{title}' text-anchor='middle'>{axes}{marks}\
             <text x='{x}' y='{HEIGHT}' dy='-5'>{across}</text><text transform='rotate(-90)' x='{y}' y='12'>{up}</text></svg>\
             <figcaption>{legend}</figcaption></figure>\n"
        )
    }
}
