//! What each key of a job file sets.

use std::collections::BTreeMap;

use mds_format::HashAlgorithm;
use mds_sources::InputFormat;
use serde_norway::Value;

use super::references::as_text;
use super::section::{Section, whole};
use super::transforms::read_transforms;
use super::{JobFile, StreamEntry};
use crate::Result;
use crate::error::invalid;
use crate::order::{ByStream, Milestone, Mixture, Split, Subset, Weight};

impl JobFile {
    /// Takes the keys that are arguments of `StreamingDataset`.
    pub(super) fn take_dataset(&mut self, section: &mut Section, data: Option<&str>) -> Result<()> {
        self.take_streams(section, data)?;
        self.take_order(section)?;
        let options = &mut self.options;
        options.seed = self.order.shuffle_seed;
        options.epoch_size = section.count("epoch_size")?;
        options.predownload = section.count("predownload")?;
        options.cache_limit = section.bytes("cache_limit")?.filter(|&limit| limit > 0);
        options.compressed_cache = section.flag("compressed_cache")?.unwrap_or(false);
        options.columns = section.take("columns")?;
        options.subset = read_subset(section)?;
        options.with_ids = section.flag("with_ids")?.unwrap_or(false);
        if let Some(mut fields) = section.section("mixture")? {
            options.mixture = Some(read_mixture(&mut fields)?);
            section.note("mixture", &fields.arguments)?;
        }
        // These mean nothing to an order or a forecast, and are only passed on.
        section.flag("allow_unsafe_types")?;
        section.take::<String>("on_mismatch")?;
        section.count("parallel_fetches")?;
        section.take::<String>("shared_cache")?;
        section.bytes("shared_cache_limit")?;
        take_fetching(section)?;
        self.arguments =
            serde_json::Value::from(std::mem::take(&mut section.arguments)).to_string();
        Ok(())
    }

    fn take_streams(&mut self, section: &mut Section, data: Option<&str>) -> Result<()> {
        let placed = |own: StreamEntry| match data {
            Some(data) => {
                StreamEntry { remote: Some(data.into()), local: None, split: None, ..own }
            }
            None => own,
        };
        let Some(given) = section.raw("streams") else {
            self.streams = vec![placed(read_place(section)?)];
            return self.streams[0].check().map_err(|cause| section.blame("streams", cause));
        };
        let named: Vec<(Option<String>, Value)> = match given {
            Value::Mapping(named) => {
                named.into_iter().map(|(name, fields)| (as_text(&name), fields)).collect()
            }
            Value::Sequence(listed) => listed.into_iter().map(|fields| (None, fields)).collect(),
            _ => return Err(section.blame("streams", "it must list streams, or name them")),
        };
        if data.is_some() && named.len() > 1 {
            return Err(section.blame("streams", "one data set can't take the place of several"));
        }
        let defaults = read_place(section)?;
        if defaults.format.is_some() {
            return Err(section.blame("format", "with `streams`, give it to each of those"));
        }
        // llm-foundry's files often keep these beside their streams, which are what counts there.
        section.arguments.retain(|key, _| key != "remote" && key != "local");
        let mut described = Vec::new();
        for (number, (name, fields)) in named.into_iter().enumerate() {
            let key = format!("streams.{}", name.clone().unwrap_or_else(|| number.to_string()));
            let mut fields = section.child(&key, fields)?;
            let mut stream = read_stream(&mut fields, name)?;
            inherit(&mut stream, &defaults);
            let stream = placed(stream);
            stream.check().map_err(|cause| section.blame(&key, cause))?;
            self.streams.push(stream);
            described.push(fields.arguments);
        }
        section.note("streams", &described)
    }

