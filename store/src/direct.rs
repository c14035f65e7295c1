//! Writing a large file past the page cache, with `O_DIRECT`.
//!
//! A file that is synced at once gains nothing from that cache. Filling it and writing it back cost
//! CPU and memory, and the disk idles until the sync.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use memmap2::MmapMut;

use crate::disk::suits_direct_io;
use crate::machine::HUGE_PAGE;

/// What is written at a time: enough to keep a disk busy, and a multiple of any block's size.
const BLOCK_BYTES: usize = 2 * HUGE_PAGE;

/// Writes an empty file from its start. [`Self::finish`] must end it, and it still needs a sync.
pub struct DirectWriter<'a> {
    file: &'a File,
    /// Mapped anew, since the allocator's memory may be in small pages, of which a disk takes few in
    /// one request.
    memory: MmapMut,
    /// The bytes that aren't written yet. They start at a huge page.
    waiting: Range<usize>,
}

impl<'a> DirectWriter<'a> {
    /// `None` where plain writes are better for a file of about `len` bytes.
    pub fn new(file: &'a File, len: usize) -> Option<Self> {
        let suits = len >= 2 * BLOCK_BYTES && suits_direct_io(file);
        let writer = suits.then(|| Self::buffering(file))?.ok()?;
        set_direct(file, true).ok().map(|()| writer)
    }

    fn buffering(file: &'a File) -> io::Result<Self> {
        let memory = MmapMut::map_anon(HUGE_PAGE + BLOCK_BYTES)?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        let address = memory.as_ptr().addr();
        let start = address.next_multiple_of(HUGE_PAGE) - address;
        Ok(Self { file, memory, waiting: start..start })
    }

    /// Writes the rest.
    pub fn finish(mut self) -> io::Result<()> {
        let rest = &self.memory[self.waiting];
        let (pages, odd) = rest.split_at(rest.len() - rest.len() % 4096);
        write_aligned(self.file, pages)?;
        set_direct(self.file, false)?;
        self.file.write_all(odd)
    }
}

impl Write for DirectWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.waiting.len() == BLOCK_BYTES {
            write_aligned(self.file, &self.memory[self.waiting.clone()])?;
            self.waiting.end = self.waiting.start;
        }
        let count = bytes.len().min(BLOCK_BYTES - self.waiting.len());
        self.memory[self.waiting.end..][..count].copy_from_slice(&bytes[..count]);
        self.waiting.end += count;
        Ok(count)
    }

    /// Only [`Self::finish`] can write less than a block.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Goes on through the page cache if the alignment is refused, as it is after a short write.
fn write_aligned(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {
                set_direct(file, false)?;
                return file.write_all(bytes);
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn set_direct(file: &File, is_direct: bool) -> io::Result<()> {
    use nix::fcntl::{FcntlArg, OFlag, fcntl};
    let mut flags = OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?);
    flags.set(OFlag::O_DIRECT, is_direct);
    Ok(fcntl(file, FcntlArg::F_SETFL(flags)).map(drop)?)
}

#[cfg(not(target_os = "linux"))]
fn set_direct(_: &File, _: bool) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    fn contents(file: &File) -> Vec<u8> {
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    /// Direct where the temporary folder's file system allows.
    fn writer_of(file: &File) -> DirectWriter<'_> {
        DirectWriter::new(file, usize::MAX)
            .unwrap_or_else(|| DirectWriter::buffering(file).unwrap())
    }

    #[test]
    fn a_file_of_any_length_is_whole() {
        let bytes = Vec::from_iter((0..2 * BLOCK_BYTES + 5000).map(|at| (at % 251) as u8));
        for len in [0, 1, 4096, BLOCK_BYTES, BLOCK_BYTES + 1, bytes.len()] {
            let file = tempfile::tempfile().unwrap();
            let mut writer = writer_of(&file);
            bytes[..len].chunks(700_001).for_each(|piece| writer.write_all(piece).unwrap());
            writer.finish().unwrap();
            assert!(contents(&file) == bytes[..len], "{len}");
        }
    }

    #[test]
    fn a_refused_alignment_loses_nothing() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"odd").unwrap();
        let bytes = vec![7; BLOCK_BYTES + 10_000];
        let mut writer = writer_of(&file);
        writer.write_all(&bytes).unwrap();
        writer.finish().unwrap();
        assert!(contents(&file) == [b"odd", &bytes[..]].concat());
    }
}
