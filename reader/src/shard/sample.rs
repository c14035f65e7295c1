use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use mds_format::{Column, Fields, Format, Schema, ShardSettings, Value};
use mds_transform::Row;

use super::open::OpenShard;
use crate::error::invalid;
use crate::{Error, Result};

/// One sample. Its values are read straight from the shard, which stays open for as long as this
/// lives: copy what you want to keep, so that the cache can let the shard go.
#[derive(Clone)]
pub struct Sample {
    shard: Arc<OpenShard>,
    index: usize,
    id: u64,
    /// A text format's line once it has been parsed, or a joined sample once it is in one piece.
    parsed: OnceLock<Vec<u8>>,
}

impl Sample {
    #[inline]
    pub(crate) fn new(shard: Arc<OpenShard>, index: usize, id: u64) -> Self {
        Self { shard, index, id, parsed: OnceLock::new() }
    }

    /// The sample with this number in the stored shard, out of an excerpt that has it.
    pub(crate) fn in_excerpt(excerpt: Arc<OpenShard>, index: usize, id: u64) -> Self {
        let first = excerpt.excerpt_from().unwrap_or(0);
        Self::new(excerpt, index - first, id)
    }

    /// Its number among all samples of all streams, in stored order.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn shard(&self) -> &Arc<OpenShard> {
        &self.shard
    }

    /// Its shard's settings. Shards of one stream that have the same share one allocation.
    #[inline]
    pub fn settings(&self) -> &Arc<ShardSettings> {
        self.shard.settings()
    }

    /// Its columns.
    pub fn schema(&self) -> &Schema {
        &self.settings().schema
    }

    /// Whether it was fetched by range, so that its shard needn't be on disk.
    pub fn is_from_range(&self) -> bool {
        self.shard.excerpt_from().is_some()
    }

    /// Whether it can be read. A forked child doesn't get its parent's shards.
    pub fn is_readable(&self) -> bool {
        self.shard.is_ours()
    }

    /// The sample as it is stored, without what is joined to it.
    #[inline]
    pub fn as_bytes(&self) -> Result<&[u8]> {
        self.shard.sample(self.index).ok_or_else(|| {
            if self.is_readable() {
                self.blame(mds_format::Error::Corrupt("the file changed while it was open".into()))
            } else {
                invalid!("a sample can't be read in a process that was forked after it was taken")
            }
        })
    }

    /// Its bytes in its shard, and in those that are joined to it.
    #[inline]
    pub(crate) fn stored_parts(&self) -> impl Iterator<Item = &[u8]> {
        let joined = self.shard.is_joined().then(|| self.shard.joined_samples(self.index));
        self.shard.sample(self.index).into_iter().chain(joined.into_iter().flatten())
    }

    #[inline]
    pub(crate) fn stored_len(&self) -> usize {
        self.stored_parts().map(<[u8]>::len).sum()
    }

    /// The sample as MDS holds it, whatever its shard's format.
    #[inline]
    pub fn as_mds(&self) -> Result<&[u8]> {
        let format = &self.settings().format;
        if matches!(format, Format::Mds) && !self.shard.is_joined() {
            return self.as_bytes();
        }
        if self.parsed.get().is_none() {
            let whole = match self.joined_fields() {
                Some(fields) => {
                    let fields = fields?;
                    let mut whole = Vec::new();
                    let append = |column: usize, out: &mut Vec<u8>| {
                        out.extend_from_slice(fields[column]);
                        Ok(())
                    };
                    self.schema().encode_with(&mut whole, append).map(|()| whole)
                }
                None => format.to_mds(self.schema(), self.as_bytes()?),
            };
            let _ = self.parsed.set(whole.map_err(|cause| self.blame(cause))?);
        }
        Ok(self.parsed.wait())
    }

    /// Like [`Self::fields`] but without a copy, for a sample of a stream with joins. `None` for
    /// any other.
    #[inline]
    pub fn joined_fields(&self) -> Option<Result<impl Deref<Target = [&[u8]]>>> {
        if !self.shard.is_joined() {
            return None;
        }
        self.as_bytes()
            .map_or_else(|error| Some(Err(error)), |own| self.shard.joined_fields(self.index, own))
    }

    /// The bytes of each column, in the schema's order.
    #[inline]
    pub fn fields(&self) -> Result<Fields<'_, '_>> {
        self.schema().fields(self.as_mds()?).map_err(|cause| self.blame(cause))
    }

    /// Adds some columns, or with `None` all, to a row. They borrow from the shard.
    #[inline]
    pub(crate) fn read_row<'a>(
        &'a self,
        columns: Option<&[String]>,
        row: &mut Row<'a>,
    ) -> Result<()> {
        match columns {
            Some(names) => {
                for name in names {
                    row.extend([self.field(name)?]);
                }
            }
            None => match self.joined_fields() {
                Some(fields) => {
                    row.extend(self.schema().columns().iter().zip(fields?.iter().copied()))
                }
                None => row.extend(self.schema().columns().iter().zip(self.fields()?)),
            },
        }
        Ok(())
    }

    /// All values, in the schema's order.
    pub fn values(&self) -> Result<Vec<Value<'_>>> {
        self.schema().decode(self.as_mds()?).map_err(|cause| self.blame(cause))
    }

    /// One column's value. The others are not decoded.
    pub fn get(&self, column: &str) -> Result<Value<'_>> {
        let (column, bytes) = self.field(column)?;
        column.decode(bytes).map_err(|cause| self.blame(cause))
    }

    /// One column, and its value's bytes.
    #[inline]
    pub fn field(&self, name: &str) -> Result<(&Column, &[u8])> {
        let missing = || invalid!("{} has no column {name:?}", self.shard.path().display());
        let columns = self.schema().columns();
        if let Some(fields) = self.joined_fields() {
            let position = self.schema().position(name).ok_or_else(missing)?;
            return Ok((&columns[position], fields?[position]));
        }
        columns
            .iter()
            .zip(self.fields()?)
            .find(|(column, _)| column.name() == name)
            .ok_or_else(missing)
    }

    /// An error for a value that couldn't be decoded, which names the file and the sample.
    #[cold]
    pub fn blame(&self, cause: mds_format::Error) -> Error {
        let index = self.shard.excerpt_from().unwrap_or(0) + self.index;
        Error::damaged(self.shard.path().display(), cause.at(format_args!("sample {index}")))
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sample").field("id", &self.id).finish_non_exhaustive()
    }
}