    fn take_order(&mut self, section: &mut Section) -> Result<()> {
        let order = &mut self.order;
        self.batch_size = section.count("batch_size")?;
        order.shuffle = section.flag("shuffle")?.unwrap_or(false);
        order.shuffle_algo = section.choice("shuffle_algo")?.unwrap_or_default();
        order.shuffle_seed = section.count("shuffle_seed")?.unwrap_or(order.shuffle_seed);
        order.shuffle_block_size = section.count("shuffle_block_size")?;
        order.num_canonical_nodes =
            section.count("num_canonical_nodes")?.filter(|&nodes| nodes > 0);
        order.partition_algo = section.choice("partition_algo")?.unwrap_or_default();
        order.batching_method = section.choice("batching_method")?.unwrap_or_default();
        order.sampling_method = section.choice("sampling_method")?.unwrap_or_default();
        order.sampling_granularity = section.count("sampling_granularity")?.unwrap_or(1);
        order.replication = section.count("replication")?.unwrap_or(1);
        order.check()
    }

    /// Takes the keys that tell how the data set is used.
    pub(super) fn take_usage(&mut self, section: &mut Section) -> Result<()> {
        self.global_batch_size = section.count("global_batch_size")?;
        self.nodes = section.count("nodes")?;
        self.ranks_per_node = section.count("ranks")?;
        self.workers = section.count("workers")?;
        self.take_batching(section)
    }
}

/// Gives a stream what it leaves open, as `Stream.apply_default` does in Python.
fn inherit(stream: &mut StreamEntry, defaults: &StreamEntry) {
    stream.split = stream.split.take().or_else(|| defaults.split.clone());
    if stream.storage_options.is_empty() && stream.location().as_path().is_none() {
        stream.storage_options = defaults.storage_options.clone();
    }
    for joined in &mut stream.join {
        inherit(joined, defaults);
    }
}

fn read_place(section: &mut Section) -> Result<StreamEntry> {
    // A list or a mapping is for a client in Python. Any other store refuses it, by its name.
    let text = |value: &Value| {
        as_text(value).unwrap_or_else(|| serde_json::to_string(value).unwrap_or_default())
    };
    let settings = section.secrets("storage_options")?;
    let settings = settings.iter().map(|(name, value)| (text(name), text(value)));
    Ok(StreamEntry {
        remote: section.take_with("remote", read_remote)?,
        local: section.take("local")?,
        split: section.take("split")?,
        storage_options: settings.collect(),
        format: section.choice("format")?.filter(|&format| format != InputFormat::Mds),
        format_options: section.take("format_options")?.unwrap_or_default(),
        index: section.take("index")?,
        ..StreamEntry::default()
    })
}

fn read_remote(value: Value) -> Result<String> {
    #[cfg(feature = "in-place")]
    if let Ok(places) = serde_norway::from_value::<Vec<String>>(value.clone()) {
        return Ok(crate::in_place::pattern_of(&places)?);
    }
    serde_norway::from_value(value).map_err(|cause| invalid!("{cause}"))
}

fn read_stream(section: &mut Section, key: Option<String>) -> Result<StreamEntry> {
    let name = section.take("name")?.or(key);
    section.note("name", &name)?;
    let weights = [
        section.number("proportion")?.map(Weight::Proportion),
        section.number("repeat")?.map(Weight::Repeat),
        section.count("choose")?.map(Weight::Choose),
    ];
    let mut weights = weights.into_iter().flatten();
    let weight = weights.next().unwrap_or_default();
    let join = read_joined(section)?;
    let subset = read_subset(section)?;
    let stream = StreamEntry {
        name,
        weight,
        subset,
        join,
        on: section.take("on")?,
        filter: section.take("where")?,
        exclude: section.take_with("exclude", read_ids)?,
        transforms: read_transforms(section, None)?,
        ..read_place(section)?
    };
    if weights.next().is_some() {
        return Err(section.blame("proportion", "give at most one of it, `repeat` and `choose`"));
    }
    take_fetching(section)?;
    section.check_all_taken().map(|()| stream)
}

fn read_ids(value: Value) -> Result<Vec<u64>> {
    let ids = value.as_sequence().ok_or_else(|| invalid!("it must list ids"))?;
    ids.iter().map(|id| whole(id, mds_format::parse_count)).collect()
}

