//! Rows and cells. Unlike most parsers this one is strict, since a stray quote that is let through
//! swallows the rows after it.

use std::borrow::Cow;
use std::ops::Range;

use crate::bad_record::{BadRecord, excerpt};
use crate::cell::as_number;
use crate::formats::text::BOM;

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
                text[..at].strip_suffix(b" ").filter(|start| self.is_spaced && !start.is_empty());
            let starts_cell =
                before.unwrap_or(&text[..at]).last().is_none_or(|&byte| byte == self.delimiter);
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

    /// Whether a row of so many cells is several lines, which would each be a row without quotes.
    pub fn may_have_swallowed_rows(self, row: &str, width: usize) -> bool {
        if width < 2 || memchr::memchr2(b'\n', b'\r', row.as_bytes()).is_none() {
            return false;
        }
        let lines = row.split(['\n', '\r']).filter(|line| !line.is_empty());
        let lines = Vec::from_iter(
            lines.map(|line| Vec::from_iter(line.split(char::from(self.delimiter)))),
        );
        let is_numbers =
            |column: usize| lines.iter().all(|cells| as_number(cells[column].as_bytes()).is_some());
        // Prose is full of commas, so there it takes more than their count.
        lines.len() > 1
            && lines.iter().all(|cells| cells.len() == width)
            && (self.delimiter == b'\t' || (0..width).any(is_numbers))
    }

    pub fn cells(self, row: &str) -> impl Iterator<Item = Result<Cow<'_, str>, BadRecord>> {
        let mut rest = Some(row);
        let delimiter = char::from(self.delimiter);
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
                .map(|next| next.strip_prefix(' ').filter(|_| self.is_spaced).unwrap_or(next));
            Some(if rest.is_some() || after.is_empty() {
                Ok(cell)
            } else {
                Err(BadRecord::new(format!(
                    "text follows the closing quote in {}. If quotes are ordinary text here, pass --no-quotes",
                    excerpt(text.as_bytes())
                )))
            })
        })
    }

    fn unquote(self, inside: &str) -> Cow<'_, str> {
        let mut cell = Cow::from(inside);
        if cell.contains("\"\"") {
            cell = cell.replace("\"\"", "\"").into();
        }
        if self.has_crlf && cell.contains("\r\n") {
            cell = cell.replace("\r\n", "\n").into();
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PLAIN: Dialect =
        Dialect { delimiter: b',', has_quotes: true, is_spaced: false, has_crlf: false };

    fn parse(dialect: Dialect, text: &str) -> Result<Vec<Vec<String>>, BadRecord> {
        let rows = dialect.rows(text.as_bytes(), 0, true).filter(|row| !row.is_empty());
        rows.map(|row| dialect.cells(&text[row]).map(|cell| cell.map(String::from)).collect())
            .collect()
    }

    proptest! {
            #![proptest_config(ProptestConfig {
                rng_seed: proptest::test_runner::RngSeed::Fixed(1),
                failure_persistence: None,
                ..ProptestConfig::default()
            })]

            #[test]
            fn what_a_spreadsheet_saves_is_read_back(
                table in prop::collection::vec(prop::collection::vec("[a,;\"\n é]{0,5}", 2..4), 1..5),
                delimiter in prop::sample::select(vec![b',', b';', b'\t']),
                is_spaced in any::<bool>(),
                has_crlf in any::<bool>(),
            ) {
                let newline = if has_crlf { "\r\n" } else { "\n" };
                let between = format!("{}{}", char::from(delimiter), if is_spaced { " " } else { "" });
                let saved = |cell: &String| if cell.contains([',', ';', '"', '\n', ' ']) {
    format!("\"{}\"", cell.replace('"', "\"\"").replace('\n', newline))
    } else {
    cell.clone()
    };
                let line = |row: &Vec<String>| Vec::from_iter(row.iter().map(saved)).join(&between) + newline;
                let text = String::from_iter(table.iter().map(line));
                let dialect = Dialect { delimiter, is_spaced, has_crlf, ..PLAIN };
                prop_assert_eq!(parse(dialect, &text).unwrap(), table);
            }
        }

    #[test]
    fn a_row_is_whole_only_once_its_quote_is_closed() {
        let text = b"a,b\nc,\"d\ne";
        assert_eq!(PLAIN.rows(text, 0, false).count(), 1);
        assert_eq!(PLAIN.rows(text, 0, true).count(), 1);
    }

    #[test]
    fn a_stray_quote_is_refused_unless_quotes_are_text() {
        let text = "\"a\"b,c\n";
        assert!(parse(PLAIN, text).unwrap_err().cause.contains("--no-quotes"));
        assert_eq!(parse(Dialect { has_quotes: false, ..PLAIN }, text).unwrap(), [["\"a\"b", "c"]]);
    }
}
