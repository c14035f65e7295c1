//! A set of more hashes than memory holds: the latest are in memory, and all others in sorted files.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::shuffle::at_scratch;
use crate::Result;

/// These take 35 MB.
const MOST_IN_MEMORY: usize = 7 << 18;

/// The hashes that one look at a file reads.
const PAGE: usize = 256;

pub struct Seen {
    folder: PathBuf,
    latest: HashSet<u128>,
    most_in_memory: usize,
    /// Each is at least twice as long as the next, so there are few.
    runs: Vec<SortedRun>,
}

struct SortedRun {
    file: File,
    len: usize,
    /// The first hash of each page.
    firsts: Vec<u128>,
}

impl Seen {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            latest: HashSet::new(),
            most_in_memory: MOST_IN_MEMORY,
            runs: Vec::new(),
        }
    }

    /// Adds a hash, and tells whether it is new.
    pub fn insert(&mut self, hash: u128) -> Result<bool> {
        self.try_insert(hash).map_err(|cause| at_scratch(&self.folder, cause))
    }

    fn try_insert(&mut self, hash: u128) -> io::Result<bool> {
        for run in &self.runs {
            if run.contains(hash)? {
                return Ok(false);
            }
        }
        let is_new = self.latest.insert(hash);
        if self.latest.len() == self.most_in_memory {
            let mut sorted = Vec::from_iter(self.latest.drain());
            sorted.sort_unstable();
            let mut run = SortedRun::write(&self.folder, sorted.into_iter().map(Ok))?;
            while let Some(other) = self.runs.pop_if(|other| other.len <= run.len) {
                run = SortedRun::write(&self.folder, merged(run.hashes()?, other.hashes()?))?;
            }
            self.runs.push(run);
        }
        Ok(is_new)
    }
}

impl SortedRun {
    fn write(folder: &Path, sorted: impl Iterator<Item = io::Result<u128>>) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 18, tempfile::tempfile_in(folder)?);
        let mut firsts = Vec::new();
        let mut len = 0usize;
        for hash in sorted {
            let hash = hash?;
            firsts.extend(len.is_multiple_of(PAGE).then_some(hash));
            out.write_all(&hash.to_le_bytes())?;
            len += 1;
        }
        Ok(Self { file: out.into_inner()?, len, firsts })
    }

    fn hashes(mut self) -> io::Result<impl Iterator<Item = io::Result<u128>>> {
        self.file.rewind()?;
        let mut file = BufReader::with_capacity(1 << 18, self.file);
        Ok((0..self.len).map(move |_| {
            let mut bytes = [0; 16];
            file.read_exact(&mut bytes).map(|()| u128::from_le_bytes(bytes))
        }))
    }

    fn contains(&self, hash: u128) -> io::Result<bool> {
        let Some(page) = self.firsts.partition_point(|&first| first <= hash).checked_sub(1) else {
            return Ok(false);
        };
        let mut hashes = [[0; 16]; PAGE];
        let hashes = &mut hashes[..PAGE.min(self.len - page * PAGE)];
        self.file.read_exact_at(hashes.as_flattened_mut(), (page * PAGE * 16) as u64)?;
        Ok(hashes.binary_search_by_key(&hash, |bytes| u128::from_le_bytes(*bytes)).is_ok())
    }
}

fn merged<I: Iterator<Item = io::Result<u128>>>(
    one: I,
    other: I,
) -> impl Iterator<Item = io::Result<u128>> {
    let mut one = one.peekable();
    let mut other = other.peekable();
    std::iter::from_fn(move || match (one.peek(), other.peek()) {
        (Some(Ok(first)), Some(Ok(second))) if first < second => one.next(),
        (Some(Err(_)), _) | (_, None) => one.next(),
        _ => other.next(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_set_in_memory() {
        let mut seen = Seen { most_in_memory: 300, ..Seen::new(&std::env::temp_dir()) };
        let mut expected = HashSet::new();
        for number in 0..20_000u64 {
            let hash = xxhash_rust::xxh3::xxh3_128(&(number * number % 13_001).to_le_bytes());
            assert_eq!(seen.insert(hash).unwrap(), expected.insert(hash));
        }
        assert!(expected.len() > 6000 && (2..6).contains(&seen.runs.len()));
    }
}
