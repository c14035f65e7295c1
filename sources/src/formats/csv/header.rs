//! Telling a table's delimiter and its header from its first rows.

use std::cmp::Reverse;
use std::ops::Range;

use super::dialect::Dialect;
use super::names::is_like_header;
use crate::ReadOptions;
use crate::bad_record::{excerpt, utf8};
use crate::cell::as_number;
use crate::formats::text::{Broken, count_lines, skip_blanks};
use crate::input_format::InputFormat;

const ROWS_LOOKED_AT: usize = 200;

pub struct Header {
    pub dialect: Dialect,
    /// A column with no name and no values has `None`.
    pub names: Vec<Option<String>>,
    /// The header's row. If there is none, the empty range before the first.
    pub row: Range<usize>,
    /// Where a title starts that was passed over.
    pub title: Option<usize>,
}

/// The first rows, as one dialect reads them.
struct Reading {
    dialect: Dialect,
    /// A row that can't be split has no cells.
    rows: Vec<(Range<usize>, Vec<String>)>,
    /// The number of cells that most rows have.
    width: usize,
}

/// `None` if `text` holds too few rows to tell. `usual` is the delimiter that the name suggests.
pub fn find(
    text: &[u8],
    is_last: bool,
    options: &ReadOptions,
    usual: u8,
) -> Result<Option<Header>, Broken> {
    // Excel's own way to name the delimiter.
    let (stated, mut start) = match skip_blanks(text) {
        [
            b's' | b'S',
            b'e' | b'E',
            b'p' | b'P',
            b'=',
            delimiter @ ..0x80,
            b'\r' | b'\n',
            rest @ ..,
        ] => (Some(*delimiter), text.len() - rest.len()),
        _ => (None, 0),
    };
    if let Some(line @ 2..) = options.header_line {
        let newline = if text.contains(&b'\n') { b'\n' } else { b'\r' };
        start = match memchr::memchr_iter(newline, text).nth(line as usize - 2) {
            Some(end) => end + 1,
            None if is_last => {
                return Err((text.len(), format!("the file ends before line {line}")));
            }
            None => return Ok(None),
        };
    }
    let delimiters =
        options.delimiter.or(stated).map_or(b",;\t|".to_vec(), |delimiter| vec![delimiter]);
    let mut readings: Vec<_> = delimiters
        .into_iter()
        .map(|delimiter| Reading::new(text, start, is_last, delimiter, options))
        .collect();
    readings.sort_by_key(|reading| (reading.rank(), reading.dialect.delimiter != usual));
    let best = &readings[0];
    if best.rows.len() < if is_last { 1 } else { 2 } {
        return Ok(None);
    }
    if let Some(other) = readings.get(1).filter(|other| {
        other.rank() == best.rank() && best.width > 1 && best.dialect.delimiter != b'\t'
    }) {
        let [a, b] = [best, other].map(|reading| char::from(reading.dialect.delimiter));
        return Err((
            start,
            format!("both {a:?} and {b:?} split these rows evenly: choose with --delimiter"),
        ));
    }
    best.header(text, options).map(Some)
}

