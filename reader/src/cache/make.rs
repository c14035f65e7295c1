//! Making a shard's files: from compressed ones that are here, or else from the remote.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use mds_format::Part;
use mds_store::{Cancel, ErrorKind, StagedFile};

use super::mapped::{OpenShard, read_whole};
use super::source::Source;
use super::unpack::Arrival;
use crate::{Error, Result};

/// One of a shard's files, in the making.
struct Making<'a, T> {
    source: &'a Source,
    shard: usize,
    part: Part<'a>,
    /// Checks the file before it gets its name, and gives what the caller wants of it.
    open: &'a dyn Fn(&File, &Path) -> Result<T>,
    cancel: &'a Cancel,
}

impl Source {
    /// Makes a shard, and tries again if the remote sends a damaged one.
    pub fn make(&self, shard: usize, cancel: &Cancel) -> Result<OpenShard> {
        let mut tries = 1;
        loop {
            match self.make_once(shard, cancel) {
                Err(Error::Damaged { file, cause })
                    if self.stream.remote.is_some() && tries <= self.stream.refetches =>
                {
                    log::warn!("{file} arrived damaged, and is fetched again: {cause}");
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
        let (source, entry) = (self, self.entry(shard));
        let meta = entry
            .meta()
            .map(|part| Making { source, shard, part, open: &read_whole, cancel }.run());
        let meta = meta.transpose()?;
        let open = &|file: &File, path: &Path| {
            let open = OpenShard::map(file, meta.clone(), path, entry, true)?;
            self.note_hashed(shard, file);
            Ok(open)
        };
        Making { source, shard, part: entry.data(), open, cancel }.run()
    }
}

impl<T> Making<'_, T> {
    fn run(&self) -> Result<T> {
        let (stream, folder) = (&self.source.stream, &self.source.folder);
        let path = folder.find(&self.part.stored().basename);
        let from_here = || {
            let file =
                File::open(&path).map_err(|cause| mds_store::Error::at_path(&path, cause))?;
            self.store(
                Box::new(BufReader::with_capacity(1 << 18, file)),
                path.display().to_string(),
                None,
            )
        };
        let Some(remote) = &stream.remote else { return from_here() };
        let stored = self.part.stored();
        let zip_path = folder.writable.join(&*stored.basename);
        if self.part.zip.is_some() {
            match from_here() {
                Err(error) if error.is_curable() => {}
                made => {
                    if made.is_ok() && !stream.keep_zip && self.source.is_remote_known() {
                        let _ = fs::remove_file(zip_path);
                    }
                    return made;
                }
            }
        }

        let place = remote.location().join(&stored.basename).to_string();
        let fetch = || {
            let kept = self
                .part
                .zip
                .filter(|_| stream.keep_zip)
                .map(|_| StagedFile::create(&zip_path))
                .transpose()?;
            self.store(
                remote.get(&stored.basename, Some(stored.bytes), self.cancel)?.body,
                place.clone(),
                kept,
            )
        };
        let made = fetch().map_err(|error| match error {
            Error::Store(error) if !error.to_string().contains(&place) => {
                error.adding(format_args!(", while fetching {place}")).into()
            }
            other => other,
        })?;
        self.source.note_remote_known();
        Ok(made)
    }

    /// Unpacks a stored file, checks the result, and only then gives it its name.
    fn store(
        &self,
        body: Box<dyn BufRead + Send>,
        place: String,
        mut kept: Option<StagedFile>,
    ) -> Result<T> {
        let Self { source, part, cancel, .. } = *self;
        let path = source.folder.writable.join(&*part.raw.basename);
        let mut staged = StagedFile::create(&path)?;
        let copy = kept.as_mut().map(|kept| kept as &mut (dyn Write + Send));
        let (hash, compression) =
            (source.stream.validate_hash, source.entry(self.shard).settings.compression);
        Arrival { body, place: place.clone(), part, compression, hash, copy, cancel }
            .unpack(&mut staged)?;
        let made = (self.open)(staged.file(), &path).map_err(|error| match error {
            Error::Damaged { cause, .. } => Error::damaged(place, cause),
            other => other,
        })?;
        for file in kept.into_iter().chain([staged]) {
            // After a power cut, a file that has its name but not its bytes would give wrong samples.
            file.sync()?;
            match file.publish() {
                // Someone has cleared the folder. What is open can be read all the same.
                Err(error) if error.kind() == ErrorKind::NotFound => log::debug!("{error}"),
                published => drop(published?),
            }
        }
        Ok(made)
    }
}
