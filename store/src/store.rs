//! One face for every kind of storage.

use std::fmt;
use std::io::{BufRead, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::folder::Folder;
use crate::{
    Cancel, Error, ErrorKind, Extent, Location, Observer, Options, Result, Revision, StagedFile,
};

/// A file on its way from a store.
pub struct Download {
    /// The bytes, in order. Its errors are [`Error`]s inside: see [`Error::from_io`].
    pub body: Box<dyn BufRead + Send>,
    /// Which writing of the file they are from.
    pub revision: Revision,
}

/// What a store can tell of a file without fetching it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stat {
    /// Its bytes.
    pub size: Option<u64>,
    /// Changes whenever the file does.
    pub version: Option<String>,
}

/// A kind of storage. Names are paths below its folder, with `/` between their parts.
pub trait Backend: Send + Sync {
    /// Starts to fetch a file, and tells which writing of it the bytes are from. `observer` hears
    /// of each request.
    fn fetch(
        &self,
        name: &str,
        extent: Extent,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> Result<Download>;

    /// Like [`Self::fetch`], for some of a file's bytes, which it must have.
    fn fetch_range(
        &self,
        name: &str,
        range: Range<u64>,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> Result<Download> {
        let mut download = self.fetch(name, Extent::Whole(None), observer, cancel)?;
        download.revision.has_ignored_range = true;
        std::io::copy(&mut (&mut download.body).take(range.start), &mut std::io::sink())
            .map_err(|cause| Error::from_io(name, cause))?;
        download.body = Box::new(download.body.take(range.end - range.start));
        Ok(download)
    }

    /// Whether a range costs less than the whole file.
    fn has_ranges(&self) -> bool {
        false
    }

    /// The commit that the folder is at, in a store that keeps its history.
    fn commit(&self, _cancel: &Cancel) -> Result<Option<String>> {
        Ok(None)
    }

    /// The names of at most so many files, if the store can tell those without listing all.
    fn list_first(&self, _count: usize, _cancel: &Cancel) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What [`Self::fetch`] would tell of a file, without its bytes.
    fn revision(&self, name: &str, cancel: &Cancel) -> Result<Revision> {
        self.stat(name, cancel).map(|stat| Revision::new(stat.size, stat.version, None))
    }

    /// What changes whenever a file that isn't empty does, at the least cost.
    fn version(&self, name: &str, cancel: &Cancel) -> Result<Option<String>> {
        self.stat(name, cancel).map(|stat| stat.version)
    }

    /// Stores a copy of `file`, which appears whole or not at all.
    fn put(&self, name: &str, file: &Path, cancel: &Cancel) -> Result<()>;

    /// Removes a file, if it is there.
    fn delete(&self, name: &str, cancel: &Cancel) -> Result<()>;

    /// The names of all files, at any depth, in any order.
    fn list(&self, cancel: &Cancel) -> Result<Vec<String>>;

    /// Like [`Self::list`], with what comes along for free.
    fn list_stats(&self, cancel: &Cancel) -> Result<Vec<(String, Stat)>> {
        Ok(self.list(cancel)?.into_iter().map(|name| (name, Stat::default())).collect())
    }

    /// Looks a file up. A store that can't tells nothing, whether the file is there or not.
    fn stat(&self, _name: &str, _cancel: &Cancel) -> Result<Stat> {
        Ok(Stat::default())
    }

    /// Whether there is no file, which may be quicker to tell than listing all.
    fn is_empty(&self, cancel: &Cancel) -> Result<bool> {
        self.list(cancel).map(|names| names.is_empty())
    }

    /// Fails if it is plain already that no file can be stored. Changes nothing.
    fn check_writable(&self, _cancel: &Cancel) -> Result<()> {
        Ok(())
    }
}

/// A folder of files, on this machine or elsewhere. It can be used on both sides of a fork.
#[derive(Clone)]
pub struct Store {
    location: Location,
    backend: Arc<dyn Backend>,
}

impl Store {
    /// The store at a path or URL. Nothing is contacted until the first operation.
    ///
    /// With the feature `cloud`, the schemes are `file`, `s3`, `gs`, `azure` and `azure-dl`, and
    /// for reading `http`, `https` and `hf`.
    pub fn open(url: &str, options: &Options) -> Result<Self> {
        let location = Location::new(url);
        let invalid = |cause| Error::new(ErrorKind::Invalid, format_args!("{location}: {cause}"));
        if let Some(path) = location.as_path() {
            location.check_not_mistyped()?;
            if !options.settings.is_empty() {
                return Err(invalid("a folder takes no storage options"));
            }
            return Ok(Self::with_backend(url, Folder::new(path)?));
        }
        #[cfg(feature = "cloud")]
        if let Some(known) = location.scheme().and_then(crate::cloud::settings_of) {
            return Ok(Self::with_backend(
                url,
                crate::cloud::Cloud::new(&location, known, options)?,
            ));
        }
        Err(invalid(if cfg!(feature = "cloud") {
            "the scheme is none of file, s3, gs, azure, azure-dl, http, https and hf; others need the Python package"
        } else {
            "this build reads only folders: turn on the feature `cloud`"
        }))
    }

    /// A folder on this machine, whatever its name looks like.
    pub fn folder(path: &Path) -> Result<Self> {
        Ok(Self::with_backend(&path.to_string_lossy(), Folder::new(path)?))
    }

    /// Whether [`Self::open`] knows this kind of path or URL.
    pub fn supports(url: &str) -> bool {
        let location = Location::new(url);
        #[cfg(feature = "cloud")]
        if location.scheme().and_then(crate::cloud::settings_of).is_some() {
            return true;
        }
        location.as_path().is_some()
    }

    /// A store of your own kind. `url` names it in messages, and tells its cache from others.
    pub fn with_backend(url: &str, backend: impl Backend + 'static) -> Self {
        Self { location: Location::new(url), backend: Arc::new(backend) }
    }

    /// Where the store is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Starts to fetch a file. With its `size`, a large one can come over several connections.
    pub fn get(&self, name: &str, size: Option<u64>, cancel: &Cancel) -> Result<Download> {
        self.fetch(name, Extent::Whole(size), Arc::new(()), cancel)
    }

    /// Like [`Self::get`], for all of a file or its start. `observer` hears of each request.
    pub fn fetch(
        &self,
        name: &str,
        extent: Extent,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> Result<Download> {
        self.backend.fetch(name, extent, observer, cancel)
    }

    /// Like [`Self::fetch`], for some of a file's bytes. The range must not be empty.
    pub fn fetch_range(
        &self,
        name: &str,
        range: Range<u64>,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> Result<Download> {
        if range.is_empty() {
            let place = self.location.join(name);
            return Err(Error::new(
                ErrorKind::Invalid,
                format_args!("{place}: the range {range:?} is empty"),
            ));
        }
        self.backend.fetch_range(name, range, observer, cancel)
    }

    /// Whether a range costs less than the whole file.
    pub fn has_ranges(&self) -> bool {
        self.backend.has_ranges()
    }

    /// The commit that the folder is at, on the Hugging Face Hub. See [`Location::at_commit`].
    pub fn commit(&self, cancel: &Cancel) -> Result<Option<String>> {
        self.backend.commit(cancel)
    }

    /// The names of at most so many files, if the store can tell those without listing all.
    pub fn list_first(&self, count: usize, cancel: &Cancel) -> Result<Vec<String>> {
        self.backend.list_first(count, cancel)
    }

    /// What [`Self::fetch`] would tell of a file, without its bytes.
    pub fn revision(&self, name: &str, cancel: &Cancel) -> Result<Revision> {
        self.backend.revision(name, cancel)
    }

    /// What changes whenever a file that isn't empty does, where the store can tell. It costs one
    /// byte at most.
    pub fn version(&self, name: &str, cancel: &Cancel) -> Result<Option<String>> {
        self.backend.version(name, cancel)
    }

    /// Fetches a whole file into memory.
    pub fn read(&self, name: &str, cancel: &Cancel) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.get(name, None, cancel)?.body.read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(|cause| Error::from_io(self.location.join(name), cause))
    }

    /// Copies a file to `target`, where it appears whole or not at all.
    pub fn download(&self, name: &str, target: &Path, cancel: &Cancel) -> Result<()> {
        let mut body = self.get(name, None, cancel)?.body;
        let mut staged = StagedFile::create(target)?;
        std::io::copy(&mut body, &mut staged)
            .map_err(|cause| Error::from_io(self.location.join(name), cause))?;
        staged.sync()?;
        staged.publish().map(drop)
    }

    /// Stores a copy of `file`, which appears whole or not at all.
    pub fn put(&self, name: &str, file: &Path, cancel: &Cancel) -> Result<()> {
        self.backend.put(name, file, cancel)
    }

    /// Stores a small file from memory.
    pub fn write(&self, name: &str, bytes: &[u8], cancel: &Cancel) -> Result<()> {
        let at_temp = |cause| Error::at_path(&std::env::temp_dir(), cause);
        let mut file = tempfile::NamedTempFile::new().map_err(at_temp)?;
        file.write_all(bytes).map_err(at_temp)?;
        self.put(name, file.path(), cancel)
    }

    /// Removes a file, if it is there.
    pub fn delete(&self, name: &str, cancel: &Cancel) -> Result<()> {
        self.backend.delete(name, cancel)
    }

    /// The names of all files, at any depth, sorted.
    pub fn list(&self, cancel: &Cancel) -> Result<Vec<String>> {
        let mut names = self.backend.list(cancel)?;
        names.sort();
        Ok(names)
    }

    /// Like [`Self::list`], with each file's size and version where the store tells them.
    pub fn list_stats(&self, cancel: &Cancel) -> Result<Vec<(String, Stat)>> {
        let mut files = self.backend.list_stats(cancel)?;
        files.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(files)
    }

    /// A file's size and version, where the store tells them.
    pub fn stat(&self, name: &str, cancel: &Cancel) -> Result<Stat> {
        self.backend.stat(name, cancel)
    }

    /// Whether there is no file.
    pub fn is_empty(&self, cancel: &Cancel) -> Result<bool> {
        self.backend.is_empty(cancel)
    }

    /// Fails if it is plain already that no file can be stored, such as for a missing bucket.
    pub fn check_writable(&self, cancel: &Cancel) -> Result<()> {
        self.backend.check_writable(cancel)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location).finish()
    }
}
