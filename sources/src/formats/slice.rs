//! Reading some of a file's records, and no more of its bytes than those need.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Media, Reader, archive, extended, json, lines, megatron, text};
use crate::input::{Body, InputFile, InputFormat, unreadable};
use crate::{Error, Result};

/// Where some consecutive records are in a file. Saved indexes hold these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slice {
    /// The file can be read only from its start, and so many records come first.
    After(u64),
    /// Lines of text.
    Lines(Range<Boundary>),
    /// The samples of a tar.
    Samples(Range<Boundary>),
    /// Parquet's. `rows` count from the first of those, and are given where a group is cut.
    RowGroups { groups: Range<usize>, rows: Option<Range<usize>> },
    /// The rows of a table of media that name one of its companions.
    Described,
    /// Megatron's.
    Documents(Range<megatron::Position>),
}

/// The end of a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Boundary {
    pub byte: u64,
    /// The record's line, or its number in a tar, for messages.
    pub number: u64,
}

/// Spares the processes of one node from each fetching the same small things. It may forget.
pub trait Memo: Sync {
    fn get(&self, key: &str) -> Option<Vec<u8>>;

    fn put(&self, key: &str, bytes: &[u8]);
}

impl Memo for () {
    fn get(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn put(&self, _: &str, _: &[u8]) {}
}

impl Reader<'_> {
    /// Reads a slice. [`Slice::After`] gives the records before it too, and all after it.
    /// `file_samples` is what the whole file is known to have.
    #[cfg_attr(not(feature = "arrow"), allow(unused_variables))]
    pub fn read_slice(
        &mut self,
        file: &InputFile,
        slice: &Slice,
        file_samples: u64,
        memo: &dyn Memo,
    ) -> Result<()> {
        let place = file.place();
        let cancel = self.cancel;
        let open = |bytes: Range<u64>| {
            Body::new(file.open_range(bytes, cancel)?, true)
                .map_err(|cause| unreadable(&place, cause))
        };
        let media = if *slice == Slice::Described { Media::Listed } else { Media::All };
        extended::read(self, file, media, |reader| match slice {
            Slice::Described => {
                reader.read_body(file, file.open(reader.bytes_read, cancel)?, file.format())
            }
            Slice::After(_) => {
                reader.read_body(file, file.open(reader.bytes_read, cancel)?, reader.options.format)
            }
            Slice::Lines(Range { start, end }) => {
                let body = open(start.byte..end.byte)?;
                let line = start.number.max(1);
                match reader.options.format {
                    Some(InputFormat::Lines) => {
                        text::read(reader, &place, body, lines::Lines, line, None)
                    }
                    _ => text::read(reader, &place, body, json::Json::of_lines(), line, None),
                }
            }
            Slice::Samples(Range { start, end }) => {
                archive::read_samples(reader, file, open(start.byte..end.byte)?, start.number)
            }
            Slice::Documents(span) => megatron::read(
                reader,
                file,
                open(span.start.byte..span.end.byte)?,
                Some(span.clone()),
            ),
            #[cfg(feature = "arrow")]
            Slice::RowGroups { groups, rows } => {
                let opened = super::parquet::RangedFile::open(file, None, memo, cancel)?;
                if opened.rows() == file_samples {
                    opened.read(reader, groups.clone(), rows.clone(), memo)
                } else {
                    Err(Error::Input(format!(
                        "{place} has {} rows, but its index says {file_samples}: run `mds index` again",
                        opened.rows()
                    )))
                }
            }
            #[cfg(not(feature = "arrow"))]
            Slice::RowGroups { .. } => Err(Error::Input(format!(
                "{place}: this build can't read parquet: turn on the feature `arrow`"
            ))),
        })
    }
}
