//! One stream's shards on disk: opening and listing them.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use mds_format::{FileInfo, INDEX_NAME, Index, ShardEntry};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, StagedFile};

use super::folder::Folder;
use super::mapped::OpenShard;
use super::policy::{Forms, Loss};
use crate::error::invalid;
use crate::key::Key;
use crate::node::Lock;
use crate::{IndexPin, Result, Stream};

pub(crate) struct Source {
    pub stream: Stream,
    pub index: Index,
    pub(super) folder: Folder,
    /// Whether the remote has been seen to hold this data. Until then, the cache may be the only copy.
    is_remote_known: AtomicBool,
    names: PerProcess<HashMap<Box<str>, Listed>>,
    subfolders: BTreeSet<Box<str>>,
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
        let index = loaded.index;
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
        let source = Self {
            stream,
            index,
            folder,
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
            self.subfolders
                .iter()
                .for_each(|name| StagedFile::sweep(&self.folder.writable.join(&**name)));
        }
    }

    pub fn pin(&self) -> IndexPin {
        let (shards, is_remote_known) = (&self.index.shards, self.is_remote_known());
        IndexPin { shards: shards.len(), digest: super::index::digest(shards), is_remote_known }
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

    /// Opens a shard that is on disk.
    pub fn open_shard(&self, shard: usize, cancel: &Cancel) -> Result<OpenShard> {
        let entry = self.entry(shard);
        let (open, file) =
            OpenShard::open(entry, |name| self.folder.find(name), self.can_be_made(shard))?;
        let Some(hash) =
            self.stream.validate_hash.filter(|hash| entry.raw_data.hash(hash.name()).is_some())
        else {
            return Ok(open);
        };
        // One process hashes a file that it finds in place, and leaves word for the others.
        let (name, stamp) = self.proof(shard, &file);
        let is_proven = || self.folder.state.read(&name).is_some_and(|seen| seen == stamp);
        if let Some(_lock) = Lock::wait_unless(
            self.folder.state.lock_key(&name),
            self.stream.patience,
            cancel,
            is_proven,
        )? {
            let mut hasher = hash.hasher();
            for piece in open.bytes().chunks(1 << 22) {
                cancel.check()?;
                hasher.update(piece);
            }
            entry
                .raw_data
                .check_hash(hash, hasher)
                .map_err(|cause| crate::Error::damaged(open.path.display(), cause))?;
            self.folder.state.write(&name, &stamp);
        }
        Ok(open)
    }

    /// The state file that says a shard has passed its hash, and what it holds for this very file.
    fn proof(&self, shard: usize, file: &File) -> (String, Vec<u8>) {
        let raw = &self.index.shards[shard].raw_data;
        let stamp = file
            .metadata()
            .ok()
            .map(|stat| (stat.ino(), stat.len(), stat.mtime(), stat.mtime_nsec()));
        (
            format!("hashed/{}", Key::of(&raw.basename)),
            Key::of((raw, stamp)).to_string().into_bytes(),
        )
    }

    /// Leaves word that a file which was just made has passed its hash.
    pub(super) fn note_hashed(&self, shard: usize, file: &File) {
        if self.stream.validate_hash.is_some() {
            let (name, stamp) = self.proof(shard, file);
            self.folder.state.write(&name, &stamp);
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
            remote.get(&self.entry(shard).stored().basename, None, cancel)?;
            self.note_remote_known();
        }
        Ok(())
    }

    pub fn entry(&self, shard: usize) -> &ShardEntry {
        &self.index.shards[shard]
    }

    /// The files of a shard that it loses. Only those that can be made again are among them.
    pub fn evictable_files(&self, shard: usize, loss: Loss) -> Vec<PathBuf> {
        let forms = match (self.is_remote_known(), loss) {
            (true, Loss::All) => 2,
            (true, Loss::Raw) => 1,
            (false, _) => usize::from(self.has_zip(shard)),
        };
        let files = self.entry(shard).parts().flat_map(|part| part.files().take(forms));
        files.map(|file| self.folder.writable.join(&*file.basename)).collect()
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
