//! A file that ends in a checksum of the rest: XXH3-128, little-endian.

use std::io::{self, Read, Write};

use xxhash_rust::xxh3::Xxh3Default;

pub(super) const CHECKSUM_LEN: u64 = 16;

pub(super) struct ChecksumWriter<W> {
    out: W,
    hasher: Box<Xxh3Default>,
}

impl<W: Write> ChecksumWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, hasher: Box::default() }
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.out.write_all(bytes)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(&self.hasher.digest128().to_le_bytes())?;
        Ok(self.out)
    }
}

/// Gives the bytes before the checksum, and then fails if they don't match it.
pub(super) struct ChecksumReader<R> {
    file: io::Take<R>,
    /// Gone once the checksum has been compared.
    hasher: Option<Box<Xxh3Default>>,
}

impl<R: Read> ChecksumReader<R> {
    pub fn new(file: R, len: u64) -> Self {
        Self { file: file.take(len), hasher: Some(Box::default()) }
    }
}

impl<R: Read> Read for ChecksumReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&buffer[..count]);
        }
        if let Some(hasher) = self.hasher.take_if(|_| count == 0 && !buffer.is_empty()) {
            let mut checksum = [0; CHECKSUM_LEN as usize];
            self.file.get_mut().read_exact(&mut checksum)?;
            if checksum != hasher.digest128().to_le_bytes() {
                return Err(io::Error::other("it doesn't match its checksum"));
            }
        }
        Ok(count)
    }
}
