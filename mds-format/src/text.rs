//! The text formats: a file of lines, and a `.meta` file with their offsets.

use jiter::{Jiter, JiterError};

use crate::error::corrupt;
use crate::{Column, Encoding, Result, Schema};

/// How a shard stores its samples.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Binary, in one file.
    #[default]
    Mds,
    /// A JSON object on each line.
    Json {
        /// What ends a line.
        newline: String,
    },
    /// A header, and then values with a separator between them. Nothing is quoted.
    Separated {
        /// `csv`, `tsv`, or `xsv` for any other separator.
        name: &'static str,
        /// What stands between values.
        separator: String,
        /// What ends a line.
        newline: String,
    },
    /// A program's own, whose files are fetched and cached, but read by that program alone.
    Foreign {
        /// Whether a shard has a second file.
        has_meta: bool,
    },
}

impl Format {
    /// The format of this name. Only `xsv` needs a `separator`, and all but `mds` a `newline`.
    pub fn new(name: &str, newline: Option<String>, separator: Option<String>) -> Result<Self> {
        let needed = |text: Option<String>, what| {
            text.filter(|text| !text.is_empty() || name == "json")
                .ok_or_else(|| corrupt!("the format {name} needs a `{what}`"))
        };
        let (name, separator) = match name {
            "mds" => return Ok(Self::Mds),
            "foreign" => return Ok(Self::Foreign { has_meta: false }),
            "foreign-split" => return Ok(Self::Foreign { has_meta: true }),
            "json" => return Ok(Self::Json { newline: needed(newline, "newline")? }),
            "csv" => ("csv", ",".into()),
            "tsv" => ("tsv", "\t".into()),
            "xsv" => ("xsv", needed(separator, "separator")?),
            _ => return Err(corrupt!("Unsupported data format: {name:?}")),
        };
        Ok(Self::Separated { name, separator, newline: needed(newline, "newline")? })
    }

    /// The name in the index, which is also the extension of the files.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Mds => "mds",
            Self::Json { .. } => "json",
            Self::Separated { name, .. } => name,
            Self::Foreign { has_meta: false } => "foreign",
            Self::Foreign { has_meta: true } => "foreign-split",
        }
    }

    pub(crate) fn has_meta(&self) -> bool {
        !matches!(self, Self::Mds | Self::Foreign { has_meta: false })
    }

    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self, Self::Foreign { .. })
    }

    /// What ends a line, in a text format.
    #[inline]
    pub fn newline(&self) -> Option<&str> {
        match self {
            Self::Mds | Self::Foreign { .. } => None,
            Self::Json { newline } | Self::Separated { newline, .. } => Some(newline),
        }
    }

    /// What comes before the first sample in a text format's data file.
    pub(crate) fn header(&self, schema: &Schema) -> Vec<u8> {
        let Self::Separated { separator, newline, .. } = self else { return Vec::new() };
        (Vec::from_iter(schema.columns().iter().map(Column::name)).join(separator) + newline).into()
    }

    /// A stored sample of a text format, without its line's end.
    pub fn line<'a>(&self, sample: &'a [u8]) -> Result<&'a str> {
        let text = crate::encoding::text(sample)?;
        text.strip_suffix(self.newline().unwrap_or_default())
            .ok_or_else(|| corrupt!("the line has no end"))
    }

    /// The text of each column, in a stored sample of a separated format.
    pub fn cells<'a>(&self, schema: &Schema, sample: &'a [u8]) -> Result<Vec<&'a str>> {
        let Self::Separated { separator, .. } = self else {
            return Err(corrupt!("it has no separator"));
        };
        let cells = Vec::from_iter(self.line(sample)?.split(&**separator));
        let columns = schema.columns().len();
        if cells.len() == columns.max(1) {
            Ok(cells)
        } else {
            Err(corrupt!("the line has {} values, for {columns} columns", cells.len()))
        }
    }

    /// A stored sample as MDS would hold it, which is what [`Schema::decode`] reads.
    pub fn to_mds(&self, schema: &Schema, sample: &[u8]) -> Result<Vec<u8>> {
        let cells: Vec<String> = match self {
            Self::Mds => return Ok(sample.into()),
            Self::Foreign { .. } => return Err(corrupt!("only its own program reads this format")),
            Self::Json { .. } => members(schema, self.line(sample)?)?,
            Self::Separated { .. } => {
                self.cells(schema, sample)?.into_iter().map(String::from).collect()
            }
        };
        let mut encoded = Vec::new();
        schema.encode_with(&mut encoded, |at, out| {
            let column = &schema.columns()[at];
            let cell = &cells[at];
            let number = match column.encoding() {
                Some(Encoding::Int) => cell.parse().ok().map(i64::to_le_bytes),
                Some(Encoding::Scalar(_)) => cell.parse().ok().map(f64::to_le_bytes),
                _ => {
                    out.extend_from_slice(cell.as_bytes());
                    return Ok(());
                }
            };
            let refusal = || {
                corrupt!(
                    "column {:?} doesn't hold a 64-bit {}",
                    column.name(),
                    column.encoding_name()
                )
            };
            number.map(|bytes| out.extend(bytes)).ok_or_else(refusal)
        })?;
        Ok(encoded)
    }
}

/// The text of each column's value in a JSON object.
fn members(schema: &Schema, line: &str) -> Result<Vec<String>> {
    let mut cells = vec![None; schema.columns().len()];
    let mut read = || -> Result<(), JiterError> {
        let mut parser = Jiter::new(line.as_bytes()).with_allow_inf_nan();
        let mut next = parser.next_object()?.map(|key| schema.position(key));
        while let Some(position) = next {
            let peek = parser.peek()?;
            let start = parser.current_index();
            let cell = match position.and_then(|at| schema.columns()[at].encoding()) {
                Some(Encoding::Str) => parser.next_str()?.into(),
                // To Python, `True` is an integer.
                Some(Encoding::Int) if matches!(peek, jiter::Peek::True | jiter::Peek::False) => {
                    u8::from(parser.known_bool(peek)?).to_string()
                }
                _ => parser
                    .known_skip(peek)
                    .map(|()| line[start..parser.current_index()].to_owned())?,
            };
            if let Some(at) = position {
                cells[at] = Some(cell.clone());
            }
            next = parser.next_key()?.map(|key| schema.position(key));
        }
        parser.finish()
    };
    read().map_err(|cause| corrupt!("the line doesn't hold its columns as JSON: {cause}"))?;
    let named = cells.into_iter().zip(schema.columns());
    named
        .map(|(cell, column)| {
            cell.ok_or_else(|| corrupt!("the line lacks the key {:?}", column.name()))
        })
        .collect()
}
