//! UTF-16, as Windows tools write it, read as UTF-8. Damage is an error, never a replacement mark.

use std::io::{self, Cursor, Read};

pub struct Utf16Reader<R> {
    source: R,
    to_unit: fn([u8; 2]) -> u16,
    /// A leading surrogate, whose partner is in the next block.
    held: Option<u16>,
    decoded: Cursor<String>,
}

impl<R: Read> Utf16Reader<R> {
    pub fn new(source: R, to_unit: fn([u8; 2]) -> u16) -> Self {
        Self { source, to_unit, held: None, decoded: Cursor::default() }
    }

    fn decode_block(&mut self) -> io::Result<()> {
        const BLOCK: usize = 1 << 16;
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the UTF-16 text is damaged");
        let mut block = Vec::with_capacity(BLOCK);
        self.source.by_ref().take(BLOCK as u64).read_to_end(&mut block)?;
        let (pairs, []) = block.as_chunks() else { return Err(damaged()) };
        let mut units: Vec<u16> =
            self.held.take().into_iter().chain(pairs.iter().copied().map(self.to_unit)).collect();
        self.held = units.pop_if(|unit| block.len() == BLOCK && (0xd800..0xdc00).contains(unit));
        self.decoded = Cursor::new(String::from_utf16(&units).map_err(|_| damaged())?);
        Ok(())
    }
}

impl<R: Read> Read for Utf16Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() == self.decoded.get_ref().len() as u64 {
            self.decode_block()?;
        }
        self.decoded.read(buffer)
    }
}
