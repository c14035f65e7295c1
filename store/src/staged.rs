//! Every file is written through here, so a file under its final name is always whole.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempPath;

use crate::{Error, Result, object_mount};

const PARTIAL_PREFIX: &str = ".mds-partial-";

/// Where locks can't tell, a partial file that hasn't grown for this long has no writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// A file that is being written. Dropping it, or the death of its process, discards it.
///
/// Where the file system allows, it has no name until it is published. Elsewhere it has a hidden
/// one, which a killed process leaves behind for [`Self::sweep`]. For a folder that can't rename, such
/// as one of Mountpoint for S3, it is written among temporary files and then copied.
#[derive(Debug)]
pub struct StagedFile {
    file: File,
    place: Place,
    target: PathBuf,
}

#[derive(Debug)]
enum Place {
    Unnamed,
    Hidden(TempPath),
    Elsewhere,
}

impl StagedFile {
    /// Starts the file that will become `target`, making its folder if need be.
    pub fn create(target: &Path) -> Result<Self> {
        let folder = folder_of(target);
        fs::create_dir_all(folder).map_err(|cause| Error::at_path(folder, cause))?;
        match unnamed::create(folder) {
            Ok(file) => Ok(Self { file, place: Place::Unnamed, target: target.to_owned() }),
            Err(_) if object_mount::holds(folder) => {
                let file = tempfile::tempfile()
                    .map_err(|cause| Error::at_path(&std::env::temp_dir(), cause))?;
                Ok(Self { file, place: Place::Elsewhere, target: target.to_owned() })
            }
            Err(_) => Self::create_named(target),
        }
    }

    fn create_named(target: &Path) -> Result<Self> {
        let named = partial_name()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder_of(target));
        let (file, name) = named.map_err(|cause| Error::at_path(target, cause))?.into_parts();
        // Tells `sweep` that the file has a living writer.
        let _ = file.try_lock_shared();
        Ok(Self { file, place: Place::Hidden(name), target: target.to_owned() })
    }

    /// Writes `bytes` to `target`, whole and synced to disk.
    pub fn write_durably(target: &Path, bytes: &[u8]) -> Result<()> {
        let mut staged = Self::create(target)?;
        staged.write_all(bytes).map_err(|cause| Error::at_path(target, cause))?;
        staged.sync()?;
        staged.publish().map(drop)
    }

    /// Waits until what was written is on disk.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|cause| Error::at_path(&self.target, cause))
    }

    /// The open file, for reading back or locking.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives the file its final name, in place of any file that has it.
    pub fn publish(self) -> Result<File> {
        let Self { mut file, place, target } = self;
        let rename = |name: TempPath| name.persist(&target).map_err(|failed| failed.error);
        let published = match place {
            Place::Elsewhere => object_mount::copy(&mut file, &target),
            Place::Hidden(name) => match name.persist(&target) {
                Err(failed)
                    if object_mount::note_if_unsupported(&failed.error, folder_of(&target)) =>
                {
                    // Such a file can be read only once it is closed.
                    drop(file);
                    file =
                        File::open(&failed.path).map_err(|cause| Error::at_path(&target, cause))?;
                    object_mount::copy(&mut file, &target)
                }
                renamed => renamed.map_err(|failed| failed.error),
            },
            Place::Unnamed => match unnamed::link(&file, &target) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => partial_name()
                    .make_in(folder_of(&target), |name| unnamed::link(&file, name))
                    .and_then(|linked| rename(linked.into_temp_path())),
                linked => linked,
            },
        };
        published.map(|()| file).map_err(|cause| Error::at_path(&target, cause))
    }

    /// Removes the partial files in `folder` whose writers are dead.
    pub fn sweep(folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PARTIAL_PREFIX.as_bytes())
                && is_litter(&entry.path()).unwrap_or(false)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn is_litter(path: &Path) -> io::Result<bool> {
    let open = || File::options().read(true).write(true).open(path);
    let is_locked = |file: &File| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
    let file = open()?;
    if file.metadata()?.len() == 0 {
        // Its writer may be about to lock it.
        std::thread::sleep(Duration::from_millis(20));
    }
    if is_locked(&file) {
        return Ok(false);
    }
    // A free lock proves nothing if a second one is granted too.
    let idle = file.metadata()?.modified()?.elapsed().unwrap_or_default();
    Ok(is_locked(&open()?) || idle > ABANDONED_AFTER)
}

impl AsFd for StagedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::Interrupted => cause,
            _ => Error::at_path(&self.target, cause).into(),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits until the names in `folder` are on disk.
pub fn sync_folder(folder: &Path) -> Result<()> {
    match File::open(folder).and_then(|opened| opened.sync_all()) {
        // Some network and FUSE file systems have no such operation.
        Err(cause)
            if matches!(cause.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) =>
        {
            Ok(())
        }
        synced => synced.map_err(|cause| Error::at_path(folder, cause)),
    }
}

fn partial_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PARTIAL_PREFIX);
    builder
}

fn folder_of(target: &Path) -> &Path {
    target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    use nix::fcntl::{AT_FDCWD, AtFlags};

    use super::*;

    pub fn create(folder: &Path) -> io::Result<File> {
        let file = File::options()
            .read(true)
            .write(true)
            .custom_flags(nix::libc::O_TMPFILE)
            .open(folder)?;
        // Without /proc the file could never be named.
        fs::symlink_metadata(proc_path(&file)).map(|_| file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(nix::unistd::linkat(
            AT_FDCWD,
            &proc_path(file),
            AT_FDCWD,
            name,
            AtFlags::AT_SYMLINK_FOLLOW,
        )?)
    }

    fn proc_path(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::*;

    pub fn create(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(folder: &Path) -> Vec<String> {
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect()
    }

    #[test]
    fn a_file_appears_whole_or_not_at_all() {
        for create in [StagedFile::create, StagedFile::create_named] {
            let folder = tempfile::tempdir().unwrap();
            let target = folder.path().join("file");
            for text in ["first", "second"] {
                let mut staged = create(&target).unwrap();
                staged.write_all(text.as_bytes()).unwrap();
                staged.publish().unwrap();
            }
            create(&target).unwrap().write_all(b"dropped").unwrap();
            assert_eq!(fs::read_to_string(&target).unwrap(), "second");
            assert_eq!(names(folder.path()), ["file"]);
        }
    }

    #[test]
    fn sweeping_spares_living_writers() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(format!("{PARTIAL_PREFIX}dead")), "litter").unwrap();
        let living = StagedFile::create_named(&folder.path().join("file")).unwrap();
        StagedFile::sweep(folder.path());
        living.publish().unwrap();
        assert_eq!(names(folder.path()), ["file"]);
    }
}
