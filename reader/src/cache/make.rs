//! Making a shard's files: from compressed ones that are here, the shared cache, or the remote.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mds_format::{FileInfo, HashAlgorithm, Part};
use mds_store::fork::Uninherited;
use mds_store::{Cancel, ErrorKind, Extent, Observer, Revision, StagedFile, Store};

use super::Cache;
use super::identity::Confirmation;
use super::mapped::{OpenShard, read_whole};
use super::shared::{Filling, Slot};
use super::source::Source;
use super::unpack::Arrival;
use crate::key::Key;
use crate::node::Heartbeat;
use crate::stats::{Counter, Meter};
use crate::{Error, Result};

/// One of a shard's files, in the making.
struct Making<'a, T> {
    cache: &'a Cache,
    source: &'a Source,
    shard: usize,
    part: Part<'a>,
    /// Checks the file before it gets its name, and gives what the caller wants of it.
    open: &'a dyn Fn(&File, &Path) -> Result<T>,
    /// Tells those who wait for the shard that the work goes on.
    heartbeat: &'a Heartbeat,
    cancel: &'a Cancel,
}

/// A stored file, and where it comes from.
struct Incoming<'a> {
    body: Box<dyn BufRead + Send + 'a>,
    place: String,
    /// What waiting for it counts as.
    work: Counter,
    hash: Option<HashAlgorithm>,
    heartbeat: Heartbeat,
}

/// Files that are yet to get their names, the raw one last.
struct Unpacked<'a, T> {
    made: T,
    files: Vec<(&'a FileInfo, Uninherited<StagedFile>)>,
}

impl Cache {
    /// Makes a shard, and tries again if the remote sends a damaged one.
    pub(super) fn make(
        &self,
        shard: usize,
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let (stream, mut tries) = (&self.locate(shard).0.stream, 1);
        loop {
            match self.meter.while_fetching(|| self.make_once(shard, heartbeat, cancel)) {
                Err(Error::Damaged { file, cause })
                    if stream.remote.is_some() && tries <= stream.refetches =>
                {
                    log::warn!("{file} arrived damaged, and is fetched again: {cause}");
                    self.meter.add(Counter::Retries, 1);
                    tries += 1;
                }
                Err(Error::Damaged { file, cause }) if tries > 1 => {
                    let context = format_args!(
                        "it is damaged at the remote, or was rewritten since the data set was opened; after {tries} attempts"
                    );
                    return Err(Error::damaged(file, cause.at(context)));
                }
                result => return result,
            }
        }
    }

    fn make_once(&self, shard: usize, heartbeat: &Heartbeat, cancel: &Cancel) -> Result<OpenShard> {
        let (cache, (source, shard)) = (self, self.locate(shard));
        let entry = source.entry(shard);
        let meta = entry.meta().map(|part| {
            Making { cache, source, shard, part, open: &read_whole, heartbeat, cancel }.run()
        });
        let meta = meta.transpose()?;
        let open = &|file: &File, path: &Path| {
            let open = OpenShard::map(file, meta.clone(), path, entry, true)?;
            source.note_hashed(shard, file);
            Ok(open)
        };
        Making { cache, source, shard, part: entry.data(), open, heartbeat, cancel }.run()
    }
}

impl<'a, T> Making<'a, T> {
    fn run(&self) -> Result<T> {
        let Some(remote) = &self.source.stream.remote else { return self.unpack_own() };
        if self.part.zip.is_some() {
            match self.unpack_own() {
                Err(error) if error.is_curable() => {}
                made => return made,
            }
        }
        self.source.identity.check_may_fetch(self.cancel)?;
        let look_up = |shared| {
            let slot = || super::SharedCache::slot(shared, remote, self.part.stored(), self.cancel);
            self.cache.meter.time(Counter::Download, slot)
        };
        let made = match self.cache.shared.as_ref().map(look_up).transpose()?.flatten() {
            Some(slot) => self.share(remote, &slot),
            None => self.fetch(remote, None, self.heartbeat.clone()),
        };
        if made.as_ref().is_err_and(Error::is_curable) {
            self.source.identity.note_faulty(self.part.stored());
        }
        made
    }

