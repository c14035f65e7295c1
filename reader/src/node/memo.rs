//! Sharing the costly parts of an order: one process builds each, and the others map it.
//!
//! A result is named after everything that it depends on, so it can be missing but never stale.

use std::fs::{self, File};
use std::ops::Deref;
use std::time::Duration;

use mds_store::Cancel;
use memmap2::Mmap;

use super::{Lock, StateFolder};
use crate::Result;
use crate::key::Key;
use crate::order::memo::{Lifetime, Memo, SharedWords};

pub(crate) struct SharedMemo(pub StateFolder);

/// Each kind of result may take this much disk. Beyond it the oldest go, bar the latest few.
const MAX_BYTES: u64 = 256 << 20;
const ALWAYS_KEPT: usize = 4;

impl Memo for SharedMemo {
    fn recall(
        &self,
        key: Key,
        lifetime: Lifetime,
        work: u64,
        cancel: &Cancel,
        build: &dyn Fn() -> Result<Vec<u64>>,
    ) -> Result<SharedWords> {
        let (folder, least_work) = match lifetime {
            Lifetime::Window => ("windows", 1 << 16),
            Lifetime::Epoch => ("passes", 1 << 20),
        };
        if work < least_work {
            return Ok(Box::new(build()?));
        }
        let name = format!("{folder}/{key}");
        let exists = || self.0.path(&name).is_some_and(|path| path.exists());
        let patience = Duration::from_secs(30) + Duration::from_nanos(work.saturating_mul(100));
        let _lock = Lock::wait_unless(self.0.lock_key(key), patience, cancel, exists)?;
        if let Some(words) = map_words(&self.0, &name) {
            return Ok(words);
        }
        let words = build()?;
        trim(self.0.list(folder));
        let is_shared = self.0.write(&name, bytemuck::cast_slice(&words));
        Ok(is_shared.then(|| map_words(&self.0, &name)).flatten().unwrap_or(Box::new(words)))
    }
}

/// Removes the oldest of some results. A process that has one mapped is not disturbed, and a late one
/// builds it again.
pub(crate) fn trim(results: impl Iterator<Item = fs::DirEntry>) {
    let described = results.filter_map(|entry| {
        let stat = entry.metadata().ok()?;
        Some((stat.modified().ok()?, stat.len(), entry.path()))
    });
    let mut files: Vec<_> = described.collect();
    files.sort_by(|a, b| b.cmp(a));
    let mut total = 0;
    for (newer, (_, bytes, path)) in files.into_iter().enumerate() {
        total += bytes.next_multiple_of(4096);
        if total > MAX_BYTES && newer >= ALWAYS_KEPT {
            let _ = fs::remove_file(path);
        }
    }
}

/// Maps a file of words that [`StateFolder::write`] stored.
pub(crate) fn map_words(state: &StateFolder, name: &str) -> Option<SharedWords> {
    struct Mapped(Mmap);
    impl Deref for Mapped {
        type Target = [u64];

        fn deref(&self) -> &[u64] {
            bytemuck::cast_slice(&self.0)
        }
    }
    let file = File::open(state.path(name)?).ok()?;
    // SAFETY: the file is in the user's private folder, and got its name only once it was whole.
    // Nothing writes to it or truncates it after that.
    #[allow(unsafe_code)]
    let map = unsafe { Mmap::map(&file) }.ok()?;
    (!map.is_empty() && map.len() % 8 == 0).then(|| Box::new(Mapped(map)) as SharedWords)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_result_is_built_once_and_goes_with_the_last_member() {
        let cancel = Cancel::never();
        let builds = AtomicU64::new(0);
        let join = || {
            SharedMemo(StateFolder::join(Key::of(("test", std::process::id())), &cancel).unwrap())
        };
        let recall = || {
            let build = || Ok(vec![builds.fetch_add(1, Relaxed)]);
            join().recall(Key(1), Lifetime::Epoch, u64::MAX, &cancel, &build).unwrap()[0]
        };
        let member = join();
        assert_eq!(
            std::thread::scope(|scope| [(); 8]
                .map(|()| scope.spawn(recall))
                .map(|thread| thread.join().unwrap())),
            [0; 8]
        );
        drop(member);
        assert_eq!(recall(), 1);
    }
}
