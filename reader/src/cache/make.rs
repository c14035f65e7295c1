//! Making a shard's files: from compressed ones that are here, the shared cache, or the remote.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use mds_format::{HashAlgorithm, Part};
use mds_store::{Cancel, ErrorKind, StagedFile, Store};

use super::Cache;
use super::mapped::{OpenShard, read_whole};
use super::shared::{Filling, Slot};
use super::source::Source;
use super::unpack::Arrival;
use crate::key::Key;
use crate::stats::Counter;
use crate::{Error, Result};

/// One of a shard's files, in the making.
struct Making<'a, T> {
    cache: &'a Cache,
    source: &'a Source,
    shard: usize,
    part: Part<'a>,
    /// Checks the file before it gets its name, and gives what the caller wants of it.
    open: &'a dyn Fn(&File, &Path) -> Result<T>,
    cancel: &'a Cancel,
}

/// A stored file, and where it comes from.
struct Origin {
    body: Box<dyn BufRead + Send>,
    place: String,
    /// What waiting for it counts as.
    work: Counter,
    hash: Option<HashAlgorithm>,
}

/// Files that are yet to get their names, the raw one last.
struct Checked<T> {
    made: T,
    files: Vec<StagedFile>,
}

impl Cache {
    /// Makes a shard, and tries again if the remote sends a damaged one.
    pub(super) fn make(&self, shard: usize, cancel: &Cancel) -> Result<OpenShard> {
        let (stream, mut tries) = (&self.locate(shard).0.stream, 1);
        loop {
            match self.meter.while_fetching(|| self.make_once(shard, cancel)) {
                Err(Error::Damaged { file, cause })
                    if stream.remote.is_some() && tries <= stream.refetches =>
                {
                    log::warn!("{file} arrived damaged, and is fetched again: {cause}");
                    self.meter.add(Counter::Retries, 1);
                    tries += 1;
                }
                Err(Error::Damaged { file, cause }) if tries > 1 => {
                    return Err(Error::damaged(
                        file,
                        cause.at(format_args!("after {tries} attempts")),
                    ));
                }
                result => return result,
            }
        }
    }

    fn make_once(&self, shard: usize, cancel: &Cancel) -> Result<OpenShard> {
        let (cache, (source, shard)) = (self, self.locate(shard));
        let entry = source.entry(shard);
        let meta = entry
            .meta()
            .map(|part| Making { cache, source, shard, part, open: &read_whole, cancel }.run());
        let meta = meta.transpose()?;
        let open = &|file: &File, path: &Path| {
            let open = OpenShard::map(file, meta.clone(), path, entry, true)?;
            source.note_hashed(shard, file);
            Ok(open)
        };
        Making { cache, source, shard, part: entry.data(), open, cancel }.run()
    }
}

