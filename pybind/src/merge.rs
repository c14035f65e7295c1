use mds_writer::merge::{self, Part};
use pyo3::prelude::*;

use crate::blocking::{self, on_signal};
use crate::error::Result;
use crate::storage;

/// The index's name and the folder of each data set among the `names` in a `Remote`.
#[pyfunction]
pub fn find_parts(remote: &Bound<'_, PyAny>, names: Vec<String>) -> Result<Vec<(String, String)>> {
    let store = storage::open(remote)?;
    let parts = blocking::call(remote.py(), || Ok::<_, PyErr>(merge::find_parts(&store, &names)))?;
    Ok(parts.into_iter().map(|part| (part.name, part.folder)).collect())
}

/// An index of several parts' shards.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct MergedIndex(mds_format::Index);

#[pymethods]
impl MergedIndex {
    /// Each part is a `Remote`, its index's name there, and its folder.
    #[new]
    fn new(py: Python<'_>, parts: Vec<(Bound<'_, PyAny>, String, String)>) -> Result<Self> {
        let mut opened: Vec<Part> = Vec::new();
        for (at, (remote, name, folder)) in parts.iter().enumerate() {
            // Parts of one store share its connections.
            let earlier =
                opened.last().filter(|_| parts[at - 1].0.is(remote)).map(|part| part.store.clone());
            let store = earlier.map_or_else(|| storage::open(remote), Ok)?;
            opened.push(Part { store, name: name.clone(), folder: folder.clone() });
        }
        blocking::call(py, || merge::join(&opened, &on_signal())).map(Self)
    }

    /// With the shards that the index of `root` lists beside itself. `names` are all its files.
    fn keeping_own_shards(&self, root: &Bound<'_, PyAny>, names: Vec<String>) -> Result<Self> {
        let store = storage::open(root)?;
        let keep = || merge::keep_own_shards(self.0.clone(), &store, &names, &on_signal());
        blocking::call(root.py(), keep).map(Self)
    }

    fn warn_of_dropped_shards(&self, root: &Bound<'_, PyAny>) -> Result<()> {
        let store = storage::open(root)?;
        blocking::call(root.py(), || {
            merge::warn_of_dropped_shards(&self.0, &store, &on_signal());
            PyResult::Ok(())
        })
    }

    fn publish(&self, remote: &Bound<'_, PyAny>) -> Result<()> {
        let store = storage::open(remote)?;
        blocking::call(remote.py(), || merge::publish(&self.0, &store, &on_signal()))
    }

    fn stored_names(&self) -> Vec<&str> {
        self.0
            .shards
            .iter()
            .flat_map(|entry| entry.parts())
            .map(|part| &*part.stored().basename)
            .collect()
    }
}
