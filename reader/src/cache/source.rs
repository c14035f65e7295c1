//! One stream's shards on disk: opening and listing them.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mds_format::{FileInfo, HashAlgorithm, INDEX_NAME, Index, Part, ShardEntry};
use mds_store::fork::{PerProcess, Uninherited};
use mds_store::{Cancel, StagedFile};

use super::folder::Folder;
use super::identity::{CachedFile, Confirmation, Identity, Stamp};
use super::mapped::{OpenShard, open_file, read_whole};
use super::policy::{Forms, Loss};
use crate::error::invalid;
use crate::key::Key;
use crate::node::Lock;
use crate::{IndexPin, Result, Stream};

pub(crate) struct Source {
    pub stream: Stream,
    pub index: Arc<Index>,
    pub(super) folder: Arc<Folder>,
    pub(super) identity: Identity,
    /// Whether the remote has been seen to hold this data. Until then, the cache may be the only copy.
    is_remote_known: AtomicBool,
    names: PerProcess<HashMap<Box<str>, Listed>>,
    subfolders: BTreeSet<Box<str>>,
}

/// A file on disk that is of the data set that was opened.
pub(super) struct VouchedFile {
    pub file: Uninherited<File>,
    pub path: PathBuf,
    pub confirmation: Option<Confirmation>,
}

/// What the index says of one file.
#[derive(Clone, Copy)]
struct Listed {
    shard: usize,
    bytes: u64,
    is_zip: bool,
}

impl Source {
    pub fn open(mut stream: Stream, cancel: &Cancel) -> Result<Self> {
        stream.remote.take_if(|remote| remote.location().is_folder(&stream.local));
        let mut folder = Folder::open(&stream.local, stream.remote.is_some(), cancel)?;
        if let Some(remote) = &stream.remote {
            folder.make_writable(Key::of(remote.location().to_string()))?;
        }
        let loaded = match stream.index.take() {
            Some(index) => super::index::given(index, &folder)?,
            None => super::index::load(&folder, stream.remote.as_ref(), stream.pin, cancel)?,
        };
        let index = Arc::new(loaded.index);
        if stream.remote.is_none() && index.shards.iter().any(|entry| entry.zip_data.is_some()) {
            let written =
                folder.local.join(INDEX_NAME).metadata().and_then(|stat| stat.modified()).ok();
            folder.make_writable(Key::of(written))?;
        }
        if let Some(hash) = stream.validate_hash
            && let Some(entry) =
                index.shards.iter().find(|entry| entry.stored().hash(hash.name()).is_none())
        {
            let listed: Vec<_> = entry.stored().hashes.iter().map(|(name, _)| name).collect();
            return Err(invalid!(
                "Hash algorithm `{}` chosen for data validation does not match with those provided during dataset creation: {} has {listed:?}",
                hash.name(),
                folder.local.join(&*entry.stored().basename).display()
            ));
        }
        let files = index.shards.iter().flat_map(ShardEntry::parts).flat_map(|part| part.files());
        let subfolders: BTreeSet<&str> = files
            .map(|file| &file.basename[..file.basename.rfind('/').map_or(0, |at| at + 1)])
            .collect();
        let subfolders = subfolders.into_iter().map(Box::from).collect();
        let folder = Arc::new(folder);
        let identity = Identity::new(
            folder.clone(),
            index.clone(),
            stream.remote.as_ref(),
            loaded.opening,
            stream.patience,
            cancel,
        )?;
        let source = Self {
            stream,
            index,
            folder,
            identity,
            is_remote_known: loaded.is_remote_known.into(),
            names: PerProcess::new(),
            subfolders,
        };
        source.sweep();
        Ok(source)
    }

    /// Clears what killed processes left behind, once for all the processes that start together.
    fn sweep(&self) {
        if (0..self.index.shards.len()).any(|shard| self.can_be_made(shard))
            && self.folder.state.read("swept").is_none()
        {
            self.folder.state.write("swept", b"");
            self.identity.sweep();
            self.subfolders
                .iter()
                .for_each(|name| StagedFile::sweep(&self.folder.writable.join(&**name)));
        }
    }

