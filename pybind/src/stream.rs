//! Streams, as Python describes them.

use std::collections::HashMap;
use std::sync::Arc;

use mds_reader::Stream;
use mds_reader::in_place::InPlace;
use mds_reader::internal::IndexPin;
use mds_reader::order::Weight;
use mds_store::{ErrorKind, Location};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::arguments::Arguments;
use crate::error::Result;
use crate::storage;

/// One pattern that stands for all of these files.
#[pyfunction]
pub fn pattern_of(places: Vec<String>) -> PyResult<String> {
    mds_reader::in_place::pattern_of(&places)
        .map_err(|cause| PyValueError::new_err(cause.to_string()))
}

/// `pins` are in the order of `Dataset::pins`.
pub fn read_all(described: &Bound<'_, PyList>, pins: Vec<IndexPin>) -> Result<Vec<Stream>> {
    let streams = described.iter().map(|stream| read(&Arguments(&stream)));
    let mut streams = streams.collect::<Result<Vec<_>>>()?;
    let mut pins = pins.into_iter();
    for stream in &mut streams {
        stream.pin = pins.next();
    }
    for joined in streams.iter_mut().flat_map(|stream| &mut stream.join) {
        joined.pin = pins.next();
    }
    Ok(streams)
}

fn read(given: &Arguments<'_, '_>) -> Result<Stream> {
    let mut stream = Stream::local(given.get::<std::path::PathBuf>("local")?);
    stream.name = given.get("name")?;
    match given.get::<Option<Bound<'_, PyAny>>>("in_place")? {
        Some(fields) => {
            stream.in_place = Some(read_in_place(&Arguments(&fields), &given.get("remote")?)?)
        }
        None => stream.remote = storage::open_given(given)?,
    }
    let decompressor: Option<Bound<'_, PyAny>> = given.get("decompressor")?;
    stream.decompressor = decompressor.as_ref().map(storage::open).transpose()?;
    let weights = [
        given.get::<Option<_>>("proportion")?.map(Weight::Proportion),
        given.get::<Option<_>>("repeat")?.map(Weight::Repeat),
        given.get::<Option<_>>("choose")?.map(Weight::Choose),
    ];
    stream.weight = weights.into_iter().flatten().next().unwrap_or_default();
    stream.subset = crate::subset::read(given)?;
    stream.filter = given.get("where")?;
    let exclude: Option<numpy::PyReadonlyArray1<'_, u64>> = given.get("exclude")?;
    stream.exclude = exclude.map(|ids| ids.as_array().to_vec());
    stream.validate_hash = given.optional_choice("validate_hash")?;
    stream.keep_zip = given.flag("keep_zip")?;
    stream.refetches = given.get("download_retry")?;
    stream.patience = given.seconds("download_timeout")?;
    stream.index = given
        .get::<Option<String>>("index")?
        .map(|json| mds_format::Index::from_json(json.as_bytes()))
        .transpose()?;
    let joined: Vec<Bound<'_, PyAny>> = given.get("join")?;
    stream.join = joined.iter().map(|side| read(&Arguments(side))).collect::<Result<_>>()?;
    stream.on = given.get("on")?;
    Ok(stream)
}

fn read_in_place(given: &Arguments<'_, '_>, remote: &Bound<'_, PyAny>) -> Result<InPlace> {
    let url: String = remote.getattr("url")?.extract()?;
    let mut source = InPlace::new(&url, given.choice("format")?);
    // By way of a value, so that an error has no place in a text that the user never saw.
    source.options = serde_json::from_str(&given.get::<String>("options")?)
        .and_then(serde_json::from_value)
        .map_err(|cause| PyValueError::new_err(format!("`format_options`: {cause}")))?;
    source.index = given.get::<Option<String>>("index")?.map(Location::new);

    // URLs are opened on threads that must not wait for Python, so all that needs it is done now.
    let key = |url: &str| url.trim_end_matches('/').to_owned();
    let mut opened = HashMap::new();
    for folder in source.folders() {
        if folder.as_path().is_none() && !opened.contains_key(&key(folder.as_str())) {
            opened.insert(
                key(folder.as_str()),
                storage::open(&remote.call_method1("at", (folder.as_str(),))?)?,
            );
        }
    }
    // The Hub's commit isn't known yet.
    let options = storage::options_of(remote)?;
    let is_on_hub = source.location().scheme() == Some("hf");
    source.opener = Arc::new(move |url| match opened.get(&key(url)) {
        Some(store) => Ok(store.clone()),
        None if is_on_hub => mds_store::Store::open(url, &options),
        None => Err(mds_store::Error::new(
            ErrorKind::Invalid,
            format_args!("{} is outside the corpus", Location::new(url)),
        )),
    });
    Ok(source)
}
