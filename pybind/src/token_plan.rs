//! `StreamingDataset.plan`.

use mds_reader::Measure;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::job::Job;
use crate::record::RankRecord;
use crate::{batch_options, blocking};

/// A packed run's plan, as JSON and as text.
#[pyfunction]
pub fn token_plan(
    dataset: &Dataset,
    job: &Job,
    record: &RankRecord,
    options: &Bound<'_, PyAny>,
    exact: bool,
) -> Result<(String, String)> {
    let wanted = batch_options::read(&Arguments(options))?;
    let measure = if exact { Measure::All } else { Measure::Sample };
    let plan = blocking::call(options.py(), || {
        dataset.dataset.token_plan(&job.0, &record.0, &wanted, measure)
    })?;
    let json =
        serde_json::to_string(&plan).map_err(|cause| PyValueError::new_err(cause.to_string()))?;
    Ok((json, plan.to_string()))
}
