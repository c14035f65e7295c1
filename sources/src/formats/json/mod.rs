//! JSON Lines, arrays of objects, and objects that are spread over several lines.

mod printed;
mod sole;

use std::ops::Range;
use std::sync::Arc;

use jiter::{Jiter, Peek};
use mds_format::json::{NotedColumn, TypeNotes};

pub use self::sole::{has_several_records, members_of};
use super::text::{Broken, Syntax, skip_blanks, split_lines};
use super::{Input, Scratch, Visit};
use crate::bad_record::{BadRecord, excerpt};
use crate::field::{Field, parser_of};
use crate::input::{InputFile, extension};

#[derive(Clone)]
pub struct Json {
    within: Within,
    /// The key of the records, in an object around them.
    records_key: Option<Arc<str>>,
    /// How to take a file that turns out to be one object, unless that is a record in any case.
    sole: Option<sole::Doubt>,
    /// The columns that `mds cat` printed, each from a record of the chunk on.
    printed: Vec<(usize, Arc<[NotedColumn]>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Unknown,
    /// A line's end is a record's end, so a broken record doesn't affect the next.
    Lines,
    BetweenValues,
    Array,
    /// Among the keys of the object around the records, and whether theirs has come.
    Wrapper(bool),
}

/// Whether a file with these first bytes may be JSON.
pub fn may_be(start: &[u8]) -> bool {
    matches!(skip_blanks(start), [] | [b'{' | b'[', ..]) && !start.contains(&0)
}

impl Json {
    pub fn new(input: &Input, file: &InputFile) -> Self {
        let key = input.options.records_key.as_deref();
        let doubt = sole::Doubt {
            is_named_for_lines: matches!(
                extension(&file.name).as_deref(),
                Some("jsonl" | "ndjson" | "jsonlines")
            ),
            is_only_input: input.is_one_file,
        };
        let printed = input.options.printed_from.iter().map(|schema| {
            (
                0,
                schema
                    .columns()
                    .iter()
                    .map(|column| NotedColumn { column: column.clone(), dtype: None })
                    .collect(),
            )
        });
        Self {
            within: Within::Unknown,
            records_key: key.filter(|&key| key != ".").map(Arc::from),
            sole: key.is_none().then_some(doubt),
            printed: printed.collect(),
        }
    }

    /// For some lines of a file that is known to have a record on each.
    pub fn of_lines() -> Self {
        Self { within: Within::Lines, records_key: None, sole: None, printed: Vec::new() }
    }

