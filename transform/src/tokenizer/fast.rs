//! Version 1.0 of `tokenizers`, with two short cuts: a [`WordCache`] before its model, and a quick way
//! through BERT's normalizer. Its own parts do all else, in its own order.
//!
//! Of the other fast tokenizers, `gigatoken` is no crate, `fastokens` can't load BERT's, and `tokie`
//! gives other ids for some.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::{Mutex, MutexGuard};

use tk_encode::pipeline::{
    ModelScratch, Normalizer, PreTokenize, PreTokenizerScratch, Segment, Span,
    SpecialSegmentIterator, Tokenize, normalize_all,
};
use tokenizers::{EncodeOptions, Override, Token, Tokenizer};

use super::word_cache::WordCache;

/// Text has more different words than a vocabulary has tokens. Each takes 32 bytes.
const WORDS_FOR_EACH_TOKEN: usize = 4;
const MOST_WORDS: usize = 1 << 19;

/// A thread beyond these makes its buffers anew for each text.
const MOST_THREADS: usize = 512;

pub(super) struct Fast {
    tokenizer: Tokenizer,
    words: WordCache,
    /// Nobody waits for one, so a lock that a fork has caught held is only passed over.
    scratches: Vec<Mutex<Option<Box<Scratch>>>>,
}

struct Scratch {
    model: ModelScratch,
    splitting: PreTokenizerScratch,
    spans: Vec<Span>,
    tokens: Vec<Token>,
}

impl Fast {
    /// `None` for a definition that the library refuses.
    pub fn from_json(json: &str) -> Option<Self> {
        let tokenizer = tokenizers::from_str(json).ok()?;
        let words = MOST_WORDS.min(WORDS_FOR_EACH_TOKEN * tokenizer.get_vocab_size(false));
        let scratches = std::iter::repeat_with(Mutex::default).take(MOST_THREADS).collect();
        Some(Self { tokenizer, words: WordCache::new(words), scratches })
    }

    /// The ids without special tokens.
    pub fn encode(&self, text: &str) -> Option<Vec<u32>> {
        // That is SentencePiece's way, which treats a text's first piece apart.
        if self.tokenizer.get_piece_normalizer().is_some() {
            return self.encode_plainly(text);
        }
        let (mut kept, mut own) = (self.free_scratch(), None);
        let scratch = kept.as_deref_mut().unwrap_or(&mut own).get_or_insert_with(|| {
            let (splitting, spans, tokens) = Default::default();
            Box::new(Scratch {
                model: self.tokenizer.get_model().init_scratch(),
                splitting,
                spans,
                tokens,
            })
        });
        let mut ids = Vec::with_capacity(text.len() / 2);
        self.between_added(text, false, &mut ids, |raw, ids| {
            let normalized = self.normalized(raw)?;
            self.between_added(&normalized, true, ids, |piece, ids| {
                self.add_words(piece, scratch, ids)
            })
        })?;
        Some(ids)
    }

    fn encode_plainly(&self, text: &str) -> Option<Vec<u32>> {
        let mut options = EncodeOptions::default();
        options.add_special_tokens = false;
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        let mut tokens = Vec::with_capacity(text.len() / 2);
        self.tokenizer.encode_into(text, &options, &mut tokens).ok()?;
        Some(tokens.into_iter().map(Token::id).collect())
    }

    /// A thread goes back to its last, whose memory its core is likely to have.
    fn free_scratch(&self) -> Option<MutexGuard<'_, Option<Box<Scratch>>>> {
        thread_local!(static LATEST: Cell<usize> = const { Cell::new(0) });
        let (at, scratch) = std::iter::once(LATEST.get())
            .chain(0..MOST_THREADS)
            .find_map(|at| Some((at, self.scratches[at].try_lock().ok()?)))?;
        LATEST.set(at);
        Some(scratch)
    }

    /// Adds the ids of added tokens, and has `add` do the text between them.
    fn between_added(
        &self,
        text: &str,
        is_normalized: bool,
        ids: &mut Vec<u32>,
        mut add: impl FnMut(&str, &mut Vec<u32>) -> Option<()>,
    ) -> Option<()> {
        let added = self.tokenizer.get_added_vocabulary();
        for segment in SpecialSegmentIterator::new(text, added, is_normalized, false) {
            match segment {
                Segment::SpecialToken(id) => ids.push(id),
                Segment::Text { text, .. } => add(text, ids)?,
            }
        }
        Some(())
    }

    fn normalized<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        let is_plain = |byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r');
        match self.tokenizer.get_normalizers() {
            // It would ask Unicode's tables about each character, which is most of a tokenizer's time.
            // With no early end, these loops are vectorised.
            [Normalizer::Bert(bert)] if text.bytes().fold(true, |all, own| all & is_plain(own)) => {
                let least = if bert.clean_text { b' ' } else { 0 };
                let mut cleaned =
                    String::from_utf8(text.bytes().map(|own| own.max(least)).collect()).ok()?;
                if bert.lowercase {
                    cleaned.make_ascii_lowercase();
                }
                Some(cleaned.into())
            }
            all => normalize_all(all, text).ok(),
        }
    }

    fn add_words(&self, piece: &str, scratch: &mut Scratch, ids: &mut Vec<u32>) -> Option<()> {
        let Scratch { model, splitting, spans, tokens } = scratch;
        // Spans have 32 bits.
        u32::try_from(piece.len()).ok()?;
        spans.clear();
        self.tokenizer.get_pre_tokenizer().pre_tokenize(piece, splitting, spans).ok()?;
        self.words.encode(piece, (spans, |span| span.range()), ids, |word, ids| {
            tokens.clear();
            self.tokenizer.get_model().tokenize(word, model, tokens).ok()?;
            ids.extend(tokens.iter().map(|token| token.id()));
            Some(())
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_gets_the_references_ids_with_berts_normalizer() {
        let words = ["[UNK]", "a", "b", "A", "##a", "##b", "##B", "[", "]", "cls", "<", ">", "s"];
        let vocab = std::collections::HashMap::<_, u32>::from_iter(words.into_iter().zip(0..));
        let added = |(content, id): (&str, u32)| {
            json!({
                "id": id, "content": content, "special": id < 15, "normalized": id == 15,
                "lstrip": false, "rstrip": false, "single_word": false,
            })
        };
        let pieces = "a|B|A| |\t|\r\n|\u{b}|\u{7f}|á|[CLS]|[cls]|<S>|<s>|]".split('|');
        let (pieces, mut draws) = (Vec::from_iter(pieces), fastrand::Rng::with_seed(0));
        for (lowercase, clean_text) in [(true, true), (false, true), (true, false)] {
            let json = json!({
                "version": "1.0",
                "added_tokens": Vec::from_iter(["[CLS]", "<s>", "B a"].into_iter().zip(13..).map(added)),
                "normalizer": {"type": "BertNormalizer", "clean_text": clean_text, "handle_chinese_chars": true, "strip_accents": null, "lowercase": lowercase},
                "pre_tokenizer": {"type": "BertPreTokenizer"},
                "model": {"type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
            })
            .to_string();
            let fast = Fast::from_json(&json).unwrap();
            assert!(matches!(fast.tokenizer.get_normalizers(), [Normalizer::Bert(_)]));
            let reference: tokenizers_reference::Tokenizer = json.parse().unwrap();
            for _ in 0..2000 {
                let text = String::from_iter((0..4).map(|_| pieces[draws.usize(..pieces.len())]));
                let expected = reference.encode_fast(&*text, false).unwrap();
                assert_eq!(fast.encode(&text).unwrap(), expected.get_ids(), "{text:?}");
            }
        }
    }
}
