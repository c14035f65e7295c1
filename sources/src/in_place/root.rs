//! The folder of a corpus, whose files must still be the ones that were listed.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use mds_store::{
    Backend, Cancel, Download, ErrorKind, Extent, Location, Observer, Revision, Stat, Store,
};

use super::catalog::{FileGroup, ListedFile};
use super::source::InPlace;
use crate::Result;
use crate::input::{InputFile, InputFormat, Unit, Whereabouts};

/// Files that are a sample each are fetched side by side, so many in a row on each thread.
const FILES_IN_A_UNIT: usize = 8;

#[derive(Clone)]
pub(super) struct Root {
    /// As the user named it.
    pub location: Location,
    pub store: Store,
    /// On the Hub, where nothing changes within one.
    pub commit: Option<String>,
}

impl Root {
    /// The folder as it is now. On the Hub, it stays so.
    pub fn pin(source: &InPlace, cancel: &Cancel) -> Result<Self> {
        let unpinned = Self::at(source, None)?;
        match unpinned.store.commit(cancel)? {
            None => Ok(unpinned),
            commit => Self::at(source, commit),
        }
    }

    pub fn at(source: &InPlace, commit: Option<String>) -> Result<Self> {
        let (location, _) = source.split();
        let pinned = commit.as_deref().map(|commit| location.at_commit(commit)).transpose()?;
        Ok(Self { store: source.open(pinned.as_ref().unwrap_or(&location))?, location, commit })
    }

    pub fn name(&self) -> String {
        self.location.to_string().trim_end_matches('/').into()
    }

    /// A part's files, whose every fetch is checked, and told to `observer`.
    pub fn open(&self, part: &FileGroup, observer: Arc<dyn Observer>) -> Vec<InputFile> {
        let files = part.all_files().map(|file| (file.path.clone(), file.clone())).collect();
        let checked = Store::with_backend(
            self.location.as_str(),
            Checked { root: self.clone(), files, observer },
        );
        part.files.iter().map(|file| self.input_file(file, &checked)).collect()
    }

    /// The same, as what a thread reads.
    pub fn units(
        &self,
        part: &FileGroup,
        format: InputFormat,
        observer: Arc<dyn Observer>,
    ) -> Vec<Unit> {
        let files = self.open(part, observer);
        if !format.is_whole_file() {
            files.into_iter().map(|file| Unit::File(file, Some(format))).collect()
        } else if part.is_described() {
            let unit_of = |table: InputFile| {
                let format = table.format();
                Unit::File(table, format)
            };
            files.into_iter().map(unit_of).collect()
        } else {
            files.chunks(FILES_IN_A_UNIT).map(|files| Unit::Whole(files.into(), format)).collect()
        }
    }

    fn input_file(&self, listed: &ListedFile, store: &Store) -> InputFile {
        let ListedFile { path, size, version, companions, partition, class, is_of_split } =
            listed.clone();
        InputFile {
            whereabouts: match self.location.as_path() {
                Some(folder) => Whereabouts::Local(folder.join(&path)),
                None => Whereabouts::Stored(store.clone(), path.clone()),
            },
            name: path,
            path: None,
            stat: Stat { size, version },
            companions: companions
                .iter()
                .map(|companion| self.input_file(companion, store))
                .collect(),
            partition,
            class,
            is_of_split,
            hash: None,
        }
    }

    /// Gives what came of reading a part, unless that has changed. A change also explains a failure.
    pub fn unless_changed<T>(
        &self,
        part: &FileGroup,
        read: Result<T>,
        cancel: &Cancel,
    ) -> Result<T> {
        // A store's files were checked as they arrived, and asking one that is away would take long.
        let is_checked =
            self.location.as_path().is_none() && !matches!(read, Err(crate::Error::Input(_)));
        if !is_checked {
            part.all_files().try_for_each(|file| self.look_at(file, cancel))?;
        }
        read
    }

    /// Fails if a file is gone, or has changed.
    pub fn look_at(&self, file: &ListedFile, cancel: &Cancel) -> mds_store::Result<()> {
        self.check(file, &self.store.revision(&file.path, cancel)?)
    }

    fn check(&self, file: &ListedFile, now: &Revision) -> mds_store::Result<()> {
        // Azure quotes a version in its headers, and not in its listings. Google marks a decoded one as weak.
        let bare =
            |version: &'_ String| version.trim_start_matches("W/").trim_matches('"').to_owned();
        let versions = file.version.as_ref().map(bare).zip(now.version.as_ref().map(bare));
        let is_rewritten = self.commit.is_none() && versions.is_some_and(|(then, now)| then != now);
        if is_rewritten || file.size.zip(now.size).is_some_and(|(then, now)| then != now) {
            let message = format!(
                "{} has changed since the data set was opened or indexed, and its old and new samples must not be mixed. Open it again, after `mds index` if it has an index",
                self.location.join(&file.path)
            );
            return Err(mds_store::Error::new(ErrorKind::Invalid, message));
        }
        Ok(())
    }
}

/// Gives only the versions that were listed.
struct Checked {
    root: Root,
    files: HashMap<String, ListedFile>,
    observer: Arc<dyn Observer>,
}

impl Checked {
    fn check(&self, name: &str, fetched: Download) -> mds_store::Result<Download> {
        self.files
            .get(name)
            .map_or(Ok(()), |file| self.root.check(file, &fetched.revision))
            .map(|()| fetched)
    }
}

/// A corpus is never written to, and what is converted from it is only read.
pub fn read_only<T>() -> mds_store::Result<T> {
    Err(mds_store::Error::new(
        ErrorKind::Invalid,
        "a corpus that is read in place can only be read",
    ))
}

impl Backend for Checked {
    fn fetch(
        &self,
        name: &str,
        extent: Extent,
        _: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> mds_store::Result<Download> {
        self.check(name, self.root.store.fetch(name, extent, self.observer.clone(), cancel)?)
    }

    fn fetch_range(
        &self,
        name: &str,
        range: Range<u64>,
        _: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> mds_store::Result<Download> {
        self.check(name, self.root.store.fetch_range(name, range, self.observer.clone(), cancel)?)
    }

    fn has_ranges(&self) -> bool {
        self.root.store.has_ranges()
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
