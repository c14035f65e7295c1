//! What records are chosen by: an expression, a key that must be unique, and a hash for splitting.

use std::collections::BTreeSet;
use std::sync::Arc;

use mds_format::{Column, DType, Encoding};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::bad_record::BadRecord;
use crate::field::{Field, Plain, parser_of};
use crate::filter::{Filter, narrow_floats_in, paths_within};
use crate::formats::{Records, Scratch, value_at};
use crate::keys::{Keys, path_below};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Choosing {
    filter: Option<Arc<Filter>>,
    unique_key: Option<String>,
    split_by: Option<SplitBy>,
    /// A table's columns of text, in which a cell like `1984` is text too.
    text_keys: BTreeSet<String>,
    scratch: Scratch,
}

#[derive(Clone)]
enum SplitBy {
    Key(String),
    /// All of the input's keys, so that the flags on columns move no record to another side.
    Record,
}

/// A record that the expression lets through.
#[derive(Debug, Clone, Copy, Default)]
pub struct Chosen {
    /// A hash of its unique key's value, unless it has none.
    pub identity: Option<u128>,
    /// A hash that decides its side of a split.
    pub lot: u64,
}

impl Choosing {
    pub fn set_filter(&mut self, source: &str) -> Result<()> {
        self.filter = Some(Filter::new(source)?.into());
        Ok(())
    }

    pub fn set_unique_key(&mut self, key: &str) {
        self.unique_key = Some(key.into());
    }

    /// Without a key, the whole record decides.
    pub fn set_split_key(&mut self, key: Option<&str>) {
        self.split_by = Some(key.map_or(SplitBy::Record, |key| SplitBy::Key(key.into())));
    }

    fn split_key(&self) -> Option<&String> {
        if let Some(SplitBy::Key(key)) = &self.split_by { Some(key) } else { None }
    }

    /// The keys that this looks at, of which some may lie within others.
    fn paths(&self) -> impl Iterator<Item = &String> {
        self.filter
            .iter()
            .flat_map(|filter| &filter.paths)
            .chain(&self.unique_key)
            .chain(self.split_key())
    }

    /// Makes sure that those are read.
    pub fn add_to(&self, keys: &mut Keys) {
        keys.consulted.extend(self.paths().cloned());
        keys.reads_all = matches!(self.split_by, Some(SplitBy::Record));
    }

