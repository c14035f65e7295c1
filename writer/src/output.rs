//! Putting finished shards, and then the index, where they belong.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use bytes::Bytes;
use mds_format::{
    BuiltShard, FileInfo, HashAlgorithm, Hasher, INDEX_NAME, Index, ShardEntry, ShardSettings,
};
use mds_store::{Cancel, DirectWriter, Error, ErrorKind, Result, StagedFile, Store, sync_folder};

use crate::upload_folder::UploadFolder;
use crate::{WriterOptions, old_data};

/// The destination of one data set, shared with the threads that store its shards.
pub(crate) struct Output {
    pub local: PathBuf,
    remote: Option<Store>,
    keep_local: bool,
    is_seekable: bool,
    hashes: Vec<HashAlgorithm>,
    stopped: Arc<AtomicBool>,
    /// Files in `local`. Held while publishing, so that none appears after [`Self::stop`].
    published: Mutex<Vec<PathBuf>>,
    /// Held while removing an earlier index from the remote, which must precede every upload.
    remote_index_gone: Mutex<bool>,
    /// Each upload holds this for reading.
    uploads: RwLock<()>,
    /// Where `local` is a temporary one, until the data set is committed.
    upload_folder: Mutex<Option<UploadFolder>>,
}

impl Output {
    /// With `is_shared`, the destination may hold files, and an index there stays until the commit.
    pub fn create(options: &WriterOptions, is_shared: bool) -> Result<Self> {
        options.remote.iter().try_for_each(|remote| remote.check_writable(&options.cancel))?;
        if !is_shared {
            old_data::make_room(options)?;
        }
        let mut upload_folder = None;
        let local = match (&options.local, &options.remote) {
            (Some(local), _) => {
                std::path::absolute(local).map_err(|cause| Error::at_path(local, cause))?
            }
            (None, Some(_)) => {
                let parent = std::env::temp_dir();
                let folder = UploadFolder::create_in(&parent);
                let folder = folder.map_err(|cause| Error::at_path(&parent, cause))?;
                if options.keep_local {
                    folder.keep()
                } else {
                    upload_folder.insert(folder).path.clone()
                }
            }
            (None, None) => {
                return Err(Error::new(ErrorKind::Invalid, "neither `local` nor `remote` is set"));
            }
        };
        fs::create_dir_all(&local).map_err(|cause| Error::at_path(&local, cause))?;
        // "Uploading" a folder onto itself would end in deleting the only copy.
        let remote = options.remote.clone().filter(|remote| !remote.location().is_folder(&local));
        Ok(Self {
            keep_local: options.keep_local || remote.is_none(),
            is_seekable: options.seekable,
            local,
            remote,
            hashes: options.hashes.clone().unwrap_or_else(|| vec![HashAlgorithm::DEFAULT]),
            stopped: Arc::default(),
            published: Mutex::default(),
            remote_index_gone: is_shared.into(),
            uploads: RwLock::default(),
            upload_folder: upload_folder.into(),
        })
    }

    /// Hashes, compresses, syncs and uploads shard `number`.
    pub fn store_shard(
        &self,
        number: usize,
        shard: BuiltShard<Vec<Bytes>>,
        settings: Arc<ShardSettings>,
    ) -> Result<ShardEntry> {
        let stopped = self.stopped.clone();
        let cancel = Cancel::when(move || stopped.load(Ordering::Relaxed));
        let name = format!("shard.{number:05}.{}", settings.format.name());
        let parts = [shard.header.into()].into_iter().chain(shard.body).collect();
        let (raw, zip) = self.store_file(&name, parts, &settings, &cancel)?;
        let meta = shard.meta.map(|meta| {
            self.store_file(&format!("{name}.meta"), vec![meta.into()], &settings, &cancel)
        });
        let mut entry = ShardEntry::new(settings, shard.samples, raw, zip);
        entry.meta = meta.transpose()?.map(Box::new);
        Ok(entry)
    }

