//! Whether the bytes of an open shard are whole: as the index's hash says, and unchanged since the
//! opening. [`watch`](super::watch) decides when to ask.

use std::borrow::Cow;
use std::sync::Arc;

use mds_format::{FileInfo, HashAlgorithm};
use mds_store::Cancel;

use super::Cache;
use super::cached_shard::CachedShard;
use super::index::verifier::{ExpectedHash, Stamp};
use crate::shard::OpenShard;
use crate::{Error, Result};

/// Which files are hashed. One that has been written to since its opening always is.
#[derive(Clone, PartialEq)]
pub(crate) enum Hashing {
    None,
    /// Those that are mostly read with these columns.
    Columns(Arc<[String]>),
    All,
}

impl Hashing {
    /// For a reader of these columns, or else of all.
    pub fn of(columns: Option<&[String]>) -> Self {
        columns.map_or(Self::All, |columns| Self::Columns(columns.into()))
    }

    fn covers(&self, open: &OpenShard) -> bool {
        match self {
            Self::None => false,
            Self::Columns(columns) => open.is_mostly_read_with(columns),
            Self::All => true,
        }
    }
}

impl Cache {
    /// Fails if an open shard is damaged, or any that is joined to it.
    pub fn check(
        &self,
        number: usize,
        open: &OpenShard,
        hashing: &Hashing,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut members =
            self.and_joined(number).zip([open].into_iter().chain(open.joined_shards()));
        members.try_for_each(|(number, open)| self.shards.get(number).check(open, hashing, cancel))
    }

    /// A shard that has just been opened, if it is whole. Otherwise one that is made again.
    pub fn mended(
        &self,
        number: usize,
        open: OpenShard,
        hashing: &Hashing,
        close_others: &mut dyn FnMut(),
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        match self.check(number, &open, hashing, cancel) {
            Err(error) if error.is_curable() && self.can_be_made(number) => drop(open),
            checked => return checked.map(|()| open),
        }
        let open = self.open_shard(number, close_others, cancel)?;
        self.check(number, &open, hashing, cancel).map(|()| open)
    }

    /// Hashes a shard that is on disk, ahead of its reader. Any fault is for that reader to meet.
    pub fn check_ahead(&self, number: usize) {
        let cancel = &Cancel::never();
        for shard in self.and_joined(number).map(|member| self.shards.get(member)) {
            let stat = shard.raw_path().metadata().ok();
            let expected = stat
                .and_then(|stat| shard.expected_hash(&shard.entry().raw_data, Stamp::of(&stat)));
            if expected.is_some_and(|expected| !shard.verifier().is_hashed(expected)) {
                let _ =
                    shard.open(cancel).and_then(|open| shard.check(&open, &Hashing::All, cancel));
            }
        }
    }
}

impl<'a> CachedShard<'a> {
    /// With `validate_hash`, opening it has checked it already.
    fn expected_hash(self, info: &FileInfo, stamp: Stamp) -> Option<ExpectedHash<'_>> {
        let hash = info.fast_hash().filter(|_| self.settings().validate_hash.is_none())?;
        Some(ExpectedHash { info, stamp, hash })
    }

    /// What is known of an open file's hashes, and the bytes that they are of.
    fn info_and_bytes(self, open: &OpenShard) -> (Cow<'a, FileInfo>, &[u8]) {
        let listed = &self.entry().raw_data;
        let Some((bytes, digest)) = open.own_hash() else {
            return (Cow::Borrowed(listed), open.bytes());
        };
        let hash = (HashAlgorithm::DEFAULT.name().into(), String::from_utf8_lossy(digest).into());
        (Cow::Owned(FileInfo { hashes: [hash].into(), ..listed.clone() }), bytes)
    }

    pub(super) fn check(self, open: &OpenShard, hashing: &Hashing, cancel: &Cancel) -> Result<()> {
        let Some(then) = open.stat() else { return Ok(()) };
        let (info, bytes) = self.info_and_bytes(open);
        let check = |expected| self.verifier().check_bytes(expected, (open.path(), bytes), cancel);
        let Some(now) = open.stat_of_mapped_file().filter(|now| Stamp::of(now) != Stamp::of(then))
        else {
            let expected = self.expected_hash(&info, Stamp::of(then));
            return expected.filter(|_| hashing.covers(open)).map_or(Ok(()), check);
        };
        // Reading a mapping beyond its file's end would kill the process.
        let hash = info.cheapest_hash().filter(|_| now.len() == then.len());
        match hash.map(|hash| check(ExpectedHash { info: &info, stamp: Stamp::of(&now), hash })) {
            None | Some(Err(Error::Damaged { .. })) => {
                let cause =
                    "it was written to while it was being read, so its samples may have been wrong";
                Err(Error::damaged(open.path().display(), mds_format::Error::Corrupt(cause.into())))
            }
            Some(checked) => checked,
        }
    }
}
