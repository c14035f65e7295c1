//! A corpus that is read in place, as a remote whose shards are converted when they are fetched.

mod home;

use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use mds_format::{ABOUT_NAME, INDEX_NAME};
use mds_sources::in_place::{Converter, InPlace, Making, Memo, Wanted, read_only};
use mds_store::{Backend, Cancel, Download, ErrorKind, Extent, Observer, Revision, Store};

use self::home::{Freshness, Home};
use super::folder::Holds;
use super::stream::Stream;
use crate::Result;
use crate::error::invalid;
use crate::key::Key;

pub(crate) struct Converting {
    converter: OnceLock<Opened>,
    /// Missing for a tool, whose converter is there from the start.
    home: Option<Home>,
}

struct Opened {
    converter: Converter,
    index_version: String,
}

impl From<Converter> for Opened {
    fn from(converter: Converter) -> Self {
        let names = Vec::from_iter(converter.index().shards.iter().map(|entry| &entry.raw_data));
        Self { index_version: Key::of(names).to_string(), converter }
    }
}

impl Converting {
    pub fn without_cache(source: &InPlace, converter: Converter) -> Store {
        let converter = OnceLock::from(Opened::from(converter));
        Store::with_backend(source.location().as_str(), Self { converter, home: None })
    }

    /// Gives a stream that is read in place its remote, and its folder. Tells what that holds.
    pub(super) fn set_up(stream: &mut Stream, wanted: Wanted, cancel: &Cancel) -> Result<Holds> {
        let Some(source) = stream.in_place.clone() else { return Ok(Holds::Copies) };
        if stream.remote.is_some() || stream.index.is_some() || stream.validate_hash.is_some() {
            return Err(invalid!(
                "{} is read in place, so it has no other `remote`, no shards of your own, and no hashes for `validate_hash`",
                source.location()
            ));
        }
        let (home, holds) = Home::open(source.clone(), wanted, stream, cancel)?;
        stream.local = home.local().into();
        let backend = Self { converter: OnceLock::new(), home: Some(home) };
        stream.remote = Some(Store::with_backend(source.location().as_str(), backend));
        Ok(holds)
    }

    /// No lock is held meanwhile, since a fork may come at any time.
    fn opened(&self, freshness: Freshness, cancel: &Cancel) -> mds_store::Result<&Opened> {
        match (self.converter.get(), &self.home) {
            (None, Some(home)) => {
                let opened = home.load(freshness, cancel).map_err(as_store_error)?.into();
                Ok(self.converter.get_or_init(|| opened))
            }
            _ => Ok(self.converter.wait()),
        }
    }

    /// A saved index spares the opening a listing, which one process makes up for here.
    fn look_for_added_files(&self, converter: &Converter, cancel: &Cancel) {
        if !converter.has_seen_files()
            && self.home.as_ref().is_some_and(Home::is_first_to_list)
            && let Err(error) = converter.look_for_added_files(cancel)
        {
            log::info!("files that were added since `mds index` can't be looked for: {error}");
        }
    }
}

/// Names tell the content, so times have nothing to add, and all files count as old.
fn revision_of(version: Option<&str>) -> Revision {
    Revision::new(None, version.map(String::from), Some(SystemTime::UNIX_EPOCH))
}

/// A shard without a version is taken from no peer and no shared cache, whose copy may be stale.
fn version_of<'a>(converter: &Converter, shard: &'a str) -> Option<&'a str> {
    converter.is_versioned(shard).then_some(shard)
}

fn as_store_error(error: mds_sources::Error) -> mds_store::Error {
    match crate::Error::from(error) {
        crate::Error::Store(error) => error,
        other => mds_store::Error::new(ErrorKind::Invalid, other),
    }
}

impl Backend for Converting {
    fn fetch(
        &self,
        name: &str,
        _: Extent,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> mds_store::Result<Download> {
        // A worker never asks for the index, and goes by what its parent found.
        let freshness = if name == INDEX_NAME { Freshness::AsItIsNow } else { Freshness::AsKept };
        let Opened { converter, index_version } = self.opened(freshness, cancel)?;
        let (body, version) = match name {
            INDEX_NAME => {
                (Box::new(Cursor::new(converter.index().to_json())) as _, Some(&**index_version))
            }
            ABOUT_NAME => {
                (Box::new(Cursor::new(converter.about().to_json())) as _, Some(&**index_version))
            }
            _ => {
                self.look_for_added_files(converter, cancel);
                let memo = self.home.as_ref().map_or(&() as &dyn Memo, |home| home);
                let scratch: PathBuf =
                    self.home.as_ref().map_or_else(std::env::temp_dir, Home::scratch);
                let making = Making { memo, observer, scratch: &scratch, cancel };
                (
                    converter.shard(name, &making).map_err(as_store_error)?,
                    version_of(converter, name),
                )
            }
        };
        Ok(Download { body, revision: revision_of(version) })
    }

    fn revision(&self, name: &str, cancel: &Cancel) -> mds_store::Result<Revision> {
        let Opened { converter, index_version } = self.opened(Freshness::AsKept, cancel)?;
        if name == INDEX_NAME {
            return Ok(revision_of(Some(index_version)));
        }
        self.look_for_added_files(converter, cancel);
        let looked = if converter.has_seen_files() {
            converter.check_name(name)
        } else {
            converter.look_at(name, cancel)
        };
        looked.map(|()| revision_of(version_of(converter, name))).map_err(as_store_error)
    }

    fn version(&self, name: &str, cancel: &Cancel) -> mds_store::Result<Option<String>> {
        let Opened { converter, .. } = self.opened(Freshness::AsKept, cancel)?;
        converter.look_at(name, cancel).map_err(as_store_error)?;
        Ok(version_of(converter, name).map(String::from))
    }

    fn put(&self, _: &str, _: &Path, _: &Cancel) -> mds_store::Result<()> {
        read_only()
    }

    fn delete(&self, _: &str, _: &Cancel) -> mds_store::Result<()> {
        read_only()
    }

    fn list(&self, _: &Cancel) -> mds_store::Result<Vec<String>> {
        read_only()
    }
}
