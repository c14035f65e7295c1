//! Text becomes the ids that Python's `tokenizers` package gives.

#[cfg_attr(not(feature = "tokenize"), path = "absent.rs")]
mod engine;

use std::sync::Arc;

use self::engine::Engine;
use crate::{Error, Result};

/// A loaded `tokenizer.json`. Clones share it.
#[derive(Clone)]
pub struct Tokenizer {
    engine: Arc<Engine>,
    digest: u64,
}

impl Tokenizer {
    /// Loads a definition. `place` names it in errors. This needs the feature `tokenize`.
    pub fn from_json(json: &str, place: &str) -> Result<Self> {
        let engine =
            Engine::from_json(json).map_err(|cause| Error::Invalid(format!("{place} {cause}")))?;
        Ok(Self { engine: engine.into(), digest: xxhash_rust::xxh3::xxh3_64(json.as_bytes()) })
    }

    /// A hash of its definition.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// The largest id that it can give.
    pub fn largest_id(&self) -> u32 {
        self.engine.largest_id()
    }

    fn encode(&self, text: &str, adds_special: bool) -> Result<Vec<u32>> {
        let ids = self.engine.encode(text, adds_special);
        ids.map_err(|cause| Error::BadRow(format!("the text can't be tokenised: {cause}")))
    }
}

/// Gives a document the tokenizer's own special tokens, and markers around them.
#[derive(Clone)]
pub struct Tokenize {
    tokenizer: Tokenizer,
    before: Vec<u32>,
    after: Vec<u32>,
}

impl Tokenize {
    /// The tokens of `bos_text` go before each document's, and those of `eos_text` after them.
    pub fn new(tokenizer: Tokenizer, bos_text: &str, eos_text: &str) -> Result<Self> {
        let marker = |text: &str| {
            let ids = tokenizer.encode(text, false)?;
            if ids.len() > 1 {
                log::warn!(
                    "{text:?} is {} tokens, so it is not one of the tokenizer's special ones",
                    ids.len()
                );
            }
            Result::<_>::Ok(ids)
        };
        Ok(Self { before: marker(bos_text)?, after: marker(eos_text)?, tokenizer })
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// One document's ids.
    pub fn ids(&self, text: &str) -> Result<Vec<u32>> {
        Ok([&self.before[..], &self.tokenizer.encode(text, true)?, &self.after].concat())
    }
}
