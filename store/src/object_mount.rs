//! Buckets that are mounted as folders, as by Mountpoint for S3. They have no links and no renames,
//! but a file appears there only once it is closed, which serves as well.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::libc;

/// The latest device that has refused to rename.
static WITHOUT_RENAME: AtomicU64 = AtomicU64::new(u64::MAX);

/// Whether a folder is known to be in such a mount.
pub fn holds(folder: &Path) -> bool {
    if folder.metadata().is_ok_and(|stat| stat.dev() == WITHOUT_RENAME.load(Relaxed)) {
        return true;
    }
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    folder.canonicalize().is_ok_and(|folder| is_in_mountpoint(&mounts, &folder))
}

/// Each line has a source and a folder, and the last one that covers a path counts.
fn is_in_mountpoint(mounts: &str, path: &Path) -> bool {
    let mut mounts = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ');
        Some((words.next()?, words.next()?.replace("\\040", " ")))
    });
    mounts
        .rfind(|(_, folder)| path.starts_with(folder))
        .is_some_and(|(source, _)| source == "mountpoint-s3")
}

/// Tells whether a rename failed because the file system has none, and remembers that.
pub fn note_if_unsupported(cause: &io::Error, folder: &Path) -> bool {
    let is_unsupported = matches!(cause.raw_os_error(), Some(libc::ENOSYS | libc::EOPNOTSUPP));
    if is_unsupported && let Ok(stat) = folder.metadata() {
        WITHOUT_RENAME.store(stat.dev(), Relaxed);
    }
    is_unsupported
}

/// Writes a file under its final name, from start to end.
pub fn copy(from: &mut File, target: &Path) -> io::Result<()> {
    from.rewind()?;
    let is_new = !target.exists();
    let mut copy = File::create(target)?;
    // Syncing completes the upload, and tells of its failure.
    let copied = io::copy(from, &mut copy).and_then(|_| copy.sync_all());
    // After a failed upload, an earlier object still stands.
    if copied.is_err() && is_new {
        let _ = fs::remove_file(target);
    }
    copied
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_counts() {
        let mounts = "/dev/a / ext4 rw 0 0\nmountpoint-s3 /my\\040s3 fuse rw 0 0\ntmpfs /my\\040s3/tmp tmpfs rw 0 0\n";
        let verdicts = ["/my s3/data", "/my s3/tmp/data", "/my s3x", "/"]
            .map(|path| is_in_mountpoint(mounts, Path::new(path)));
        assert_eq!(verdicts, [true, false, false, false]);
    }
}
