//! A file that ends in a checksum of the rest: XXH3-128, little-endian.

use std::io::{self, Read, Write};

use xxhash_rust::xxh3::Xxh3Default;

pub(super) const SEAL_LEN: u64 = 16;

pub(super) struct Sealing<W>(W, Box<Xxh3Default>);

impl<W: Write> Sealing<W> {
    pub fn new(out: W) -> Self {
        Self(out, Box::default())
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.1.update(bytes);
        self.0.write_all(bytes)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.0.write_all(&self.1.digest128().to_le_bytes()).map(|()| self.0)
    }
}

/// Gives the bytes before the checksum, and then fails if they don't match it.
pub(super) struct Unsealing<R>(io::Take<R>, Option<Box<Xxh3Default>>);

impl<R: Read> Unsealing<R> {
    pub fn new(file: R, len: u64) -> Self {
        Self(file.take(len), Some(Box::default()))
    }
}

impl<R: Read> Read for Unsealing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.iter_mut().for_each(|hasher| hasher.update(&buffer[..count]));
        if let Some(hasher) = self.1.take_if(|_| count == 0 && !buffer.is_empty()) {
            let mut seal = [0; SEAL_LEN as usize];
            self.0.get_mut().read_exact(&mut seal)?;
            if seal != hasher.digest128().to_le_bytes() {
                return Err(io::Error::other("it doesn't match its checksum"));
            }
        }
        Ok(count)
    }
}
