//! The file of bad records, each on a line of JSON with its place and its fault.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use mds_sources::is_reject;

use crate::{Error, Result};

/// It is made when the first record is rejected.
pub struct Rejects {
    path: PathBuf,
    file: Option<File>,
    pub bytes: u64,
}

impl Rejects {
    /// Keeps the first `bytes` of an earlier run's file, or with `None` all of it.
    pub fn open(path: &Path, bytes: Option<u64>) -> Result<Self> {
        let at_path = |cause| mds_store::Error::at_path(path, cause);
        let found = path.metadata().ok().filter(|stat| stat.is_file()).map_or(0, |stat| stat.len());
        if found > 0 {
            let mut first = Vec::new();
            let read =
                File::open(path).and_then(|it| BufReader::new(it).read_until(b'\n', &mut first));
            read.map_err(at_path)?;
            if !is_reject(&first) {
                return Err(Error::Input(format!(
                    "{} holds something else than rejects: pass another --rejects",
                    path.display()
                )));
            }
        }
        match bytes.filter(|&bytes| bytes < found) {
            Some(0) => fs::remove_file(path).map_err(at_path)?,
            Some(bytes) => File::options()
                .write(true)
                .open(path)
                .and_then(|file| file.set_len(bytes))
                .map_err(at_path)?,
            None => {}
        }
        Ok(Self {
            path: path.into(),
            file: None,
            bytes: bytes.map_or(found, |kept| kept.min(found)),
        })
    }

    pub fn add(&mut self, lines: &[u8]) -> Result<()> {
        let mut write = || {
            if self.file.is_none() {
                self.path.parent().map(fs::create_dir_all).transpose()?;
                self.file = Some(File::options().create(true).append(true).open(&self.path)?);
            }
            self.file.iter().try_for_each(|mut file| file.write_all(lines))
        };
        write().map_err(|cause| mds_store::Error::at_path(&self.path, cause))?;
        self.bytes += lines.len() as u64;
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        match self.file.as_ref().map(File::sync_data) {
            // A pipe or a terminal has no such operation.
            Some(Err(cause)) if cause.kind() != io::ErrorKind::InvalidInput => {
                Err(mds_store::Error::at_path(&self.path, cause).into())
            }
            _ => Ok(()),
        }
    }
}