impl<T> Making<'_, T> {
    fn run(&self) -> Result<T> {
        let Some(remote) = &self.source.stream.remote else { return self.unpack_own() };
        if self.part.zip.is_some() {
            match self.unpack_own() {
                Err(error) if error.is_curable() => {}
                made => {
                    if made.is_ok() && !self.source.stream.keep_zip && self.source.is_remote_known()
                    {
                        let _ = fs::remove_file(self.stored_path());
                    }
                    return made;
                }
            }
        }
        let look_up = |shared| {
            let slot = || super::SharedCache::slot(shared, remote, self.part.stored(), self.cancel);
            self.cache.meter.time(Counter::Download, slot)
        };
        match self.cache.shared.as_ref().map(look_up).transpose()?.flatten() {
            Some(slot) => self.share(remote, &slot),
            None => self.fetch(remote, None),
        }
    }

    fn stored_path(&self) -> PathBuf {
        self.source.folder.writable.join(&*self.part.stored().basename)
    }

    /// From the compressed file on this node.
    fn unpack_own(&self) -> Result<T> {
        let path = self.source.folder.find(&self.part.stored().basename);
        let file = File::open(&path).map_err(|cause| mds_store::Error::at_path(&path, cause))?;
        let checked = self.store(self.origin(file, &path, Counter::Disk), None, None)?;
        self.cache.meter.add(Counter::CompressedHits, 1);
        self.publish(checked)
    }

    /// From the shared cache, once this node or another has put the file there.
    fn share(&self, remote: &Store, slot: &Slot<'_>) -> Result<T> {
        let (meter, patience) = (&self.cache.meter, self.source.stream.patience);
        let _turn = meter.time(Counter::Shared, || slot.await_turn(patience, self.cancel))?;
        if let Some(file) = slot.open() {
            let origin = self.origin(file, &slot.path, Counter::Shared);
            match self.store(origin, self.zip_to_keep()?, None) {
                Err(error) if !error.is_store(ErrorKind::Cancelled) => {
                    log::warn!("a shard from the shared cache is fetched anew: {error}");
                }
                checked => {
                    return self.publish(checked.inspect(|_| meter.add(Counter::SharedHits, 1))?);
                }
            }
        }
        self.fetch(remote, Some(slot))
    }

    fn fetch(&self, remote: &Store, slot: Option<&Slot<'_>>) -> Result<T> {
        let (stored, meter) = (self.part.stored(), &self.cache.meter);
        let place = remote.location().join(&stored.basename).to_string();
        let fetch = || {
            let kept = self.zip_to_keep()?;
            let download = meter.time(Counter::Download, || {
                remote.get_observed(
                    &stored.basename,
                    Some(stored.bytes),
                    meter.clone(),
                    self.cancel,
                )
            })?;
            let filling = slot.and_then(|slot| slot.fill(download.version.as_deref()));
            // A copy that is named after a hash must have it.
            let hash = self.source.stream.validate_hash.or(slot.and_then(|slot| slot.hash));
            let origin =
                Origin { body: download.body, place: place.clone(), work: Counter::Download, hash };
            self.store(origin, kept, filling)
        };
        let checked = fetch().map_err(|error| match error {
            Error::Store(error) if !error.to_string().contains(&place) => {
                error.adding(format_args!(", while fetching {place}")).into()
            }
            other => other,
        })?;
        self.source.note_remote_known();
        let is_again =
            self.source.folder.state.mark(&format!("fetched/{}", Key::of(&stored.basename)));
        meter.add(Counter::Fetches, 1);
        meter.add(Counter::FetchedBytes, stored.bytes);
        meter.add(Counter::Refetches, is_again.into());
        log::debug!("fetched {place}");
        self.publish(checked)
    }

    fn origin(&self, file: impl Read + Send + 'static, path: &Path, work: Counter) -> Origin {
        let body = Box::new(BufReader::with_capacity(1 << 18, file));
        Origin {
            body,
            place: path.display().to_string(),
            work,
            hash: self.source.stream.validate_hash,
        }
    }

    fn zip_to_keep(&self) -> Result<Option<StagedFile>> {
        let is_kept = self.part.zip.is_some() && self.source.stream.keep_zip;
        Ok(is_kept.then(|| StagedFile::create(&self.stored_path())).transpose()?)
    }

    /// Unpacks a stored file, and checks the result.
    fn store(
        &self,
        Origin { body, place, work, hash }: Origin,
        mut kept: Option<StagedFile>,
        mut shared: Option<Filling<'_>>,
    ) -> Result<Checked<T>> {
        let Self { cache, source, part, cancel, .. } = *self;
        let path = source.folder.writable.join(&*part.raw.basename);
        let mut staged = StagedFile::create(&path)?;
        let copies = [
            kept.as_mut().map(|it| (it as &mut (dyn Write + Send), Counter::Disk)),
            shared.as_mut().map(|it| (it as &mut (dyn Write + Send), Counter::Shared)),
        ];
        let (copies, timing) =
            (copies.into_iter().flatten().collect(), Some((&*cache.meter, work)));
        let compression = source.entry(self.shard).settings.compression;
        Arrival { body, place: place.clone(), part, compression, hash, copies, timing, cancel }
            .unpack(&mut staged)?;
        let made = (self.open)(staged.file(), &path).map_err(|error| match error {
            Error::Damaged { cause, .. } => Error::damaged(place, cause),
            other => other,
        })?;
        cache.meter.time(Counter::Shared, || shared.map(Filling::publish));
        Ok(Checked { made, files: kept.into_iter().chain([staged]).collect() })
    }

    fn publish(&self, Checked { made, files }: Checked<T>) -> Result<T> {
        for file in files {
            // After a power cut, a file that has its name but not its bytes would give wrong samples.
            self.cache.meter.time(Counter::Disk, || file.sync())?;
            match file.publish() {
                // Someone has cleared the folder. What is open can be read all the same.
                Err(error) if error.kind() == ErrorKind::NotFound => log::debug!("{error}"),
                published => drop(published?),
            }
        }
        Ok(made)
    }
}
