//! What the processes of one user share on one node: locks, and folders of state.
//!
//! All of it can be made again, and none of it decides which sample is read. Where it can't be had,
//! or locks do nothing, work is done twice or the cache overfills, and that is all.

mod file_lock;
mod heartbeat;
mod locks;
mod memo;
mod posix;
pub(crate) mod record;

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use mds_store::fork::{ForkLocal, PerProcess};
use mds_store::{Cancel, StagedFile};

pub(crate) use self::file_lock::FileLock;
pub(crate) use self::heartbeat::Heartbeat;
pub(crate) use self::locks::Lock;
pub(crate) use self::memo::{SharedMemo, map_words, trim};
use crate::Result;
use crate::key::Key;

/// How long to wait for a lock that is only ever held briefly, before going on without it.
pub(crate) const BRIEF: Duration = Duration::from_secs(5);

/// The user's folder on this node, unless it can't be made or isn't theirs alone.
pub fn root() -> Option<&'static Path> {
    static ROOT: PerProcess<Option<PathBuf>> = PerProcess::new();
    let make = || {
        let user = nix::unistd::geteuid();
        let base = std::env::var_os("MDS_STATE_DIR").map_or_else(std::env::temp_dir, PathBuf::from);
        let root = std::path::absolute(base.join(format!("mds-streaming-{user}"))).ok()?;
        if let Err(error) = make_private(&root) {
            log::warn!("processes on this node can't share their work: {error}. Set MDS_STATE_DIR");
            return None;
        }
        Some(root)
    };
    ROOT.get_or_init(make).as_deref()
}

/// Makes a folder that only this user can enter, or closes one of theirs. In a temporary folder,
/// anyone may have taken the name first.
pub fn make_private(folder: &Path) -> mds_store::Result<()> {
    let at_folder = |cause| mds_store::Error::at_path(folder, cause);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at_folder)?;
    let stat = folder.symlink_metadata().map_err(at_folder)?;
    // Others may have put files into one that was open to their writing.
    let is_own = stat.uid() == nix::unistd::geteuid().as_raw() && stat.mode() & 0o002 == 0;
    if !(stat.is_dir() && is_own) {
        let message = format!("{} is not a private folder: remove it", folder.display());
        return Err(mds_store::Error::new(mds_store::ErrorKind::Denied, message));
    }
    if stat.mode() & 0o077 == 0 {
        return Ok(());
    }
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).map_err(at_folder)
}

/// A folder of state that lasts while any process is a member. Once none is, what it holds is
/// stale, and the next process to come by removes it.
pub(crate) struct StateFolder {
    key: Key,
    path: Option<PathBuf>,
    /// The name of a file in it, which names this process. A lock for each folder would be simpler,
    /// but the kernel searches all of them at each call, and a data set may have 100,000 streams.
    member: ForkLocal<String>,
}

const MEMBER: &str = "member-";

/// A lock that this process holds until it dies.
fn sign_of_life() -> Key {
    static HELD: PerProcess<(Key, Lock)> = PerProcess::new();
    let take = || {
        let key = Key::unique();
        (key, Lock::share(key))
    };
    HELD.get_or_init(take).0
}

fn has_members(folder: &Path) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
        let process =
            || Key::parse(entry.file_name().to_str()?.strip_prefix(MEMBER)?.split_once('-')?.0);
        process().is_some_and(Lock::is_held)
    })
}

fn remove_if_stale(folder: &Path) {
    if !has_members(folder) {
        let _ = fs::remove_dir_all(folder);
    }
}

impl StateFolder {
    pub fn join(key: Key, cancel: &Cancel) -> Result<Self> {
        // Threads queue here, so that only one of them polls for the door.
        static NEXT_SWEEP: PerProcess<Mutex<Option<Instant>>> = PerProcess::new();
        let mut next_sweep =
            NEXT_SWEEP.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        let key = Key::of((key, env!("CARGO_PKG_VERSION")));
        let _door = Lock::wait(Key::of("door"), BRIEF, cancel)?;
        let live = root().map(|root| root.join("live"));
        let path = live.as_ref().map(|live| live.join(key.to_string()));
        let member = format!("{MEMBER}{}-{}", sign_of_life(), Key::unique());
        if let Some((live, path)) = live.zip(path.as_ref()) {
            remove_if_stale(path);
            sweep(&live, &mut next_sweep);
        }
        let folder = Self { key, path, member: ForkLocal::new(member.clone()) };
        folder.mark(&member);
        Ok(folder)
    }

    /// The name of a lock that belongs to this folder.
    pub fn lock_key(&self, name: impl std::hash::Hash) -> Key {
        Key::of((self.key, name))
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.path.as_ref().map(|path| path.join(name))
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.path(name)?).ok()
    }

    /// Stores a file whole, and tells whether that worked. Nothing depends on its working.
    pub fn write(&self, name: &str, bytes: &[u8]) -> bool {
        self.path(name).is_some_and(|path| write_whole(&path, bytes))
    }

    /// Leaves a mark, and tells whether it was there before.
    pub fn mark(&self, name: &str) -> bool {
        let Some(path) = self.path(name) else { return false };
        make_folder_for(&path);
        fs::File::create_new(path)
            .is_err_and(|cause| cause.kind() == std::io::ErrorKind::AlreadyExists)
    }

    pub fn remove(&self, name: &str) {
        let _ = self.path(name).map(fs::remove_file);
    }

    /// The files in a subfolder.
    pub fn list(&self, folder: &str) -> impl Iterator<Item = fs::DirEntry> + use<> {
        self.path(folder).into_iter().flat_map(fs::read_dir).flatten().flatten()
    }
}

/// Removes the folders that have no members. That takes a look at each, so a process that opens
/// many streams spends at most a tenth of its time on it.
fn sweep(live: &Path, not_before: &mut Option<Instant>) {
    let began = Instant::now();
    if not_before.is_some_and(|time| began < time) {
        return;
    }
    for entry in fs::read_dir(live).into_iter().flatten().flatten() {
        remove_if_stale(&entry.path());
    }
    *not_before = Some(began + 10 * began.elapsed());
}

/// Something that cleans temporary files may have removed the root, which must stay private.
fn make_folder_for(path: &Path) {
    let _ =
        path.parent().map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder));
}

pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> bool {
    use std::io::Write;
    make_folder_for(path);
    StagedFile::create(path)
        .is_ok_and(|mut staged| staged.write_all(bytes).is_ok() && staged.publish().is_ok())
}

impl Drop for StateFolder {
    fn drop(&mut self) {
        let Some((member, path)) = self.member.take().zip(self.path.as_ref()) else { return };
        self.remove(&member);
        if let Some(_door) = Lock::try_take(Key::of("door")) {
            remove_if_stale(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_lasts_while_a_member_does() {
        let key = Key::unique();
        let join = || StateFolder::join(key, &Cancel::never()).unwrap();
        let (first, second) = (join(), join());
        first.mark("seen");
        second.mark(&format!("{MEMBER}{}-of-a-dead-process", Key::unique()));
        drop(first);
        assert!(join().mark("seen"));
        drop(second);
        assert!(!join().mark("seen"));
    }
}
