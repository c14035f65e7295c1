//! Text becomes the ids that Python's `tokenizers` package gives.

#[cfg_attr(not(feature = "tokenize"), path = "absent.rs")]
mod engine;

use std::ops::Range;
use std::sync::Arc;

use self::engine::Engine;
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

    /// A hash of its tokens and their ids, which stays when its definition is saved anew.
    pub fn vocabulary_digest(&self) -> u64 {
        self.engine.vocabulary_digest()
    }

    /// The text of some ids, with special tokens. An id that it doesn't have is an error.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.engine.decode(ids)
    }

    /// With `adds_special`, the ids have the tokenizer's own special tokens around them.
    pub(crate) fn encode(&self, text: &str, adds_special: bool) -> Result<Vec<u32>> {
        self.engine.encode(text, adds_special)
    }

    /// The ids without special tokens, and whether each has any byte in one of `spans`. Those must
    /// be in order, and apart.
    pub(crate) fn encode_marking(
        &self,
        text: &str,
        spans: &[Range<usize>],
    ) -> Result<(Vec<u32>, Vec<bool>)> {
        let ids = self.encode(text, false)?;
        // Only the slow engine has offsets. But mostly no token crosses a span's edge, and then
        // tokenising the pieces alone gives the same ids.
        let edges = spans.iter().flat_map(|span| [span.start, span.end]).chain([text.len()]);
        let mut ids_of_pieces = Vec::new();
        let mut marks = Vec::new();
        let mut start = 0;
        for (end, is_marked) in edges.zip([false, true].into_iter().cycle()) {
            ids_of_pieces.extend(self.encode(&text[start..end], false)?);
            marks.resize(ids_of_pieces.len(), is_marked);
            start = end;
        }
        if ids_of_pieces == ids {
            return Ok((ids, marks));
        }
        let (ids, offsets) = self.engine.encode_with_offsets(text)?;
        let mut marks = vec![false; ids.len()];
        for span in spans {
            let overlaps = |token: &Range<usize>| token.start < span.end && span.start < token.end;
            // From first to last, since the offsets of a token of spaces may be trimmed to nothing.
            let first = offsets.iter().position(overlaps);
            if let Some((first, last)) = first.zip(offsets.iter().rposition(overlaps)) {
                marks[first..=last].fill(true);
            }
        }
        Ok((ids, marks))
    }

    /// At least the first `tokens` of a text's ids, without special ones. The rest may go unread.
    pub(crate) fn encode_start(&self, text: &str, tokens: usize) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        let mut rest = text;
        while ids.len() < tokens && !rest.is_empty() {
            let guess = (tokens - ids.len()).saturating_mul(BYTES_PER_TOKEN);
            let (piece, after) = rest.split_at(self.engine.harmless_cut(rest, guess));
            ids.extend(self.encode(piece, false)?);
            rest = after;
        }
        Ok(ids)
    }
}

/// About what English has.
const BYTES_PER_TOKEN: usize = 5;