    /// Stores the concatenation of `parts`, and describes it raw and compressed.
    fn store_file(
        &self,
        raw_name: &str,
        parts: Vec<Bytes>,
        settings: &ShardSettings,
        cancel: &Cancel,
    ) -> Result<(FileInfo, Option<FileInfo>)> {
        let name = match settings.compression {
            Some(compression) => format!("{raw_name}.{}", compression.codec().extension()),
            None => raw_name.into(),
        };
        let path = self.local.join(&name);
        let at_path = |cause| Error::at_path(&path, cause);

        let mut staged = StagedFile::create(&path)?;
        let len = parts.iter().map(Bytes::len).sum();
        // Each part is dropped once it is written, so that the next shard can have its memory.
        let write =
            |out: &mut dyn Write| parts.into_iter().try_for_each(|part| out.write_all(&part));
        let (raw, zip) = match settings.compression {
            None => {
                // An upload reads the file back, from the page cache.
                let direct = self.remote.is_none().then(|| DirectWriter::new(staged.file(), len));
                let raw = match direct.flatten() {
                    Some(mut direct) => self
                        .describe(&name, &mut direct, cancel, write)
                        .and_then(|raw| direct.finish().map(|()| raw)),
                    None => self.describe(&name, &mut staged, cancel, write),
                };
                (raw.map_err(at_path)?, None)
            }
            Some(compression) => {
                // Codecs are quicker with one piece.
                let mut whole = mds_store::large_buffer(len as u64);
                let raw = self.describe(raw_name, &mut whole, cancel, write).map_err(at_path)?;
                let parts = &[&whole[..]];
                let zip = self.describe(&name, &mut staged, cancel, |out| {
                    let mut buffered = BufWriter::with_capacity(1 << 18, out);
                    if self.is_seekable {
                        compression.compress_seekably(parts, &mut buffered)?
                    } else {
                        compression.compress(parts, &mut buffered)?
                    }
                    buffered.flush()
                });
                (raw, Some(zip.map_err(at_path)?))
            }
        };
        staged.sync()?;
        {
            let mut published = self.published.lock().unwrap_or_else(PoisonError::into_inner);
            cancel.check()?;
            staged.publish()?;
            published.push(path.clone());
        }
        if let Some(remote) = &self.remote {
            let _uploading = self.uploads.read();
            cancel.check()?;
            self.remove_remote_index(remote, cancel)?;
            remote.put(&name, &path, cancel)?;
            if !self.keep_local {
                fs::remove_file(&path).map_err(at_path)?;
            }
        }
        Ok((raw, zip))
    }

    /// Measures and hashes what `write` sends to `out`.
    fn describe(
        &self,
        name: &str,
        out: impl Write,
        cancel: &Cancel,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<FileInfo> {
        let hashers = self.hashes.iter().map(|hash| (hash.name(), hash.hasher())).collect();
        let mut tally = Tally { out, hashers, bytes: 0, cancel };
        write(&mut tally)?;
        let hashes =
            tally.hashers.into_iter().map(|(name, hash)| (name.into(), hash.finish().into()));
        Ok(FileInfo { basename: name.into(), bytes: tally.bytes, hashes: hashes.collect() })
    }

    /// An index from an earlier run would describe shards that are about to be overwritten.
    fn remove_remote_index(&self, remote: &Store, cancel: &Cancel) -> Result<()> {
        let mut gone = self.remote_index_gone.lock().unwrap_or_else(PoisonError::into_inner);
        if !*gone {
            old_data::withdraw(remote, cancel)?;
            *gone = true;
        }
        Ok(())
    }

    /// Publishes the index, which commits the data set. Every shard must have been stored.
    pub fn commit(&self, index: &Index, cancel: &Cancel) -> Result<()> {
        let json = index.to_json();
        if let Some(remote) = &self.remote {
            remote.write(INDEX_NAME, &json, cancel)?;
        }
        if !self.keep_local {
            // Fails if someone else has put a file there, which is then theirs to keep.
            let _ = fs::remove_dir(&self.local);
            self.upload_folder.lock().unwrap_or_else(PoisonError::into_inner).take();
            return Ok(());
        }
        let path = self.local.join(INDEX_NAME);
        sync_folder(&self.local)?;
        StagedFile::write_durably(&path, &json)?;
        sync_folder(&self.local).inspect_err(|_| drop(fs::remove_file(&path)))
    }

    /// Abandons the shards in progress, and removes those that were stored, as far as it can.
    #[cfg(feature = "convert")]
    pub fn discard(&self, cancel: &Cancel) {
        let published = self.stop();
        published.iter().for_each(|path| drop(fs::remove_file(path)));
        let Some(remote) = &self.remote else { return };
        if !self.keep_local {
            let _ = fs::remove_dir(&self.local);
        }
        // An upload that is under way could land after its deletion.
        let _idle = self.uploads.write();
        let mut names = published.iter().filter_map(|path| path.file_name()?.to_str());
        if let Err(error) = names.try_for_each(|name| remote.delete(name, cancel)) {
            log::warn!("shards may be left in {}: {error}", remote.location());
        }
    }

    /// Abandons the shards in progress, and gives the files that were published.
    pub fn stop(&self) -> Vec<PathBuf> {
        self.stopped.store(true, Ordering::Relaxed);
        self.published.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

struct Tally<'a, W> {
    out: W,
    hashers: BTreeMap<&'static str, Hasher>,
    bytes: u64,
    cancel: &'a Cancel,
}

impl<W: Write> Write for Tally<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.cancel.check()?;
        // A piece that stays in the processor's cache from one hash to the next.
        let written = self.out.write(&bytes[..bytes.len().min(1 << 19)])?;
        self.hashers.values_mut().for_each(|hasher| hasher.update(&bytes[..written]));
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
