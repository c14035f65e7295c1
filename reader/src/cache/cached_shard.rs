//! One shard of one stream: where its files are, and opening them.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use mds_format::{FileInfo, ShardEntry, ShardPart};
use mds_store::fork::Uninherited;
use mds_store::{Cancel, Store};

use super::cached_stream::CachedStream;
use super::folder::Folder;
use super::index::Sizes;
use super::index::verifier::{CachedFile, Confirmation, Verifier};
use super::stream::Stream;
use crate::key::Key;
use crate::shard::{OpenShard, Owner, open_file, read_whole};
use crate::{Error, Result};

/// The shards of all streams, numbered through.
pub(super) struct Shards {
    pub streams: Vec<CachedStream>,
    /// Each stream's first shard, and then the number of shards.
    firsts: Vec<usize>,
}

impl Shards {
    pub fn new(streams: Vec<CachedStream>) -> Self {
        let mut firsts = vec![0];
        for stream in &streams {
            firsts.push(firsts[firsts.len() - 1] + stream.index.len());
        }
        Self { streams, firsts }
    }

    pub fn len(&self) -> usize {
        self.firsts[self.streams.len()]
    }

    pub fn get(&self, number: usize) -> CachedShard<'_> {
        let at = self.firsts.partition_point(|&first| first <= number) - 1;
        let stream = &self.streams[at];
        CachedShard { stream, within: number - self.firsts[at] }
    }

    /// The number of a stream's first shard, or after the last stream that of all shards.
    pub fn first_of(&self, stream: usize) -> usize {
        self.firsts[stream]
    }

    /// Each stream, with the number of its first shard.
    pub fn by_stream(&self) -> impl Iterator<Item = (&CachedStream, usize)> {
        self.streams.iter().zip(self.firsts.iter().copied())
    }

    pub fn index_bytes(&self) -> u64 {
        self.streams.iter().map(CachedStream::index_bytes).sum()
    }
}

#[derive(Clone, Copy)]
pub(super) struct CachedShard<'a> {
    pub stream: &'a CachedStream,
    /// Its number within that.
    pub within: usize,
}

/// A file on disk that is of the data set that was opened.
pub(super) struct VerifiedFile {
    pub file: Uninherited<File>,
    pub path: PathBuf,
    pub confirmation: Option<Confirmation>,
}

impl<'a> CachedShard<'a> {
    pub fn entry(self) -> &'a ShardEntry {
        self.stream.index.entry(self.within)
    }

    pub fn sizes(self) -> Sizes {
        self.stream.index.sizes(self.within)
    }

    pub fn settings(self) -> &'a Stream {
        &self.stream.settings
    }

    pub fn remote(self) -> Option<&'a Store> {
        self.settings().remote.as_ref()
    }

    pub fn patience(self) -> Duration {
        self.settings().patience
    }

    pub fn folder(self) -> &'a Folder {
        &self.stream.folder
    }

    pub fn verifier(self) -> &'a Verifier {
        &self.stream.verifier
    }

    pub fn raw_path(self) -> PathBuf {
        self.folder().find(&self.entry().raw_data.basename)
    }

    /// The lock that whoever makes or checks it holds.
    pub fn lock_key(self) -> Key {
        self.folder().state.lock_key(&self.entry().raw_data.basename)
    }

    /// A lock that is shared while this node waits for a peer to fetch it.
    pub fn waiting_key(self) -> Key {
        Key::of((self.lock_key(), "waits for a peer"))
    }

    /// Whether it is fetched or decompressed, rather than the user's own file.
    pub fn can_be_made(self) -> bool {
        self.stream.can_make(self.within)
    }

    pub fn is_present(self) -> bool {
        self.entry().parts().all(|part| self.is_whole(part.raw))
    }

    /// Whether its compressed files are here.
    pub fn has_zip(self) -> bool {
        self.entry().parts().all(|part| part.zip.is_some_and(|zip| self.is_whole(zip)))
    }

    fn is_whole(self, file: &FileInfo) -> bool {
        self.folder()
            .find(&file.basename)
            .metadata()
            .is_ok_and(|stat| file.check_len(stat.len()).is_ok())
    }

    /// Opens it, if it is on disk and of the data set that was opened.
    pub fn open(self, cancel: &Cancel) -> Result<OpenShard> {
        let entry = self.entry();
        let path = &self.raw_path();
        let file = open_file(path)?;
        let meta = entry.meta().map(|part| self.read_meta(part, cancel));
        let meta = meta.transpose()?;
        let owner = if self.can_be_made() { Owner::Cache } else { Owner::User };
        let open = OpenShard::map(&file, meta, path, entry, owner)?;
        let info = &entry.raw_data;
        let cached = CachedFile { entry, part: entry.data(), info, file: &file, path };
        match self.settings().validate_hash.filter(|hash| info.hash(hash.name()).is_some()) {
            Some(hash) => self.verifier().check_file(cached, hash, cancel)?,
            None => drop(self.verifier().verify(cached, cancel)?),
        }
        Ok(open)
    }

    /// A text format's offsets, which are few, and so are hashed at once.
    fn read_meta(self, part: ShardPart<'_>, cancel: &Cancel) -> Result<Vec<u8>> {
        let VerifiedFile { file, path, .. } = &self.open_verified(part, part.raw, cancel)?;
        let cached = CachedFile { entry: self.entry(), part, info: part.raw, file, path };
        let hash = part.raw.fast_hash();
        hash.map_or(Ok(()), |hash| self.verifier().check_file(cached, hash, cancel))?;
        read_whole(file, path)
    }

    /// Opens one of its files, if that is whole and of the data set that was opened.
    pub fn open_verified(
        self,
        part: ShardPart<'_>,
        info: &FileInfo,
        cancel: &Cancel,
    ) -> Result<VerifiedFile> {
        let path = self.folder().find(&info.basename);
        let file = open_file(&path)?;
        let cached = CachedFile { entry: self.entry(), part, info, file: &file, path: &path };
        let len = file.metadata().map_err(|cause| cached.failed(cause))?.len();
        info.check_len(len).map_err(|cause| Error::damaged(path.display(), cause))?;
        let confirmation = self.verifier().verify(cached, cancel)?;
        Ok(VerifiedFile { file, path, confirmation })
    }

    /// Does ahead of a reader what opening it from the disk may need the remote for.
    pub fn verify_ahead(self, cancel: &Cancel) -> Result<()> {
        if self.settings().validate_hash.is_some() {
            return Ok(());
        }
        self.entry()
            .parts()
            .try_for_each(|part| self.open_verified(part, part.raw, cancel).map(drop))
    }

    /// Finds out whether the remote is there after all, so that its stream's shards may be evicted.
    pub fn check_remote(self, cancel: &Cancel) -> Result<()> {
        if let Some(remote) = self.remote()
            && !self.stream.is_remote_known()
            && !self.has_zip()
        {
            self.verifier().check_may_fetch(cancel)?;
            remote.get(&self.entry().stored().basename, None, cancel)?;
            self.stream.note_remote_known();
        }
        Ok(())
    }
}
