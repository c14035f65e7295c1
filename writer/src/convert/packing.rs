//! Documents' tokens become samples of one length.

use mds_format::{Array, DType, Schema, Value};
use mds_transform::Cutter;

use super::options::Tokenizing;
use crate::Result;

pub struct Packing {
    cutter: Cutter,
    schema: Schema,
    dtype: DType,
    sample: Vec<u8>,
}

impl Packing {
    /// `None` unless the options ask for packing. `waiting` is an earlier try's [`Self::waiting`].
    pub fn new(options: &Tokenizing, schema: &Schema, waiting: Vec<u8>) -> Option<Self> {
        let dtype = options.dtype;
        let cutter = Cutter::new(options.concat_tokens? * dtype.size(), options.wrap, waiting);
        Some(Self { cutter, schema: schema.clone(), dtype, sample: Vec::new() })
    }

    /// Adds a document's tokens, and writes each sample that they fill.
    pub fn add(&mut self, tokens: &[u8], mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.cutter.add(tokens, |full| {
            let array = Array::new(self.dtype, &[full.len() / self.dtype.size()], full)?;
            self.sample.clear();
            self.schema.encode(&[Value::Array(array)], &mut self.sample)?;
            write(&self.sample)
        })
    }

    /// The bytes of the tokens that start the next sample.
    pub fn waiting(&self) -> &[u8] {
        self.cutter.waiting()
    }

    pub fn tokens_left(&self) -> u64 {
        (self.waiting().len() / self.dtype.size()) as u64
    }
}
