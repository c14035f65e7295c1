//! A folder on a mounted file system.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use crate::{
    Backend, Cancel, Download, Error, Extent, Observer, Result, Revision, StagedFile, sync_folder,
};

pub(crate) struct Folder(PathBuf);

impl Folder {
    /// The path is made absolute, so that it survives a change of working directory.
    pub fn new(path: &Path) -> Result<Self> {
        std::path::absolute(path).map(Self).map_err(|cause| Error::at_path(path, cause))
    }

    fn open(&self, name: &str, range: Range<u64>) -> Result<Download> {
        let path = self.0.join(name);
        let at_path = |cause| Error::at_path(&path, cause);
        let mut file = File::open(&path).map_err(at_path)?;
        let revision = Revision::of_file(&file.metadata().map_err(at_path)?);
        // A pipe can't seek.
        if range.start > 0 {
            file.seek(SeekFrom::Start(range.start)).map_err(at_path)?;
        }
        let len = range.end - range.start;
        let body = Box::new(BufReader::with_capacity(len.min(1 << 18) as usize, file.take(len)));
        Ok(Download { body, revision })
    }

    fn list_below(
        &self,
        prefix: &str,
        names: &mut Vec<String>,
        most: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        cancel.check()?;
        let folder = self.0.join(prefix);
        let at_folder = |cause| Error::at_path(&folder, cause);
        let entries = match fs::read_dir(&folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries.map_err(at_folder)?,
        };
        for entry in entries {
            if names.len() >= most {
                break;
            }
            let entry = entry.map_err(at_folder)?;
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if entry.file_type().map_err(at_folder)?.is_dir() {
                self.list_below(&format!("{name}/"), names, most, cancel)?
            } else {
                names.push(name)
            }
        }
        Ok(())
    }
}

impl Backend for Folder {
    fn fetch(
        &self,
        name: &str,
        _: Extent,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> Result<Download> {
        self.fetch_range(name, 0..u64::MAX, observer, cancel)
    }

    fn fetch_range(
        &self,
        name: &str,
        range: Range<u64>,
        observer: Arc<dyn Observer>,
        _: &Cancel,
    ) -> Result<Download> {
        let began = Instant::now();
        let opened = self.open(name, range);
        observer.requested(began.elapsed());
        opened
    }

    fn has_ranges(&self) -> bool {
        true
    }

    /// Opening makes a network file system look again, where `stat` may answer from its cache.
    fn revision(&self, name: &str, _: &Cancel) -> Result<Revision> {
        let path = self.0.join(name);
        let stat = File::open(&path).and_then(|file| file.metadata());
        stat.map(|stat| Revision::of_file(&stat)).map_err(|cause| Error::at_path(&path, cause))
    }

    fn version(&self, name: &str, cancel: &Cancel) -> Result<Option<String>> {
        self.revision(name, cancel).map(|revision| revision.version)
    }

    fn put(&self, name: &str, file: &Path, cancel: &Cancel) -> Result<()> {
        let target = self.0.join(name);
        let mut source = File::open(file).map_err(|cause| Error::at_path(file, cause))?;
        let staged = StagedFile::create(&target)?;
        io::copy(&mut source, &mut staged.file())
            .map_err(|cause| Error::at_path(&target, cause))?;
        staged.sync()?;
        cancel.check()?;
        staged.publish()?;
        sync_folder(target.parent().unwrap_or(&self.0))
    }

    fn delete(&self, name: &str, _: &Cancel) -> Result<()> {
        let path = self.0.join(name);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::at_path(&path, cause))
            }
            _ => Ok(()),
        }
    }

    fn list(&self, cancel: &Cancel) -> Result<Vec<String>> {
        self.list_first(usize::MAX, cancel)
    }

    fn list_first(&self, count: usize, cancel: &Cancel) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.list_below("", &mut names, count, cancel).map(|()| names)
    }
}
