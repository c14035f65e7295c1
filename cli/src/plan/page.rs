//! A forecast as one page, which loads nothing and runs no script.

use indicatif::{HumanBytes, HumanCount};
use mds_reader::TokenPlan;
use mds_reader::forecast::Moment;
use mds_reader::internal::html::{escape, head};

use super::chart::{Axis, Chart};
use super::report::{Report, fetched};
use crate::terminal::seconds;

/// More bars than this can't be told apart.
const MAX_BARS: usize = 200;

const COLOURS: [&str; 8] = ["blue", "orange", "green", "purple", "yellow", "red", "teal", "grey"];

pub fn render(report: &Report<'_>) -> String {
    let rows = report.rows().into_iter();
    let rows = rows.map(|(label, text)| format!("<tr><th>{label}<td>{}\n", escape(text)));
    let advice = report.advice().into_iter().map(|sentence| format!("<p>{}</p>", escape(sentence)));
    let mut charts = if report.is_mixed() { shares(report) } else { String::new() };
    charts.extend([fetches, limits, cache, stalls, spans].map(|chart| chart(report)));
    let tokens = report.tokens.as_ref().map(tokens).unwrap_or_default();
    let title = format!("Plan for {}", report.job.name);
    let (head, title) = (head(&title, include_str!("page.css")), escape(&title));
    let rows = String::from_iter(rows);
    let advice = String::from_iter(advice);
    format!(
        "{head}<h1>{title}</h1>{tokens}<table>{rows}</table>{advice}<main>{charts}</main></html>\n"
    )
}

fn tokens(plan: &TokenPlan) -> String {
    let table = |rows: Vec<Vec<String>>| {
        let rows = rows.iter().enumerate().map(|(number, row)| {
            let tag = if number == 0 { "th" } else { "td" };
            let cells = row.iter().map(|cell| format!("<{tag}>{}", escape(cell)));
            format!("<tr>{}\n", String::from_iter(cells))
        });
        format!("<table class=figures>{}</table>", String::from_iter(rows))
    };
    let notices = plan.notices.iter().map(|notice| format!("<p>Note: {}.</p>", escape(notice)));
    let (tables, notices) = (plan.tables().map(table).concat(), String::from_iter(notices));
    format!("<section><h2>{}</h2>{tables}{notices}</section>", escape(plan.summary()))
}

fn bytes_axis(name: &'static str, end: u64) -> Axis {
    let label = |bytes: f64| HumanBytes(bytes as u64).to_string().replace(".00", "");
    Axis { name, end: end as f64 * 1.05, label, unit: 1024f64.powi(end.max(1).ilog(1024) as i32) }
}

fn count_axis(name: &'static str, end: u64) -> Axis {
    let label = |value: f64| {
        if value.fract() == 0.0 { HumanCount(value as u64).to_string() } else { String::new() }
    };
    Axis { name, end: end as f64, label, unit: 1.0 }
}

fn all_steps(report: &Report<'_>) -> Axis {
    count_axis("step", report.forecast.all_steps)
}

fn shares(report: &Report<'_>) -> String {
    let label = |share: f64| format!("{:.0}%", 100.0 * share);
    let steps = report.tokens.as_ref().map_or(report.forecast.all_steps, |tokens| tokens.steps);
    let mut chart =
        Chart::new(count_axis("step", steps), Axis { name: "", end: 1.0, label, unit: 1.0 });
    let streams = &report.forecast.streams;
    let mut floors = vec![0.0; streams[0].shares.len()];
    for ((number, stream), colour) in streams.iter().enumerate().zip(COLOURS.iter().cycle()) {
        let name = format!("{}: {:.2} epochs", report.job.stream_name(number), stream.epochs);
        let mut lower = Vec::new();
        let mut upper = Vec::new();
        let mut start = 0.0;
        for (floor, &(end, share)) in floors.iter_mut().zip(&stream.shares) {
            lower.extend([(start, *floor), (end as f64, *floor)]);
            *floor += share;
            upper.extend([(start, *floor), (end as f64, *floor)]);
            start = end as f64;
        }
        chart.area(colour, upper.into_iter().chain(lower.into_iter().rev()), &name);
        if streams.len() <= COLOURS.len() {
            chart.key(colour, &name);
        }
    }
    let of_what = if report.tokens.is_some() { " of the tokens" } else { "" };
    chart.render(&format!("Each stream's share{of_what}"))
}

