//! Megatron's pairs of files. Each of the index's documents is a record, and may have several
//! sequences, such as sentences.

use std::io::{BufReader, Read};
use std::ops::Range;

use mds_format::{Column, DType};
use mds_store::Cancel;
use serde::{Deserialize, Serialize};

use super::Reader;
use super::tokens::{Arrays, next};
use crate::input::{Body, InputFile, unreadable};
use crate::{Error, Result};

const MARK: &[u8] = b"MMIDIDX\0\0";

/// The bytes of an index before its lengths.
const HEADER: u64 = 34;

/// A place between two documents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// In the index's list of the documents' ends.
    pub entry: u64,
    pub sequence: u64,
    /// In the file of tokens.
    pub byte: u64,
    /// The documents before it that have tokens.
    pub documents: u64,
}

type List = BufReader<Box<dyn Read + Send>>;

/// The documents' lengths in tokens. The index's three lists are read side by side, since they may
/// not fit in memory.
pub struct Documents {
    place: String,
    dtype: DType,
    lengths: List,
    pointers: List,
    ends: List,
    listed_ends: u64,
    pub at: Position,
    until: Position,
    without_tokens: u64,
}

impl Documents {
    /// Those within `span`, or else all.
    pub fn open(
        tokens: &InputFile,
        span: Option<Range<Position>>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let [index] = &tokens.companions[..] else {
            return Err(Error::Input(format!(
                "{}: Megatron's tokens are a .bin and an .idx file of one name, and one is missing",
                tokens.place()
            )));
        };
        let place = index.place();
        let damaged = |cause: &str| Error::Input(format!("{place}: {cause}"));
        let header: [u8; HEADER as usize] = next(&mut index.open_range(0..HEADER, cancel)?)
            .map_err(|cause| unreadable(&place, cause))?;
        let number_at = |at: usize| {
            header[at..at + 8].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
        };
        if !header.starts_with(MARK) || number_at(9) != 1 {
            return Err(damaged("this is no index of Megatron's, of version 1"));
        }
        let dtype = match header[17] {
            1 => DType::U8,
            2 => DType::I8,
            3 => DType::I16,
            4 => DType::I32,
            5 => DType::I64,
            8 => DType::U16,
            _ => return Err(damaged("its type of number is none that tokens have")),
        };
        let sequences = number_at(18);
        let listed_ends = number_at(26);
        // Sequences after the last listed end are a document too.
        let last = Position {
            entry: listed_ends.saturating_add(1),
            sequence: sequences,
            ..Position::default()
        };
        let Range { start: at, end: until } = span.unwrap_or(Position::default()..last);
        let open_list = |bytes_before_per_sequence: u64, width: u64, items: Range<u64>| {
            let list = sequences.saturating_mul(bytes_before_per_sequence).saturating_add(HEADER);
            let byte_of = |item: u64| item.saturating_mul(width).saturating_add(list);
            let bytes = index.open_range(byte_of(items.start)..byte_of(items.end), cancel)?;
            Result::<_>::Ok(BufReader::with_capacity(1 << 16, bytes))
        };
        Ok(Self {
            lengths: open_list(0, 4, at.sequence..until.sequence)?,
            pointers: open_list(4, 8, at.sequence..until.sequence)?,
            ends: open_list(12, 8, at.entry..until.entry.min(listed_ends))?,
            place,
            dtype,
            listed_ends,
            at,
            until,
            without_tokens: 0,
        })
    }

    fn arrays(&self, tokens: &InputFile) -> Result<Arrays> {
        Arrays::new(&tokens.place(), "document", self.dtype, &[])
    }

    pub fn column(&self, tokens: &InputFile) -> Result<Column> {
        self.arrays(tokens).map(|arrays| arrays.column)
    }

    fn read_one(&mut self) -> Result<u64> {
        let Self { place, at, .. } = self;
        let failed = |cause| unreadable(place, cause);
        let is_listed = at.entry < self.listed_ends;
        let end = if is_listed {
            u64::from_le_bytes(next(&mut self.ends).map_err(failed)?)
        } else {
            self.until.sequence
        };
        if !(at.sequence..=self.until.sequence).contains(&end) {
            return Err(Error::Input(format!("{place}: its documents are out of order")));
        }
        let mut tokens = 0u64;
        for _ in std::mem::replace(&mut at.sequence, end)..end {
            let length = u64::from(u32::from_le_bytes(next(&mut self.lengths).map_err(failed)?));
            if u64::from_le_bytes(next(&mut self.pointers).map_err(failed)?) != at.byte {
                return Err(Error::Input(format!(
                    "{place}: its sequences don't follow one another"
                )));
            }
            at.byte = at.byte.saturating_add(length * self.dtype.size() as u64);
            tokens = tokens.saturating_add(length);
        }
        self.without_tokens += u64::from(tokens == 0 && at.entry > 0 && is_listed);
        at.documents = at.documents.saturating_add((tokens > 0).into());
        at.entry += 1;
        Ok(tokens)
    }

    pub fn warn_of_empty_ones(&self) {
        if self.without_tokens > 0 {
            log::warn!(
                "{}: {} of its documents have no tokens, and are left out",
                self.place,
                self.without_tokens
            );
        }
    }
}

impl Iterator for Documents {
    type Item = Result<u64>;

    fn next(&mut self) -> Option<Result<u64>> {
        (self.at.entry < self.until.entry).then(|| self.read_one())
    }
}

/// `body` has the tokens within `span`, or without one all.
pub fn read(
    reader: &mut Reader<'_>,
    file: &InputFile,
    body: Body<'_>,
    span: Option<Range<Position>>,
) -> Result<()> {
    let is_whole = span.is_none();
    let mut documents = Documents::open(file, span, reader.cancel)?;
    let mut arrays = documents.arrays(file)?;
    arrays.first.1 = documents.at.documents;
    arrays.read_all(reader, body, &mut documents)?;
    if is_whole {
        documents.warn_of_empty_ones();
    }
    Ok(())
}
