//! JSON Lines, arrays of objects, and objects that are spread over several lines.

use std::ops::Range;

use jiter::{Jiter, Peek};

use super::Visit;
use super::text::{Broken, Syntax, skip_blanks, split_lines};
use crate::bad_record::{BadRecord, excerpt};
use crate::field::Field;

/// Memory that is reused from record to record.
#[derive(Default, Clone)]
pub struct Scratch {
    pub(super) key: String,
    pub(super) bytes: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Json {
    #[default]
    Unknown,
    /// A line's end is a record's end, so a broken record doesn't affect the next.
    Lines,
    BetweenValues,
    InArray,
}

impl Syntax for Json {
    fn split(
        &mut self,
        text: &[u8],
        is_last: bool,
        records: &mut Vec<Range<usize>>,
    ) -> Result<usize, Broken> {
        if *self == Self::Unknown {
            let start = skip_blanks(text);
            let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
            *self = match first_line.trim_ascii_end() {
                [] => return Ok(text.len()),
                [b'[', ..] | [b'{'] => Self::BetweenValues,
                _ => Self::Lines,
            };
        }
        if *self == Self::Lines {
            return Ok(split_lines(text, b'\n', is_last, records));
        }
        let mut done = 0;
        loop {
            let rest = skip_blanks(&text[done..]);
            done = text.len() - rest.len();
            let len = match (*self, rest.first()) {
                (Self::InArray, None) if is_last => {
                    return Err((done, "the array has no `]`: the file is cut short".into()));
                }
                (_, None) => return Ok(done),
                (Self::InArray, Some(b',')) => 1,
                (Self::InArray, Some(b']')) | (Self::BetweenValues, Some(b'[')) => {
                    *self =
                        if *self == Self::InArray { Self::BetweenValues } else { Self::InArray };
                    1
                }
                _ => match value_len(rest) {
                    Some(len) => {
                        records.push(done..done + len);
                        len
                    }
                    None if is_last => {
                        return Err((
                            done,
                            format!("{} has no end: the file is cut short", excerpt(rest)),
                        ));
                    }
                    None => return Ok(done),
                },
            };
            done += len;
        }
    }

    #[inline]
    fn fields(
        &self,
        record: &[u8],
        scratch: &mut Scratch,
        visit: Visit<'_>,
    ) -> Result<(), BadRecord> {
        let syntax = |cause| BadRecord::syntax(record, &cause);
        let mut parser =
            Jiter::with_tape(record, std::mem::take(&mut scratch.bytes)).with_allow_inf_nan();
        if parser.peek().map_err(syntax)? != Peek::Object {
            return Err(BadRecord::new(format!(
                "each record must be one JSON object, but this is {}",
                excerpt(record)
            )));
        }
        let mut next = parser.known_object().map_err(syntax)?;
        while let Some(key) = next {
            key.clone_into(&mut scratch.key);
            visit(&scratch.key, Field::Json(&mut parser, record))?;
            next = parser.next_key().map_err(syntax)?;
        }
        parser.finish().map_err(syntax)?;
        scratch.bytes = parser.into_tape();
        Ok(())
    }

    fn shares_lines(&self) -> bool {
        *self != Self::Lines
    }
}

/// Where the value at the start of `text` ends, going by its brackets and quotes alone.
fn value_len(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    let mut depth = 0usize;
    loop {
        match *text.get(at)? {
            b',' | b']' | b'\n' if depth == 0 => return Some(at.max(1)),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
}