    /// Passes over one member of the object around the records, or into their array. Gives its bytes,
    /// or `None` if it isn't all there.
    fn step_in_wrapper(&mut self, text: &[u8], has_come: bool) -> Result<Option<usize>, String> {
        let wanted = self.records_key.as_deref().unwrap_or_default();
        match text[0] {
            b',' => return Ok(Some(1)),
            b'}' if has_come => {
                self.within = Within::BetweenValues;
                return Ok(Some(1));
            }
            b'"' => {}
            _ => return Err(format!("the object has no list under {wanted:?}")),
        }
        let mut parser = parser_of(text);
        let Ok(is_wanted) = parser.next_str().map(|key| key == wanted) else { return Ok(None) };
        let Some(value) =
            skip_blanks(&text[parser.current_index()..]).strip_prefix(b":").map(skip_blanks)
        else {
            return Ok(None);
        };
        let before = text.len() - value.len();
        if is_wanted && value.starts_with(b"[") {
            self.within = Within::Array;
            return Ok(Some(before + 1));
        }
        Ok(value_len(value).map(|len| before + len))
    }
}

impl Syntax for Json {
    fn split(
        &mut self,
        text: &[u8],
        is_last: bool,
        records: &mut Vec<Range<usize>>,
    ) -> Result<usize, Broken> {
        if self.within == Within::Unknown {
            let start = skip_blanks(text);
            let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let is_whole_line = is_last || first_line.len() < start.len();
            let may_span_lines = self.sole.is_none_or(|doubt| !doubt.is_named_for_lines);
            self.sole.take_if(|_| start.starts_with(b"["));
            self.within = match first_line.trim_ascii_end() {
                [] => return Ok(text.len()),
                [b'[', ..] | [b'{'] => Within::BetweenValues,
                [b'{', .., b'['] if is_whole_line && may_span_lines => Within::BetweenValues,
                _ if self.records_key.is_some() => Within::BetweenValues,
                _ => Within::Lines,
            };
        }
        if self.within == Within::Lines {
            let done = split_lines(text, b'\n', is_last, records);
            self.note_lines(text, records);
            return Ok(done);
        }
        let mut done = 0;
        loop {
            let rest = skip_blanks(&text[done..]);
            done = text.len() - rest.len();
            let cut_short =
                || (done, format!("{} has no end: the file is cut short", excerpt(rest)));
            let len = match (self.within, rest.first()) {
                (Within::Array, None) if is_last => {
                    return Err((done, "the array has no `]`: the file is cut short".into()));
                }
                (Within::Wrapper(_), None) if is_last => {
                    return Err((done, "the object has no `}`: the file is cut short".into()));
                }
                (_, None) => return Ok(done),
                (Within::Array, Some(b',')) => 1,
                (Within::Array, Some(b']')) => {
                    self.within = if self.records_key.is_some() {
                        Within::Wrapper(true)
                    } else {
                        Within::BetweenValues
                    };
                    1
                }
                (Within::BetweenValues, Some(&first)) if self.records_key.is_some() => {
                    if first != b'{' {
                        return Err((
                            done,
                            format!("{} is no object, so --records doesn't apply", excerpt(rest)),
                        ));
                    }
                    self.within = Within::Wrapper(false);
                    1
                }
                (Within::BetweenValues, Some(b'[')) => {
                    self.within = Within::Array;
                    1
                }
                (Within::Wrapper(has_come), _) => {
                    match self.step_in_wrapper(rest, has_come).map_err(|cause| (done, cause))? {
                        Some(len) => len,
                        None if is_last => return Err(cut_short()),
                        None => return Ok(done),
                    }
                }
                _ => match value_len(rest) {
                    Some(len) => {
                        records.push(done..done + len);
                        len
                    }
                    None if is_last => return Err(cut_short()),
                    None => return Ok(done),
                },
            };
            done += len;
        }
    }

    #[inline]
    fn fields(
        &self,
        at: usize,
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
        let printed = self
            .printed
            .iter()
            .rfind(|(first, _)| *first <= at)
            .map_or(&[][..], |(_, columns)| columns);
        let mut next = parser.known_object().map_err(syntax)?;
        while let Some(key) = next {
            key.clone_into(&mut scratch.key);
            match printed.iter().find(|noted| noted.column.name() == scratch.key) {
                Some(noted) => printed::visit_as_stored(noted, &mut parser, record, visit)?,
                None => visit(&scratch.key, Field::Json(&mut parser, record))?,
            }
            next = parser.next_key().map_err(syntax)?;
        }
        parser.finish().map_err(syntax)?;
        scratch.bytes = parser.into_tape();
        Ok(())
    }

    fn splits_at_newlines(&self) -> bool {
        self.within == Within::Lines
    }

    /// Takes note of the columns that `mds cat` printed.
    fn note_lines(&mut self, text: &[u8], records: &[Range<usize>]) {
        let earlier = self.printed.pop().map(|(_, columns)| (0, columns));
        self.printed = Vec::from_iter(earlier);
        let with_blanks = records.iter().enumerate().filter(|(_, line)| text[line.end - 1] != b'}');
        let notes = with_blanks
            .filter_map(|(at, line)| Some((at, TypeNotes::read(&text[line.clone()])?.into())));
        self.printed.extend(notes);
    }

    fn shares_lines(&self) -> bool {
        self.within != Within::Lines
    }

    fn can_begin_at_any_record(&self) -> bool {
        self.within == Within::Lines && self.printed.is_empty()
    }

    fn hint(&self) -> &'static str {
        ". If the records lie under one key of an object, pass --records KEY"
    }

    fn unfold(&self, record: &[u8]) -> Result<Option<Vec<u8>>, String> {
        self.sole
            .filter(|_| self.printed.is_empty())
            .map_or(Ok(None), |doubt| sole::unfold(record, doubt))
    }
}

/// Where the value at the start of `text` ends, going by its brackets and quotes alone.
fn value_len(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    let mut depth = 0usize;
    loop {
        match *text.get(at)? {
            b',' | b']' | b'}' | b'\n' if depth == 0 => return Some(at.max(1)),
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
