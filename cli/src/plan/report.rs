//! A forecast in words, and as JSON.

use indicatif::{HumanBytes, HumanCount};
use mds_format::ShardEntry;
use mds_reader::TokenPlan;
use mds_reader::forecast::{Forecast, NodeForecast, PlannedStream, Scenario};
use serde_json::{Value, json};

use crate::job::Job;
use crate::terminal::{count, seconds};

pub struct Report<'a> {
    pub job: &'a Job,
    pub streams: Vec<PlannedStream<'a>>,
    pub scenario: Scenario,
    pub forecast: Forecast,
    /// For a job that packs.
    pub tokens: Option<TokenPlan>,
}

pub fn fetched(node: &NodeForecast) -> u64 {
    node.fetched.iter().copied().fold(0, u64::saturating_add)
}

impl Report<'_> {
    /// Ranks wait for one another, so the node that stalls most stalls all.
    pub fn slowest(&self) -> (usize, &NodeForecast) {
        let nodes = self.forecast.nodes.iter().enumerate().rev();
        nodes
            .max_by(|a, b| a.1.stall_seconds.total_cmp(&b.1.stall_seconds))
            .expect("a job has a node")
    }

    fn training_seconds(&self) -> f64 {
        self.forecast.all_steps as f64 * self.scenario.step_time.as_secs_f64()
    }

    pub fn shards(&self) -> impl Iterator<Item = &ShardEntry> {
        self.streams.iter().flat_map(|stream| &stream.index.shards)
    }

    /// Whether there is more to say of the streams than that an epoch goes through the only one.
    pub fn is_mixed(&self) -> bool {
        self.streams.len() > 1 || self.scenario.mixture.is_some()
    }

    fn stream_rows(&self) -> impl Iterator<Item = (&'static str, String)> {
        let all: u64 = self.forecast.streams.iter().map(|stream| stream.given).sum();
        let streams = self.forecast.streams.iter().enumerate();
        let streams = streams.filter(|_| self.is_mixed() && self.tokens.is_none());
        streams.map(move |(number, stream)| {
            let text = format!(
                "{}: {:.2} epochs of its {}, {:.1}% of the run",
                self.job.stream_name(number),
                stream.epochs,
                count(self.streams[number].index.samples(), "sample"),
                100.0 * stream.given as f64 / all.max(1) as f64,
            );
            (if number == 0 { "streams" } else { "" }, text)
        })
    }

    fn fetched_by_all(&self) -> u64 {
        self.forecast.nodes.iter().map(fetched).fold(0, u64::saturating_add)
    }

    fn saving_by_peers(&self) -> String {
        let alone = self.fetched_by_all();
        let peers = self.forecast.with_peers;
        // Nodes always share the few shards at the edges of their parts.
        if peers.fetched as f64 > 0.95 * alone as f64 {
            return format!("{}; peer_cache would save next to nothing", HumanBytes(alone));
        }
        let way = if peers.reads_samples { ", reading single samples from peers" } else { "" };
        format!("{}; with peer_cache {}{way}", HumanBytes(alone), HumanBytes(peers.fetched))
    }

    /// Each figure, after its label.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let Self { job, streams, scenario, forecast, .. } = self;
        let range = |bytes: &dyn Fn(&NodeForecast) -> u64| {
            let all = || forecast.nodes.iter().map(bytes);
            match [all().min(), all().max()].map(|bytes| HumanBytes(bytes.unwrap_or(0)).to_string())
            {
                [least, most] if least == most => most,
                [least, most] => format!("{least} to {most}"),
            }
        };
        let limits = forecast.least_limit;
        let mixing = forecast.mixing;
        let stall = self.slowest().1.stall_seconds;
        let samples = count(streams.iter().map(|stream| stream.index.samples()).sum(), "sample");
        let shards = count(self.shards().count() as u64, "shard");
        let epochs = count(forecast.nodes[0].fetched.len() as u64, "epoch");
        // A packed mixture's epochs are only parts of the simulation.
        let length = match self.tokens.as_ref().filter(|_| scenario.mixture.is_some()) {
            Some(tokens) => count(tokens.steps, "step"),
            None => format!("{epochs} of {}", count(forecast.steps, "step")),
        };
        let mut rows = vec![
            ("data set", format!("{}: {samples} in {shards}", job.name)),
            (
                "job",
                format!(
                    "{} of {}, {length}",
                    count(scenario.nodes, "node"),
                    count(scenario.ranks_per_node, "rank"),
                ),
            ),
        ];
        rows.extend(self.stream_rows());
        rows.extend(
            forecast
                .fitted_block_size
                .map(|block| ("shuffle_block_size", format!("{block}, fitted to cache_limit"))),
        );
        if scenario.nodes > 1 {
            rows.push(("fetched by all nodes", self.saving_by_peers()));
        }
        rows.extend([
            ("fetched by each node", range(&fetched)),
            ("  of that, repeated", range(&|node| fetched(node).saturating_sub(node.needed))),
            (
                "least cache_limit",
                format!("{} for no repeated fetch in an epoch", limit(limits.in_an_epoch)),
            ),
        ]);
        if scenario.lanes.is_some() {
            rows.push((
                "",
                format!("{} of that as lanes drift apart", limit(forecast.drift_bytes)),
            ));
        }
        if limits.in_all_epochs > limits.in_an_epoch {
            rows.push(("", format!("{} for none at all", limit(limits.in_all_epochs))));
        }
        if limits.compressed < limits.in_all_epochs {
            rows.push((
                "",
                format!("{} for none at all, with compressed_cache", limit(limits.compressed)),
            ));
        }
        rows.extend([
            ("first batch after", seconds(forecast.first_batch_seconds)),
            (
                "stalls",
                format!(
                    "{}, beside {} of training",
                    seconds(stall),
                    seconds(self.training_seconds())
                ),
            ),
            (
                "mixing",
                format!(
                    "a node's batch of {} samples draws on {:.1} shards; shuffled perfectly, on {:.1}",
                    HumanCount(mixing.batch),
                    mixing.shards_in_batch,
                    mixing.shards_in_perfect_batch
                ),
            ),
            (
                "",
                format!(
                    "all nodes together have {:.1} shards in use at a time",
                    mixing.shards_in_use
                ),
            ),
        ]);
        rows
    }

    pub fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        let forecast = &self.forecast;
        if forecast.nodes.iter().any(|node| node.is_thrashing) {
            let other_way = match &forecast.fitting_settings[..] {
                [] => "lower shuffle_block_size".into(),
                settings => format!("set {}", settings.join(" and ")),
            };
            advice.push(format!(
                "The shards in use at one time don't fit the cache, so they are fetched again and again, and these figures are rough. Raise cache_limit to {}, or {other_way}.",
                limit(forecast.least_limit.in_an_epoch)
            ));
        } else if self.slowest().1.stall_seconds > 0.05 * self.training_seconds() {
            advice.push("Training waits for the network. Compression, a larger cache or more bandwidth would help; so would a smaller shuffle_block_size, if the waits come at each epoch's start.".into());
        }
        advice
    }

    pub fn to_json(&self) -> Value {
        let Forecast { steps, nodes, least_limit, first_batch_seconds, mixing, .. } =
            &self.forecast;
        let nodes = nodes.iter().map(|node| {
            json!({
                "fetched_bytes": fetched(node),
                "fetched_bytes_by_epoch": node.fetched,
                "repeated_bytes": fetched(node).saturating_sub(node.needed),
                "stall_seconds": node.stall_seconds,
                "thrashes": node.is_thrashing,
            })
        });
        let streams = self.forecast.streams.iter().enumerate().map(|(number, stream)| {
            json!({
                "name": self.job.stream_name(number),
                "samples": stream.given,
                "epochs": stream.epochs,
                "share_until_step": stream.shares,
            })
        });
        let mut report = json!({
            "steps_per_epoch": steps,
            "steps": self.forecast.all_steps,
            "streams": Vec::from_iter(streams),
            "nodes": Vec::from_iter(nodes),
            "fetched_bytes": self.fetched_by_all(),
            "with_peers": {
                "fetched_bytes": self.forecast.with_peers.fetched,
                "reads_samples": self.forecast.with_peers.reads_samples,
            },
            "least_cache_limit": {
                "in_an_epoch": least_limit.in_an_epoch,
                "in_all_epochs": least_limit.in_all_epochs,
                "with_compressed_cache": least_limit.compressed,
            },
            "fitted_block_size": self.forecast.fitted_block_size,
            "fitting_settings": self.forecast.fitting_settings,
            "drift_bytes": self.forecast.drift_bytes,
            "first_batch_seconds": first_batch_seconds,
            "stall_seconds": self.slowest().1.stall_seconds,
            "mixing": {
                "samples_in_node_batch": mixing.batch,
                "shards_in_node_batch": mixing.shards_in_batch,
                "shards_in_perfect_batch": mixing.shards_in_perfect_batch,
                "shards_in_use": mixing.shards_in_use,
            },
        });
        if let Some(tokens) = &self.tokens {
            merge(&mut report, json!(tokens));
        }
        report
    }
}

/// Adds keys to objects, also to those in lists.
fn merge(report: &mut Value, more: Value) {
    match (report, more) {
        (Value::Object(own), Value::Object(more)) => {
            more.into_iter()
                .for_each(|(key, more)| merge(own.entry(key).or_insert(Value::Null), more));
        }
        (Value::Array(own), Value::Array(more)) => {
            own.iter_mut().zip(more).for_each(|(own, more)| merge(own, more));
        }
        (own, more) => *own = more,
    }
}

/// A size as `cache_limit` takes it, rounded up.
fn limit(bytes: u64) -> String {
    let units =
        [("tb", 40), ("gb", 30), ("mb", 20)].into_iter().find(|(_, bits)| bytes >> bits > 0);
    let (unit, bits) = units.unwrap_or(("kb", 10));
    format!("{}{unit}", (bytes as f64 / (1u64 << bits) as f64 * 100.0).ceil() / 100.0)
}
