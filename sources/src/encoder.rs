//! One record becomes a value for each column, or a message that says how to make it fit.

use mds_format::{Column, Encoding, join_list};

use crate::bad_record::{BadRecord, Misfit};
use crate::cell::{Decimals, as_number, with_point};
use crate::field::{Field, is_binary, json_text, parser_of};
use crate::formats::{Records, Scratch};
use crate::image_list::{self, IMAGE_LIST, is_image_list};
use crate::keys::Keys;
use crate::load::{self, Names, Root};

/// The encodings that hold an absent value, each with what it stores.
const AS_NULL: (&str, &str) = ("json", "null");
const AS_NO_BYTES: (&str, &str) = ("bytes", "no bytes");
const AS_EMPTY_LIST: (&str, &str) = (IMAGE_LIST, "an empty list");

/// One column's value in the latest record.
#[derive(Clone)]
struct Slot {
    column: Column,
    /// Whether the user chose its encoding.
    is_given: bool,
    /// Its keys whose values name files.
    loaded_keys: Vec<String>,
    /// For a table's column of numbers, how the first records write them.
    decimals: Option<Decimals>,
    is_filled: bool,
    /// Whether it has no bytes, because the record has no value.
    is_emptied: bool,
    bytes: Vec<u8>,
}

/// Encodes records for some columns. Each thread has a clone of its own.
#[derive(Clone)]
pub struct RecordEncoder {
    slots: Vec<Slot>,
    /// Sorted, and each with its slot.
    keys: Vec<(String, usize)>,
    skips_other_keys: bool,
    is_strict: bool,
    scratch: Scratch,
}

impl RecordEncoder {
    /// The columns keep their order.
    pub fn new(columns: Vec<Column>, keys: &Keys) -> Self {
        let slot_of = |column: Column| {
            let is_given = keys.given.iter().any(|name| name == column.name());
            let decimals = keys
                .decimals
                .get(column.name())
                .filter(|_| column.encoding_name() != "str")
                .cloned();
            let of_column = keys.loaded.iter().filter(|key| keys.column_of(key) == column.name());
            let loaded_keys = of_column.cloned().collect();
            Slot {
                column,
                is_given,
                loaded_keys,
                decimals,
                is_filled: false,
                is_emptied: false,
                bytes: Vec::new(),
            }
        };
        let slots = Vec::from_iter(columns.into_iter().map(slot_of));
        let by_key = slots.iter().zip(0..).flat_map(|(slot, number)| {
            keys.keys_of(slot.column.name()).into_iter().map(move |key| (key.to_owned(), number))
        });
        let mut sorted = Vec::from_iter(by_key);
        sorted.sort();
        let skips_other_keys = keys.selected.is_some();
        Self {
            slots,
            keys: sorted,
            skips_other_keys,
            is_strict: keys.is_strict,
            scratch: Scratch::default(),
        }
    }

    /// Encodes one of some records, for [`Self::value`].
    pub fn read(&mut self, records: &dyn Records, at: usize) -> Result<(), BadRecord> {
        let root = records.root();
        let fill = |key: &str, field: Field<'_, '_>, slot: &mut Slot| match root {
            Some(root) if slot.loads(key) => slot.load(&Names::of(key, field)?, root, false),
            _ => slot.fill(field),
        };
        self.read_with(records, at, fill, Err)
    }

    /// Like [`Self::read`], but goes on through the whole record, and gives all of its misfits.
    /// `see` is told each key that is kept.
    pub(crate) fn misfits(
        &mut self,
        records: &dyn Records,
        at: usize,
        mut see: impl FnMut(&str),
    ) -> Result<Vec<BadRecord>, BadRecord> {
        let mut misfits = Vec::new();
        let fill = |key: &str, field: Field<'_, '_>, slot: &mut Slot| {
            see(key);
            if let Some(root) = records.root().filter(|_| slot.loads(key)) {
                return slot.load(&Names::of(key, field)?, root, true);
            }
            // A misfit would leave the parser in the middle of its value.
            let Field::Json(parser, record) = field else { return slot.fill(field) };
            let text = json_text(parser, record)?;
            slot.fill(Field::Json(&mut parser_of(text), text))
        };
        self.read_with(records, at, fill, |bad| {
            if bad.cure.is_none() {
                return Err(bad);
            }
            misfits.push(bad);
            Ok(())
        })?;
        Ok(misfits)
    }

