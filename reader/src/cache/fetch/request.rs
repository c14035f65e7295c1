//! What a tier is asked for, and the steps that all tiers share: unpacking and publishing.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use mds_format::{FileInfo, HashAlgorithm, ShardPart};
use mds_sources::stored::{Arrival, Work};
use mds_store::fork::Uninherited;
use mds_store::{Cancel, ErrorKind, StagedFile};

use super::shared_cache::{Filling, Slot};
use crate::cache::cached_shard::CachedShard;
use crate::cache::index::verifier::Confirmation;
use crate::node::Heartbeat;
use crate::stats::{Counter, Laps, Meter};
use crate::{Error, Result};

/// A place that a shard's files can come from.
pub(super) trait Tier {
    /// Puts a file into the cache, and gives what `open` makes of it.
    fn fetch<T>(&self, request: Request<'_>, open: Open<'_, T>) -> Result<T>;
}

/// Checks a raw file before it gets its name, and gives what the caller wants of it.
pub(super) type Open<'a, T> = &'a dyn Fn(&File, &Path) -> Result<T>;

/// One of a shard's files, which is wanted in its raw form.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub shard: CachedShard<'a>,
    pub part: ShardPart<'a>,
    pub meter: &'a Arc<Meter>,
    /// Tells those who wait for the shard that the work goes on.
    pub heartbeat: &'a Heartbeat,
    /// Where a tier above wants a copy of the stored file.
    pub copy_to: Option<&'a Slot<'a>>,
    pub cancel: &'a Cancel,
}

/// A stored file that a tier has found.
pub(super) struct Incoming<'a> {
    pub body: Box<dyn BufRead + Send + 'a>,
    pub place: String,
    /// What waiting for it counts as.
    pub work: Counter,
    /// One that it must match, if the user asks for none.
    pub hash: Option<HashAlgorithm>,
    /// Whether `keep_zip` applies, since the compressed file isn't on this node yet.
    pub is_from_elsewhere: bool,
    pub shared_copy: Option<Filling<'a>>,
}

impl<'a> Incoming<'a> {
    pub fn from_disk(file: impl Read + Send + 'a, path: &Path, work: Counter) -> Self {
        Self {
            body: Box::new(BufReader::with_capacity(1 << 18, file)),
            place: path.display().to_string(),
            work,
            hash: None,
            is_from_elsewhere: false,
            shared_copy: None,
        }
    }
}

/// Files that are yet to get their names, the raw one last.
pub(super) struct Unpacked<'a, T> {
    opened: T,
    /// The hash that the stored file has passed.
    hash: Option<HashAlgorithm>,
    files: Vec<(&'a FileInfo, Uninherited<StagedFile>)>,
}

impl<'a> Request<'a> {
    /// The file as the remote has it.
    pub fn stored(self) -> &'a FileInfo {
        self.part.stored()
    }

    fn stage(self, file: &FileInfo) -> Result<Uninherited<StagedFile>> {
        let path = self.shard.folder().new_path(&file.basename);
        Ok(Uninherited::open(|| StagedFile::create(&path))?)
    }

    /// Unpacks a stored file, and checks the result.
    pub fn unpack<T>(self, incoming: Incoming<'_>, open: Open<'_, T>) -> Result<Unpacked<'a, T>> {
        let Self { shard, part, meter, heartbeat, cancel, .. } = self;
        let Incoming { body, place, work, hash, is_from_elsewhere, mut shared_copy } = incoming;
        let zip_to_keep = part.zip.filter(|_| is_from_elsewhere && shard.settings().keep_zip);
        let mut kept = zip_to_keep.map(|zip| self.stage(zip)).transpose()?;
        let mut staged = self.stage(part.raw)?;
        let copies = [
            kept.as_deref_mut().map(|zip| (zip as &mut (dyn Write + Send), Counter::Disk)),
            shared_copy.as_mut().map(|copy| (copy as &mut (dyn Write + Send), Counter::Shared)),
        ];
        let (copies, work_of_copies): (_, Vec<_>) = copies.into_iter().flatten().unzip();
        let laps = Laps::new(meter);
        let after_work = |ended: Work| {
            laps.lap(match ended {
                Work::Receiving => work,
                Work::Decompressing => Counter::Decompress,
                Work::Writing => Counter::Disk,
                Work::Copying(number) => work_of_copies[number],
            });
            if ended == Work::Receiving {
                heartbeat.beat();
            }
        };
        let hash = shard.settings().validate_hash.or(hash);
        let arrival = Arrival {
            body,
            place: place.clone(),
            part,
            compression: shard.entry().settings.compression.filter(|_| part.zip.is_some()),
            hashes: Vec::from_iter(hash),
            copies,
            after_work: &after_work,
            cancel,
        };
        arrival.unpack(&mut *staged)?;
        let path = shard.folder().new_path(&part.raw.basename);
        let opened = open(staged.file(), &path).map_err(|error| match error {
            Error::Damaged { cause, .. } => Error::damaged(place, cause),
            other => other,
        })?;
        if let Some(copy) = shared_copy {
            meter.time(Counter::Shared, || copy.publish());
        }
        let kept = kept.map(|zip| (part.stored(), zip));
        Ok(Unpacked { opened, hash, files: kept.into_iter().chain([(part.raw, staged)]).collect() })
    }

    /// Gives the files their names. `confirmation` tells which of the remote's versions they are of.
    pub fn publish<T>(
        self,
        unpacked: Unpacked<'_, T>,
        confirmation: Option<Confirmation>,
    ) -> Result<T> {
        for (info, staged) in unpacked.files {
            // After a power cut, a file that has its name but not its bytes would give wrong samples.
            self.meter.time(Counter::Disk, || staged.sync())?;
            let noted =
                self.shard.verifier().note_made(info, staged.file(), confirmation, unpacked.hash);
            noted.map_err(|cause| mds_store::Error::from_io(&info.basename, cause))?;
            match staged.close_with(|staged| staged.publish().map(drop)) {
                // Someone has cleared the folder. What is open can be read all the same.
                Err(error) if error.kind() == ErrorKind::NotFound => log::debug!("{error}"),
                published => published?,
            }
        }
        Ok(unpacked.opened)
    }
}