impl Reading {
    fn new(text: &[u8], start: usize, is_last: bool, delimiter: u8, options: &ReadOptions) -> Self {
        let mut dialect = Dialect {
            delimiter,
            has_quotes: !options.no_quotes,
            is_spaced: false,
            has_crlf: false,
        };
        let rows = |dialect: Dialect| {
            dialect
                .rows(text, start, is_last)
                .filter(move |row| !dialect.is_blank(&text[row.clone()]))
        };
        if let Some(first) = rows(dialect)
            .find(|row| text[row.clone()].contains(&delimiter))
            .or_else(|| rows(dialect).next())
        {
            // In the rows below, some writers put no space before a quote.
            let is_spaced = |row: Range<usize>, is_header: bool| {
                let unquoted = text[row].split(|&byte| byte == b'"').step_by(2);
                unquoted
                    .flat_map(|part| part.split(|&byte| byte == delimiter).skip(1))
                    .all(|cell| cell.starts_with(b" ") || (cell.is_empty() && !is_header))
            };
            dialect.has_crlf = text[first.end..].starts_with(b"\r\n");
            dialect.is_spaced = text[first.clone()].contains(&delimiter)
                && is_spaced(first, true)
                && rows(dialect).take(3).all(|row| is_spaced(row, false));
        }
        let cells = |row: Range<usize>| {
            let text = String::from_utf8_lossy(&text[row.clone()]);
            let cells: Result<_, _> = dialect
                .cells(&text)
                .map(|parsed| parsed.map(|cell| cell.trim().to_owned()))
                .collect();
            (row, cells.unwrap_or_default())
        };
        let rows: Vec<(_, Vec<_>)> = rows(dialect).take(ROWS_LOOKED_AT).map(cells).collect();
        let widths = || rows.iter().map(|(_, cells)| cells.len());
        // The first row's width counts if any other row has it, unless that row is one cell.
        let count = |width| widths().filter(|&own| own == width).count();
        let first = widths().next().filter(|&width| {
            width > 1 && (2 * count(width) >= rows.len() || options.header_line.is_some())
        });
        let width =
            first.or_else(|| widths().max_by_key(|&width| (count(width), width))).unwrap_or(0);
        Self { dialect, rows, width }
    }

    /// Lower is better: more than one column, with fewer rows before the header, and fewer that misfit.
    fn rank(&self) -> (bool, usize, Reverse<usize>) {
        let fits = |(_, cells): &(_, Vec<_>)| cells.len() == self.width;
        let first = self.rows.iter().position(fits).unwrap_or(0);
        (self.width < 2, first, Reverse(self.rows.iter().filter(|row| fits(row)).count()))
    }

    /// Whether a row has a cell that is more like those below it than like a name.
    fn is_like_data(&self, row: usize) -> bool {
        let signs: [fn(&str) -> bool; 5] = [
            |cell| cell.ends_with(['.', '!', '。', '！']),
            |cell| cell.ends_with(['?', '？']),
            |cell| cell.split_whitespace().count() > 5,
            |cell| cell.starts_with(|c: char| c.is_ascii_digit()) && cell.contains(['-', '/', ':']),
            |cell| {
                cell.contains("://")
                    || InputFormat::of_name(cell).is_some_and(InputFormat::is_media)
            },
        ];
        let (_, first) = &self.rows[row];
        let others = Vec::from_iter(
            self.rows[row + 1..].iter().map(|(_, cells)| cells).filter(|cells| *cells != first),
        );
        first.iter().enumerate().any(|(column, cell)| {
            let below = || others.iter().filter_map(|cells| cells.get(column));
            let is_shared = |has: &fn(&str) -> bool| {
                has(cell) && 2 * below().filter(|other| has(other)).count() > others.len()
            };
            // Such as a class's name. In a lone column, a word may come once by chance.
            let recurs = self.width > 1
                && !cell.is_empty()
                && 10 * below().filter(|other| *other == cell).count() > others.len();
            as_number(cell.as_bytes()).is_some() || signs.iter().any(is_shared) || recurs
        })
    }

