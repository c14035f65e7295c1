//! A store that Rust can't talk to, served by a `Hook` in Python.

use std::fs::File;
use std::io::BufReader;
use std::os::fd::FromRawFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use mds_store::{Attempts, Backend, Cancel, Download, Extent, Location, Observer, Revision};
use pyo3::prelude::*;

use crate::callback::Callback;

/// How often a hook is asked how far its download has come.
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

pub struct Hooked {
    pub hook: Arc<Callback>,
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

    fn download(
        &self,
        name: &str,
        start: Option<&str>,
        cancel: &Cancel,
    ) -> mds_store::Result<Download> {
        let place = self.location.join(name).to_string();
        let call = ("fetch", &[Some(name), start][..]);
        let (file, revision) = self.hook.call(call, place, cancel, |answer| {
            let (descriptor, revision) = answer.extract()?;
            // SAFETY: the hook has just opened this descriptor, and keeps no copy of it.
            #[allow(unsafe_code)]
            let file = unsafe { File::from_raw_fd(descriptor) };
            Ok((file, read_revision(revision)?))
        })?;
        let body = Box::new(BufReader::with_capacity(1 << 18, file));
        Ok(Download { body, revision })
    }

    /// A hook answers only once it has the whole file. So whoever waits with the result of this
    /// also asks it now and then whether that has grown, and tells `observer`.
    fn watching(&self, name: &str, observer: Arc<dyn Observer>, cancel: &Cancel) -> Cancel {
        let hook = self.hook.clone();
        let name = name.to_owned();
        let cancel = cancel.clone();
        let last_look = Mutex::new((Instant::now(), 0));
        Cancel::with_check(move || {
            let (asked_at, bytes) = &mut *last_look.lock().unwrap_or_else(PoisonError::into_inner);
            if asked_at.elapsed() > PROGRESS_EVERY {
                let call = ("bytes_so_far", &[Some(name.as_str())][..]);
                let now: u64 = hook.call(call, name.clone(), &cancel, |bytes| bytes.extract())?;
                if now != *bytes {
                    observer.progressed();
                }
                *asked_at = Instant::now();
                *bytes = now;
            }
            cancel.check()
        })
    }
}

/// From a `Revision` of Python's.
fn read_revision(revision: Bound<'_, PyAny>) -> PyResult<Revision> {
    let (size, version, seconds): (_, _, Option<f64>) = revision.extract()?;
    let since_1970 = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let modified = since_1970.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
    Ok(Revision::new(size, version, modified))
}

impl Backend for Hooked {
    fn fetch(
        &self,
        name: &str,
        extent: Extent,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> mds_store::Result<Download> {
        let start = match extent {
            Extent::Start(bytes) => Some(bytes.to_string()),
            _ => None,
        };
        let watching = self.watching(name, observer.clone(), cancel);
        let mut is_first = true;
        Attempts::new(self.retries).run(cancel, || {
            if !std::mem::take(&mut is_first) {
                observer.retried();
            }
            let began = Instant::now();
            let fetched = self.download(name, start.as_deref(), &watching);
            observer.requested(began.elapsed());
            fetched
        })
    }

    fn revision(&self, name: &str, cancel: &Cancel) -> mds_store::Result<Revision> {
        self.call("revision", &[Some(name)], cancel, read_revision)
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
