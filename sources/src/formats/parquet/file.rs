//! A Parquet file's bytes, as the library wants them, and its footer.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};

use crate::Error;
use crate::formats::arrow::not_valid;

/// Enough for most pages' headers.
const HEADER_BYTES: usize = 512;

/// A file with no position of its own, which threads would fight over.
pub trait FileBytes: Send + Sync {
    /// Reads a little, such as a page's header.
    fn read_at(&self, buffer: &mut [u8], start: u64) -> io::Result<usize>;

    fn bytes_at(&self, start: u64, len: usize) -> io::Result<Bytes>;
}

impl FileBytes for File {
    fn read_at(&self, buffer: &mut [u8], start: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, start)
    }

    fn bytes_at(&self, start: u64, len: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, start).map(|()| bytes.into())
    }
}

pub struct SharedFile {
    pub bytes: Arc<dyn FileBytes>,
    pub len: u64,
}

pub struct OffsetReader {
    bytes: Arc<dyn FileBytes>,
    position: u64,
}

/// The bytes of the footer, going by a file's last eight.
pub fn footer_len(tail: &[u8]) -> Option<u64> {
    let [len @ .., b'P', b'A', b'R', b'1'] = *tail.last_chunk::<8>()? else { return None };
    Some(u32::from_le_bytes(len).into())
}

impl SharedFile {
    pub fn new(file: File) -> Self {
        Self { len: file.len(), bytes: Arc::new(file) }
    }

    pub fn footer(&self, place: &str) -> crate::Result<ArrowReaderMetadata> {
        if self.is_encrypted() {
            return Err(Error::Input(format!(
                "{place} is encrypted: save it without encryption, with a program that has its keys"
            )));
        }
        ArrowReaderMetadata::load(self, Default::default())
            .map_err(|cause| not_valid(place, "Parquet", cause.into()))
    }

    fn last_bytes(&self, count: u64) -> Option<Bytes> {
        self.get_bytes(self.len.checked_sub(count)?, count as usize).ok()
    }

    /// Columns may be encrypted under a footer that isn't. That is followed by a signature of 28 bytes.
    fn is_encrypted(&self) -> bool {
        let tail = self.last_bytes(8).unwrap_or_default();
        let is_signed = |len: u64| {
            let signed = (len as usize).checked_sub(28).filter(|&signed| signed > 0);
            signed.zip(self.last_bytes(len + 8)).is_some_and(|(signed, footer)| {
                footer[signed - 1] == 0
                    && ParquetMetaDataReader::decode_metadata(&footer[..signed]).is_ok()
            })
        };
        tail.ends_with(b"PARE") || footer_len(&tail).is_some_and(is_signed)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<OffsetReader>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(BufReader::with_capacity(
            HEADER_BYTES,
            OffsetReader { bytes: self.bytes.clone(), position: start },
        ))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if start.saturating_add(length as u64) > self.len {
            return Err(ParquetError::EOF(format!(
                "{length} bytes at {start} are past the file's end"
            )));
        }
        Ok(self.bytes.bytes_at(start, length)?)
    }
}

impl Read for OffsetReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read_at(buffer, self.position).inspect(|&count| self.position += count as u64)
    }
}