    #[inline]
    fn read_with(
        &mut self,
        records: &dyn Records,
        at: usize,
        mut fill: impl FnMut(&str, Field<'_, '_>, &mut Slot) -> Result<(), BadRecord>,
        mut refuse: impl FnMut(BadRecord) -> Result<(), BadRecord>,
    ) -> Result<(), BadRecord> {
        let Self { slots, keys, scratch, skips_other_keys, is_strict } = self;
        for slot in slots.iter_mut() {
            slot.is_filled = false;
        }
        records.fields(at, scratch, &mut |key, field| {
            let slot = match keys.binary_search_by(|(known, _)| known.as_str().cmp(key)) {
                Ok(at) => &mut slots[keys[at].1],
                Err(_) if *skips_other_keys => return field.skip(),
                Err(_) => {
                    let is_bytes = matches!(field, Field::Typed(column, _) if is_binary(column));
                    field.skip()?;
                    let lists = records.hints().map_or(&[][..], |hints| &hints.image_lists);
                    let absent = if lists.iter().any(|list| list == key) {
                        AS_EMPTY_LIST
                    } else if is_bytes {
                        AS_NO_BYTES
                    } else {
                        AS_NULL
                    };
                    return refuse(unknown_key(key, absent));
                }
            };
            if std::mem::replace(&mut slot.is_filled, true) {
                let name = slot.column.name();
                return Err(BadRecord::new(if name == key {
format!("the key {key:?} appears twice, and one value would be lost")
} else {
format!("the key {key:?} is the second for the column {name:?}, and one value would be lost")
}));
            }
            fill(key, field, slot).or_else(&mut refuse)
        })?;
        let mut unfilled = slots.iter_mut().filter(|slot| !slot.is_filled);
        unfilled.try_for_each(|slot| slot.fill_absent(*is_strict).or_else(&mut refuse))
    }

    /// The bytes of the latest record's value in the column with this number.
    #[inline]
    pub fn value(&self, column: usize) -> &[u8] {
        &self.slots[column].bytes
    }

    /// For each column, whether the latest record had its key.
    pub fn keys_seen(&self) -> impl ExactSizeIterator<Item = bool> {
        self.slots.iter().map(|slot| slot.is_filled)
    }

    /// For each column, whether empty bytes stand for a value that the latest record lacks.
    pub fn emptied(&self) -> impl Iterator<Item = bool> {
        self.slots.iter().map(|slot| slot.is_emptied)
    }
}

impl Slot {
    fn holds_bytes(&self) -> bool {
        self.column.encoding() == Some(&Encoding::Bytes)
    }

    fn loads(&self, key: &str) -> bool {
        self.loaded_keys.iter().any(|loaded| loaded == key)
    }

    fn load(&mut self, names: &Names, root: &Root, only_checks: bool) -> Result<(), BadRecord> {
        self.bytes.clear();
        self.is_emptied = self.holds_bytes() && names.all.is_empty();
        load::encode(names, root, &self.column, only_checks, &mut self.bytes)
    }

    #[inline]
    fn fill(&mut self, mut field: Field<'_, '_>) -> Result<(), BadRecord> {
        self.bytes.clear();
        if let (Some(decimals), &Field::Cell(text, has_comma)) = (&self.decimals, &field) {
            let name = self.column.name();
            let cell = with_point(text, has_comma);
            if decimals.would_lose_zero(&cell, name) && as_number(cell.as_bytes()).is_some() {
                let cause = format!(
                    "column {name:?} is numbers, so {text:?} would lose its last zero. Pass"
                );
                return Err(BadRecord::cured_by(name, "str", Misfit::Wider, cause));
            }
        }
        self.is_emptied = self.holds_bytes() && field.is_null();
        let Self { column, bytes: out, .. } = self;
        match field {
            _ if self.is_emptied => field.skip(),
            Field::Json(parser, record) if is_image_list(column) => {
                image_list::encode_from_json(json_text(parser, record)?, column, out)
            }
            Field::Typed(natural, json)
                if is_image_list(column) && natural.encoding() == Some(&Encoding::Json) =>
            {
                image_list::encode_from_json(json, column, out)
            }
            _ => field.encode(column, self.is_given, out),
        }
    }

    fn fill_absent(&mut self, is_strict: bool) -> Result<(), BadRecord> {
        self.bytes.clear();
        self.is_emptied = self.holds_bytes() && (self.is_given || !is_strict);
        if self.is_given && self.column.encoding() == Some(&Encoding::Json) {
            self.bytes.extend(b"null");
        } else if is_image_list(&self.column) && (self.is_given || !is_strict) {
            join_list(&[] as &[&[u8]], true, &mut self.bytes)?;
        } else if !self.is_emptied {
            let name = self.column.name();
            let (encoding, stored) = if is_image_list(&self.column) {
                AS_EMPTY_LIST
            } else if is_binary(&self.column) || !self.loaded_keys.is_empty() {
                AS_NO_BYTES
            } else {
                AS_NULL
            };
            let cause =
                format!("column {name:?} has no key in this record. To store {stored} there, pass");
            return Err(BadRecord::cured_by(name, encoding, Misfit::Absent, cause));
        }
        Ok(())
    }
}

fn unknown_key(key: &str, (encoding, stored): (&str, &str)) -> BadRecord {
    let cause = format!(
        "the key {key:?} is not in the first record. To keep it, with {stored} where it is absent, pass"
    );
    BadRecord::cured_by(key, encoding, Misfit::Absent, cause)
}