    fn header(&self, text: &[u8], options: &ReadOptions) -> Result<Header, Broken> {
        let has = |cells: &[String], column: usize| {
            cells.get(column).is_some_and(|cell| !cell.is_empty())
        };
        let is_used = |column| self.rows.iter().any(|(_, cells)| has(cells, column));
        let used = (0..self.width).rfind(|&column| is_used(column)).map_or(0, |last| last + 1);
        // A title fills no more than the first half of the columns.
        let is_title = |cells: &[String]| {
            used > 1 && !(used.div_ceil(2)..self.width).any(|column| has(cells, column))
        };
        let is_ragged = |cells: &[String]| !(used..=self.width).contains(&cells.len());
        let is_guessed = options.header_line.is_none();
        let at =
            self.rows.iter().position(|(_, cells)| !(is_guessed && is_title(cells))).unwrap_or(0);
        let (row, cells) = &self.rows[at];
        let shown = excerpt(&text[row.clone()]);
        let dialect = self.dialect;
        let title = (at > 0).then(|| self.rows[0].0.start);
        let unnamed = |column: usize| Some(format!("column_{}", column + 1));
        if options.header_line == Some(0) {
            return Ok(Header {
                dialect,
                names: (0..self.width).map(unnamed).collect(),
                row: row.start..row.start,
                title,
            });
        }
        let line = count_lines(&text[..row.start]) + 1;
        let whole = utf8(&text[row.clone()])
            .and_then(|line| dialect.cells(line).try_for_each(|cell| cell.map(drop)));
        whole.map_err(|bad| (row.start, bad.to_string()))?;
        let is_like_data = is_ragged(cells) || self.is_like_data(at);
        let (first_row, first_cells) = &self.rows[0];
        let has_spaced_commas =
            text[row.clone()].windows(2).any(|pair| pair == [dialect.delimiter, b' ']);
        let has_prose_commas = has_spaced_commas && !dialect.is_spaced;
        let is_one_name = matches!(&first_cells[..], [name] if !name.contains(' '));
        if is_guessed && at > 0 && is_one_name && (has_spaced_commas || dialect.delimiter == b'|') {
            return Err((
                first_row.start,
                format!(
                    "{} may be a title, or the header of the only column. For a title, pass --header-line {line}, and for one column, --delimiter tab",
                    excerpt(&text[first_row.clone()])
                ),
            ));
        }
        if is_guessed
            && (2..used).contains(&first_cells.len())
            && (is_like_data || has_prose_commas)
        {
            return Err((
                first_row.start,
                format!(
                    "{} has {} cells, but most rows have {}. If it is the header, save the file with quotes around the cells that hold a {:?}. Otherwise pass --header-line or --no-header",
                    excerpt(&text[first_row.clone()]),
                    first_cells.len(),
                    self.width,
                    char::from(dialect.delimiter)
                ),
            ));
        }
        if is_guessed && is_like_data {
            return Err((
                row.start,
                format!(
                    "{shown} doesn't look like a header. If it is one, pass --header-line {line}, and if there is none, --no-header"
                ),
            ));
        }
        let below = Vec::from_iter(
            self.rows[at + 1..].iter().map(|(_, own)| own).filter(|own| *own != cells),
        );
        // A spreadsheet's merged cells leave gaps in a row of headings above the header.
        let has_gap = (1..used).any(|column| !has(cells, column));
        if let Some((next, names)) =
            self.rows.get(at + 1).filter(|_| is_guessed && has_gap && below.len() > 1)
            && (0..used).all(|column| has(names, column))
            && !self.is_like_data(at + 1)
            && is_like_header(names, &below[1..])
        {
            let next_line = count_lines(&text[..next.start]) + 1;
            return Err((
                row.start,
                format!(
                    "both {shown} and the row below it look like a header: pass --header-line {line}, or --header-line {next_line}"
                ),
            ));
        }
        if is_guessed && !is_like_header(cells, &below) {
            return Err((
                row.start,
                format!(
                    "{shown} may be a header, or a row like those below it. If it is a header, pass --header-line {line}, and if there is none, --no-header"
                ),
            ));
        }
        let name = |(column, name): (usize, &String)| {
            if name.is_empty() {
                unnamed(column).filter(|_| is_used(column))
            } else {
                Some(name.clone())
            }
        };
        let names: Vec<_> = cells.iter().enumerate().map(name).collect();
        let mut seen = std::collections::HashSet::new();
        match names.iter().flatten().find(|name| !seen.insert(*name)) {
            Some(name) => Err((row.start, format!("two columns are named {name:?}"))),
            None => Ok(Header { dialect, names, row: row.clone(), title }),
        }
    }
}