    pub fn pin(&self) -> IndexPin {
        IndexPin {
            shards: self.index.shards.len(),
            digest: super::index::digest(&self.index.shards),
            is_remote_known: self.is_remote_known(),
            opener: Some(self.identity.opener()),
        }
    }

    pub fn raw_path(&self, shard: usize) -> PathBuf {
        self.folder.find(&self.index.shards[shard].raw_data.basename)
    }

    /// The lock that whoever makes or checks a shard holds.
    pub fn lock_key(&self, shard: usize) -> Key {
        self.folder.state.lock_key(&self.index.shards[shard].raw_data.basename)
    }

    /// Whether the shard is fetched or decompressed, rather than the user's own file.
    pub fn can_be_made(&self, shard: usize) -> bool {
        self.stream.remote.is_some() || self.index.shards[shard].zip_data.is_some()
    }

    pub fn is_present(&self, shard: usize) -> bool {
        self.entry(shard).parts().all(|part| self.is_whole(part.raw))
    }

    fn is_whole(&self, file: &FileInfo) -> bool {
        self.folder.find(&file.basename).metadata().is_ok_and(|stat| stat.len() == file.bytes)
    }

    /// Whether a shard's compressed files are here.
    fn has_zip(&self, shard: usize) -> bool {
        self.entry(shard).parts().all(|part| part.zip.is_some_and(|zip| self.is_whole(zip)))
    }

    /// The bytes of a shard's forms that count as cache while they are here.
    pub fn footprint(&self, shard: usize) -> Forms {
        let Forms { raw, zip } = super::forms_of(self.entry(shard));
        let counts = |bytes, is_cache| if is_cache { bytes } else { 0 };
        Forms {
            raw: counts(raw, self.can_be_made(shard)),
            zip: counts(zip, self.stream.remote.is_some()),
        }
    }

    /// The bytes that a shard takes in the cache, once it has been made.
    pub fn bytes_once_made(&self, shard: usize) -> u64 {
        let bytes = self.footprint(shard);
        if self.stream.keep_zip || self.has_zip(shard) { bytes.total() } else { bytes.raw }
    }

    /// Opens a shard that is on disk, if it is of the data set that was opened.
    pub fn open_shard(&self, shard: usize, cancel: &Cancel) -> Result<OpenShard> {
        let entry = self.entry(shard);
        let path = &self.folder.find(&entry.raw_data.basename);
        let file = open_file(path)?;
        let meta = entry.meta().map(|part| self.open_vouched(shard, part, part.raw, cancel));
        let meta = meta.transpose()?.map(|meta| read_whole(&meta.file, &meta.path)).transpose()?;
        let open = OpenShard::map(&file, meta, path, entry, self.can_be_made(shard))?;
        let cached =
            CachedFile { entry, part: entry.data(), info: &entry.raw_data, file: &file, path };
        match self.stream.validate_hash.filter(|hash| entry.raw_data.hash(hash.name()).is_some()) {
            Some(hash) => self.validate(cached, hash, cancel)?,
            None => drop(self.identity.vouch(cached, cancel)?),
        }
        Ok(open)
    }

    /// Opens one of a shard's files, if it is whole and of the data set that was opened.
    pub(super) fn open_vouched(
        &self,
        shard: usize,
        part: Part<'_>,
        info: &FileInfo,
        cancel: &Cancel,
    ) -> Result<VouchedFile> {
        let path = self.folder.find(&info.basename);
        let file = open_file(&path)?;
        let cached = CachedFile { entry: self.entry(shard), part, info, file: &file, path: &path };
        let len = file.metadata().map_err(|cause| cached.failed(cause))?.len();
        info.check_len(len).map_err(|cause| crate::Error::damaged(path.display(), cause))?;
        let confirmation = self.identity.vouch(cached, cancel)?;
        Ok(VouchedFile { file, path, confirmation })
    }

