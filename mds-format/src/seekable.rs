//! zstd's seekable format: frames that can each be decompressed alone, and a table of them in a last
//! frame, which other readers skip.

use std::io::{self, Write};
use std::ops::Range;

use crate::Result;
use crate::error::corrupt;

/// The raw bytes in each frame that we write.
pub const FRAME_BYTES: u64 = 1 << 20;

const SKIPPABLE_MAGIC: u32 = 0x184d_2a5e;
const SEEKABLE_MAGIC: u32 = 0x8f92_eab1;

/// The skippable frame's magic number and length.
const HEAD: u64 = 8;

/// The number of frames, a byte of flags, and the table's magic number.
const FOOT: u64 = 9;

const HAS_CHECKSUMS: u8 = 0x80;

pub(crate) fn compress(
    raw: &[u8],
    encoder: &mut zstd::bulk::Compressor<'_>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut table = Vec::new();
    for piece in raw.chunks(FRAME_BYTES as usize) {
        let frame = encoder.compress(piece)?;
        out.write_all(&frame)?;
        table.extend([frame.len() as u32, piece.len() as u32]);
    }
    let frames = table.len() as u32 / 2;
    let words =
        [SKIPPABLE_MAGIC, 8 * frames + FOOT as u32].into_iter().chain(table).chain([frames]);
    let bytes = words.flat_map(u32::to_le_bytes).chain([0]).chain(SEEKABLE_MAGIC.to_le_bytes());
    out.write_all(&Vec::from_iter(bytes))
}

/// Where a file's frames are.
#[derive(Debug, Clone, PartialEq)]
pub struct SeekTable {
    /// Where each frame starts, stored and raw; and then where the last one ends.
    starts: Vec<(u64, u64)>,
}

fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |&word| u32::from_le_bytes(word).into())
}

impl SeekTable {
    /// The bytes that the table takes, going by some of a file's last ones. `None` if it has none.
    pub fn len_in(tail: &[u8]) -> Option<u64> {
        let foot = tail
            .last_chunk::<{ FOOT as usize }>()
            .filter(|foot| word(&foot[5..]) == u64::from(SEEKABLE_MAGIC))?;
        let entry = if foot[4] & HAS_CHECKSUMS == 0 { 8 } else { 12 };
        Some(HEAD + word(foot) * entry + FOOT)
    }

    /// Reads the table at the end of `tail`, and checks it against the file's stored and raw sizes.
    pub fn parse(tail: &[u8], stored_bytes: u64, raw_bytes: u64) -> Result<Self> {
        let len = Self::len_in(tail).filter(|&len| len <= tail.len() as u64);
        let table = &tail
            [tail.len() - len.ok_or_else(|| corrupt!("it has no whole seek table"))? as usize..];
        let (head, rest) = table.split_at(HEAD as usize);
        let (entries, foot) = rest.split_at(rest.len() - FOOT as usize);
        if word(head) != u64::from(SKIPPABLE_MAGIC) || word(&head[4..]) != rest.len() as u64 {
            return Err(corrupt!("its seek table is in no skippable frame"));
        }
        let mut starts = vec![(0, 0)];
        for entry in entries.chunks_exact(if foot[4] & HAS_CHECKSUMS == 0 { 8 } else { 12 }) {
            let (stored, raw) = starts[starts.len() - 1];
            starts.push((stored + word(entry), raw + word(&entry[4..])));
        }
        match starts[starts.len() - 1] {
            (stored, raw) if stored + table.len() as u64 == stored_bytes && raw == raw_bytes => {
                Ok(Self { starts })
            }
            _ => Err(corrupt!("its seek table doesn't add up to the sizes in the index")),
        }
    }

    /// The numbers of the frames that have some raw bytes, which the file must have.
    pub fn frames_with(&self, raw: Range<u64>) -> Range<usize> {
        let frames = &self.starts[..self.starts.len() - 1];
        let first = frames.partition_point(|&(_, start)| start <= raw.start).saturating_sub(1);
        first..frames.partition_point(|&(_, start)| start < raw.end).max(first)
    }

    /// Where a frame is in the file.
    pub fn stored(&self, frame: usize) -> Range<u64> {
        self.starts[frame].0..self.starts[frame + 1].0
    }

    /// Which raw bytes it has.
    pub fn raw(&self, frame: usize) -> Range<u64> {
        self.starts[frame].1..self.starts[frame + 1].1
    }

    /// A frame's raw bytes, from its stored ones.
    pub fn decompress(&self, frame: usize, stored: &[u8]) -> Result<Vec<u8>> {
        let Range { start, end } = self.raw(frame);
        match zstd::bulk::decompress(stored, (end - start) as usize) {
            Ok(raw) if raw.len() as u64 == end - start => Ok(raw),
            Ok(_) => Err(corrupt!("its frame {frame} is shorter than its seek table says")),
            Err(cause) => Err(corrupt!("its frame {frame} can't be decompressed: {cause}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_from_their_frames_and_a_plain_decoder_reads_all() {
        let raw = Vec::from_iter((0..5 * FRAME_BYTES / 2).map(|at| (at / 1000) as u8));
        let mut file = Vec::new();
        compress(&raw, &mut zstd::bulk::Compressor::new(1).unwrap(), &mut file).unwrap();
        assert_eq!(zstd::decode_all(&file[..]).unwrap(), raw);

        let table = SeekTable::parse(&file, file.len() as u64, raw.len() as u64).unwrap();
        let edge = FRAME_BYTES;
        assert_eq!(
            [0..edge, edge - 1..edge + 1, edge..2 * edge + 1].map(|bytes| table.frames_with(bytes)),
            [0..1, 0..2, 1..3]
        );
        let Range { start, end } = table.stored(2);
        assert_eq!(
            table.decompress(2, &file[start as usize..end as usize]).unwrap(),
            raw[2 * edge as usize..]
        );

        assert!(SeekTable::parse(&file, file.len() as u64, raw.len() as u64 + 1).is_err());
        assert!(
            SeekTable::parse(&file[file.len() - 20..], file.len() as u64, raw.len() as u64)
                .is_err()
        );
        assert_eq!(SeekTable::len_in(&file[..file.len() - 1]), None);
    }
}
