//! The columns of a shard, and how they lie in a sample.

use crate::error::{corrupt, invalid};
use crate::{DType, Encoding, Error, Result, Value};

/// One column: its name, its encoding, and its size if every value has the same.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Column {
    name: String,
    encoding_name: String,
    encoding: Option<Encoding>,
    size: Option<u32>,
}

impl Column {
    /// A column with a built-in encoding.
    pub fn new(name: &str, encoding: &str) -> Result<Self> {
        let parsed: Encoding =
            encoding.parse().map_err(|cause: Error| cause.at(format_args!("column {name:?}")))?;
        Ok(Self::with_size(name, encoding, parsed.fixed_size().map(|size| size as u32)))
    }

    /// A column whose size is given rather than derived, as for a codec of the user's own.
    pub fn with_size(name: &str, encoding: &str, size: Option<u32>) -> Self {
        Self {
            name: name.to_owned(),
            encoding_name: encoding.to_owned(),
            encoding: encoding.parse().ok(),
            size: size.filter(|&size| size > 0),
        }
    }

    /// A column of a text format, whose encodings are `str`, `int` and `float`.
    pub fn in_text(name: &str, encoding: &str) -> Self {
        let (known, size) = match encoding {
            "str" => (Some(Encoding::Str), None),
            "int" => (Some(Encoding::Int), Some(8)),
            "float" => (Some(Encoding::Scalar(DType::F64)), Some(8)),
            _ => (None, None),
        };
        Self { encoding: known, ..Self::with_size(name, encoding, size) }
    }

    /// The same column as MDS spells it, which calls a text format's `float` a `float64`.
    pub fn in_mds(&self) -> Self {
        if self.encoding.is_some() && self.encoding_name() == "float" {
            Self::with_size(self.name(), "float64", self.size)
        } else {
            self.clone()
        }
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The encoding as the index spells it.
    pub fn encoding_name(&self) -> &str {
        &self.encoding_name
    }

    /// The encoding, unless it is not a built-in one.
    pub fn encoding(&self) -> Option<&Encoding> {
        self.encoding.as_ref()
    }

    /// Bytes in each value, where all have one size.
    pub fn size(&self) -> Option<u32> {
        self.size
    }

    /// Reads one of this column's values. An unknown encoding gives [`Value::Bytes`].
    #[inline]
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Result<Value<'a>> {
        let decoded = match &self.encoding {
            Some(encoding) => encoding.decode(bytes),
            // Not a codec of the user's, then, but an array with a type or shape that can't be.
            None if self.encoding_name.starts_with("ndarray:") => {
                self.encoding_name.parse::<Encoding>().and_then(|encoding| encoding.decode(bytes))
            }
            None => Ok(Value::Bytes(bytes)),
        };
        decoded.map_err(|cause| self.blame(cause))
    }

    /// Appends one of this column's values.
    pub fn encode(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        let encoding = self.encoding.as_ref().unwrap_or(&Encoding::Bytes);
        encoding.encode(value, out).map_err(|cause| self.blame(cause))
    }

    fn blame(&self, cause: Error) -> Error {
        cause.at(format_args!("column {:?} ({})", self.name, self.encoding_name.escape_debug()))
    }
}

/// The columns of a shard, in the order in which a sample stores them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Schema {
    columns: Vec<Column>,
    /// Bytes at the start of a sample that hold the lengths of its values of varying size.
    lengths_len: usize,
}

