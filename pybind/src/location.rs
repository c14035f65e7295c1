//! Paths and URLs, so that Python reads them as Rust does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mds_store::Location;
use pyo3::prelude::*;
use pyo3::types::PyString;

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

/// A path, a URL or a notice as it may be shown: without secrets, and with its control characters spelled out.
#[pyfunction]
pub fn printable(text: &Bound<'_, PyString>) -> String {
    mds_cli::printable(Location::new(text.to_string_lossy()))
}

/// The server that a URL's requests go to, given its storage options.
#[pyfunction]
pub fn server_of(text: &str, settings: BTreeMap<String, String>) -> Option<String> {
    Location::new(text).server(&settings)
}

/// Refuses a data set's storage options, if streams on several servers would take them.
#[pyfunction]
pub fn check_one_server(urls: Vec<String>, settings: BTreeMap<String, String>) -> Result<()> {
    let servers = urls.into_iter().filter_map(|url| Location::new(url).server(&settings));
    Ok(mds_store::check_one_server(
        settings.keys(),
        servers,
        "give each `Stream` its own `storage_options`",
    )?)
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
