//! Stores, as Python describes them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mds_store::{Cancel, CredentialSource, Credentials, Location, Lookup, Options, Provider};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::arguments::Arguments;
use crate::blocking;
use crate::callback::Callback;
use crate::error::Result;
use crate::helpers::{CREDENTIALS, MAKE_REMOTE};
use crate::hook::Hooked;

/// Opens what a `Remote` describes.
pub fn open(remote: &Bound<'_, PyAny>) -> Result<mds_store::Store> {
    let fields = remote.getattr("__dict__")?;
    let given = Arguments(&fields);
    let url: String = given.get("url")?;
    let hook = remote.call_method0("hook")?;
    if hook.is_none() {
        return Ok(mds_store::Store::open(&url, &options_of(remote)?)?);
    }
    let hook = Arc::new(Callback::new(hook)?);
    let hooked = Hooked { hook, location: Location::new(&url), retries: given.get("retries")? };
    Ok(mds_store::Store::with_backend(&url, hooked))
}

/// How Rust itself reaches a `Remote`.
pub fn options_of(remote: &Bound<'_, PyAny>) -> Result<Options> {
    let fields = remote.getattr("__dict__")?;
    let given = Arguments(&fields);
    // One for all stores, which then share their sessions.
    static SDKS: PyOnceLock<Arc<dyn CredentialSource>> = PyOnceLock::new();
    let sdks = SDKS.get_or_try_init(remote.py(), || {
        PyResult::Ok(Arc::new(Sdks(Callback::new(CREDENTIALS.get(remote.py())?.clone())?)))
    })?;
    let mut options = Options::default();
    options.retries = given.get("retries")?;
    options.timeout = given.seconds("timeout")?;
    options.settings = remote.call_method0("settings")?.extract()?;
    options.credentials = Some(sdks.clone());
    Ok(options)
}

/// Opens the `Remote` among some arguments, unless that is `None`.
pub fn open_given(given: &Arguments<'_, '_>) -> Result<Option<mds_store::Store>> {
    given.get::<Option<Bound<'_, PyAny>>>("remote")?.as_ref().map(open).transpose()
}

/// Opens a store for the `mds` command, which so has all of the package's schemes.
pub fn open_for_command(
    url: &str,
    options: &Options,
    is_written: bool,
) -> mds_store::Result<mds_store::Store> {
    // Importing the Python clients would double the time of a short command.
    if Location::new(url).scheme().is_none() {
        return mds_store::Store::open(url, options);
    }
    Python::attach(|py| {
        let opened = || -> PyResult<_> {
            let described = (
                url,
                options.retries,
                options.timeout.as_secs_f64(),
                &options.settings,
                is_written,
            );
            Ok(open(&MAKE_REMOTE.get(py)?.call1(described)?)?)
        };
        opened().map_err(|raised| {
            mds_store::Error::new(mds_store::ErrorKind::Invalid, raised.value(py))
        })
    })
}

struct Sdks(Callback);

impl CredentialSource for Sdks {
    fn look_up(&self, provider: Provider, profile: Option<&str>) -> mds_store::Result<Lookup> {
        let name = format!("{provider:?}");
        self.0.call(("look_up", &[Some(&name), profile]), name.clone(), &Cancel::never(), |found| {
            match found.extract::<String>().as_deref() {
                Ok("no credentials") => return Ok(Lookup::Anonymous),
                Ok("no SDK") => return Ok(Lookup::Unavailable),
                _ => {}
            }
            let (key_id, secret, token, seconds) = found.extract()?;
            let valid_for = Duration::try_from_secs_f64(seconds).unwrap_or_default();
            Ok(Lookup::Found(Credentials { key_id, secret, token, valid_for }))
        })
    }
}

/// Writes a file that appears whole or not at all.
#[pyfunction]
pub fn write_whole(py: Python<'_>, path: PathBuf, data: &[u8]) -> Result<()> {
    blocking::call(py, || mds_store::StagedFile::write_durably(&path, data))
}

/// Single files, for upstream's downloader and uploader classes.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Store(mds_store::Store);

#[pymethods]
impl Store {
    #[new]
    fn new(remote: &Bound<'_, PyAny>) -> Result<Self> {
        open(remote).map(Self)
    }

    fn read(&self, py: Python<'_>, name: &str) -> Result<Vec<u8>> {
        blocking::call(py, || self.0.read(name, &blocking::on_signal()))
    }

    fn download(&self, py: Python<'_>, name: &str, local: PathBuf) -> Result<()> {
        blocking::call(py, || self.0.download(name, &local, &blocking::on_signal()))
    }

    fn upload(&self, py: Python<'_>, name: &str, local: PathBuf) -> Result<()> {
        blocking::call(py, || self.0.put(name, &local, &blocking::on_signal()))
    }

    fn delete(&self, py: Python<'_>, name: &str) -> Result<()> {
        blocking::call(py, || self.0.delete(name, &blocking::on_signal()))
    }

    fn names(&self, py: Python<'_>) -> Result<Vec<String>> {
        blocking::call(py, || self.0.list(&blocking::on_signal()))
    }

    fn check_writable(&self, py: Python<'_>) -> Result<()> {
        blocking::call(py, || self.0.check_writable(&blocking::on_signal()))
    }
}
