//! One stream's shards on disk: opening, making and listing them.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use mds_format::{FileInfo, INDEX_NAME, Index, ShardEntry};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, ErrorKind, StagedFile};

use super::folder::Folder;
use super::mapped::OpenShard;
use super::unpack::{Arrival, check_hash};
use crate::error::invalid;
use crate::key::Key;
use crate::node::Lock;
use crate::{Error, IndexPin, Result, Stream};

pub(crate) struct Source {
    pub stream: Stream,
    pub index: Index,
    pub(super) folder: Folder,
    /// Whether the remote has been seen to hold this data. Until then, the cache may be the only copy.
    is_remote_known: AtomicBool,
    /// Each file's shard, and whether it is the compressed one.
    names: PerProcess<HashMap<Box<str>, (usize, bool)>>,
    subfolders: BTreeSet<Box<str>>,
}

impl Source {
    pub fn open(mut stream: Stream, cancel: &Cancel) -> Result<Self> {
        stream.remote.take_if(|remote| remote.location().is_folder(&stream.local));
        let mut folder = Folder::open(&stream.local, stream.remote.is_some(), cancel)?;
        if let Some(remote) = &stream.remote {
            folder.make_writable(Key::of(remote.location().to_string()))?;
        }
        let loaded = super::index::load(&folder, stream.remote.as_ref(), stream.pin, cancel)?;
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
        let files = index.shards.iter().flat_map(|entry| [&entry.raw_data, entry.stored()]);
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
        let (shards, is_remote_known) =
            (&self.index.shards, self.is_remote_known.load(Ordering::Relaxed));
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
        self.raw_path(shard)
            .metadata()
            .is_ok_and(|stat| stat.len() == self.index.shards[shard].raw_data.bytes)
    }

    /// The bytes that making a shard adds to the cache.
    pub fn bytes_to_make(&self, shard: usize) -> u64 {
        let entry = &self.index.shards[shard];
        let kept = entry
            .zip_data
            .as_ref()
            .filter(|_| self.stream.keep_zip && self.stream.remote.is_some());
        entry.raw_data.bytes + kept.map_or(0, |zip| zip.bytes)
    }