    /// Does ahead of a reader what opening a shard that is on disk may need the remote for.
    pub fn vouch_ahead(&self, shard: usize, cancel: &Cancel) -> Result<()> {
        if self.stream.validate_hash.is_some() {
            return Ok(());
        }
        let mut parts = self.entry(shard).parts();
        parts.try_for_each(|part| self.open_vouched(shard, part, part.raw, cancel).map(drop))
    }

    /// One process hashes a file that it finds in place, and leaves word for the others.
    fn validate(&self, cached: CachedFile<'_>, hash: HashAlgorithm, cancel: &Cancel) -> Result<()> {
        let (name, proof) =
            proof(cached.info, cached.file).map_err(|cause| cached.failed(cause))?;
        let state = &self.folder.state;
        let is_proven = || state.read(&name).is_some_and(|seen| seen == proof);
        let lock =
            Lock::wait_unless(state.lock_key(&name), self.stream.patience, cancel, is_proven)?;
        if lock.is_some() {
            cached.check_hash(hash, cancel)?;
            state.write(&name, &proof);
        }
        Ok(())
    }

    /// Leaves word that a file which was just made has passed its hash.
    pub(super) fn note_hashed(&self, shard: usize, file: &File) {
        if self.stream.validate_hash.is_some()
            && let Ok((name, proof)) = proof(&self.entry(shard).raw_data, file)
        {
            self.folder.state.write(&name, &proof);
        }
    }

    pub(super) fn is_remote_known(&self) -> bool {
        self.is_remote_known.load(Ordering::Relaxed)
    }

    pub(super) fn note_remote_known(&self) {
        self.is_remote_known.store(true, Ordering::Relaxed);
    }

    /// Finds out whether the remote is there after all, so that this stream's shards may be evicted.
    pub fn check_remote(&self, shard: usize, cancel: &Cancel) -> Result<()> {
        if let Some(remote) = &self.stream.remote
            && !self.is_remote_known()
            && !self.has_zip(shard)
        {
            self.identity.check_may_fetch(cancel)?;
            remote.get(&self.entry(shard).stored().basename, None, cancel)?;
            self.note_remote_known();
        }
        Ok(())
    }

    pub fn entry(&self, shard: usize) -> &ShardEntry {
        &self.index.shards[shard]
    }

    /// The files of a shard that it loses, the raw one first.
    fn evictable_files(&self, shard: usize, loss: Loss) -> Vec<(Part<'_>, &FileInfo)> {
        let parts = self.entry(shard).parts();
        if self.is_remote_known() && loss == Loss::All {
            parts.flat_map(|part| part.files().map(move |file| (part, file))).collect()
        } else if self.is_remote_known() || self.has_zip(shard) {
            parts.map(|part| (part, part.raw)).collect()
        } else {
            Vec::new()
        }
    }

    /// Those of them that are on disk, and that only the remote could give back.
    fn last_copies(&self, shard: usize, loss: Loss) -> Vec<(Part<'_>, &FileInfo, Stamp)> {
        if self.has_zip(shard) && (loss == Loss::Raw || !self.is_remote_known()) {
            return Vec::new();
        }
        let files = self.evictable_files(shard, loss).into_iter();
        let on_disk = files.filter_map(|(part, file)| {
            Some((part, file, Stamp::of(&self.written_path(file).metadata().ok()?)))
        });
        on_disk.collect()
    }

    fn written_path(&self, file: &FileInfo) -> PathBuf {
        self.folder.writable.join(&*file.basename)
    }

    /// Whether what a shard would lose can be made again. `None` if the remote has to be asked.
    pub fn is_known_replaceable(&self, shard: usize, loss: Loss) -> Option<bool> {
        let mut is_replaceable = true;
        for (_, file, stamp) in self.last_copies(shard, loss) {
            is_replaceable &= self.identity.is_known_at_remote(file, stamp)?;
        }
        Some(is_replaceable)
    }

