//! One record becomes one sample.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use mds_format::{Array, Column, Schema, Value};
use mds_sources::{BadRecord, Keys, Misfit, RecordEncoder, Records};

use super::tokens::{Document, TOKENS, TokenColumns};
use crate::slabs::Slabs;
use crate::{Result, tiles};

/// The samples of one chunk. Where documents are packed, each is just its tokens.
#[derive(Clone, Default)]
pub struct Encoded<B = Vec<u8>> {
    pub bytes: B,
    pub ends: Vec<usize>,
    /// One for each column that is read.
    pub columns: Vec<ColumnNotes>,
}

/// What has been true of a column in any record.
#[derive(Clone, Copy, Default)]
pub struct ColumnNotes {
    pub had_key: bool,
    /// Whether empty bytes stood for no value.
    pub was_emptied: bool,
}

impl ColumnNotes {
    pub fn add(&mut self, more: Self) {
        self.had_key |= more.had_key;
        self.was_emptied |= more.was_emptied;
    }
}

impl Encoded {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
        self.columns.clear();
    }

    /// The same samples, in memory that a shard can keep until it is stored.
    pub fn share(&mut self, slabs: &Mutex<Slabs>) -> Encoded<Bytes> {
        let room = slabs.lock().unwrap_or_else(PoisonError::into_inner).room_for(self.bytes.len());
        let bytes = match room {
            Some(mut room) => {
                room.extend_from_slice(&self.bytes);
                room.freeze()
            }
            None => std::mem::take(&mut self.bytes).into_boxed_slice().into(),
        };
        Encoded { bytes, ends: self.ends.clone(), columns: self.columns.clone() }
    }
}

impl<B: AsRef<[u8]>> Encoded<B> {
    /// Where the sample with this number begins.
    pub fn start_of(&self, at: usize) -> usize {
        self.ends[..at].last().copied().unwrap_or(0)
    }

    pub fn sample(&self, at: usize) -> &[u8] {
        &self.bytes.as_ref()[self.start_of(at)..self.ends[at]]
    }

    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len()).map(|at| self.sample(at))
    }
}

#[derive(Clone)]
pub struct SampleEncoder {
    schema: Schema,
    /// The names of the columns that are read: first any that become tokens, and then the others.
    names_read: Vec<String>,
    record: RecordEncoder,
    /// For each of the schema's columns, its number among those. `None` if it is made.
    read_from: Vec<Option<usize>>,
    tokens: Option<Arc<TokenColumns>>,
    /// Reads only the tools that a conversation's prompt would lack.
    unnamed_tools: Option<RecordEncoder>,
    jpeg_tiles: bool,
    refuses_empty_documents: bool,
}

impl SampleEncoder {
    pub fn new(
        mut kept: Vec<Column>,
        keys: &Keys,
        tokens: Option<Arc<TokenColumns>>,
    ) -> Result<Self> {
        let used_up = tokens.as_deref().map_or(&[][..], TokenColumns::inputs);
        kept.retain(|column| used_up.iter().all(|input| input.name() != column.name()));
        kept.sort_by(|left, right| left.name().cmp(right.name()));
        let made = tokens.as_deref().map(TokenColumns::outputs).unwrap_or_default();
        let schema = Schema::from_columns([&kept[..], &made].concat())?;
        let read_from = schema.columns().iter().map(|column| {
            kept.iter().position(|own| own.name() == column.name()).map(|at| used_up.len() + at)
        });
        let read_from = read_from.collect();
        let read = [used_up, &kept].concat();
        let names_read = read.iter().map(|column| column.name().into()).collect();
        let record = RecordEncoder::new(read, keys);
        let tools = tokens.as_deref().and_then(TokenColumns::unnamed_tools_column);
        let unnamed_tools = tools.filter(|name| keys.is_read(keys.key_of(name))).map(|name| {
            let renamed = keys.renamed.clone();
            let alone = Keys { selected: Some(Vec::new()), renamed, ..Keys::default() };
            RecordEncoder::new(vec![Column::with_size(name, "json", None)], &alone)
        });
        Ok(Self {
            schema,
            names_read,
            record,
            read_from,
            tokens,
            unnamed_tools,
            jpeg_tiles: false,
            refuses_empty_documents: keys.is_strict,
        })
    }