    /// Opens a shard that is on disk.
    pub fn open_shard(&self, shard: usize, cancel: &Cancel) -> Result<OpenShard> {
        let (entry, path) = (&self.index.shards[shard], self.raw_path(shard));
        let file = File::open(&path).map_err(|cause| mds_store::Error::at_path(&path, cause))?;
        let open = OpenShard::map(&file, &path, entry, self.can_be_made(shard))?;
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
            check_hash(&entry.raw_data, hash, hasher, &path.display().to_string())?;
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

    /// Makes a shard from its compressed file, if that is here, or else from the remote.
    pub fn make(&self, shard: usize, cancel: &Cancel) -> Result<OpenShard> {
        let entry = &self.index.shards[shard];
        if let Some(zip) = &entry.zip_data {
            let path = self.folder.find(&zip.basename);
            let made = File::open(&path)
                .map_err(|cause| mds_store::Error::at_path(&path, cause).into())
                .and_then(|file| {
                    let body = Box::new(BufReader::with_capacity(1 << 18, file));
                    self.store(shard, body, path.display().to_string(), None, cancel)
                });
            let is_unusable = |error: &Error| {
                error.is_store(ErrorKind::NotFound) || matches!(error, Error::Damaged { .. })
            };
            if self.stream.remote.is_none() || !made.as_ref().is_err_and(is_unusable) {
                if made.is_ok()
                    && !self.stream.keep_zip
                    && self.is_remote_known.load(Ordering::Relaxed)
                {
                    let _ = fs::remove_file(self.folder.writable.join(&*zip.basename));
                }
                return made;
            }
        }
        let mut tries = 1;
        loop {
            match self.fetch(shard, cancel) {
                Err(Error::Damaged { file, cause }) if tries <= self.stream.refetches => {
                    log::warn!("{file} arrived damaged, and is fetched again: {cause}");
                    tries += 1;
                }
                Err(Error::Damaged { file, cause }) if tries > 1 => {
                    return Err(Error::Damaged {
                        file,
                        cause: cause.at(format_args!("after {tries} attempts")),
                    });
                }
                result => return result,
            }
        }
    }

    fn fetch(&self, shard: usize, cancel: &Cancel) -> Result<OpenShard> {
        let entry = &self.index.shards[shard];
        let Some(remote) = &self.stream.remote else { return self.open_shard(shard, cancel) };
        let FileInfo { basename, bytes, .. } = entry.stored();
        let kept = entry.zip_data.as_ref().filter(|_| self.stream.keep_zip);
        let kept = kept
            .map(|_| StagedFile::create(&self.folder.writable.join(&**basename)))
            .transpose()?;
        let body = remote.get(basename, Some(*bytes), cancel)?.body;
        let place = remote.location().join(basename).to_string();
        let open =
            self.store(shard, body, place.clone(), kept, cancel).map_err(|error| match error {
                Error::Store(error) if !error.to_string().contains(&place) => {
                    error.adding(format_args!(", while fetching {place}")).into()
                }
                other => other,
            })?;
        self.is_remote_known.store(true, Ordering::Relaxed);
        Ok(open)
    }

    /// Unpacks a stored file, checks the result, and only then gives it its name.
    fn store(
        &self,
        shard: usize,
        body: Box<dyn std::io::BufRead + Send>,
        place: String,
        mut kept: Option<StagedFile>,
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let entry = &self.index.shards[shard];
        let path = self.folder.writable.join(&*entry.raw_data.basename);
        let mut staged = StagedFile::create(&path)?;
        let copy = kept.as_mut().map(|kept| kept as &mut (dyn Write + Send));
        let hash = self.stream.validate_hash;
        Arrival { body, place: place.clone(), entry, hash, copy, cancel }.unpack(&mut staged)?;
        let open =
            OpenShard::map(staged.file(), &path, entry, true).map_err(|error| match error {
                Error::Damaged { cause, .. } => Error::damaged(place, cause),
                other => other,
            })?;
        // After a power cut, a file that has its name but not its bytes would give wrong samples.
        for file in kept.iter().chain([&staged]) {
            file.sync()?;
        }
        if hash.is_some() {
            let (name, stamp) = self.proof(shard, staged.file());
            self.folder.state.write(&name, &stamp);
        }
        for file in kept.into_iter().chain([staged]) {
            match file.publish() {
                // Someone has cleared the folder. What is open can be read all the same.
                Err(error) if error.kind() == ErrorKind::NotFound => log::debug!("{error}"),
                published => drop(published?),
            }
        }
        Ok(open)
    }

    /// Finds out whether the remote is there after all, so that this stream's shards may be evicted.
    pub fn check_remote(&self, shard: usize, cancel: &Cancel) -> Result<()> {
        if let Some(remote) = &self.stream.remote
            && !self.is_remote_known.load(Ordering::Relaxed)
            && !self
                .entry(shard)
                .zip_data
                .as_ref()
                .is_some_and(|zip| self.folder.find(&zip.basename).exists())
        {
            remote.get(&self.entry(shard).stored().basename, None, cancel)?;
            self.is_remote_known.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn entry(&self, shard: usize) -> &ShardEntry {
        &self.index.shards[shard]
    }

    /// The files of a shard that are cache: those that can be made again.
    pub fn evictable_files(&self, shard: usize) -> Vec<PathBuf> {
        let entry = self.entry(shard);
        let files = match &entry.zip_data {
            zip if self.is_remote_known.load(Ordering::Relaxed) => {
                vec![Some(&entry.raw_data), zip.as_ref()]
            }
            Some(zip)
                if self
                    .folder
                    .find(&zip.basename)
                    .metadata()
                    .is_ok_and(|stat| stat.len() == zip.bytes) =>
            {
                vec![Some(&entry.raw_data)]
            }
            _ => Vec::new(),
        };
        files.into_iter().flatten().map(|file| self.folder.writable.join(&*file.basename)).collect()
    }

    /// The cached index's size. A stream without a remote has only the user's own.
    pub fn index_bytes(&self) -> u64 {
        let size =
            |_| self.folder.writable.join(INDEX_NAME).metadata().map_or(0, |stat| stat.len());
        self.stream.remote.as_ref().map_or(0, size)
    }

    /// The bytes of each shard that count as cache. The folder itself is the ledger, so neither a
    /// killed process nor a deleted file can put the count wrong.
    pub fn cached(&self) -> HashMap<usize, u64> {
        let names = self.names.get_or_init(|| {
            let made =
                self.index.shards.iter().enumerate().filter(|(shard, _)| self.can_be_made(*shard));
            let files = made.flat_map(|(shard, entry)| {
                let zip = entry.zip_data.as_ref().map(|zip| (zip.basename.clone(), (shard, true)));
                [(entry.raw_data.basename.clone(), (shard, false))].into_iter().chain(zip)
            });
            files.collect()
        });
        let mut present: HashMap<usize, [bool; 2]> = HashMap::new();
        for subfolder in self.subfolders.iter().filter(|_| !names.is_empty()) {
            for file in fs::read_dir(self.folder.writable.join(Path::new(&**subfolder)))
                .into_iter()
                .flatten()
                .flatten()
            {
                if let Some(&(shard, is_zip)) =
                    names.get(&*format!("{subfolder}{}", file.file_name().display()))
                {
                    present.entry(shard).or_default()[usize::from(is_zip)] = true;
                }
            }
        }
        let bytes = |shard: usize, [has_raw, has_zip]: [bool; 2]| {
            let entry = self.entry(shard);
            let raw = if has_raw { entry.raw_data.bytes } else { 0 };
            match self.stream.remote {
                Some(_) => raw + if has_zip { entry.stored().bytes } else { 0 },
                None if has_zip || self.folder.writable != self.folder.local => raw,
                None => 0,
            }
        };
        present
            .into_iter()
            .map(|(shard, files)| (shard, bytes(shard, files)))
            .filter(|&(_, bytes)| bytes > 0)
            .collect()
    }
}