    /// Whether a shard has files to lose, all of which can be made again. May ask the remote.
    pub fn ask_if_replaceable(&self, shard: usize, loss: Loss, cancel: &Cancel) -> Result<bool> {
        for (part, info, _) in self.last_copies(shard, loss) {
            let path = &self.written_path(info);
            let file = match open_file(path) {
                Err(error) if error.is_store(mds_store::ErrorKind::NotFound) => continue,
                file => file?,
            };
            let cached = CachedFile { entry: self.entry(shard), part, info, file: &file, path };
            if !self.identity.ask_if_at_remote(cached, cancel)? {
                return Ok(false);
            }
        }
        Ok(!self.evictable_files(shard, loss).is_empty())
    }

    /// Removes the files that a shard loses. The caller has seen to it that they are replaceable.
    pub fn remove(&self, shard: usize, loss: Loss) -> Result<()> {
        let mut files = self.evictable_files(shard, loss).into_iter();
        files.try_for_each(|(_, file)| self.remove_file(file))
    }

    pub(super) fn remove_file(&self, file: &FileInfo) -> Result<()> {
        let path = self.written_path(file);
        // First, or it could be the note of a file that has been fetched again meanwhile.
        self.identity.note_removed(file);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(mds_store::Error::at_path(&path, cause).into())
            }
            _ => Ok(()),
        }
    }

    /// As much of a shard's cached bytes as can be made again.
    pub fn evictable(&self, shard: usize, cached: Forms) -> Forms {
        match self.is_remote_known() {
            true => cached,
            false => Forms { raw: if self.has_zip(shard) { cached.raw } else { 0 }, zip: 0 },
        }
    }

    /// The cached index's size. A stream without a remote has only the user's own.
    pub fn index_bytes(&self) -> u64 {
        let size =
            |_| self.folder.writable.join(INDEX_NAME).metadata().map_or(0, |stat| stat.len());
        self.stream.remote.as_ref().map_or(0, size)
    }

    /// The bytes of each shard that count as cache. The folder itself is the ledger, so neither a
    /// killed process nor a deleted file can put the count wrong.
    pub fn cached(&self) -> HashMap<usize, Forms> {
        let names = self.names.get_or_init(|| {
            let made =
                self.index.shards.iter().enumerate().filter(|(shard, _)| self.can_be_made(*shard));
            let files = made.flat_map(|(shard, entry)| {
                let forms = entry.parts().flat_map(|part| part.files().zip([false, true]));
                forms.map(move |(file, is_zip)| {
                    (file.basename.clone(), Listed { shard, bytes: file.bytes, is_zip })
                })
            });
            files.collect()
        });
        let mut present: HashMap<usize, Forms> = HashMap::new();
        for subfolder in self.subfolders.iter().filter(|_| !names.is_empty()) {
            for file in fs::read_dir(self.folder.writable.join(Path::new(&**subfolder)))
                .into_iter()
                .flatten()
                .flatten()
            {
                if let Some(&Listed { shard, bytes, is_zip }) =
                    names.get(&*format!("{subfolder}{}", file.file_name().display()))
                {
                    let Forms { raw, zip } = present.entry(shard).or_default();
                    *(if is_zip { zip } else { raw }) += bytes;
                }
            }
        }
        let bytes = |Forms { raw, zip }| match self.stream.remote {
            Some(_) => Forms { raw, zip },
            None if zip > 0 || self.folder.writable != self.folder.local => Forms { raw, zip: 0 },
            None => Forms::default(),
        };
        present
            .into_iter()
            .map(|(shard, files)| (shard, bytes(files)))
            .filter(|&(_, bytes)| bytes.total() > 0)
            .collect()
    }
}

/// The state file that says a shard has passed its hash, and what it holds for this very file.
fn proof(raw: &FileInfo, file: &File) -> std::io::Result<(String, Vec<u8>)> {
    let stamp = Stamp::of(&file.metadata()?);
    let name = format!("hashed/{}", Key::of(&raw.basename));
    Ok((name, Key::of((raw, stamp)).to_string().into_bytes()))
}