    /// From the compressed file on this node.
    fn unpack_own(&self) -> Result<T> {
        let Self { source, part, .. } = *self;
        let zip = source.open_vouched(self.shard, part, part.stored(), self.cancel)?;
        let unpacked =
            self.unpack(self.incoming(&*zip.file, &zip.path, Counter::Disk), None, None)?;
        self.cache.meter.add(Counter::CompressedHits, 1);
        let made = self.publish(unpacked, zip.confirmation)?;
        // The raw form holds all that the compressed one did, so nothing is lost.
        if !source.stream.keep_zip && source.is_remote_known() {
            source.remove_file(part.stored()).unwrap_or_else(|error| log::debug!("{error}"));
        }
        Ok(made)
    }

    /// From the shared cache, once this node or another has put the file there.
    fn share(&self, remote: &Store, slot: &Slot<'_>) -> Result<T> {
        let (meter, patience) = (&self.cache.meter, self.source.stream.patience);
        let await_turn = || slot.await_turn(patience, self.heartbeat, self.cancel);
        let turn = meter.time(Counter::Shared, await_turn)?;
        if let Some(file) = slot.open() {
            let confirmation = self.confirm_shared(remote, slot)?;
            let incoming = self.incoming(file, &slot.path, Counter::Shared);
            match self.unpack(incoming, self.zip_to_keep()?, None) {
                Err(error) if !error.is_store(ErrorKind::Cancelled) => {
                    log::warn!("a shard from the shared cache is fetched anew: {error}");
                }
                unpacked => {
                    let unpacked = unpacked?;
                    meter.add(Counter::SharedHits, 1);
                    return self.publish(unpacked, Some(confirmation));
                }
            }
        }
        let heartbeat = match &turn {
            Some(turn) => self.heartbeat.and(turn.heartbeat()),
            None => self.heartbeat.clone(),
        };
        self.fetch(remote, Some(slot), heartbeat)
    }

    /// A shared file is named after the remote's present version, which may be of a rewrite.
    fn confirm_shared(&self, remote: &Store, slot: &Slot<'_>) -> Result<Confirmation> {
        let stored = self.part.stored();
        let mut revision = Revision::default();
        if slot.hash.is_none() {
            revision = remote.revision(&stored.basename, self.cancel)?;
            revision.version = slot.version.clone();
        }
        Ok(self.source.identity.check_arrival(stored, &revision, self.cancel)?.0)
    }

    fn fetch(&self, remote: &Store, slot: Option<&Slot<'_>>, heartbeat: Heartbeat) -> Result<T> {
        let (stored, meter) = (self.part.stored(), &self.cache.meter);
        let place = remote.location().join(&stored.basename).to_string();
        let fetch = || {
            let kept = self.zip_to_keep()?;
            let observer = Arc::new(Watch { meter: meter.clone(), heartbeat: heartbeat.clone() });
            let extent = Extent::Whole(Some(stored.bytes));
            let (download, (confirmation, needed_hash)) = meter.time(Counter::Download, || {
                let (download, revision) =
                    remote.fetch(&stored.basename, extent, observer, self.cancel)?;
                let verdict = self.source.identity.check_arrival(stored, &revision, self.cancel)?;
                Result::<_>::Ok((download, verdict))
            })?;
            let filling = slot.and_then(|slot| slot.fill(download.version.as_deref()));
            // A copy that is named after a hash must have it.
            let hash = self.source.stream.validate_hash.or(slot.and_then(|slot| slot.hash));
            let incoming = Incoming {
                body: download.body,
                place: place.clone(),
                work: Counter::Download,
                hash: hash.or(needed_hash),
                heartbeat: heartbeat.clone(),
            };
            Ok((self.unpack(incoming, kept, filling)?, confirmation))
        };
        let (unpacked, confirmation) = fetch().map_err(|error| match error {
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
        self.publish(unpacked, Some(confirmation))
    }

    fn incoming<'b>(
        &self,
        file: impl Read + Send + 'b,
        path: &Path,
        work: Counter,
    ) -> Incoming<'b> {
        Incoming {
            body: Box::new(BufReader::with_capacity(1 << 18, file)),
            place: path.display().to_string(),
            work,
            hash: self.source.stream.validate_hash,
            heartbeat: self.heartbeat.clone(),
        }
    }

