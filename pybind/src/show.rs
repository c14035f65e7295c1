//! `Batches.show`.

use std::sync::Arc;

use mds_reader::show::ShowOptions;
use mds_reader::transform::{Cell, Named};
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::job::Job;
use crate::position::Position;
use crate::record::RankRecord;
use crate::transforms::Tokenizer;
use crate::{batch_options, blocking, cells};

/// A page of one step of the run that has come to `position`.
#[pyfunction]
pub fn show_step(
    dataset: &Dataset,
    job: &Job,
    record: &RankRecord,
    position: &Position,
    options: &Bound<'_, PyAny>,
    shown: &Bound<'_, PyAny>,
) -> Result<String> {
    let (wanted, given) = (batch_options::read(&Arguments(options))?, Arguments(shown));
    let viewable: Py<PyAny> = given.get("viewable")?;
    let mut show = ShowOptions::default().samples(given.get("samples")?);
    show.rank = Some(given.get::<Option<u64>>("rank")?.unwrap_or(job.0.world().rank()));
    show.warning = given.get("warning")?;
    show.tokenizer = given.get::<Option<Py<Tokenizer>>>("tokenizer")?.map(|it| it.get().0.clone());
    show.objects = Some(Arc::new(move |name, cell| {
        Python::attach(|py| {
            view(viewable.bind(py), name, cell).unwrap_or_else(|cause| {
                let cause = format!("<it can't be shown: {}>", PyErr::from(cause));
                vec![(name.into(), Cell::Text(cause))]
            })
        })
    }));
    let at = (0, given.get("step")?);
    blocking::call(options.py(), || {
        dataset.dataset.show_step(&job.0, &record.0.reached_at(&position.0)?, at, &wanted, &show)
    })
}

fn view(viewable: &Bound<'_, PyAny>, name: &str, cell: &Cell<'_>) -> Result<Named<'static>> {
    let value = cells::to_python(viewable.py(), cell)?;
    let named: Vec<(String, Bound<'_, PyAny>)> = viewable.call1((name, value))?.extract()?;
    named.into_iter().map(|(name, value)| Ok((name, cells::from_python(value)?))).collect()
}
