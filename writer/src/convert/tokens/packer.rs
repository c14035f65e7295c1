//! llm-foundry's packing: one running buffer, cut wherever it is full.

use mds_format::{Array, DType, Schema, Value};

use crate::Result;
use crate::convert::Tokenizing;

pub struct Packer {
    schema: Schema,
    dtype: DType,
    length: usize,
    wraps: bool,
    /// The bytes of the tokens that start the next sample.
    pub waiting: Vec<u8>,
    sample: Vec<u8>,
}

impl Packer {
    pub fn new(options: &Tokenizing, schema: &Schema, waiting: Vec<u8>) -> Option<Self> {
        let (length, dtype, wraps) = (options.concat_tokens?, options.dtype, options.wrap);
        Some(Self { schema: schema.clone(), dtype, length, wraps, waiting, sample: Vec::new() })
    }

    /// Adds a document's tokens, and writes each sample that they fill.
    pub fn add(
        &mut self,
        mut tokens: &[u8],
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let full = self.length * self.dtype.size();
        while let Some(filling) = tokens.split_off(..full - self.waiting.len()) {
            self.waiting.extend_from_slice(filling);
            let array = Array::new(self.dtype, &[self.length], &self.waiting)?;
            self.sample.clear();
            self.schema.encode(&[Value::Array(array)], &mut self.sample)?;
            write(&self.sample)?;
            self.waiting.clear();
            if !self.wraps {
                return Ok(());
            }
        }
        self.waiting.extend_from_slice(tokens);
        Ok(())
    }

    pub fn tokens_left(&self) -> u64 {
        (self.waiting.len() / self.dtype.size()) as u64
    }
}