/// A list of ids, a range's `start` and `stop`, or the arguments of a `Split`.
fn read_subset(section: &mut Section) -> Result<Option<Subset>> {
    let mut fields = match section.raw("subset") {
        None => return Ok(None),
        Some(ids @ Value::Sequence(_)) => {
            let ids = read_ids(ids).map_err(|cause| section.blame("subset", cause))?;
            return section.note("subset", &ids).map(|()| Some(Subset::Ids(ids)));
        }
        Some(fields) => section.child("subset", fields)?,
    };
    let subset = match fields.count("stop")? {
        Some(stop) => Subset::Range(fields.count("start")?.unwrap_or(0)..stop),
        None => read_split(&mut fields)?,
    };
    fields.check_all_taken()?;
    section.note("subset", &fields.arguments).map(|()| Some(subset))
}

fn read_split(section: &mut Section) -> Result<Subset> {
    let held_out = section.number("validation")?;
    let held_out =
        held_out.ok_or_else(|| section.blame("validation", "give it, or else `stop`"))?;
    let mut split = Split::new(held_out, section.count("seed")?.unwrap_or(0));
    split.samples = section.count("samples")?;
    split.across_streams = section.flag("across_streams")?.unwrap_or(false);
    match section.take::<String>("side")?.as_deref() {
        Some("train") => Ok(Subset::Train(split)),
        Some("validation") => Ok(Subset::Validation(split)),
        _ => Err(section.blame("side", "it must be `train` or `validation`")),
    }
}

/// Checks the keys that say how shards are fetched, which are only passed on.
fn take_fetching(section: &mut Section) -> Result<()> {
    section.count("download_retry")?;
    section.number("download_timeout")?;
    section.flag("keep_zip")?;
    section.choice::<HashAlgorithm>("validate_hash").map(drop)
}

fn read_joined(section: &mut Section) -> Result<Vec<StreamEntry>> {
    let listed = match section.raw("join") {
        None => return Ok(Vec::new()),
        Some(Value::Sequence(listed)) => listed,
        Some(_) => return Err(section.blame("join", "it must list streams")),
    };
    let mut streams = Vec::new();
    let mut described = Vec::new();
    for (number, fields) in listed.into_iter().enumerate() {
        let key = format!("join.{number}");
        let mut fields = section.child(&key, fields)?;
        let stream = read_stream(&mut fields, None)?;
        stream.check().map_err(|cause| section.blame(&key, cause))?;
        if stream.filter.is_some() || stream.exclude.is_some() || !stream.transforms.is_empty() {
            let cure =
                "give `where`, `exclude` and `transforms` to the stream that it is joined to";
            return Err(section.blame(&key, cure));
        }
        streams.push(stream);
        described.push(fields.arguments);
    }
    section.note("join", &described).map(|()| streams)
}

fn read_mixture(section: &mut Section) -> Result<Mixture> {
    let phases = section.take_with("phases", |value| {
        let Value::Mapping(given) = value else {
            return Err(invalid!("it must have weights for each position, such as `0: [4, 1]`"));
        };
        let mut phases = BTreeMap::new();
        for (position, weights) in given {
            let position: Milestone = match &position {
                Value::String(text) => text.parse()?,
                number => whole(number, mds_format::parse_count)?.into(),
            };
            if phases.insert(position, read_numbers(weights)?).is_some() {
                return Err(invalid!("two phases are at {position}"));
            }
        }
        Ok(phases)
    })?;
    let mixture = Mixture {
        phases: phases.unwrap_or_default(),
        ramp: section.flag("ramp")?.unwrap_or(false),
        max_epochs: section.take_with("max_epochs", read_numbers)?,
    };
    section.note("phases", &mixture.phases)?;
    section.check_all_taken().map(|()| mixture)
}

fn read_numbers(mut value: Value) -> Result<ByStream> {
    // A stream's number is a name like any other.
    if let Value::Mapping(named) = &mut value {
        let entries = std::mem::take(named).into_iter();
        *named = entries
            .map(|(name, number)| (as_text(&name).map_or(name, Value::String), number))
            .collect();
    }
    serde_norway::from_value(value).map_err(|cause| invalid!("it must be {cause}"))
}