    fn stage(&self, file: &FileInfo) -> Result<Uninherited<StagedFile>> {
        let path = self.source.folder.writable.join(&*file.basename);
        Ok(Uninherited::open(|| StagedFile::create(&path))?)
    }

    fn zip_to_keep(&self) -> Result<Option<Uninherited<StagedFile>>> {
        self.part.zip.filter(|_| self.source.stream.keep_zip).map(|zip| self.stage(zip)).transpose()
    }

    /// Unpacks a stored file, and checks the result.
    fn unpack(
        &self,
        Incoming { body, place, work, hash, heartbeat }: Incoming<'_>,
        mut kept: Option<Uninherited<StagedFile>>,
        mut shared: Option<Filling<'_>>,
    ) -> Result<Unpacked<'a, T>> {
        let Self { cache, source, part, cancel, .. } = *self;
        let mut staged = self.stage(part.raw)?;
        let copies = [
            kept.as_deref_mut().map(|zip| (zip as &mut (dyn Write + Send), Counter::Disk)),
            shared.as_mut().map(|copy| (copy as &mut (dyn Write + Send), Counter::Shared)),
        ];
        let arrival = Arrival {
            body,
            place: place.clone(),
            part,
            compression: source.entry(self.shard).settings.compression,
            hash,
            copies: copies.into_iter().flatten().collect(),
            timing: Some((&*cache.meter, work)),
            heartbeat,
            cancel,
        };
        arrival.unpack(&mut *staged)?;
        let path = source.folder.writable.join(&*part.raw.basename);
        let made = (self.open)(staged.file(), &path).map_err(|error| match error {
            Error::Damaged { cause, .. } => Error::damaged(place, cause),
            other => other,
        })?;
        cache.meter.time(Counter::Shared, || shared.map(Filling::publish));
        let kept = kept.map(|zip| (part.stored(), zip));
        Ok(Unpacked { made, files: kept.into_iter().chain([(part.raw, staged)]).collect() })
    }

    fn publish(
        &self,
        Unpacked { made, files }: Unpacked<'_, T>,
        confirmation: Option<Confirmation>,
    ) -> Result<T> {
        for (info, staged) in files {
            // After a power cut, a file that has its name but not its bytes would give wrong samples.
            self.cache.meter.time(Counter::Disk, || staged.sync())?;
            let noted = self.source.identity.note_made(info, staged.file(), confirmation);
            noted.map_err(|cause| mds_store::Error::from_io(&info.basename, cause))?;
            match staged.close_with(|staged| staged.publish().map(drop)) {
                // Someone has cleared the folder. What is open can be read all the same.
                Err(error) if error.kind() == ErrorKind::NotFound => log::debug!("{error}"),
                published => published?,
            }
        }
        Ok(made)
    }
}

/// Passes a download's news on to the counters, and to those who wait for it.
struct Watch {
    meter: Arc<Meter>,
    heartbeat: Heartbeat,
}

impl Observer for Watch {
    fn requested(&self, latency: Duration) {
        self.meter.requested(latency);
    }

    fn retried(&self) {
        self.meter.retried();
    }

    fn progressed(&self) {
        self.heartbeat.beat();
    }
}