impl Schema {
    /// A schema for writing, from names and built-in encodings. Columns are sorted by name.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let columns = columns.into_iter().map(|(name, encoding)| Column::new(name, encoding));
        Self::from_columns(columns.collect::<Result<_>>()?)
    }

    /// A schema for writing. Columns are sorted by name.
    pub fn from_columns(mut columns: Vec<Column>) -> Result<Self> {
        columns.sort_by(|a, b| a.name.cmp(&b.name));
        Self::in_stored_order(columns)
    }

    /// A schema whose columns keep their order.
    pub fn in_stored_order(columns: Vec<Column>) -> Result<Self> {
        let mut names = std::collections::HashSet::new();
        if let Some(again) = columns.iter().find(|column| !names.insert(&column.name)) {
            return Err(invalid!("there are two columns named {:?}", again.name));
        }
        let lengths_len = 4 * columns.iter().filter(|column| column.size.is_none()).count();
        Ok(Self { columns, lengths_len })
    }

    /// The columns, in stored order.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Where the column of this name stands among [`Self::columns`].
    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// Splits a sample into each column's bytes, once their lengths are seen to add up.
    #[inline]
    pub fn fields<'a>(&self, sample: &'a [u8]) -> Result<Fields<'_, 'a>> {
        let mismatch = |needed| {
            corrupt!("the sample has {} bytes, but its columns need {needed}", sample.len())
        };
        let (lengths, values) = sample
            .split_at_checked(self.lengths_len)
            .ok_or_else(|| mismatch(self.lengths_len as u64))?;
        let lengths = lengths.as_chunks().0;
        let fixed = self.columns.iter().filter_map(|column| column.size);
        let varying = lengths.iter().map(|&length| u32::from_le_bytes(length));
        let needed: u64 = fixed.chain(varying).map(u64::from).sum();
        if needed != values.len() as u64 {
            return Err(mismatch(needed + self.lengths_len as u64));
        }
        Ok(Fields { columns: self.columns.iter(), lengths: lengths.iter(), values })
    }

    /// Reads all of a sample's values, in the order of [`Self::columns`].
    pub fn decode<'a>(&self, sample: &'a [u8]) -> Result<Vec<Value<'a>>> {
        self.columns
            .iter()
            .zip(self.fields(sample)?)
            .map(|(col, bytes)| col.decode(bytes))
            .collect()
    }

    /// Appends a sample, given its values in the order of [`Self::columns`].
    pub fn encode(&self, values: &[Value<'_>], out: &mut Vec<u8>) -> Result<()> {
        if values.len() != self.columns.len() {
            return Err(invalid!("{} values for {} columns", values.len(), self.columns.len()));
        }
        self.encode_with(out, |at, out| self.columns[at].encode(&values[at], out))
    }

    /// Appends a sample, calling `append_value` with each column's position in turn.
    /// After an error, `out` is as it was.
    #[inline]
    pub fn encode_with<E: From<Error>>(
        &self,
        out: &mut Vec<u8>,
        mut append_value: impl FnMut(usize, &mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = out.len();
        out.resize(start + self.lengths_len, 0);
        let mut next_length = start;
        let result = self.columns.iter().enumerate().try_for_each(|(at, column)| {
            let before = out.len();
            append_value(at, out)?;
            let len = out.len() - before;
            let cause = match (column.size, u32::try_from(len)) {
                (None, Ok(len)) => {
                    out[next_length..][..4].copy_from_slice(&len.to_le_bytes());
                    next_length += 4;
                    return Ok(());
                }
                (Some(size), Ok(len)) if size == len => return Ok(()),
                (Some(size), _) => invalid!("Unexpected data size: {len} bytes, not {size}"),
                (None, Err(_)) => invalid!("a value of {len} bytes can't fit a shard of 4 GiB"),
            };
            Err(column.blame(cause).into())
        });
        if result.is_err() {
            out.truncate(start);
        }
        result
    }
}

/// The bytes of each of a sample's columns. See [`Schema::fields`].
#[derive(Debug, Clone)]
pub struct Fields<'schema, 'a> {
    columns: std::slice::Iter<'schema, Column>,
    lengths: std::slice::Iter<'a, [u8; 4]>,
    values: &'a [u8],
}

impl<'a> Iterator for Fields<'_, 'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let len = match self.columns.next()?.size {
            Some(size) => size,
            None => u32::from_le_bytes(*self.lengths.next()?),
        };
        self.values.split_off(..len as usize)
    }
}