    pub fn with_jpeg_tiles(self, jpeg_tiles: bool) -> Self {
        Self { jpeg_tiles, ..self }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Those of the schema's columns that hold the input's values, and aren't made of them.
    pub fn kept_columns(&self) -> impl Iterator<Item = &Column> {
        let columns = self.schema.columns().iter().zip(&self.read_from);
        columns.filter(|(_, read)| read.is_some()).map(|(column, _)| column)
    }

    /// In the order of [`Encoded::columns`].
    pub fn names_read(&self) -> &[String] {
        &self.names_read
    }

    pub fn tokens(&self) -> Option<&TokenColumns> {
        self.tokens.as_deref()
    }

    /// Adds a sample to `out`, and tells whether there was one. A document without tokens, or with nothing
    /// to learn, gives none.
    pub fn encode(
        &mut self,
        records: &dyn Records,
        at: usize,
        out: &mut Encoded,
    ) -> Result<bool, BadRecord> {
        match self.record.read(records, at) {
            Err(bad) if self.lacks_document(&bad) => return Ok(false),
            read => read?,
        }
        if let Some(tools) = &mut self.unnamed_tools
            && tools.read(records, at).is_ok()
            && tools.value(0).contains(&b'{')
        {
            let cause = "the prompt would lack this conversation's tools: pass --tools-column tools, or leave them out with --select";
            return Err(BadRecord::new(cause.into()));
        }
        out.columns.resize(self.names_read.len(), ColumnNotes::default());
        for (notes, (had_key, was_emptied)) in
            out.columns.iter_mut().zip(self.record.keys_seen().zip(self.record.emptied()))
        {
            notes.add(ColumnNotes { had_key, was_emptied });
        }
        let start = out.bytes.len();
        match self.tokens() {
            None => self.write_sample(None, &mut out.bytes)?,
            Some(tokens) => {
                let second = (tokens.inputs().len() > 1).then(|| self.record.value(1));
                let Some(document) = tokens.document(self.record.value(0), second)? else {
                    return Ok(false);
                };
                match tokens.options.concat_tokens {
                    Some(_) => document.write_for_packing(&mut out.bytes)?,
                    None if document.tokens.bytes.is_empty() && !self.refuses_empty_documents => {
                        return Ok(false);
                    }
                    None => self.write_sample(Some(&document), &mut out.bytes)?,
                }
            }
        }
        if self.jpeg_tiles {
            let untiled = out.bytes.split_off(start);
            let place = || records.place(at).to_string();
            tiles::tile_sample(&self.schema, &untiled, &place, &mut out.bytes)?;
        }
        out.ends.push(out.bytes.len());
        Ok(true)
    }

    /// Whether a record's only fault may be that it has no document.
    pub fn lacks_document(&self, bad: &BadRecord) -> bool {
        let document = self.tokens().map(|tokens| tokens.inputs()[0].name());
        let is_of_document =
            bad.cure.as_ref().is_some_and(|(name, _)| Some(name.as_str()) == document);
        is_of_document && bad.misfit == Misfit::Absent && !self.refuses_empty_documents
    }

    fn write_sample(
        &self,
        document: Option<&Document>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadRecord> {
        self.schema.encode_with(out, |number, sample| {
            if let Some(read) = self.read_from[number] {
                sample.extend_from_slice(self.record.value(read));
                return Ok(());
            }
            let column = &self.schema.columns()[number];
            let made = document.and_then(|document| match column.name() {
                TOKENS => Some(&document.tokens),
                _ => document.labels.as_ref(),
            });
            let empty =
                || BadRecord::new("the text has no tokens, and an array can't be empty".into());
            let made = made.filter(|numbers| !numbers.bytes.is_empty()).ok_or_else(empty)?;
            let array = Value::Array(Array::new(made.dtype, &made.shape, &made.bytes)?);
            Ok(column.encode(&array, sample)?)
        })
    }

    /// No other encoding helps a column that is to become tokens.
    pub fn without_cure_for_documents(&self, bad: BadRecord) -> BadRecord {
        let inputs = self.tokens().map_or(&[][..], TokenColumns::inputs);
        let cured = bad
            .cure
            .as_ref()
            .and_then(|(name, _)| inputs.iter().find(|input| input.name() == name));
        BadRecord::new(match cured.map(|input| (input.name(), input.encoding_name())) {
            None => return bad,
            Some((name, "str")) => format!("the record has no text under {name:?} to tokenise"),
            Some((name, _)) => format!("the record has no list of integers under {name:?}"),
        })
    }
}

pub fn warn_of_emptied(column: &str) {
    log::warn!(
        "some records have no value for the column {column:?}, so their samples have no bytes there"
    );
}