    /// Refuses a key that none of the first records has, and notes which of a table's columns are
    /// text: `text_keys`, and any other with a cell that is no number.
    pub fn look_at_first<'a>(
        &mut self,
        chunks: impl Iterator<Item = &'a dyn Records>,
        mut text_keys: BTreeSet<String>,
    ) -> Result<()> {
        let mut unseen = BTreeSet::from_iter(self.paths().cloned());
        let wanted = unseen.clone();
        for records in chunks.filter(|_| !wanted.is_empty()) {
            for at in 0..records.len() {
                // A bad record is reported in its turn.
                let _ = records.fields(at, &mut self.scratch, &mut |key, field| {
                    let is_cell = matches!(field, Field::Cell(..));
                    if !(is_cell && wanted.contains(key)
                        || unseen.iter().any(|path| leads_to(key, path)))
                    {
                        return field.skip();
                    }
                    field.with_plain(&mut |value| {
                        unseen.retain(|path| with_value_at(key, value, path, |_| ()).is_none());
                        if is_cell && matches!(value, Plain::Text(_)) && !text_keys.contains(key) {
                            text_keys.insert(key.into());
                        }
                    })
                });
            }
        }
        self.text_keys = text_keys;
        match unseen.first().map(String::as_str) {
            None => Ok(()),
            Some("null") => {
                Err(Error::Input("--where has no `null`: write `is none`, or `is not none`".into()))
            }
            Some(key) => Err(Error::Input(format!(
                "the input has no key {key:?} in its first records. --where, --dedupe and --split-by take the input's own keys, from before any --rename. --where has filters such as `text|length` in place of functions"
            ))),
        }
    }

    /// `None` for a record that is filtered out.
    #[inline]
    pub fn judge(&mut self, records: &dyn Records, at: usize) -> Result<Option<Chosen>, BadRecord> {
        if self.filter.is_none() && self.unique_key.is_none() && self.split_by.is_none() {
            return Ok(Some(Chosen::default()));
        }
        let mut scratch = std::mem::take(&mut self.scratch);
        let variables = self.filter.as_ref().map_or(&[][..], |filter| &filter.variables);
        let mut values = vec![None; variables.len()];
        let mut identity = None;
        let mut lot = None;
        let mut outer = String::new();
        records.fields(at, &mut scratch, &mut |key, field| {
            let variable = variables.iter().position(|name| name == key);
            // A nested key is there only when it is named, and its value counts in the outer one.
            let is_in_lot =
                matches!(self.split_by, Some(SplitBy::Record)) && path_below(&outer, key).is_none();
            if is_in_lot {
                key.clone_into(&mut outer);
            }
            let is_hashed =
                self.unique_key.iter().chain(self.split_key()).any(|path| leads_to(key, path));
            if !(variable.is_some() || is_in_lot || is_hashed) {
                return field.skip();
            }
            let as_text = match field {
                Field::Cell(text, _) if self.text_keys.contains(key) => Some(Plain::Text(text)),
                _ => None,
            };
            let narrow = variable.map(|_| narrow_floats(key, &field, records)).unwrap_or_default();
            field.with_plain(&mut |value| {
                if let Some((variable, filter)) = variable.zip(self.filter.as_ref()) {
                    values[variable] = Some(filter.to_jinja(as_text.unwrap_or(value), &narrow));
                }
                let hash_at = |path: Option<&String>| {
                    path.and_then(|path| {
                        with_value_at(key, value, path, |found| hash_of(path, found))?
                    })
                };
                identity = hash_at(self.unique_key.as_ref()).or(identity);
                lot = hash_at(self.split_key()).map(|hash| hash as u64).or(lot);
                // A record keeps its side in every release, and the first had this as its `path`.
                let given_name =
                    (is_in_lot && key == "path").then(|| records.place(at).given_name).flatten();
                let value = given_name.as_deref().map_or(value, Plain::Text);
                if let Some(hash) = is_in_lot.then(|| hash_of(key, value)).flatten() {
                    lot = Some((hash as u64).wrapping_add(lot.unwrap_or(0)));
                }
            })
        })?;
        self.scratch = scratch;
        if !self.filter.as_ref().map_or(Ok(true), |filter| filter.keeps(values))? {
            return Ok(None);
        }
        if let (Some(key), None) = (self.split_key(), lot) {
            return Err(BadRecord::new(format!(
                "the record has no {key:?} to choose its split by"
            )));
        }
        Ok(Some(Chosen { identity, lot: lot.unwrap_or(0) }))
    }
}

/// Where a key's value has floats of less than 64 bits.
fn narrow_floats<'a>(
    key: &str,
    field: &Field<'_, '_>,
    records: &'a dyn Records,
) -> Vec<(&'a str, DType)> {
    if let Field::Typed(column, bytes) = field
        && let Some(Encoding::Scalar(_) | Encoding::Array { .. }) = column.encoding()
    {
        return narrow_floats_in(column, bytes);
    }
    let noted = records.hints().into_iter().flat_map(|hints| &hints.narrow_floats);
    paths_within(key, noted.map(|(path, dtype)| (&**path, *dtype)))
}

/// Like [`Chosen::identity`], of a value as a column stores it, or of the one at a path within that.
pub fn stored_identity(
    column: &Column,
    bytes: &[u8],
    within: Option<&str>,
) -> Result<Option<u128>, BadRecord> {
    let path = within.map(|path| format!(".{path}")).unwrap_or_default();
    Field::Typed(column, bytes)
        .with_plain(&mut |value| with_value_at("", value, &path, |found| hash_of("", found))?)
}

fn leads_to(key: &str, path: &str) -> bool {
    key == path || path_below(key, path).is_some()
}

/// Calls `take` with the value at `path`, if that is the key's own or lies within it.
fn with_value_at<R>(
    key: &str,
    value: Plain<'_>,
    path: &str,
    mut take: impl FnMut(Plain<'_>) -> R,
) -> Option<R> {
    match value {
        _ if key == path => Some(take(value)),
        Plain::Json(object) => {
            let within = value_at(object, path_below(key, path)?)?;
            Field::Json(&mut parser_of(within), within).with_plain(&mut take).ok()
        }
        _ => None,
    }
}

/// `None` for null. Which side a record is on follows from this, so it must never change.
fn hash_of(key: &str, value: Plain<'_>) -> Option<u128> {
    let (kind, bytes) = match value {
        Plain::Json(b"null") => return None,
        Plain::Text(text) => (0, text.as_bytes()),
        Plain::Bytes(bytes) => (0, bytes),
        Plain::Json(json) => (1, json),
    };
    Some(xxh3_128_with_seed(bytes, xxh3_64(key.as_bytes()) ^ kind))
}
