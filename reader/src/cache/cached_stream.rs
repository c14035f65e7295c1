//! One stream of an open data set, with its folder and its index.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mds_format::{INDEX_NAME, ShardEntry};
use mds_store::{Cancel, StagedFile};

use super::folder::Folder;
use super::index::verifier::Verifier;
use super::index::{self, IndexPin, ShardTable};
use super::stream::Stream;
use crate::Result;
use crate::error::invalid;
use crate::key::Key;

pub(super) struct CachedStream {
    pub settings: Stream,
    pub index: Arc<ShardTable>,
    pub folder: Arc<Folder>,
    pub verifier: Verifier,
    /// Whether no sample may come by range, from the remote or from a peer.
    pub needs_whole_shards: bool,
    /// Whether the remote has been seen to hold this data. Until then, the cache may be the only copy.
    is_remote_known: AtomicBool,
}

impl CachedStream {
    /// `columns` are those that are read, of this stream or with `is_joined` of some other.
    #[cfg_attr(not(feature = "in-place"), allow(unused_variables))]
    pub fn open(
        mut settings: Stream,
        columns: Option<Vec<String>>,
        is_joined: bool,
        opening_id: u64,
        cancel: &Cancel,
    ) -> Result<Self> {
        #[cfg(feature = "in-place")]
        let holds = {
            let wanted = mds_sources::in_place::Wanted { names: columns, may_lack_some: is_joined };
            super::converting::Converting::set_up(&mut settings, wanted, cancel)?
        };
        settings.remote.take_if(|remote| remote.location().is_folder(&settings.local));
        let remote = settings.remote.as_ref();
        let mut folder = Folder::open(&settings.local, remote.is_some(), cancel)?;
        #[cfg(feature = "in-place")]
        {
            folder.holds = holds;
        }
        if let Some(remote) = remote {
            folder.make_writable(Key::of(remote.location().to_string()))?;
        }
        // A hash covers a whole shard, and a program that lists its own may well open their files.
        let needs_whole_shards = settings.validate_hash.is_some() || settings.index.is_some();
        let loaded = match settings.index.take() {
            Some(index) => index::given(index, &folder)?,
            None => index::load(&folder, remote, settings.pin, cancel)?,
        };
        let index = Arc::new(loaded.index);
        if remote.is_none() && has_zips(&index) {
            let written = folder.local.join(INDEX_NAME).metadata().and_then(|stat| stat.modified());
            folder.make_writable(Key::of(written.ok()))?;
        }
        check_has_hash(&settings, &index, &folder)?;
        let folder = Arc::new(folder);
        let patience = settings.patience;
        let verifier = Verifier::new(
            folder.clone(),
            index.clone(),
            remote,
            loaded.opening,
            opening_id,
            patience,
            cancel,
        )?;
        let is_remote_known = loaded.is_remote_known.into();
        let stream =
            Self { settings, index, folder, verifier, needs_whole_shards, is_remote_known };
        stream.sweep();
        Ok(stream)
    }

    /// Clears what killed processes left behind, once for all the processes that start together.
    fn sweep(&self) {
        if self.makes_files() && !self.folder.state.mark("swept") {
            self.verifier.sweep();
            for subfolder in &self.index.summary.subfolders {
                StagedFile::sweep(&self.folder.new_path(subfolder));
            }
        }
    }

    pub fn pin(&self) -> IndexPin {
        IndexPin::new(&self.index, self.is_remote_known(), self.verifier.opener())
    }

    pub fn has_remote(&self) -> bool {
        self.settings.remote.is_some()
    }

    /// Whether any shard is fetched or decompressed.
    pub fn makes_files(&self) -> bool {
        self.has_remote() || has_zips(&self.index)
    }

    /// Whether a shard is fetched or decompressed, rather than the user's own file.
    pub fn can_make(&self, shard: usize) -> bool {
        self.has_remote() || self.index.settings_of(shard).compression.is_some()
    }

    pub fn is_remote_known(&self) -> bool {
        self.is_remote_known.load(Relaxed)
    }

    pub fn note_remote_known(&self) {
        self.is_remote_known.store(true, Relaxed);
    }

    /// The cached index's size. A stream without a remote has only the user's own.
    pub fn index_bytes(&self) -> u64 {
        let stat = self.has_remote().then(|| self.folder.new_path(INDEX_NAME).metadata());
        stat.and_then(Result::ok).map_or(0, |stat| stat.len())
    }
}

fn has_zips(index: &ShardTable) -> bool {
    index.settings.iter().any(|settings| settings.compression.is_some())
}

fn check_has_hash(settings: &Stream, index: &ShardTable, folder: &Folder) -> Result<()> {
    let is_in_all = |hash: &mds_format::HashAlgorithm| {
        index.summary.common_hashes.iter().any(|name| **name == *hash.name())
    };
    let Some(hash) = settings.validate_hash.filter(|hash| !is_in_all(hash)) else { return Ok(()) };
    let mut files = index.whole().shards.iter().map(ShardEntry::stored);
    let Some(file) = files.find(|file| file.hash(hash.name()).is_none()) else { return Ok(()) };
    let listed = Vec::from_iter(file.hashes.iter().map(|(name, _)| name));
    Err(invalid!(
        "Hash algorithm `{}` chosen for data validation does not match with those provided during dataset creation: {} has {listed:?}",
        hash.name(),
        folder.local.join(&*file.basename).display()
    ))
}
