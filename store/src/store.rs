//! One face for every kind of storage.

use std::fmt;
use std::io::{BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use crate::folder::Folder;
use crate::{Cancel, Error, ErrorKind, Location, Result};

/// How to reach a store.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {}

/// A file on its way from a store.
pub struct Download {
    /// The bytes, in order. Its errors are [`Error`]s inside: see [`Error::from_io`].
    pub body: Box<dyn BufRead + Send>,
    /// Changes whenever the file does, where the store can tell.
    pub version: Option<String>,
}

/// A kind of storage. Names are paths below its folder, with `/` between their parts.
pub trait Backend: Send + Sync {
    /// Starts to fetch a file. `size` is what it is expected to have, where that is known.
    fn get(&self, name: &str, size: Option<u64>, cancel: &Cancel) -> Result<Download>;

    /// Stores a copy of `file`, which appears whole or not at all.
    fn put(&self, name: &str, file: &Path, cancel: &Cancel) -> Result<()>;

    /// Removes a file, if it is there.
    fn delete(&self, name: &str, cancel: &Cancel) -> Result<()>;

    /// The names of all files, at any depth, in any order.
    fn list(&self, cancel: &Cancel) -> Result<Vec<String>>;
}

/// A folder of files, on this machine or elsewhere. It can be used on both sides of a fork.
#[derive(Clone)]
pub struct Store {
    location: Location,
    backend: Arc<dyn Backend>,
}

impl Store {
    /// The store at a path or URL. Nothing is contacted until the first operation.
    pub fn open(url: &str, _options: &Options) -> Result<Self> {
        let location = Location::new(url);
        let Some(path) = location.as_path() else {
            return Err(Error::new(
                ErrorKind::Invalid,
                format_args!("{location}: only folders can be used"),
            ));
        };
        let backend = Arc::new(Folder::new(path)?);
        Ok(Self { location, backend })
    }

    /// Where the store is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Starts to fetch a file. With its `size`, a large one can come over several connections.
    pub fn get(&self, name: &str, size: Option<u64>, cancel: &Cancel) -> Result<Download> {
        self.backend.get(name, size, cancel)
    }

    /// Fetches a whole file into memory.
    pub fn read(&self, name: &str, cancel: &Cancel) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.get(name, None, cancel)?.body.read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(|cause| Error::from_io(self.location.join(name), cause))
    }

    /// Stores a copy of `file`, which appears whole or not at all.
    pub fn put(&self, name: &str, file: &Path, cancel: &Cancel) -> Result<()> {
        self.backend.put(name, file, cancel)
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
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location).finish()
    }
}
