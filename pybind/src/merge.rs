use std::path::PathBuf;

use mds_writer::merge::{self, MergeInput};
use pyo3::prelude::*;

use crate::blocking::{self, on_signal};
use crate::error::Result;
use crate::storage;

/// The index's name and the folder of each data set among the `names` in a `Remote`.
#[pyfunction]
pub fn find_parts(remote: &Bound<'_, PyAny>, names: Vec<String>) -> Result<Vec<(String, String)>> {
    let store = storage::open(remote)?;
    let parts = blocking::call(remote.py(), || merge::find_parts(&store, &names))?;
    Ok(parts.into_iter().map(|part| (part.name, part.folder)).collect())
}

/// An index of several parts' shards, and what they record of their tokens and classes.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct MergedIndex {
    index: mds_format::Index,
    about: mds_format::About,
}

#[pymethods]
impl MergedIndex {
    /// Each part is a `Remote`, its index's name there, and its folder.
    #[new]
    fn new(py: Python<'_>, parts: Vec<(Bound<'_, PyAny>, String, String)>) -> Result<Self> {
        let mut opened: Vec<MergeInput> = Vec::new();
        for (at, (remote, name, folder)) in parts.iter().enumerate() {
            // Parts of one store share its connections.
            let earlier =
                opened.last().filter(|_| parts[at - 1].0.is(remote)).map(|part| part.store.clone());
            let store = earlier.map_or_else(|| storage::open(remote), Ok)?;
            opened.push(MergeInput { store, name: name.clone(), folder: folder.clone() });
        }
        blocking::call(py, || {
            let index = merge::join(&opened, &on_signal())?;
            merge::join_abouts(&opened, &index, &on_signal()).map(|about| Self { index, about })
        })
    }

    /// With the shards that the index of `root` lists beside itself. `names` are all its files.
    fn keeping_own_shards(&self, root: &Bound<'_, PyAny>, names: Vec<String>) -> Result<Self> {
        let store = storage::open(root)?;
        let keep = || merge::keep_own_shards(self.index.clone(), &store, &names, &on_signal());
        blocking::call(root.py(), keep).map(|index| Self { index, about: self.about.clone() })
    }

    fn check_may_replace(&self, root: &Bound<'_, PyAny>) -> Result<()> {
        let store = storage::open(root)?;
        blocking::call(root.py(), || merge::check_may_replace(&self.index, &store, &on_signal()))
    }

    fn publish(&self, remote: &Bound<'_, PyAny>) -> Result<()> {
        let store = storage::open(remote)?;
        blocking::call(remote.py(), || {
            merge::publish_about(&self.about, &store, &on_signal())?;
            merge::publish(&self.index, &store, &on_signal())
        })
    }

    fn remove_copies(&self, local: PathBuf, remote: &Bound<'_, PyAny>) -> Result<()> {
        let store = storage::open(remote)?;
        let remove = || merge::remove_copies(&self.index, &local, &store, &on_signal());
        blocking::call(remote.py(), remove)
    }
}
