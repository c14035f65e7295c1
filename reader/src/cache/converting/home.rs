//! What a node keeps of a corpus that is read in place, so that only one process counts it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use mds_sources::in_place::{
    CONVERTER_VERSION, Catalog, Converter, Counting, InPlace, Memo, Wanted,
};
use mds_store::{Cancel, ErrorKind, StagedFile};
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::cache::folder::{Folder, Holds};
use crate::cache::stream::Stream;
use crate::error::invalid;
use crate::key::Key;
use crate::node::{self, Lock};

/// The most bytes of footers and headers that one process leaves in the node's state folder.
const MEMO_BYTES: u64 = 256 << 20;

/// Which catalog will do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    AsItIsNow,
    AsKept,
}

pub(super) struct Home {
    source: InPlace,
    wanted: Wanted,
    folder: Folder,
    /// The folder that the user named, which holds one of ours for each choice of columns and options.
    cache: Option<PathBuf>,
    patience: Duration,
    memo_bytes: AtomicU64,
}

/// For a name that must stay the same from release to release.
fn digest(value: &impl serde::Serialize) -> String {
    format!("{:016x}", xxh3_64(&serde_json::to_vec(value).unwrap_or_default()))
}

impl Home {
    pub fn open(
        source: InPlace,
        mut wanted: Wanted,
        stream: &Stream,
        cancel: &Cancel,
    ) -> Result<(Self, Holds)> {
        let (root, _) = source.split();
        let is_source = source.location().is_folder(&stream.local) || root.is_folder(&stream.local);
        let (cache, holds) = if stream.local.as_os_str().is_empty() || is_source {
            let no_room = || {
                invalid!(
                    "there is no private folder to cache {} in: give a `local` beside it, or set MDS_STATE_DIR",
                    source.location()
                )
            };
            let all = node::root().ok_or_else(no_room)?.join("converted");
            (all.join(digest(&source.location().to_string())), Holds::UnaskedConversions)
        } else {
            (stream.local.clone(), Holds::Conversions)
        };
        wanted.names.iter_mut().for_each(|names| names.sort());
        let recipe =
            digest(&(CONVERTER_VERSION, source.format.to_string(), &source.options, &wanted.names));
        let mut folder =
            Folder::open(&cache.join(format!("{}-{recipe}", source.format)), true, cancel)?;
        folder.make_writable(Key::of(source.location().to_string()))?;
        let cache = cache
            .canonicalize()
            .ok()
            .filter(|cache| !root.as_path().is_some_and(|root| root.starts_with(cache)));
        let home =
            Self { source, wanted, folder, cache, patience: stream.patience, memo_bytes: 0.into() };
        Ok((home, holds))
    }

    pub fn local(&self) -> &Path {
        &self.folder.local
    }

    pub fn scratch(&self) -> PathBuf {
        self.folder.writable.clone()
    }

    pub fn is_first_to_list(&self) -> bool {
        !self.folder.state.mark("listed")
    }

    pub fn load(&self, freshness: Freshness, cancel: &Cancel) -> mds_sources::Result<Converter> {
        let name = format!("catalog.{}.json", digest(&self.source.location().to_string()));
        let read_kept = || {
            let path = self.folder.find(&name);
            Catalog::from_json(&std::fs::read(&path).ok()?, &path.display().to_string()).ok()
        };
        if let Some(kept) = (freshness == Freshness::AsKept).then(read_kept).flatten() {
            return Converter::new(&self.source, kept, &self.wanted);
        }
        let lock = Lock::wait(self.folder.state.lock_key(&name), self.patience, cancel).map_err(
            |error| match error {
                crate::Error::Store(error) => error,
                other => mds_store::Error::new(ErrorKind::Other, other),
            },
        )?;
        let heartbeat = lock.as_ref().map(Lock::heartbeat).unwrap_or_default();
        let counting = Counting {
            memo: self,
            progress: &|_, _| heartbeat.beat(),
            cache: self.cache.clone(),
            cancel,
        };
        let kept = read_kept();
        let catalog = self.source.catalog(kept.clone(), &counting)?;
        if kept.as_ref() != Some(&catalog)
            && let Err(error) =
                StagedFile::write_durably(&self.folder.new_path(&name), &catalog.to_json())
        {
            log::warn!("each process has to count {} for itself: {error}", self.source.location());
        }
        drop(lock);
        Converter::new(&self.source, catalog, &self.wanted)
    }
}

impl Memo for Home {
    fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.folder.state.read(&format!("memo/{}", Key::of(key)))
    }

    fn put(&self, key: &str, bytes: &[u8]) {
        if self.memo_bytes.fetch_add(bytes.len() as u64, Relaxed) < MEMO_BYTES {
            self.folder.state.write(&format!("memo/{}", Key::of(key)), bytes);
        }
    }
}
