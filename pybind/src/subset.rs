//! Subsets, as Python describes them.

use mds_reader::order::{Split, Subset};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::error::Result;

/// The `subset` of a stream or a data set.
pub fn read(given: &Arguments<'_, '_>) -> Result<Option<Subset>> {
    Ok(given.get::<Option<_>>("subset")?.map(of_kind).transpose()?)
}

fn of_kind((kind, value): (String, Bound<'_, PyAny>)) -> PyResult<Subset> {
    let split = || {
        let (held_out, seed, samples, across_streams) = value.extract()?;
        let mut split = Split::new(held_out, seed);
        split.samples = samples;
        split.across_streams = across_streams;
        PyResult::Ok(split)
    };
    Ok(match &*kind {
        "range" => value.extract().map(|(start, end)| Subset::Range(start..end))?,
        "ids" => Subset::Ids(value.cast::<PyArray1<u64>>()?.to_vec()?),
        "mask" => Subset::Mask(value.cast::<PyArray1<bool>>()?.to_vec()?),
        "train" => Subset::Train(split()?),
        _ => Subset::Validation(split()?),
    })
}
