//! Documents' tokens become samples of one length.

use mds_format::{Array, DType, Schema, Value};
use mds_transform::Concatenator;

use super::tokens::TokenColumns;
use crate::Result;

pub struct Packing {
    concatenator: Concatenator,
    schema: Schema,
    token_type: DType,
    /// If there are labels, each token's bytes are followed by those of its own.
    label_type: Option<DType>,
    /// The bytes of a token and its label.
    width: usize,
    sample: Vec<u8>,
}

impl Packing {
    /// `None` unless the options ask for packing. `waiting` is an earlier try's [`Self::waiting`].
    pub fn new(columns: &TokenColumns, schema: &Schema, waiting: Vec<u8>) -> Option<Self> {
        let options = &columns.options;
        let token_type = options.dtype;
        let label_type = columns.label_type();
        let width = token_type.size() + label_type.map_or(0, DType::size);
        let concatenator = Concatenator::new(options.concat_tokens? * width, options.wrap, waiting);
        Some(Self {
            concatenator,
            schema: schema.clone(),
            token_type,
            label_type,
            width,
            sample: Vec::new(),
        })
    }

    /// Adds a document's tokens, and writes each sample that they fill.
    pub fn add(&mut self, tokens: &[u8], mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.concatenator.add(tokens, |full| {
            let shape = [full.len() / self.width];
            self.sample.clear();
            if let Some(label_type) = self.label_type {
                let pairs =
                    full.chunks(self.width).map(|pair| pair.split_at(self.token_type.size()));
                let (tokens, labels): (Vec<_>, Vec<_>) = pairs.unzip();
                let [tokens, labels] = [tokens.concat(), labels.concat()];
                // A schema's columns are sorted by name.
                let arrays = [
                    Array::new(label_type, &shape, &labels)?,
                    Array::new(self.token_type, &shape, &tokens)?,
                ];
                self.schema.encode(&arrays.map(Value::Array), &mut self.sample)?;
            } else {
                let array = Array::new(self.token_type, &shape, full)?;
                self.schema.encode(&[Value::Array(array)], &mut self.sample)?;
            }
            write(&self.sample)
        })
    }

    /// The bytes of the tokens that start the next sample.
    pub fn waiting(&self) -> &[u8] {
        self.concatenator.waiting()
    }

    pub fn tokens_left(&self) -> u64 {
        (self.waiting().len() / self.width) as u64
    }
}
