//! Text becomes the ids that Python's `tokenizers` package gives.

mod definition;
#[cfg_attr(not(feature = "tokenize"), path = "absent.rs")]
mod engine;
#[cfg(feature = "tokenize")]
mod fast;
mod prefix;
mod pretrained;
#[cfg(feature = "tokenize")]
mod spelling;
mod version_2;
#[cfg(feature = "tokenize")]
mod word_cache;

use std::ops::Range;
use std::sync::Arc;

use self::engine::Engine;
pub use self::pretrained::Pretrained;
use crate::{Error, Result};

/// A loaded `tokenizer.json`. Clones share it.
#[derive(Clone)]
pub struct Tokenizer {
    /// A panic can leave no more than one of its caches half filled.
    engine: Arc<Engine>,
    digest: u64,
}

impl Tokenizer {
    /// Loads a definition. `place` names it in errors. This needs the feature `tokenize`.
    pub fn from_json(json: &str, place: &str) -> Result<Self> {
        let readable = version_2::as_version_1(json)
            .map_err(|cause| Error::Invalid(format!("{place} can't be read: {cause}")))?;
        let engine = Engine::from_json(&readable)
            .map_err(|cause| Error::Invalid(format!("{place} {cause}")))?;
        Ok(Self { engine: engine.into(), digest: xxhash_rust::xxh3::xxh3_64(json.as_bytes()) })
    }

    /// A hash of its definition.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// A hash of all that decides its ids. It is the same for a folder, a name on the Hub and the
    /// object that transformers makes of them. This writes the whole definition out, so keep the result.
    pub fn portable_digest(&self) -> u64 {
        self.engine.definition().map_or(self.digest, |definition| definition.digest())
    }

    /// The largest id that it can give.
    pub fn largest_id(&self) -> u32 {
        self.engine.largest_id()
    }

    /// A hash of its tokens and their ids, which stays when its definition is saved anew.
    pub fn vocabulary_digest(&self) -> u64 {
        self.engine.vocabulary_digest()
    }

    /// The text of some ids, with special tokens. An id that it doesn't have is an error.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.engine.decode(ids)
    }

    pub(crate) fn added_tokens(&self) -> Vec<String> {
        self.engine.added_tokens()
    }

    /// The special tokens that it puts before a text, and after it.
    pub(crate) fn specials(&self) -> Result<[Vec<u32>; 2]> {
        self.engine.specials()
    }

    /// Whether an id is that of an added token, as special tokens are.
    pub fn is_added(&self, id: u32) -> bool {
        self.engine.is_added(id)
    }

    /// The ids without special tokens.
    pub(crate) fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.engine.encode(text)
    }

    /// The ids without special tokens, and whether each has any byte in one of `spans`. Those must
    /// be in order, and apart.
    pub(crate) fn encode_marking(
        &self,
        text: &str,
        spans: &[Range<usize>],
    ) -> Result<(Vec<u32>, Vec<bool>)> {
        let (ids, offsets) = self.engine.encode_with_offsets(text)?;
        let mut spans = spans.iter().filter(|span| !span.is_empty()).peekable();
        let mut end_before = 0;
        let marks = offsets.into_iter().map(|token| {
            // A token of spaces may have its offsets trimmed to nothing, and one that the tokenizer
            // put before a word has no bytes at all.
            let start = if token.is_empty() { end_before.min(token.start) } else { token.start };
            let end = token.end.max(start + 1);
            end_before = token.end;
            while spans.next_if(|span| span.end <= start).is_some() {}
            spans.peek().is_some_and(|span| span.start < end)
        });
        Ok((ids, marks.collect()))
    }
}

#[cfg(all(test, feature = "tokenize"))]
mod tests {
    use serde_json::{Value, json};

    use super::definition::{GPT_2, byte_level, surrounding};
    use super::*;

    fn digest(changes: Value) -> u64 {
        let mut definition = json!({
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
            "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
        });
        for (name, value) in changes.as_object().unwrap() {
            definition[name] = value.clone();
        }
        Tokenizer::from_json(&format!("{definition:#}"), "it").unwrap().portable_digest()
    }

    #[test]
    fn the_portable_digest_changes_with_the_ids_and_with_nothing_else() {
        let model = json!({"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]], "end_of_word_suffix": ""});
        let mut byte_level_model = model.clone();
        byte_level_model["byte_level"] = true.into();
        let pattern = json!({"Regex": {"pattern": GPT_2, "syntax": "fancy_regex"}});
        for same in [
            json!({"model": model, "post_processor": surrounding(&[], &[]), "decoder": byte_level(true, true)}),
            json!({"truncation": {"max_length": 1, "strategy": "LongestFirst", "stride": 0}}),
            json!({"version": "2.0", "model": byte_level_model, "pre_tokenizer": {"type": "Split", "pattern": pattern}}),
        ] {
            assert_eq!(digest(same.clone()), digest(json!({})), "{same}");
        }
        for other in [
            json!({"post_processor": surrounding(&[1], &[])}),
            json!({"pre_tokenizer": byte_level(true, true)}),
            json!({"normalizer": {"type": "Lowercase"}}),
            json!({"model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": []}}),
        ] {
            assert_ne!(digest(other.clone()), digest(json!({})), "{other}");
        }
    }
}
