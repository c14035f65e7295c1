//! Paths and URLs, so that Python reads them as Rust does.

use std::path::{Path, PathBuf};

use mds_store::Location;
use pyo3::prelude::*;

use crate::error::Result;

#[pyfunction]
pub fn scheme_of(text: &str) -> Option<String> {
    Location::new(text).scheme().map(String::from)
}

/// Whether Rust can read this kind of place by itself.
#[pyfunction]
pub fn is_native(text: &str) -> bool {
    mds_store::Store::supports(text)
}

#[pyfunction]
pub fn without_secrets(text: &str) -> String {
    Location::new(text).to_string()
}

#[pyfunction]
pub fn is_same_folder(text: &str, folder: PathBuf) -> bool {
    Location::new(text).is_folder(&folder)
}

/// The place of `name` below a URL or a path. A path becomes absolute.
#[pyfunction]
pub fn join_location(base: &str, name: &str) -> PyResult<String> {
    let joined = Location::new(base).join(name);
    Ok(match joined.scheme() {
        Some(_) => joined.as_str().into(),
        None => std::path::absolute(joined.as_str())?.display().to_string(),
    })
}

/// A file's folder and its name.
#[pyfunction]
pub fn split_location(text: &str) -> (String, String) {
    let (folder, name) = Location::new(text).split();
    (folder.as_str().into(), name)
}

/// The repository, revision and path of an `hf://` URL.
#[pyfunction]
pub fn split_hub_url(text: &str) -> Result<(String, String, String)> {
    let location = Location::new(text);
    let (repository, revision, path) = location.hub_parts()?;
    Ok((repository.into(), revision.into(), path.into()))
}

/// The user's private folder on this node.
#[pyfunction]
pub fn scratch_root() -> Option<&'static Path> {
    mds_reader::internal::node_folder()
}

/// Makes a folder that only this user can enter, or closes one of theirs.
#[pyfunction]
pub fn make_private(folder: std::path::PathBuf) -> crate::error::Result<()> {
    Ok(mds_reader::internal::make_private(&folder)?)
}
