//! Rows and cells. Unlike most parsers this one is strict, since a stray quote that is let through
//! swallows the rows after it.

use std::borrow::Cow;
use std::ops::Range;

use crate::convert::bad_record::{BadRecord, excerpt};
use crate::convert::source::text::BOM;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub has_quotes: bool,
    /// Whether a space follows each delimiter.
    pub is_spaced: bool,
    /// Whether rows end in CRLF. Then so do the lines inside a cell, which is no part of the value.
    pub has_crlf: bool,
}

impl Dialect {
    /// The whole rows in `text` from `start` on, blank ones too.
    pub fn rows(
        self,
        text: &[u8],
        mut start: usize,
        is_last: bool,
    ) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
            let mark = if rest.starts_with(BOM) { BOM.len() } else { 0 };
            let end = start + mark + self.row_len(&rest[mark..], is_last)?;
            Some(std::mem::replace(&mut start, end + 1) + mark..end)
        })
    }

    fn row_len(self, text: &[u8], is_last: bool) -> Option<usize> {
        let mut at = 0;
        while let Some(next) = memchr::memchr3(b'"', b'\n', b'\r', &text[at..]) {
            at += next;
            if text[at] != b'"' {
                return Some(at);
            }
            let before =
                text[..at].strip_suffix(b" ").filter(|it| self.is_spaced && !it.is_empty());
            let starts_cell =
                before.unwrap_or(&text[..at]).last().is_none_or(|&it| it == self.delimiter);
            at += 1;
            if self.has_quotes && starts_cell {
                at += closing_quote(&text[at..])? + 1;
            }
        }
        is_last.then_some(text.len())
    }

    /// Whether a row has nothing but delimiters, as a spreadsheet saves an empty one.
    pub fn is_blank(self, row: &[u8]) -> bool {
        row.iter().all(|&byte| byte == self.delimiter || matches!(byte, b' ' | b'\t' | 0x1a))
    }

    pub fn cells(self, row: &str) -> impl Iterator<Item = Result<Cow<'_, str>, BadRecord>> {
        let (mut rest, delimiter) = (Some(row), char::from(self.delimiter));
        std::iter::from_fn(move || {
            let text = rest.take()?;
            let (cell, after) = match text.strip_prefix('"').filter(|_| self.has_quotes) {
                Some(inside) => {
                    let (cell, after) =
                        inside.split_at(closing_quote(inside.as_bytes()).unwrap_or(inside.len()));
                    (self.unquote(cell), after.get(1..).unwrap_or_default().trim_start_matches(' '))
                }
                None => {
                    let (cell, after) = text.split_at(text.find(delimiter).unwrap_or(text.len()));
                    (cell.into(), after)
                }
            };
            rest = after
                .strip_prefix(delimiter)
                .map(|it| it.strip_prefix(' ').filter(|_| self.is_spaced).unwrap_or(it));
            Some(match rest.is_some() || after.is_empty() {
                true => Ok(cell),
                false => Err(BadRecord::new(format!(
                    "text follows the closing quote in {}. If quotes are ordinary text here, pass --no-quotes",
                    excerpt(text.as_bytes())
                ))),
            })
        })
    }

    fn unquote(self, inside: &str) -> Cow<'_, str> {
        let mut cell = Cow::from(inside);
        for (from, to) in
            [("\"\"", "\""), ("\r\n", "\n")].into_iter().take(1 + usize::from(self.has_crlf))
        {
            if cell.contains(from) {
                cell = cell.replace(from, to).into();
            }
        }
        cell
    }
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr::memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}
