//! A store that Rust can't talk to, served by a `Hook` in Python.

use std::fs::File;
use std::io::BufReader;
use std::os::fd::FromRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use mds_store::{Attempts, Backend, Cancel, Download, Location, Observer};
use pyo3::prelude::*;

use crate::callback::Callback;

pub struct Hooked {
    pub hook: Callback,
    pub location: Location,
    pub retries: u32,
}

impl Hooked {
    /// The first argument, if there is one, is a file's name.
    fn call<T: Send + 'static>(
        &self,
        method: &str,
        arguments: &[Option<&str>],
        cancel: &Cancel,
        read: fn(Bound<'_, PyAny>) -> PyResult<T>,
    ) -> mds_store::Result<T> {
        let place = self.location.join(arguments.first().copied().flatten().unwrap_or_default());
        let attempt = || self.hook.call((method, arguments), place.to_string(), cancel, read);
        Attempts::new(self.retries).run(cancel, attempt)
    }

    fn get_once(&self, name: &str, cancel: &Cancel) -> mds_store::Result<Download> {
        let place = self.location.join(name).to_string();
        let file = self.hook.call(("get", &[Some(name)]), place, cancel, |descriptor| {
            // SAFETY: `Hook.get` has just opened this descriptor, and keeps no copy of it.
            #[allow(unsafe_code)]
            Ok(unsafe { File::from_raw_fd(descriptor.extract()?) })
        })?;
        Ok(Download { body: Box::new(BufReader::with_capacity(1 << 18, file)), version: None })
    }
}

impl Backend for Hooked {
    fn get(&self, name: &str, _: Option<u64>, cancel: &Cancel) -> mds_store::Result<Download> {
        Attempts::new(self.retries).run(cancel, || self.get_once(name, cancel))
    }

    /// A hook answers only once it has the whole file.
    fn get_observed(
        &self,
        name: &str,
        _: Option<u64>,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> mds_store::Result<Download> {
        let mut is_first = true;
        Attempts::new(self.retries).run(cancel, || {
            if !std::mem::take(&mut is_first) {
                observer.retried();
            }
            let (began, download) = (Instant::now(), self.get_once(name, cancel));
            observer.requested(began.elapsed());
            download
        })
    }

    fn put(&self, name: &str, file: &Path, cancel: &Cancel) -> mds_store::Result<()> {
        self.call("put", &[Some(name), Some(&file.to_string_lossy())], cancel, |_| Ok(()))
    }

    fn delete(&self, name: &str, cancel: &Cancel) -> mds_store::Result<()> {
        self.call("delete", &[Some(name)], cancel, |_| Ok(()))
    }

    fn list(&self, cancel: &Cancel) -> mds_store::Result<Vec<String>> {
        self.call("names", &[], cancel, |names| names.extract())
    }

    fn check_writable(&self, cancel: &Cancel) -> mds_store::Result<()> {
        self.call("check", &[], cancel, |_| Ok(()))
    }
}
