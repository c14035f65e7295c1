//! Making a data set that lines up with another, sample for sample, so that the two can be joined.
//!
//! The base's samples are cut into blocks. Each becomes a small data set in a folder of its own, so
//! any machine can make any block, and one that has its index is done.
//!
//! ```
//! use mds_format::{Schema, Value};
//! use mds_store::{Cancel, Store};
//! use mds_writer::derive::Derivation;
//! use mds_writer::{Part, Writer, WriterOptions};
//!
//! let out = tempfile::tempdir()?;
//! let derivation = Derivation::new(Store::folder(out.path())?, &[3, 2]);
//! for block in derivation.begin(Part::WHOLE, &Cancel::never())? {
//!     let options = WriterOptions::new(out.path().join(block.folder()));
//!     let mut writer = Writer::create(Schema::new([("square", "int")])?, options)?;
//!     for id in block.samples {
//!         writer.write(&[("square", Value::Int((id * id) as i64))])?;
//!     }
//!     writer.finish()?;
//! }
//! assert!(derivation.finish(&Cancel::never())?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use mds_format::{ABOUT_NAME, About, INDEX_NAME, Identity};
use mds_store::{Cancel, Store};

use crate::origin::Origin;
use crate::{Error, Part, Result, merge};

/// The most work that an interruption loses. Folders are named by it, so it never changes.
const BLOCK_SAMPLES: u64 = 1 << 16;

/// Consecutive samples of one of the base's shards.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Their ids.
    pub samples: Range<u64>,
    /// The base's shard.
    pub shard: usize,
}

impl Block {
    /// Where its data set goes, below the result's folder.
    pub fn folder(&self) -> String {
        format!("samples-{:013}-to-{:013}", self.samples.start, self.samples.end)
    }

    fn index_name(&self) -> String {
        format!("{}/{INDEX_NAME}", self.folder())
    }
}

/// Whether a folder has a name that [`Block::folder`] gives.
pub(crate) fn is_block_folder(name: &str) -> bool {
    let is_number = |text: &str| text.len() == 13 && text.bytes().all(|it| it.is_ascii_digit());
    let ends = name.strip_prefix("samples-").and_then(|range| range.split_once("-to-"));
    ends.is_some_and(|(start, end)| is_number(start) && is_number(end))
}

/// The making of one such data set.
#[derive(Debug)]
pub struct Derivation {
    out: Store,
    blocks: Vec<Block>,
    about: About,
}

impl Derivation {
    /// For a base whose shards have these numbers of samples.
    pub fn new(out: Store, shard_sizes: &[u32]) -> Self {
        let mut blocks = Vec::new();
        let mut first = 0;
        for (shard, &size) in shard_sizes.iter().enumerate() {
            let size = u64::from(size);
            let count = size.div_ceil(BLOCK_SAMPLES);
            let start_of = |block: u64| first + size * block / count;
            blocks.extend(
                (0..count)
                    .map(|block| Block { samples: start_of(block)..start_of(block + 1), shard }),
            );
            first += size;
        }
        Self { out, blocks, about: About::default() }
    }

    /// Makes the result join only to these: the base, and all that the base was derived from.
    pub fn lining_up_with(mut self, lineage: Vec<Identity>) -> Self {
        self.about.derived_from = lineage;
        self
    }

    /// Refuses a folder with other files, or with blocks of another origin. Call it before
    /// [`Self::begin`].
    pub fn claim(&self, origin: &Origin, cancel: &Cancel) -> Result<()> {
        let names = self.out.list(cancel)?;
        let is_own = |name: &&String| {
            let first = name.split('/').next().unwrap_or_default();
            first.starts_with('.')
                || [INDEX_NAME, ABOUT_NAME].contains(&first)
                || is_block_folder(first)
        };
        if let Some(name) = names.iter().find(|name| !is_own(name)) {
            return Err(Error::Input(format!(
                "{} is of another data set, or of none: write to an empty folder",
                self.out.location().join(name)
            )));
        }
        let has_blocks = names.iter().any(|name| name.ends_with(INDEX_NAME));
        origin.claim(&self.out, has_blocks, cancel)
    }

    /// The blocks that one of several jobs has yet to write, with what an interrupted try left of
    /// them removed.
    pub fn begin(&self, part: Part, cancel: &Cancel) -> Result<Vec<Block>> {
        let names = self.out.list(cancel)?;
        let mut by_folder = HashMap::<_, Vec<&String>>::from_iter(
            self.blocks.iter().map(|block| (block.folder(), Vec::new())),
        );
        for name in &names {
            let (folder, file) = name.rsplit_once('/').unwrap_or(("", name));
            match by_folder.get_mut(folder) {
                Some(files) => files.push(name),
                None if file.starts_with("shard.")
                    || (file == INDEX_NAME && !folder.is_empty()) =>
                {
                    return Err(Error::Input(format!(
                        "{} is of another data set, or was made for one whose shards are cut otherwise: write to an empty folder",
                        self.out.location().join(name)
                    )));
                }
                None => {}
            }
        }
        let [first, end] = [part.index, part.index + 1]
            .map(|index| self.blocks.len() * index as usize / part.count as usize);
        let mut pending = Vec::new();
        for block in &self.blocks[first..end] {
            let files = &by_folder[&block.folder()];
            if !files.contains(&&block.index_name()) {
                files.iter().try_for_each(|name| self.out.delete(name, cancel))?;
                pending.push(block.clone());
            }
        }
        Ok(pending)
    }

    /// Writes the index if all jobs' blocks are there, and tells whether they are. Every job calls
    /// this, so the last to end does it.
    pub fn finish(&self, cancel: &Cancel) -> Result<bool> {
        let names: HashSet<String> = self.out.list(cancel)?.into_iter().collect();
        if !self.blocks.iter().all(|block| names.contains(&block.index_name())) {
            return Ok(false);
        }
        let part_of = |block: &Block| merge::MergeInput {
            store: self.out.clone(),
            name: block.index_name(),
            folder: block.folder(),
        };
        let index = merge::join(&Vec::from_iter(self.blocks.iter().map(part_of)), cancel)?;
        let mut samples = HashMap::<&str, u64>::new();
        for entry in &index.shards {
            let (folder, _) = entry.raw_data.basename.split_once('/').unwrap_or_default();
            *samples.entry(folder).or_default() += u64::from(entry.samples);
            if entry.settings.schema != index.shards[0].settings.schema {
                let place = self.out.location().join(folder);
                return Err(Error::Input(format!(
                    "{place} has other columns than the first block: delete the outdated ones"
                )));
            }
        }
        for block in &self.blocks {
            let found = samples.get(&*block.folder()).copied().unwrap_or(0);
            if found != block.samples.end - block.samples.start {
                let place = self.out.location().join(&block.folder());
                return Err(Error::Input(format!(
                    "{place} has {found} samples, so it doesn't line up: delete it"
                )));
            }
        }
        merge::publish_about(&self.about, &self.out, cancel)?;
        merge::publish(&index, &self.out, cancel).map(|()| true)
    }
}
