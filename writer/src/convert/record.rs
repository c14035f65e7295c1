//! One record becomes one sample, or a message that says how to make it fit.

use std::sync::Arc;

use mds_format::{Array, Column, Encoding, Schema, Value};

use super::bad_record::BadRecord;
use super::keys::Keys;
use super::source::{Records, Scratch};
use super::tokens::{TOKENS, Tokenizer};
use crate::Result;

/// The samples of one chunk. Where documents are packed, each is just its tokens.
#[derive(Default)]
pub struct Encoded {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// For each column, whether any record had its key.
    pub keys_seen: Vec<bool>,
}

impl Encoded {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.bytes[start..end])
    }
}

#[derive(Clone)]
struct Slot {
    /// What the value is encoded as, which for the column of tokens is its text.
    column: Column,
    is_given: bool,
    is_filled: bool,
    bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct RecordEncoder {
    schema: Schema,
    /// In the schema's order.
    slots: Vec<Slot>,
    /// Sorted, and each with its slot.
    keys: Vec<(String, usize)>,
    skips_other_keys: bool,
    /// The tokenizer, and the slot of its text.
    tokenizer: Option<(Arc<Tokenizer>, usize)>,
    scratch: Scratch,
}

impl RecordEncoder {
    pub fn new(
        columns: Vec<Column>,
        keys: &Keys,
        tokenizer: Option<Arc<Tokenizer>>,
    ) -> Result<Self> {
        let tokenizer_of = |column: &Column| {
            tokenizer.clone().filter(|it| it.options.text_column == column.name())
        };
        let stored =
            |column: &Column| tokenizer_of(column).map_or_else(|| column.clone(), |it| it.column());
        let schema = Schema::from_columns(columns.iter().map(stored).collect())?;
        let mut slots: Vec<_> = columns
            .into_iter()
            .map(|column| {
                let is_given = keys.given.iter().any(|it| it == column.name());
                Slot { column, is_given, is_filled: false, bytes: Vec::new() }
            })
            .collect();
        slots.sort_by_cached_key(|slot| stored(&slot.column).name().to_owned());
        let names = slots.iter().map(|slot| keys.key_of(slot.column.name()).to_owned());
        let mut sorted: Vec<_> = names.zip(0..).collect();
        sorted.sort();
        Ok(Self {
            tokenizer: tokenizer.zip(schema.position(TOKENS)),
            schema,
            slots,
            keys: sorted,
            skips_other_keys: keys.selected.is_some(),
            scratch: Scratch::default(),
        })
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Adds a sample to `out`, or nothing.
    pub fn encode(
        &mut self,
        records: &dyn Records,
        at: usize,
        out: &mut Encoded,
    ) -> Result<(), BadRecord> {
        self.fill_slots(records, at)?;
        out.keys_seen.resize(self.slots.len(), false);
        out.keys_seen.iter_mut().zip(&self.slots).for_each(|(seen, slot)| *seen |= slot.is_filled);
        for Slot { column, is_given, bytes, .. } in self.slots.iter_mut().filter(|it| !it.is_filled)
        {
            let name = column.name();
            if !*is_given || column.encoding() != Some(&Encoding::Json) {
                let cause =
                    format!("column {name:?} has no key in this record. To store null there, pass");
                let bad = BadRecord::cured_by(name, "json", cause);
                return Err(self.without_cure_for_text(bad));
            }
            b"null"[..].clone_into(bytes);
        }
        if let Some((tokenizer, at)) = &self.tokenizer {
            let (slot, dtype) = (&mut self.slots[*at].bytes, tokenizer.options.dtype);
            let tokens = tokenizer.document(slot)?;
            if tokenizer.options.concat_tokens.is_some() {
                out.bytes.extend_from_slice(&tokens);
                out.ends.push(out.bytes.len());
                return Ok(());
            }
            if tokens.is_empty() {
                return Err(BadRecord::new(
                    "the text has no tokens, and an array can't be empty".into(),
                ));
            }
            slot.clear();
            let array = Array::new(dtype, &[tokens.len() / dtype.size()], &tokens)?;
            self.schema.columns()[*at].encode(&Value::Array(array), slot)?;
        }
        self.schema.encode_with(&mut out.bytes, |at, sample| {
            sample.extend_from_slice(&self.slots[at].bytes);
            Ok::<_, BadRecord>(())
        })?;
        out.ends.push(out.bytes.len());
        Ok(())
    }

    fn fill_slots(&mut self, records: &dyn Records, at: usize) -> Result<(), BadRecord> {
        let Self { slots, keys, scratch, skips_other_keys, .. } = self;
        slots.iter_mut().for_each(|slot| slot.is_filled = false);
        let filled = records.fields(at, scratch, &mut |key, field| {
            let slot = match keys.binary_search_by(|(it, _)| it.as_str().cmp(key)) {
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
        });
        filled.map_err(|bad| self.without_cure_for_text(bad))
    }

    /// No other encoding helps where text is to be tokenised.
    fn without_cure_for_text(&self, bad: BadRecord) -> BadRecord {
        match (&self.tokenizer, &bad.cure) {
            (Some((tokenizer, _)), Some((name, _))) if *name == tokenizer.options.text_column => {
                BadRecord::new(format!("the record has no text under {name:?} to tokenise"))
            }
            _ => bad,
        }
    }
}
