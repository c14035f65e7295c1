//! The arguments of `batches`, as Rust takes them.

use std::collections::BTreeMap;

use mds_format::{DType, Scalar};
use mds_reader::transform::{ArrayType, Pack, Transforms};
use mds_reader::{BatchOptions, Bucket, Padding, Ragged};
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::error::Result;
use crate::transforms::Transform;

pub fn read(given: &Arguments<'_, '_>) -> Result<BatchOptions> {
    let mut options = BatchOptions::default();
    options.columns = given.get("columns")?;
    options.listed_encodings = given.get("listed_encodings")?;
    options.drop_last = given.flag("drop_last")?;
    options.prefetch = given.get("prefetch")?;
    options.threads = given.get("threads")?;
    options.on_error = given.choice("on_error")?;
    let bucket: Option<Bound<'_, PyAny>> = given.get("bucket")?;
    options.bucket = bucket.map(|fields| read_bucket(&Arguments(&fields))).transpose()?;
    options.filter = given.get("where")?;
    options.steps = given.get("steps")?;
    options.count = given.get("count")?;
    options.epoch_steps = given.get("epoch_steps")?;
    let pack: Option<Bound<'_, PyAny>> = given.get("pack")?;
    options.pack = pack.map(|fields| read_pack(&Arguments(&fields))).transpose()?;
    options.transforms = of_chains(given.get("transforms")?);
    let of_streams: Vec<Chains> = given.get("stream_transforms")?;
    options.stream_transforms = of_streams.into_iter().map(of_chains).collect();
    if let Some(Transform(source)) = given.get("source")? {
        options.transforms.set_source(source);
    }
    options.collate = !given.flag("collate_fn")?;
    options.timeout = given.flag("timeout")?.then(|| given.seconds("timeout")).transpose()?;
    options.pinned_buffers = given.get("pinned_buffers")?;
    for (name, dtype) in given.get::<BTreeMap<String, String>>("dtypes")? {
        if dtype == "bfloat16" {
            options.casts.insert(name, ArrayType::BFloat16);
        } else {
            options.casts.insert(name, dtype.parse::<DType>()?);
        }
    }
    for name in given.get::<Vec<String>>("flat")? {
        options.ragged.insert(name.clone(), Ragged::Flat { offsets: format!("{name}_offsets") });
    }
    for (name, fields) in given.get::<BTreeMap<String, Bound<'_, PyAny>>>("pad")? {
        let given = Arguments(&fields);
        let mut padding = Padding::default();
        padding.value =
            given.get("value").map(Scalar::I64).or_else(|_| given.get("value").map(Scalar::F64))?;
        padding.max_length = given.get("max_length")?;
        padding.multiple_of = given.get("multiple_of")?;
        padding.mask = given.get("mask")?;
        padding.is_left = given.get::<String>("side")? == "left";
        options.ragged.insert(name, Ragged::Pad(padding));
    }
    Ok(options)
}

type Chains = Vec<(Vec<String>, Vec<Transform>)>;

fn of_chains(chains: Chains) -> Transforms {
    let mut transforms = Transforms::default();
    for (columns, chain) in chains {
        transforms.add(columns, chain.into_iter().map(|transform| transform.0));
    }
    transforms
}

fn read_bucket(given: &Arguments<'_, '_>) -> Result<Bucket> {
    let mut bucket = Bucket::from(given.get::<usize>("window")?);
    bucket.by = given.get("by")?;
    bucket.budget = given.get("budget")?;
    Ok(bucket)
}

fn read_pack(given: &Arguments<'_, '_>) -> Result<Pack> {
    let mut pack = Pack::new(given.get("length")?);
    pack.column = given.get("column")?;
    let is_set = |name| given.get::<Option<String>>(name).map(|value| value.is_some());
    pack.method = is_set("method")?.then(|| given.choice("method")).transpose()?;
    pack.overlong = is_set("overlong")?.then(|| given.choice("overlong")).transpose()?;
    pack.layout = is_set("layout")?.then(|| given.choice("layout")).transpose()?;
    pack.per_token = given.get("per_token")?;
    pack.multiple_of = given.get("multiple_of")?;
    pack.max_pieces = given.get("max_pieces")?;
    pack.lanes = given.get("lanes")?;
    pack.pad = given.get("pad")?;
    Ok(pack)
}

/// How many threads transform unless `threads` is set.
#[pyfunction]
pub fn share_of_cores(ranks_on_node: u64) -> usize {
    mds_reader::internal::share_of_cores(ranks_on_node)
}
