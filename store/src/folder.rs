//! A folder on a mounted file system.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Backend, Cancel, Download, Error, Result, StagedFile, sync_folder};

pub(crate) struct Folder(PathBuf);

impl Folder {
    /// The path is made absolute, so that it survives a change of working directory.
    pub fn new(path: &Path) -> Result<Self> {
        std::path::absolute(path).map(Self).map_err(|cause| Error::at_path(path, cause))
    }

    fn list_below(&self, prefix: &str, names: &mut Vec<String>, cancel: &Cancel) -> Result<()> {
        cancel.check()?;
        let folder = self.0.join(prefix);
        let at_folder = |cause| Error::at_path(&folder, cause);
        let entries = match fs::read_dir(&folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries.map_err(at_folder)?,
        };
        for entry in entries {
            let entry = entry.map_err(at_folder)?;
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            match entry.file_type().map_err(at_folder)?.is_dir() {
                true => self.list_below(&format!("{name}/"), names, cancel)?,
                false => names.push(name),
            }
        }
        Ok(())
    }
}

impl Backend for Folder {
    fn get(&self, name: &str, _: Option<u64>, _: &Cancel) -> Result<Download> {
        let path = self.0.join(name);
        let file = File::open(&path).map_err(|cause| Error::at_path(&path, cause))?;
        let version = file.metadata().ok().map(|stat| {
            format!("{}-{}-{}.{}", stat.ino(), stat.len(), stat.mtime(), stat.mtime_nsec())
        });
        Ok(Download { body: Box::new(BufReader::with_capacity(1 << 18, file)), version })
    }

    fn version(&self, name: &str, cancel: &Cancel) -> Result<Option<String>> {
        self.get(name, None, cancel).map(|download| download.version)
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
        let mut names = Vec::new();
        self.list_below("", &mut names, cancel).map(|()| names)
    }
}
