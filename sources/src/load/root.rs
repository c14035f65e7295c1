//! The folder that a manifest's paths count from, and may not leave.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Absolute, and without symbolic links.
pub struct Root(PathBuf);

impl Root {
    pub fn new(folder: &Path) -> Result<Self> {
        // The parent of a bare file name is empty.
        let real = Path::new(".").join(folder).canonicalize().ok().filter(|real| real.is_dir());
        real.map(Self).ok_or_else(|| {
            let shown = mds_store::Location::new(folder.to_string_lossy());
            Error::Input(format!("the root {shown} is no folder on this machine"))
        })
    }

    /// Manifests from Windows have backslashes.
    fn join(&self, name: &str) -> PathBuf {
        self.0.join(name.replace('\\', "/"))
    }

    /// Whether there is such a file, within the root or not.
    pub fn finds(&self, name: &str) -> bool {
        self.join(name).is_file()
    }

    /// A file's first `most` bytes. Its size is taken from `room`. An error is a clause about the file.
    pub fn read(&self, name: &str, most: usize, room: &mut u64) -> Result<Vec<u8>, String> {
        let root = self.0.display();
        let unreadable = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound if name.contains("://") => {
                "which is a URL, but --load reads only files on this machine".into()
            }
            io::ErrorKind::NotFound => {
                format!("which is missing. Paths count from {root}, and --root sets that folder")
            }
            _ => format!("which can't be read: {cause}"),
        };
        let path = self.join(name).canonicalize().map_err(unreadable)?;
        if !path.starts_with(&self.0) {
            return Err(format!(
                "which leads outside the root, {root}. To allow that, give a --root that holds the file"
            ));
        }
        // Looked at first, since opening a pipe would wait for ever.
        let found = path.metadata().map_err(unreadable)?;
        if !found.is_file() {
            return Err("which is not a regular file".into());
        }
        let too_large = "which makes the record longer than 256 MiB, the limit";
        *room = room.checked_sub(found.len()).ok_or(too_large)?;
        let len = found.len().min(most as u64);
        let mut bytes = Vec::with_capacity(len as usize);
        File::open(&path)
            .and_then(|file| file.take(len).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        Ok(bytes)
    }
}
