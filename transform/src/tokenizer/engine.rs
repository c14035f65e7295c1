//! The ids of Python's `tokenizers` package, as fast as they can be had.
//!
//! Version 1.0 of that library is up to fifty times as fast as the 0.2x that Python has. But it
//! refuses some tokenizers, and its newer Unicode tables class a few characters otherwise. Those
//! tokenizers, and documents with such a character, go to the older version.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tokenizers::pipeline::{EncodeOptions, Override, PipelineToken, PipelineTokenizer};
use tokenizers_reference::Tokenizer as Reference;

use crate::{Error, Result};

pub struct Engine {
    fast: Option<PipelineTokenizer>,
    reference: Reference,
    /// What is known of each character.
    characters: Vec<AtomicU8>,
}

const UNTRIED: u8 = 0;
const ALIKE: u8 = 1;
const DIFFERENT: u8 = 2;

/// Spaces, contractions, digits and marks, on which the two must agree for any text to go fast.
const TRIAL: &str = "It's 12,345.60  O'Clock!\r\n\n\t we'LL (see)… e\u{301} É 中文 \u{1}x  ";

impl Engine {
    pub fn from_json(json: &str) -> Result<Self> {
        let (fast, reference) = std::thread::scope(|scope| {
            let fast = scope
                .spawn(|| tokenizers::from_json(&tokenizers::canonicalize_str(json).ok()?).ok());
            let reference = json.parse::<Reference>().and_then(|mut tokenizer| {
                tokenizer.with_padding(None).with_truncation(None)?;
                Ok(tokenizer)
            });
            (fast.join().ok().flatten(), reference)
        });
        let reference =
            reference.map_err(|cause| Error::Invalid(format!("is no tokenizer.json: {cause}")))?;
        let characters = (0..=char::MAX as u32).map(|_| AtomicU8::new(UNTRIED)).collect();
        let mut engine = Self { fast, reference, characters };
        let added = engine.reference.get_added_vocabulary().get_vocab().keys();
        let mut trials =
            added.map(|token| format!("{token} a {token} {token}b{token}")).chain([TRIAL.into()]);
        if !trials.all(|text| engine.agree_on(&text)) {
            engine.fast = None;
        }
        Ok(engine)
    }

    pub fn largest_id(&self) -> u32 {
        self.reference.get_vocab(true).into_values().max().unwrap_or(0)
    }

    pub fn encode(&self, text: &str, adds_special: bool) -> Result<Vec<u32>, String> {
        let is_alike = self.fast.is_some()
            && (text.is_ascii() || text.chars().all(|c| c.is_ascii() || self.is_alike(c)));
        is_alike
            .then(|| self.encode_fast(text, adds_special))
            .flatten()
            .map_or_else(|| self.encode_slowly(text, adds_special), Ok)
    }

    fn is_alike(&self, c: char) -> bool {
        let known = &self.characters[c as usize];
        if known.load(Relaxed) == UNTRIED {
            known.store(
                if self.agree_on(&format!("a{c}b {c}1{c}.{c} A{c}{c}")) {
                    ALIKE
                } else {
                    DIFFERENT
                },
                Relaxed,
            );
        }
        known.load(Relaxed) == ALIKE
    }

    fn agree_on(&self, text: &str) -> bool {
        self.encode_fast(text, true) == self.encode_slowly(text, true).ok()
    }

    fn encode_fast(&self, text: &str, add_special_tokens: bool) -> Option<Vec<u32>> {
        let options = EncodeOptions {
            add_special_tokens,
            padding: Override::Off,
            truncation: Override::Off,
            ..Default::default()
        };
        let mut tokens = Vec::with_capacity(text.len() / 3);
        self.fast.as_ref()?.encode_into(text, &options, &mut tokens).ok()?;
        Some(tokens.into_iter().map(PipelineToken::id).collect())
    }

    fn encode_slowly(&self, text: &str, adds_special: bool) -> Result<Vec<u32>, String> {
        let encoded = self.reference.encode_fast(text, adds_special);
        encoded.map(|encoding| encoding.get_ids().to_vec()).map_err(|cause| cause.to_string())
    }
}
