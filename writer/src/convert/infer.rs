//! Choosing columns from the first records.

use std::collections::{BTreeMap, VecDeque};

use mds_format::{Column, Schema};

use super::input::{Chunk, Inputs};
use super::record::{BadRecord, RecordEncoder, each_member};
use super::value::{self, Kind};
use crate::{Error, Result};

/// Inference stops at whichever of these comes first.
const RECORDS: usize = 10_000;
const BYTES: usize = 16 << 20;

/// Settles the columns: those `given`, and the first record's other keys. Also returns the chunks
/// that it read.
pub(super) fn columns(
    inputs: &mut Inputs,
    given: &[(String, String)],
) -> Result<(RecordEncoder, VecDeque<Chunk>)> {
    let mut columns = given
        .iter()
        .map(|(name, encoding)| given_column(name, encoding))
        .collect::<Result<Vec<_>>>()?;

    let mut kinds = BTreeMap::<String, Kind>::new();
    let (mut chunks, mut records, mut bytes) = (VecDeque::new(), 0, 0);
    while records < RECORDS && bytes < BYTES {
        let Some(chunk) = inputs.next_chunk(Chunk::default())? else { break };
        let before = records;
        for (line, record) in chunk.records().take(RECORDS - records) {
            let widen = |key: &str, parser: &mut jiter::Jiter<'_>| {
                let text = parser.peek().and_then(|peek| value::skip(parser, peek));
                let kind = Kind::of(text.map_err(|cause| BadRecord::syntax(record, &cause))?);
                match kinds.get_mut(key) {
                    Some(known) => *known = known.and(kind),
                    None if records == 0 => drop(kinds.insert(key.to_owned(), kind)),
                    // A key that the first record lacks is reported when its own record is encoded.
                    None => {}
                }
                Ok(())
            };
            each_member(record, &mut Default::default(), widen)
                .map_err(|bad| bad.at(&chunk, line))?;
            (records, bytes) = (records + 1, bytes + record.len());
        }
        if records > before {
            chunks.push_back(chunk);
        }
    }
    if records == 0 {
        return Err(Error::Input("the input holds no records".into()));
    }

    let is_given = |name: &str| given.iter().any(|(given, _)| given == name);
    for (name, kind) in kinds.iter().filter(|(name, _)| !is_given(name)) {
        columns.push(Column::new(name, kind.encoding())?);
    }
    if columns.is_empty() {
        return Err(Error::Input(
            "the first record has no keys: name the columns with --column".into(),
        ));
    }
    Ok((RecordEncoder::new(Schema::from_columns(columns)?, is_given), chunks))
}

fn given_column(name: &str, encoding: &str) -> Result<Column> {
    let column = Column::new(name, encoding)?;
    if !column.encoding().is_some_and(value::is_reachable) {
        return Err(Error::Input(format!(
            "column {name:?}: JSON has no values for the encoding {encoding}"
        )));
    }
    Ok(column)
}
