//! Plain text, with a document on each line.

use std::ops::Range;

use super::text::{Broken, Syntax, split_lines};
use super::{Scratch, Visit};
use crate::bad_record::{BadRecord, utf8};
use crate::field::{Field, STR};

#[derive(Clone)]
pub struct Lines;

impl Syntax for Lines {
    fn split(
        &mut self,
        text: &[u8],
        is_last: bool,
        records: &mut Vec<Range<usize>>,
    ) -> Result<usize, Broken> {
        // A CR at the very end may be half of a CRLF.
        let has_only_cr = !text.contains(&b'\n') && text.trim_ascii_end().contains(&b'\r');
        Ok(split_lines(text, if has_only_cr { b'\r' } else { b'\n' }, is_last, records))
    }

    fn splits_at_newlines(&self) -> bool {
        true
    }

    fn can_begin_at_any_record(&self) -> bool {
        true
    }

    fn fields(
        &self,
        _: usize,
        line: &[u8],
        _: &mut Scratch,
        visit: Visit<'_>,
    ) -> Result<(), BadRecord> {
        visit("text", Field::Typed(&STR, utf8(line)?.as_bytes()))
    }
}
