//! `Mixture` and its weights, as `mds_streaming.dataset.mixture` describes them.

use std::collections::BTreeMap;

use mds_reader::order::{ByStream, Milestone, Mixture};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::error::Result;

#[derive(FromPyObject)]
pub enum Numbers {
    All(f64),
    Named(BTreeMap<String, f64>),
    List(Vec<Option<f64>>),
}

impl From<Numbers> for ByStream {
    fn from(numbers: Numbers) -> Self {
        match numbers {
            Numbers::All(number) => Self::All(number),
            Numbers::Named(named) => Self::Named(named),
            Numbers::List(list) => Self::List(list),
        }
    }
}

pub fn read(given: &Arguments<'_, '_>) -> Result<Mixture> {
    let mut mixture = Mixture::default();
    for (key, weights) in given.get::<Vec<(String, Numbers)>>("phases")? {
        let key: Milestone = key.parse()?;
        if mixture.phases.insert(key, weights.into()).is_some() {
            let message = format!("two of the mixture's phases are at one position: {key}");
            return Err(PyValueError::new_err(message).into());
        }
    }
    mixture.ramp = given.flag("ramp")?;
    mixture.max_epochs = given.get::<Option<Numbers>>("max_epochs")?.map(Into::into);
    Ok(mixture)
}
