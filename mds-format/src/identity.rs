//! What tells a data set from any other: what its shards hold, and not where they are.
//!
//! Checkpoints and derived data sets keep identities, so nothing here may change its result.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_64_with_seed};

use crate::error::corrupt;
use crate::{Error, FileInfo, HashAlgorithm, Index, Result, ShardEntry, ShardPart};

/// One shard's part in an [`Identity`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShardIdentity {
    /// A hash of its name, its size and its number of samples.
    pub shape: u64,
    /// A hash of its hash in the index, or of its source's, or 0 if it has none.
    pub content: u64,
}

/// Some shards, in their order. Compare two with [`Self::matches`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Identity {
    shape: u64,
    /// Shards without a hash count here by their shapes.
    content: u64,
    unhashed_shards: u64,
}

impl Identity {
    /// Whether both are of the same data. Where one has gained hashes, only the shapes can tell.
    pub fn matches(self, other: Self) -> bool {
        if self.unhashed_shards == other.unhashed_shards {
            self.content == other.content
        } else {
            self.shape == other.shape
        }
    }

    /// Whether every shard has a hash, so that no other data can have this identity.
    pub fn is_hashed(self) -> bool {
        self.unhashed_shards == 0
    }
}

impl FromIterator<ShardIdentity> for Identity {
    fn from_iter<I: IntoIterator<Item = ShardIdentity>>(shards: I) -> Self {
        let (mut shapes, mut contents) = (Xxh3Default::new(), Xxh3Default::new());
        let mut unhashed_shards = 0;
        for ShardIdentity { shape, content } in shards {
            shapes.update(&shape.to_le_bytes());
            contents.update(&if content == 0 { shape } else { content }.to_le_bytes());
            unhashed_shards += u64::from(content == 0);
        }
        Self { shape: shapes.digest(), content: contents.digest(), unhashed_shards }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}/{:016x}/{}", self.content, self.shape, self.unhashed_shards)
    }
}

impl FromStr for Identity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (content, rest) = text.split_once('/')?;
            let (shape, unhashed_shards) = rest.split_once('/')?;
            Some(Self {
                content: u64::from_str_radix(content, 16).ok()?,
                shape: u64::from_str_radix(shape, 16).ok()?,
                unhashed_shards: unhashed_shards.parse().ok()?,
            })
        };
        parse().ok_or_else(|| corrupt!("{text:?} is no data set's identity"))
    }
}

impl TryFrom<String> for Identity {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Identity> for String {
    fn from(identity: Identity) -> Self {
        identity.to_string()
    }
}

impl Index {
    /// What tells this data set from any other, wherever it is stored.
    pub fn identity(&self) -> Identity {
        self.shards.iter().map(ShardEntry::identity).collect()
    }

    /// Whether it lists the shards of an `earlier` index first, as far as the two can tell.
    pub fn begins_with(&self, earlier: &Self) -> bool {
        self.shards.len() >= earlier.shards.len()
            && self.shards.iter().zip(&earlier.shards).all(|(own, other)| own.agrees_with(other))
    }
}

impl ShardEntry {
    /// Its part in its data set's identity.
    pub fn identity(&self) -> ShardIdentity {
        let FileInfo { basename, bytes, hashes } = &self.raw_data;
        let samples = u64::from(self.samples);
        let file = || xxh3_64(format!("{basename}\n{bytes}").as_bytes());
        let shape =
            xxh3_64_with_seed(&self.source_digest.unwrap_or_else(file).to_le_bytes(), samples);
        // The shard's own bytes name the hashes that it was written with, so these never change.
        let listed = self.settings.hashes.iter().find_map(|name| self.raw_data.hash(name));
        let hash = listed.or(self.raw_data.hash(HashAlgorithm::DEFAULT.name()));
        let hash = hash.or(hashes.first().map(|(_, digest)| &**digest));
        let of_index = hash.map(|hash| xxh3_64(hash.to_ascii_lowercase().as_bytes()));
        let of_source = self.source_hash.map(|hash| xxh3_64_with_seed(&hash.to_le_bytes(), shape));
        let content = of_index.or(of_source).map_or(0, |hash| hash.max(1));
        ShardIdentity { shape, content }
    }

    /// Whether both may describe one shard: they differ only in hashes that one of them lacks.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agree = |(own, other): (&FileInfo, &FileInfo)| {
            let has_same = |(name, digest): &(Box<str>, Box<str>)| {
                other.hash(name).is_none_or(|theirs| theirs.eq_ignore_ascii_case(digest))
            };
            (&own.basename, own.bytes) == (&other.basename, other.bytes)
                && own.hashes.iter().all(has_same)
        };
        let [own_files, other_files] =
            [self, other].map(|it| it.parts().flat_map(ShardPart::files));
        (&self.settings, self.samples) == (&other.settings, other.samples)
            && own_files.zip(other_files).all(agree)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Schema, ShardSettings};

    /// Each shard is its name, and its hashes as `name=digest` words. `sha1` is among its settings.
    fn index(shards: &[(&str, &str)]) -> Index {
        let entry = |&(name, words): &(&str, &str)| {
            let mut settings = ShardSettings::new(Schema::new([("x", "int")]).unwrap());
            settings.hashes.extend(words.contains("sha1").then(|| "sha1".into()));
            let pairs = words.split(' ').filter_map(|word| word.split_once('='));
            let hashes = pairs.map(|(name, digest)| (name.into(), digest.into())).collect();
            let file = FileInfo { basename: name.into(), bytes: 100, hashes };
            ShardEntry::new(settings.into(), 3, file, None)
        };
        Index { shards: shards.iter().map(entry).collect() }
    }

    fn are_same(one: &[(&str, &str)], other: &[(&str, &str)]) -> bool {
        index(one).identity().matches(index(other).identity())
    }

    #[test]
    fn hashes_decide_where_there_are_any_and_names_elsewhere() {
        let hashed = [("a", "xxh3_64=0a"), ("b", "xxh3_64=0b")];
        assert!(are_same(&hashed, &[("moved/a", "xxh3_64=0A"), ("moved/b", "xxh3_64=0b")]));
        assert!(!are_same(&hashed, &[("a", "xxh3_64=0b"), ("b", "xxh3_64=0a")]));
        assert!(!are_same(&[("a", ""), ("b", "")], &[("a", ""), ("c", "")]));
        assert!(!are_same(&[("a", ""), hashed[1]], &[("a", ""), ("b", "xxh3_64=0c")]));
    }

    #[test]
    fn hashes_that_are_added_change_nothing() {
        let hashed = [("a", "xxh3_64=0a"), ("b", "xxh3_64=0b")];
        assert!(are_same(&[("a", ""), ("b", "")], &hashed));
        assert!(are_same(&[("a", "sha1=1a")], &[("a", "sha1=1a xxh3_64=0a")]));
        assert!(!are_same(&[("a", ""), ("c", "")], &hashed));
        assert!(index(&hashed).begins_with(&index(&[("a", "")])));
        assert!(!index(&hashed).begins_with(&index(&[("a", "xxh3_64=0b")])));
    }

    #[test]
    fn the_text_that_checkpoints_keep_stays_the_same() {
        let identity = index(&[("a", "xxh3_64=0a"), ("b", "")]).identity();
        assert_eq!(identity.to_string(), "4b63728452331d73/68e1c85c229b04c0/1");
        assert_eq!(identity.to_string().parse::<Identity>().unwrap(), identity);
    }
}