fn fetches(report: &Report<'_>) -> String {
    let nodes = &report.forecast.nodes;
    let most = nodes.iter().map(fetched).max().unwrap_or(0);
    let mut chart = Chart::new(count_axis("node", nodes.len() as u64), bytes_axis("", most));
    let stride = nodes.len().div_ceil(MAX_BARS);
    for (at, node) in nodes.iter().enumerate().step_by(stride) {
        let all = fetched(node);
        let once = node.needed.min(fetched(node));
        let left = at as f64 + 0.1 * stride as f64;
        let right = at as f64 + 0.9 * stride as f64;
        let hint = format!("node {at}: {}", HumanBytes(all));
        chart.bar("blue", (left, 0.0), (right, once as f64), &hint);
        chart.bar("orange", (left, once as f64), (right, all as f64), &hint);
    }
    chart.key("blue", "for the first time");
    chart.key("orange", "again");
    chart.render("Fetched by each node")
}

fn limits(report: &Report<'_>) -> String {
    let points = &report.forecast.fetched_by_limit;
    let (limit, most) =
        points.iter().fold((0, 0), |all, point| (all.0.max(point.0), all.1.max(point.1)));
    let mut chart = Chart::new(bytes_axis("cache_limit", limit), bytes_axis("", most));
    let beyond = points.last().map(|&(limit, bytes)| (limit as f64 * 1.05, bytes as f64));
    chart.line(
        "blue",
        points.iter().map(|&(limit, bytes)| (limit as f64, bytes as f64)).chain(beyond),
    );
    chart.key("blue", "from the least limit that suits the shuffle");
    chart.render("Fetched by node 0, under other limits")
}

fn cache(report: &Report<'_>) -> String {
    let (number, node) = report.slowest();
    let most =
        node.timeline.iter().map(|moment| moment.cached.max(moment.in_use)).max().unwrap_or(0);
    let limit = report.scenario.cache_limit.filter(|&limit| limit / 4 < most);
    let end = all_steps(report).end;
    let mut chart = Chart::new(all_steps(report), bytes_axis("", most.max(limit.unwrap_or(0))));
    let series = |bytes: fn(&Moment) -> u64| {
        node.timeline.iter().map(move |moment| (moment.step as f64, bytes(moment) as f64))
    };
    if let Some(limit) = limit {
        chart.line("grey", [(0.0, limit as f64), (end, limit as f64)]);
        chart.key("grey", "the limit");
    }
    chart.line("blue", series(|moment| moment.cached));
    chart.key("blue", "cached");
    chart.line("orange", series(|moment| moment.in_use));
    chart.key("orange", "in use");
    chart.render(&format!("The cache of node {number}"))
}

fn stalls(report: &Report<'_>) -> String {
    let (number, node) = report.slowest();
    let up = Axis { name: "", end: node.stall_seconds * 1.05, label: seconds, unit: 1.0 };
    let mut chart = Chart::new(all_steps(report), up);
    let timeline = node.timeline.iter().map(|moment| (moment.step as f64, moment.stall_seconds));
    chart.line("orange", [(0.0, 0.0)].into_iter().chain(timeline));
    chart.key("orange", "in all, after the first batch");
    chart.render(&format!("Stalls of node {number}"))
}

fn spans(report: &Report<'_>) -> String {
    let shards = Vec::from_iter(report.shards());
    let mut uses = report.forecast.uses.clone();
    uses.sort_by_key(|span| (span.first, span.last));
    let up = count_axis("shards, in order of need", uses.len() as u64);
    let mut chart = Chart::new(count_axis("step", report.forecast.steps), up);
    let stride = uses.len().div_ceil(MAX_BARS).max(1);
    for (at, span) in uses.iter().enumerate().step_by(stride) {
        let name = &shards[span.shard as usize].raw_data.basename;
        let top = (at as f64 + 0.85 * stride as f64).min(uses.len() as f64);
        let hint = format!("{name}: steps {} to {}", span.first, span.last);
        chart.bar("blue", (span.first as f64, at as f64), ((span.last + 1) as f64, top), hint);
    }
    chart.key("blue", "a shard in use; those above one another are mixed");
    chart.render("How node 0 mixes shards in the first epoch")
}
