//! One record becomes a value for each column, or a message that says how to make it fit.

use mds_format::{Column, Encoding};

use crate::bad_record::BadRecord;
use crate::formats::{Records, Scratch};
use crate::keys::Keys;

/// One column's value in the latest record.
#[derive(Clone)]
struct Slot {
    column: Column,
    /// Whether the user chose its encoding.
    is_given: bool,
    is_filled: bool,
    bytes: Vec<u8>,
}

/// Encodes records for some columns. Each thread has a clone of its own.
#[derive(Clone)]
pub struct RecordEncoder {
    slots: Vec<Slot>,
    /// Sorted, and each with its slot.
    keys: Vec<(String, usize)>,
    skips_other_keys: bool,
    scratch: Scratch,
}

impl RecordEncoder {
    /// The columns keep their order.
    pub fn new(columns: Vec<Column>, keys: &Keys) -> Self {
        let slot_of = |column: Column| {
            let is_given = keys.given.iter().any(|name| name == column.name());
            Slot { column, is_given, is_filled: false, bytes: Vec::new() }
        };
        let slots = Vec::from_iter(columns.into_iter().map(slot_of));
        let names = slots.iter().map(|slot| keys.key_of(slot.column.name()).to_owned());
        let mut sorted = Vec::from_iter(names.zip(0..));
        sorted.sort();
        let skips_other_keys = keys.selected.is_some();
        Self { slots, keys: sorted, skips_other_keys, scratch: Scratch::default() }
    }

    /// Encodes one of some records, for [`Self::value`].
    pub fn read(&mut self, records: &dyn Records, at: usize) -> Result<(), BadRecord> {
        self.fill_slots(records, at)?;
        for slot in self.slots.iter_mut().filter(|slot| !slot.is_filled) {
            let name = slot.column.name();
            if !slot.is_given || slot.column.encoding() != Some(&Encoding::Json) {
                let cause =
                    format!("column {name:?} has no key in this record. To store null there, pass");
                return Err(BadRecord::cured_by(name, "json", cause));
            }
            b"null"[..].clone_into(&mut slot.bytes);
        }
        Ok(())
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

    fn fill_slots(&mut self, records: &dyn Records, at: usize) -> Result<(), BadRecord> {
        let Self { slots, keys, scratch, skips_other_keys } = self;
        for slot in slots.iter_mut() {
            slot.is_filled = false;
        }
        records.fields(at, scratch, &mut |key, field| {
            let slot = match keys.binary_search_by(|(known, _)| known.as_str().cmp(key)) {
                Ok(at) => &mut slots[keys[at].1],
                Err(_) if *skips_other_keys => return field.skip(),
                Err(_) => {
                    let cause = format!("the key {key:?} is not in the first record. To keep it, with null where it is absent, pass");
                    return Err(BadRecord::cured_by(key, "json", cause));
                }
            };
            if std::mem::replace(&mut slot.is_filled, true) {
                return Err(BadRecord::new(format!("the key {key:?} appears twice, and one value would be lost")));
            }
            slot.bytes.clear();
            field.encode(&slot.column, slot.is_given, &mut slot.bytes)
        })
    }
}
