//! The temporary folder in which shards wait for their upload.
//!
//! A locked marker lies beside it while its writer lives. If that is killed, the next writer on
//! the machine finds the marker unlocked, and removes both.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use mds_store::fork::ForkLocal;

const PREFIX: &str = "mds-upload-";
const MARKER_EXTENSION: &str = "lock";

pub(crate) struct UploadFolder {
    pub path: PathBuf,
    /// Locked. A forked child leaves it and the folder alone.
    marker: ForkLocal<File>,
}

impl UploadFolder {
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        sweep(parent);
        let suffix = format!(".{MARKER_EXTENSION}");
        let named = tempfile::Builder::new().prefix(PREFIX).suffix(&suffix).tempfile_in(parent)?;
        let (mut marker, marker_path) = named.keep()?;
        // A marker that names no machine is never swept, which suits one that can't be locked.
        if marker.try_lock().is_ok() {
            marker.write_all(&machine_name()?)?;
        }
        let path = marker_path.with_extension("");
        fs::DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Self { path, marker: ForkLocal::new(marker) })
    }

    /// Leaves the folder to the user for good.
    pub fn keep(self) -> PathBuf {
        let path = self.path.clone();
        let _ = fs::remove_file(path.with_extension(MARKER_EXTENSION));
        path
    }
}

impl Drop for UploadFolder {
    /// Shards whose upload failed stay, since they are the only copy.
    fn drop(&mut self) {
        if !self.marker.is_inherited()
            && fs::remove_file(self.path.with_extension(MARKER_EXTENSION)).is_ok()
        {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// Machines that share a folder may not see each other's locks.
fn machine_name() -> io::Result<Vec<u8>> {
    Ok(nix::unistd::gethostname()?.into_encoded_bytes())
}

fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let marker = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && marker.extension().is_some_and(|extension| extension == MARKER_EXTENSION)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && is_abandoned(&marker).unwrap_or(false)
        {
            let _ = fs::remove_dir_all(marker.with_extension(""));
            let _ = fs::remove_file(marker);
        }
    }
}

fn is_abandoned(marker: &Path) -> io::Result<bool> {
    let mut file = File::options().read(true).write(true).open(marker)?;
    let mut machine = Vec::new();
    file.read_to_end(&mut machine)?;
    Ok(machine == machine_name()? && file.try_lock().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_killed_writers_folder_is_swept() {
        let parent = tempfile::tempdir().unwrap();
        let leave = |name: &str, machine: &[u8]| {
            let folder = parent.path().join(format!("{PREFIX}{name}"));
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("shard"), "bytes").unwrap();
            fs::write(folder.with_extension(MARKER_EXTENSION), machine).unwrap();
            folder
        };
        let living = UploadFolder::create_in(parent.path()).unwrap();
        let kept = UploadFolder::create_in(parent.path()).unwrap().keep();
        let killed = leave("killed", &machine_name().unwrap());
        let elsewhere = leave("elsewhere", b"another machine");

        drop(UploadFolder::create_in(parent.path()).unwrap());

        assert!(living.path.exists() && kept.exists() && elsewhere.exists());
        assert!(!killed.exists() && !killed.with_extension(MARKER_EXTENSION).exists());
    }
}
