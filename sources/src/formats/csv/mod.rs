//! Tables, as spreadsheets and scripts save them.

mod dialect;
mod header;
mod names;

use std::ops::Range;
use std::sync::Arc;

use self::header::Header;
use super::text::{Broken, Syntax, count_lines, skip_blanks};
use super::{Scratch, Visit};
use crate::ReadOptions;
use crate::bad_record::{BadRecord, excerpt, utf8};
use crate::field::Field;
use crate::input::{InputFile, InputFormat, extension};

#[derive(Clone)]
pub struct Csv {
    options: ReadOptions,
    place: Arc<str>,
    usual_delimiter: u8,
    /// The header, and its row's text.
    header: Option<Arc<(Header, Vec<u8>)>>,
}

const UNCLOSED: &str =
    ". A quote may not be closed: if quotes are ordinary text here, pass --no-quotes";

impl Csv {
    pub fn new(options: &ReadOptions, file: &InputFile) -> Self {
        let usual_delimiter = match extension(&file.name).as_deref() {
            Some("tsv" | "tab") => b'\t',
            _ => b',',
        };
        let mut options = options.clone();
        if options.format == Some(InputFormat::Tsv) {
            options.delimiter.get_or_insert(b'\t');
        }
        Self { options, place: file.place().into(), usual_delimiter, header: None }
    }
}

impl Syntax for Csv {
    fn split(
        &mut self,
        text: &[u8],
        is_last: bool,
        records: &mut Vec<Range<usize>>,
    ) -> Result<usize, Broken> {
        let mut done = 0;
        if self.header.is_none()
            && let Some(header) = header::find(text, is_last, &self.options, self.usual_delimiter)?
        {
            if let Some(title) = header.title {
                let line = count_lines(&text[..header.row.start]) + 1;
                let title = &text[title..header.row.start];
                log::warn!(
                    "{}: the header is on line {line}, and the title {} is left out",
                    self.place,
                    excerpt(title.trim_ascii_end())
                );
            }
            let row = text[header.row.clone()].to_vec();
            done = header.row.end;
            self.header = Some(Arc::new((header, row)));
        }
        if let Some((Header { dialect, names, .. }, header)) = self.header.as_deref() {
            for row in dialect.rows(text, done, is_last) {
                done = text.len().min(row.end + 1);
                // Files that were joined with `cat` have their headers in the middle.
                let is_header = names.len() > 1 && text[row.clone()] == **header;
                if !(is_header || dialect.is_blank(&text[row.clone()])) {
                    records.push(row);
                }
            }
        }
        let rest = skip_blanks(&text[done..]);
        if is_last && rest.contains(&b'"') {
            Err((
                text.len() - rest.len(),
                format!("the row {} has no end{UNCLOSED}", excerpt(rest)),
            ))
        } else {
            Ok(done)
        }
    }

    fn fields(
        &self,
        _: usize,
        row: &[u8],
        _: &mut Scratch,
        visit: Visit<'_>,
    ) -> Result<(), BadRecord> {
        let Some((Header { dialect, names, .. }, _)) = self.header.as_deref() else {
            return Ok(());
        };
        let row = utf8(row)?;
        let cells = dialect.cells(row).collect::<Result<Vec<_>, _>>()?;
        if !self.options.trusts_quotes && dialect.may_have_swallowed_rows(row, cells.len()) {
            return Err(BadRecord::new(format!(
                "a quote joins lines that each look like a row: {}. If quotes are ordinary text here, pass --no-quotes, and if this is one row, --trust-quotes",
                excerpt(row.as_bytes())
            )));
        }
        let named = names.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let is_lost = |(at, cell): (usize, &std::borrow::Cow<'_, str>)| {
            !cell.trim().is_empty() && names.get(at).is_none_or(Option::is_none)
        };
        if cells.len() < named || cells.iter().enumerate().any(is_lost) {
            return Err(BadRecord::new(format!(
                "the row has {} cells between its {:?}s, but {} columns have names: {}",
                cells.len(),
                char::from(dialect.delimiter),
                names.iter().flatten().count(),
                excerpt(row.as_bytes())
            )));
        }
        let mut named =
            names.iter().zip(&cells).filter_map(|(name, cell)| Some((name.as_ref()?, cell)));
        named
            .try_for_each(|(name, cell)| visit(name, Field::Cell(cell, self.options.decimal_comma)))
    }

    fn hint(&self) -> &'static str {
        UNCLOSED
    }
}
