//! A shuffle of more samples than memory holds.
//!
//! Each sample gets a random key, and goes to one of 256 piles on disk by the key's first byte. Each
//! pile is then sorted in memory. One that is too large for that is dealt out again, by the next byte.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Result;

/// A pile is written in blocks of about this size, so all piles' open ones take 16 MiB.
const BLOCK_BYTES: usize = 64 << 10;
const MOST_SORTED_BYTES: u64 = 32 << 20;

/// A block ends with the place of the pile's block before it, so no list of them is kept.
const LINK_BYTES: usize = 16;

/// Before each sample are its key and its length.
const HEAD_BYTES: usize = 12;

pub struct Shuffle {
    piles: Piles,
    seed: u64,
    count: u64,
}

struct Piles {
    folder: PathBuf,
    /// It has no name, so a kill leaves nothing behind.
    file: File,
    file_bytes: u64,
    piles: Vec<Pile>,
    /// The byte of the keys that deals them.
    level: usize,
    most_sorted_bytes: u64,
}

#[derive(Clone, Default)]
struct Pile {
    open: Vec<u8>,
    /// The start and the length of its latest block.
    latest: [u64; 2],
    bytes: u64,
    samples: u64,
}

/// Takes a sample, and tells whether more are wanted.
type Take<'a> = &'a mut dyn FnMut(&[u8]) -> Result<bool>;

impl Shuffle {
    pub fn new(seed: u64, folder: &Path) -> Result<Self> {
        Ok(Self { piles: Piles::new(folder, 0, MOST_SORTED_BYTES)?, seed, count: 0 })
    }

    pub fn add(&mut self, sample: &[u8]) -> Result<()> {
        // For inputs of 8 bytes this hash is one to one, so no two keys are equal.
        let key = xxh3_64_with_seed(&self.count.to_le_bytes(), self.seed);
        self.count += 1;
        self.piles.add(key, sample)
    }

    pub fn drain(self, take: Take<'_>) -> Result<()> {
        self.piles.drain(take).map(drop)
    }
}

impl Piles {
    fn new(folder: &Path, level: usize, most_sorted_bytes: u64) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|cause| at_scratch(folder, cause))?;
        let piles = vec![Pile::default(); 256];
        Ok(Self { folder: folder.into(), file, file_bytes: 0, piles, level, most_sorted_bytes })
    }

    fn add(&mut self, key: u64, sample: &[u8]) -> Result<()> {
        let pile = &mut self.piles[usize::from(key.to_be_bytes()[self.level])];
        let added = HEAD_BYTES + sample.len();
        if pile.open.capacity() == 0 {
            pile.open.reserve_exact(BLOCK_BYTES + BLOCK_BYTES / 8);
        }
        pile.open.extend(key.to_le_bytes());
        pile.open.extend((sample.len() as u32).to_le_bytes());
        pile.open.extend_from_slice(sample);
        pile.bytes += added as u64;
        pile.samples += 1;
        if pile.open.len() >= BLOCK_BYTES {
            pile.open.extend(pile.latest.iter().flat_map(|number| number.to_le_bytes()));
            let written = self.file.write_all_at(&pile.open, self.file_bytes);
            written.map_err(|cause| at_scratch(&self.folder, cause))?;
            pile.latest = [self.file_bytes, pile.open.len() as u64];
            self.file_bytes += pile.open.len() as u64;
            pile.open.clear();
            pile.open.shrink_to(2 * BLOCK_BYTES);
        }
        Ok(())
    }

    /// Appends a block's samples, and gives the place of the block before it.
    fn read_block(&self, [start, length]: [u64; 2], samples: &mut Vec<u8>) -> Result<[u64; 2]> {
        let before = samples.len();
        samples.resize(before + length as usize, 0);
        self.file
            .read_exact_at(&mut samples[before..], start)
            .map_err(|cause| at_scratch(&self.folder, cause))?;
        let end = samples.len() - LINK_BYTES;
        let link = [end, end + 8].map(|at| number_at(&samples[at..at + 8]));
        samples.truncate(end);
        Ok(link)
    }

    fn drain(mut self, take: Take<'_>) -> Result<bool> {
        let mut samples = Vec::new();
        for pile in std::mem::take(&mut self.piles) {
            pile.open.clone_into(&mut samples);
            let mut block = pile.latest;
            let wants_more =
                if pile.bytes > self.most_sorted_bytes && pile.samples > 1 && self.level < 7 {
                    let mut finer =
                        Self::new(&self.folder, self.level + 1, self.most_sorted_bytes)?;
                    while !samples.is_empty() || block[1] > 0 {
                        each_in(&samples).try_for_each(|(key, sample)| finer.add(key, sample))?;
                        samples.clear();
                        if block[1] > 0 {
                            block = self.read_block(block, &mut samples)?;
                        }
                    }
                    finer.drain(take)?
                } else {
                    while block[1] > 0 {
                        block = self.read_block(block, &mut samples)?;
                    }
                    take_sorted(&samples, take)?
                };
            if !wants_more {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn take_sorted(samples: &[u8], take: Take<'_>) -> Result<bool> {
    let mut sorted = Vec::from_iter(each_in(samples));
    sorted.sort_unstable();
    for (_, sample) in sorted {
        if !take(sample)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn each_in(mut samples: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let (head, rest) = samples.split_at_checked(HEAD_BYTES)?;
        let (sample, rest) = rest.split_at(number_at(&head[8..]) as usize);
        samples = rest;
        Some((number_at(&head[..8]), sample))
    })
}

fn number_at(little_endian: &[u8]) -> u64 {
    little_endian.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub fn at_scratch(folder: &Path, cause: io::Error) -> crate::Error {
    mds_store::Error::at_path(folder, cause).adding(". For another folder, pass --scratch").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffled(seed: u64, most_sorted_bytes: u64) -> Vec<u64> {
        let piles = Piles::new(&std::env::temp_dir(), 0, most_sorted_bytes).unwrap();
        let mut shuffle = Shuffle { piles, seed, count: 0 };
        for number in 0..20_000u64 {
            shuffle.add(&number.to_le_bytes().repeat(1 + number as usize % 400)).unwrap();
        }
        let mut numbers = Vec::new();
        let mut take = |sample: &[u8]| {
            let number = number_at(&sample[..8]);
            assert_eq!(sample, number.to_le_bytes().repeat(1 + number as usize % 400));
            numbers.push(number);
            Ok(true)
        };
        shuffle.drain(&mut take).unwrap();
        numbers
    }

    #[test]
    fn the_order_follows_from_the_seed_and_not_from_the_memory() {
        let mut numbers = shuffled(1, MOST_SORTED_BYTES);
        assert_eq!(numbers, shuffled(1, 130_000));
        assert_ne!(numbers, shuffled(2, MOST_SORTED_BYTES));
        let mean_gap =
            numbers.windows(2).map(|pair| pair[0].abs_diff(pair[1])).sum::<u64>() / 20_000;
        assert!(mean_gap.abs_diff(20_000 / 3) < 150, "{mean_gap}");
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..20_000));
    }
}
