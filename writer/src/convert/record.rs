//! One line of JSON becomes one sample, or a message that says how to make it fit.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use mds_format::{Column, Encoding, Schema, json};

use super::input::Chunk;
use super::value::{self, Kind, Refusal};
use crate::Result;

/// Why a record can't be used. Its place is added later.
pub(super) struct BadRecord(pub String);

/// The samples of one chunk.
#[derive(Default)]
pub(super) struct Encoded {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// For each column, whether any record had its key.
    pub keys_seen: Vec<bool>,
}

impl Encoded {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.bytes[start..end])
    }
}

/// Memory that is reused from record to record.
#[derive(Default, Clone)]
pub(super) struct Scratch {
    key: String,
    unescaped: Vec<u8>,
}

#[derive(Clone)]
struct Slot {
    encoding: Encoding,
    /// A `json` column that the user asked for stores `null` where its key is absent.
    may_be_absent: bool,
    is_filled: bool,
    bytes: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct RecordEncoder {
    schema: Schema,
    slots: Vec<Slot>,
    scratch: Scratch,
}

impl RecordEncoder {
    pub fn new(schema: Schema, is_given: impl Fn(&str) -> bool) -> Self {
        let slot = |column: &Column| {
            let encoding = column.encoding().cloned().unwrap_or(Encoding::Bytes);
            let may_be_absent = encoding == Encoding::Json && is_given(column.name());
            Slot { encoding, may_be_absent, is_filled: false, bytes: Vec::new() }
        };
        Self {
            slots: schema.columns().iter().map(slot).collect(),
            schema,
            scratch: Scratch::default(),
        }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn encode_chunk(&mut self, chunk: &Chunk, out: &mut Encoded) -> Result<()> {
        out.bytes.clear();
        out.ends.clear();
        out.keys_seen.resize(self.slots.len(), false);
        chunk.records().try_for_each(|(line, record)| {
            self.encode(record, out).map_err(|bad| bad.at(chunk, line))
        })
    }

    fn encode(&mut self, record: &[u8], out: &mut Encoded) -> Result<(), BadRecord> {
        let Self { schema, slots, scratch } = self;
        let columns = schema.columns();
        slots.iter_mut().for_each(|slot| slot.is_filled = false);
        each_member(record, scratch, |key, parser| {
            let Ok(at) = columns.binary_search_by(|column| column.name().cmp(key)) else {
                return Err(BadRecord(format!(
                    "the key {key:?} is not in the first record. To keep it, with null where it is absent, pass {}",
                    flag(key, "json")
                )));
            };
            let slot = &mut slots[at];
            if std::mem::replace(&mut slot.is_filled, true) {
                return Err(BadRecord(format!(
                    "the key {key:?} appears twice, and one value would be lost"
                )));
            }
            out.keys_seen[at] = true;
            slot.bytes.clear();
            let start = parser.current_index();
            value::encode(parser, &slot.encoding, &mut slot.bytes).map_err(
                |refusal| match refusal {
                    Refusal::Syntax(cause) => BadRecord::syntax(record, &cause),
                    Refusal::Misfit => {
                        BadRecord::misfit(record, start, &columns[at], &slot.encoding)
                    }
                    // Skipping doesn't look inside strings. A full parse says where the fault is.
                    Refusal::Format(cause) => {
                        match Jiter::new(record).with_allow_inf_nan().next_value() {
                            Err(cause)
                                if !matches!(
                                    cause.error_type,
                                    JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange)
                                ) =>
                            {
                                BadRecord::syntax(record, &cause)
                            }
                            _ => BadRecord(format!("column {key:?}: {cause}")),
                        }
                    }
                },
            )
        })?;
        schema.encode_with(&mut out.bytes, |at, sample| {
            let (slot, name) = (&slots[at], columns[at].name());
            match (slot.is_filled, slot.may_be_absent) {
                (true, _) => sample.extend_from_slice(&slot.bytes),
                (false, true) => sample.extend(b"null"),
                (false, false) => {
                    return Err(BadRecord(format!(
                        "column {name:?} has no key in this record. To store null there, pass {}",
                        flag(name, "json")
                    )));
                }
            }
            Ok(())
        })?;
        out.ends.push(out.bytes.len());
        Ok(())
    }
}

/// Calls `visit` with each of a record's keys, and a parser from which it must take the value.
#[inline]
pub(super) fn each_member(
    record: &[u8],
    scratch: &mut Scratch,
    mut visit: impl FnMut(&str, &mut Jiter<'_>) -> Result<(), BadRecord>,
) -> Result<(), BadRecord> {
    let syntax = |cause| BadRecord::syntax(record, &cause);
    let mut parser =
        Jiter::with_tape(record, std::mem::take(&mut scratch.unescaped)).with_allow_inf_nan();
    match parser.peek().map_err(syntax)? {
        Peek::Object => {}
        Peek::Array => {
            return Err(BadRecord(
                "this is a JSON array, where each line must be one object. `jq -c '.[]'` turns an array of objects into lines".into(),
            ));
        }
        _ => {
            return Err(BadRecord(format!(
                "each line must be one JSON object, but this is {}",
                excerpt(record)
            )));
        }
    }
    let mut next = parser.known_object().map_err(syntax)?;
    while let Some(key) = next {
        key.clone_into(&mut scratch.key);
        visit(&scratch.key, &mut parser)?;
        next = parser.next_key().map_err(syntax)?;
    }
    parser.finish().map_err(syntax)?;
    scratch.unescaped = parser.into_tape();
    Ok(())
}

impl BadRecord {
    pub fn syntax(record: &[u8], cause: &JiterError) -> Self {
        if let Err(invalid) = std::str::from_utf8(record) {
            let at = invalid.valid_up_to() + 1;
            return Self(format!(
                "byte {at} is not UTF-8. Save the file as UTF-8, for example with `iconv`"
            ));
        }
        use JsonErrorType::*;
        let hint = match &cause.error_type {
            JiterErrorType::JsonError(RecursionLimitExceeded) => {
                return Self(format!("the JSON is nested more than {} deep", json::MAX_DEPTH));
            }
            JiterErrorType::JsonError(TrailingCharacters) if record.contains(&b'\r') => {
                ". Lines must end in LF or CRLF, not in CR alone"
            }
            JiterErrorType::JsonError(TrailingCharacters) => {
                ". Each line must hold one object and nothing more"
            }
            JiterErrorType::JsonError(
                LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape,
            ) => ". Half of a surrogate pair can't be stored as UTF-8",
            _ if cause.index >= record.len() => {
                ". The record is cut short, or spread over several lines (`jq -c .` joins those)"
            }
            _ => "",
        };
        Self(format!("not valid JSON: {}, at byte {}{hint}", cause.error_type, cause.index + 1))
    }

    /// The value at `start` doesn't fit its column.
    fn misfit(record: &[u8], start: usize, column: &Column, encoding: &Encoding) -> Self {
        let mut parser = Jiter::new(&record[start..]).with_allow_inf_nan();
        let text = match parser.peek().and_then(|peek| value::skip(&mut parser, peek)) {
            Ok(text) => text,
            Err(cause) => {
                return Self::syntax(record, &JiterError { index: start + cause.index, ..cause });
            }
        };
        let (name, current) = (column.name(), column.encoding_name());
        let wider = Kind::held_by(encoding).and(Kind::of(text)).encoding();
        let cure = flag(name, if wider == current { "json" } else { wider });
        Self(format!(
            "column {name:?} is {current}, which can't hold {}. Pass {cure}",
            excerpt(text)
        ))
    }
}

impl From<mds_format::Error> for BadRecord {
    fn from(cause: mds_format::Error) -> Self {
        Self(cause.to_string())
    }
}

/// The start of some input, safe to print.
fn excerpt(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(60)]);
    let mut shown: String =
        start.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    if text.len() > 60 {
        shown.push_str("...");
    }
    shown
}

/// The flag that gives a column an encoding, quoted so that a shell takes the name as text.
fn flag(name: &str, encoding: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && !name.starts_with('-')
    {
        return format!("--column {name}={encoding}");
    }
    if !name.contains(char::is_control) {
        return format!("--column='{}={encoding}'", name.replace('\'', r"'\''"));
    }
    let escaped: String = name.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
    format!("--column=$'{escaped}={encoding}'")
}
