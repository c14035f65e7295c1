//! One record becomes one sample.

use std::sync::Arc;

use mds_format::{Array, Column, Schema, Value};
use mds_sources::{BadRecord, Keys, RecordEncoder, Records};

use super::tokens::{TOKENS, TokenColumn};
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
pub struct SampleEncoder {
    schema: Schema,
    /// Its columns are in the schema's order, with the text where the tokens go.
    record: RecordEncoder,
    /// The column of tokens, and its number in the schema.
    tokens: Option<(Arc<TokenColumn>, usize)>,
}

impl SampleEncoder {
    pub fn new(
        mut columns: Vec<Column>,
        keys: &Keys,
        tokens: Option<Arc<TokenColumn>>,
    ) -> Result<Self> {
        let stored = |column: &Column| match &tokens {
            Some(tokens) if tokens.options.text_column == column.name() => tokens.column(),
            _ => column.clone(),
        };
        let schema = Schema::from_columns(columns.iter().map(stored).collect())?;
        columns.sort_by_cached_key(|column| stored(column).name().to_owned());
        let tokens = tokens.zip(schema.position(TOKENS));
        Ok(Self { schema, record: RecordEncoder::new(columns, keys), tokens })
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
        self.record.read(records, at).map_err(|bad| self.without_cure_for_text(bad))?;
        out.keys_seen.resize(self.schema.columns().len(), false);
        for (seen, is_here) in out.keys_seen.iter_mut().zip(self.record.keys_seen()) {
            *seen |= is_here;
        }
        match &self.tokens {
            Some((tokens, number)) if tokens.options.concat_tokens.is_some() => {
                out.bytes.extend_from_slice(&tokens.document(self.record.value(*number))?.bytes);
            }
            _ => self.write_sample(&mut out.bytes)?,
        }
        out.ends.push(out.bytes.len());
        Ok(())
    }

    fn write_sample(&self, out: &mut Vec<u8>) -> Result<(), BadRecord> {
        self.schema.encode_with(out, |number, sample| {
            let value = self.record.value(number);
            let Some((tokens, _)) = self.tokens.as_ref().filter(|(_, own)| *own == number) else {
                sample.extend_from_slice(value);
                return Ok(());
            };
            let ids = tokens.document(value)?;
            if ids.bytes.is_empty() {
                let cause = "the text has no tokens, and an array can't be empty";
                return Err(BadRecord::new(cause.into()));
            }
            let array = Value::Array(Array::new(ids.dtype, &ids.shape, &ids.bytes)?);
            Ok(self.schema.columns()[number].encode(&array, sample)?)
        })
    }

    /// No other encoding helps where text is to be tokenised.
    fn without_cure_for_text(&self, bad: BadRecord) -> BadRecord {
        match (&self.tokens, &bad.cure) {
            (Some((tokens, _)), Some((name, _))) if *name == tokens.options.text_column => {
                BadRecord::new(format!("the record has no text under {name:?} to tokenise"))
            }
            _ => bad,
        }
    }
}
