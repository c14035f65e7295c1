//! Reading a file on disk, and comparing it with the store's copy.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use mds_format::{FileInfo, ShardEntry, ShardPart};
use mds_store::{Cancel, Download, Extent, Store};

use super::baseline::FileVersion;
use crate::{Error, Result};

/// How far into its samples a shard is compared.
const COMPARED_BYTES: u64 = 1 << 17;

/// The most that a codec reads before it gives its first byte: bzip2's block.
const LARGEST_BLOCK: u64 = 1 << 20;

const PIECE_BYTES: usize = 1 << 18;

/// One of a shard's files, open on disk.
#[derive(Clone, Copy)]
pub(crate) struct CachedFile<'a> {
    pub entry: &'a ShardEntry,
    pub part: ShardPart<'a>,
    /// The part's raw form, or its compressed one.
    pub info: &'a FileInfo,
    pub file: &'a File,
    pub path: &'a Path,
}

/// How much of a file to compare.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    /// Its offsets and its first samples, which tells another data set from this one.
    Start,
    Whole,
}

impl CachedFile<'_> {
    /// Whether this is the form that the store has.
    pub fn is_as_stored(&self) -> bool {
        self.info == self.part.stored()
    }

    fn read_piece<'b>(&self, buffer: &'b mut [u8], start: u64, end: u64) -> Result<&'b [u8]> {
        let len = buffer.len().min((end - start) as usize);
        self.file.read_exact_at(&mut buffer[..len], start).map_err(|cause| self.failed(cause))?;
        Ok(&buffer[..len])
    }

    pub fn failed(&self, cause: io::Error) -> Error {
        mds_store::Error::at_path(self.path, cause).into()
    }

    /// Gives all its bytes to `take`, in pieces.
    pub(super) fn read_through(&self, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = vec![0; PIECE_BYTES];
        (0..self.info.bytes)
            .step_by(PIECE_BYTES)
            .try_for_each(|start| take(self.read_piece(&mut buffer, start, self.info.bytes)?))
    }

    /// Compares the file with the store's. Gives that one's version, if they are the same.
    pub(super) fn compare(
        &self,
        store: &Store,
        depth: Depth,
        cancel: &Cancel,
    ) -> Result<Option<FileVersion>> {
        let stored = self.part.stored();
        if stored.is_converted() {
            return Ok(Some(FileVersion::of(&store.revision(&stored.basename, cancel)?)));
        }
        let compression = self.entry.settings.compression.filter(|_| !self.is_as_stored());
        let end = match depth {
            Depth::Start => self.info.bytes.min(4 * u64::from(self.entry.samples) + COMPARED_BYTES),
            Depth::Whole => self.info.bytes,
        };
        let extent = match compression {
            _ if end == self.info.bytes => Extent::Whole(Some(stored.bytes)),
            Some(_) => Extent::Start(2 * end + LARGEST_BLOCK),
            None => Extent::Start(end),
        };
        let Download { body, revision } =
            store.fetch(&stored.basename, extent, Arc::new(()), cancel)?;
        let place = store.location().join(&stored.basename);
        if let Some(size) = revision.size {
            stored.check_len(size).map_err(|cause| Error::damaged(&place, cause))?;
        }
        let at_store = |cause| mds_store::Error::from_io(&place, cause);
        let mut theirs: Box<dyn Read> = match compression {
            Some(compression) => {
                Box::new(compression.codec().decoder(body, self.info.bytes).map_err(at_store)?)
            }
            None => body,
        };
        let mut our_buffer = vec![0; PIECE_BYTES];
        let mut their_buffer = vec![0; PIECE_BYTES];
        for start in (0..end).step_by(PIECE_BYTES) {
            cancel.check()?;
            let our_piece = self.read_piece(&mut our_buffer, start, end)?;
            let their_piece = &mut their_buffer[..our_piece.len()];
            theirs.read_exact(their_piece).map_err(at_store)?;
            if our_piece != their_piece {
                return Ok(None);
            }
        }
        Ok(Some(FileVersion::of(&revision)))
    }
}
