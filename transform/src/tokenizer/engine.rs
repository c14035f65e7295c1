//! The ids of Python's `tokenizers` package, as fast as they can be had.
//!
//! Version 1.0 of that library is up to fifty times as fast as the 0.2x that Python has. But it
//! refuses some tokenizers, and classes or case-folds a few characters otherwise. Those tokenizers,
//! and documents with such a character, go to the older version, the reference. In case some other
//! difference exists, a small share of the rest is tokenised by both.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use tokenizers_reference::models::wordlevel::WordLevel;
use tokenizers_reference::normalizers::NormalizerWrapper;
use tokenizers_reference::pre_tokenizers::PreTokenizerWrapper;
use tokenizers_reference::pre_tokenizers::sequence::Sequence;
use tokenizers_reference::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers_reference::{Encoding, SplitDelimiterBehavior, Token, Tokenizer as Reference};

use super::definition::{Definition, GPT_2};
use super::fast::Fast;
use super::spelling::Spellings;
use crate::{Error, Result};

/// Turns the fast engine off.
const ONLY_REFERENCE: &str = "MDS_REFERENCE_TOKENIZER";

/// Spaces, contractions, digits and marks, on which the two must agree for any text to go fast.
const TRIAL: &str = "It's 12,345.60  O'Clock!\r\n\n\t we'LL (see)… e\u{301} É 中文 \u{1}x  ";

/// What pre-tokenizers' patterns tell apart, with `@` for a character: contractions in any case,
/// letters of either case, runs of digits, spaces, and punctuation before a line's end.
const CONTEXTS: [&str; 12] = [
    "a'@a", "a'@ea", "a'r@a", "a'l@a", "a'@la", "a@a", "A@A", "aA@a", "1@11", ".@.\n", "  @ a",
    "\n@\n",
];

/// The first texts are all compared, and then one in this many.
const AUDITED_AT_FIRST: u64 = 16;
/// A prime, so that it doesn't always fall on a prompt, say, and never on its completion.
const AUDIT_EVERY: u64 = 2003;

/// Only so much of a text is compared, or one huge document would stall its reader.
const AUDITED_BYTES: usize = 16 << 10;

const UNTRIED: u8 = 0;
const ALIKE: u8 = 1;
const DIFFERENT: u8 = 2;

pub struct Engine {
    both: Pair,
    /// The same, with a model that gives one id for each word. A difference in where words end shows
    /// in the real ids only for some neighbours, which depend on the vocabulary.
    word_counters: Option<Pair>,
    /// What is known of each character.
    characters: Vec<AtomicU8>,
    texts_gone_fast: AtomicU64,
    spellings: Spellings,
    /// Whether a text's tokens are those of its parts, if it is cut at a space.
    ends_words_at_spaces: bool,
    largest_id: OnceLock<u32>,
}

/// One tokenizer, in each of the two versions.
struct Pair {
    fast: Option<Fast>,
    reference: Reference,
}

impl Pair {
    fn from_json(json: &str) -> tokenizers_reference::Result<Self> {
        std::thread::scope(|scope| {
            let fast = scope.spawn(|| Fast::from_json(json));
            let reference = json.parse::<Reference>();
            let fast = fast.join().ok().flatten();
            let mut reference = reference?;
            reference.with_padding(None).with_truncation(None)?;
            Ok(Self { fast, reference })
        })
    }

    fn word_counters(&self) -> tokenizers_reference::Result<Self> {
        let vocabulary = [("?".to_owned(), 0)].into_iter().collect();
        let model = WordLevel::builder().vocab(vocabulary).unk_token("?".into()).build()?;
        let mut counter = Reference::new(model);
        counter.with_normalizer(self.reference.get_normalizer().cloned())?;
        let splitters = self.reference.get_pre_tokenizer().map(splitters_of).transpose()?;
        let splitters = splitters.filter(|splitters| !splitters.is_empty());
        counter.with_pre_tokenizer(splitters.map(Sequence::new));
        Self::from_json(&counter.to_string(false)?)
    }

    fn agree_on(&self, text: &str) -> bool {
        self.encode_fast(text) == self.encode_slowly(text).ok()
    }

    fn encode_fast(&self, text: &str) -> Option<Vec<u32>> {
        self.fast.as_ref()?.encode(text)
    }

    fn encode_slowly(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.reference.encode_fast(text, false).map_err(refused)?.get_ids().to_vec())
    }
}

/// A pre-tokenizer's members, without the mapping of bytes to letters. That moves no word's end, and
/// the fast engine has it only for BPE.
fn splitters_of(
    whole: &PreTokenizerWrapper,
) -> tokenizers_reference::Result<Vec<PreTokenizerWrapper>> {
    Ok(match whole {
        PreTokenizerWrapper::Sequence(members) => {
            members.as_ref().iter().map(splitters_of).collect::<Result<Vec<_>, _>>()?.concat()
        }
        PreTokenizerWrapper::ByteLevel(own) if own.use_regex => {
            let pattern = SplitPattern::Regex(GPT_2.into());
            vec![Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?.into()]
        }
        PreTokenizerWrapper::ByteLevel(_) => Vec::new(),
        other => vec![other.clone()],
    })
}

fn maps_bytes(pre_tokenizer: &PreTokenizerWrapper) -> bool {
    match pre_tokenizer {
        PreTokenizerWrapper::Sequence(members) => members.as_ref().iter().any(maps_bytes),
        other => matches!(other, PreTokenizerWrapper::ByteLevel(_)),
    }
}

fn refused(cause: tokenizers_reference::Error) -> Error {
    Error::BadRow(format!("the text can't be tokenised: {cause}"))
}

impl Engine {
    pub fn from_json(json: &str) -> Result<Self> {
        let mut both = Pair::from_json(json)
            .map_err(|cause| Error::Invalid(format!("is no tokenizer.json: {cause}")))?;
        let added =
            Vec::from_iter(both.reference.get_added_vocabulary().get_vocab().keys().cloned());
        let trials = added.iter().map(|token| format!("{token} a {token} {token}b{token}"));
        let is_turned_off = std::env::var_os(ONLY_REFERENCE).is_some_and(|value| value == "1");
        if is_turned_off || !trials.chain([TRIAL.into()]).all(|text| both.agree_on(&text)) {
            both.fast = None;
        }
        let reference = &both.reference;
        let ends_words_at_spaces = !added.iter().any(|token| token.contains(' '))
            && matches!(
                reference.get_normalizer(),
                None | Some(NormalizerWrapper::BertNormalizer(_))
            )
            && matches!(
                reference.get_pre_tokenizer(),
                Some(PreTokenizerWrapper::BertPreTokenizer(_))
            );
        let added = reference.get_added_vocabulary().get_vocab().clone().into_iter();
        let is_byte_level = reference.get_pre_tokenizer().is_some_and(maps_bytes);
        Ok(Self {
            spellings: Spellings::new(reference.get_vocab(false).into_iter(), added, is_byte_level),
            word_counters: both.word_counters().ok().filter(|counters| counters.agree_on(TRIAL)),
            both,
            characters: (0..=char::MAX as u32).map(|_| AtomicU8::new(UNTRIED)).collect(),
            texts_gone_fast: 0.into(),
            largest_id: OnceLock::new(),
            ends_words_at_spaces,
        })
    }

    pub fn largest_id(&self) -> u32 {
        // The library copies its whole vocabulary for this.
        let largest = || self.both.reference.get_vocab(true).into_values().max().unwrap_or(0);
        *self.largest_id.get_or_init(largest)
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let may_go_fast = self.both.fast.is_some() && self.has_only_alike_characters(text);
        let Some(ids) = may_go_fast.then(|| self.both.encode_fast(text)).flatten() else {
            return self.both.encode_slowly(text);
        };
        let number = self.texts_gone_fast.fetch_add(1, Relaxed);
        if number < AUDITED_AT_FIRST || number.is_multiple_of(AUDIT_EVERY) {
            self.audit(&text[..text.floor_char_boundary(AUDITED_BYTES)])?;
        }
        Ok(ids)
    }

    pub fn added_tokens(&self) -> Vec<String> {
        self.both.reference.get_added_vocabulary().get_vocab().keys().cloned().collect()
    }

    pub fn specials(&self) -> Result<[Vec<u32>; 2]> {
        const TEXT: u32 = u32::MAX;
        let text = Encoding::from_tokens(vec![Token::new(TEXT, String::new(), (0, 0))], 0);
        let whole = self.both.reference.post_process(text, None, true).map_err(refused)?;
        let mut sides = whole.get_ids().split(|&id| id == TEXT);
        Ok([sides.next(), sides.next()].map(|ids| ids.unwrap_or_default().into()))
    }

    pub fn is_added(&self, id: u32) -> bool {
        self.both.reference.get_added_vocabulary().get_added_tokens_decoder().contains_key(&id)
    }

    /// The definition as the library writes it.
    pub fn definition(&self) -> Option<Definition> {
        Definition::parse(&self.both.reference.to_string(false).ok()?).ok()
    }

    pub fn vocabulary_digest(&self) -> u64 {
        let vocabulary = self.both.reference.get_vocab(true).into_iter();
        let hashes = vocabulary
            .map(|(token, id)| xxhash_rust::xxh3::xxh3_64_with_seed(token.as_bytes(), id.into()));
        hashes.fold(0, u64::wrapping_add)
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let reference = &self.both.reference;
        match ids.iter().find(|&&id| reference.id_to_token(id).is_none()) {
            Some(id) => Err(Error::Invalid(format!("the tokenizer has no token {id}"))),
            None => reference.decode(ids, false).map_err(refused),
        }
    }

    /// The ids without special tokens, and the bytes of each in the text.
    pub fn encode_with_offsets(&self, text: &str) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let ids = self.encode(text)?;
        match self.spellings.offsets(&ids, text) {
            Some(offsets) => Ok((ids, offsets)),
            None => self.encode_with_offsets_slowly(text),
        }
    }

    fn encode_with_offsets_slowly(&self, text: &str) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let encoding = self.both.reference.encode(text, false).map_err(refused)?;
        let offsets = encoding.get_offsets().iter().map(|&(start, end)| start..end);
        Ok((encoding.get_ids().to_vec(), offsets.collect()))
    }

    pub fn ends_words_at_spaces(&self) -> bool {
        self.ends_words_at_spaces
    }

    fn audit(&self, text: &str) -> Result<()> {
        if self.both.agree_on(text) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the fast tokenizer gives other ids for this text than Python's does, and may have for earlier ones. Set {ONLY_REFERENCE}=1 to use only the slow one, and please report it"
        )))
    }

    fn has_only_alike_characters(&self, text: &str) -> bool {
        // Most text is mostly ASCII, which this passes over many bytes at a time.
        let mut start = 0;
        while start < text.len() {
            let end = text.ceil_char_boundary(start + 64);
            let piece = &text[start..end];
            if !piece.is_ascii() && !piece.chars().all(|c| c.is_ascii() || self.is_alike(c)) {
                return false;
            }
            start = end;
        }
        true
    }

    fn is_alike(&self, character: char) -> bool {
        let known = &self.characters[character as usize];
        if known.load(Relaxed) == UNTRIED {
            known.store(if self.try_character(character) { ALIKE } else { DIFFERENT }, Relaxed);
        }
        known.load(Relaxed) == ALIKE
    }

    fn try_character(&self, c: char) -> bool {
        let counters = self.word_counters.as_ref().unwrap_or(&self.both);
        // A word's end that only moves leaves the count as it is, but not that of every prefix.
        let prefixes =
            CONTEXTS.iter().flat_map(|context| (1..=context.len()).map(|end| &context[..end]));
        let mut in_contexts = prefixes
            .filter(|prefix| prefix.contains('@'))
            .map(|prefix| prefix.replace('@', &c.to_string()));
        self.both.agree_on(&format!("a{c}b {c}1{c}.{c} A{c}{c}"))
            && in_contexts.all(|text| counters.agree_on(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LLAMA_3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

    fn definition(vocabulary: &str) -> String {
        format!(
            r#"{{"version": "1.0", "added_tokens": [],
            "pre_tokenizer": {{"type": "Split", "pattern": {{"Regex": {LLAMA_3:?}}}, "behavior": "Isolated", "invert": false}},
            "model": {{"type": "WordLevel", "vocab": {{"?": 0, {vocabulary}}}, "unk_token": "?"}}}}"#
        )
    }

    #[test]
    fn a_character_that_folds_into_a_contraction_gets_the_references_ids() {
        let engine = Engine::from_json(&definition(r#""'ſ": 1, "x": 2, "'ſx": 3"#)).unwrap();
        assert!(engine.both.fast.is_some() && engine.word_counters.is_some());
        assert_eq!(engine.encode("x'ſx").unwrap(), [2, 1, 2]);
        assert!(engine.is_alike('é'));
    }

    #[test]
    fn a_character_that_only_moves_a_words_end_is_found_to_differ() {
        let json = definition(r#""x": 1"#);
        let mut engine = Engine::from_json(&json).unwrap();
        let unfolding = Pair::from_json(&json.replace("(?i:'s|", "(?:'[sS]|")).unwrap();
        engine.word_counters.as_mut().unwrap().fast = unfolding.word_counters().unwrap().fast;
        assert!(!engine.is_alike('ſ') && engine.is_alike('é'));
    }

    #[test]
    fn words_are_counted_for_byte_level_tokenizers_too() {
        let bytes = |regex| {
            format!(
                r#"{{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": {regex}}}"#
            )
        };
        let split = format!(
            r#"{{"type": "Split", "pattern": {{"Regex": {LLAMA_3:?}}}, "behavior": "Isolated", "invert": false}}"#
        );
        let llama =
            format!(r#"{{"type": "Sequence", "pretokenizers": [{split}, {}]}}"#, bytes(false));
        for (pre_tokenizer, words) in [(bytes(true), 1), (llama, 2)] {
            let json = format!(
                r#"{{"version": "1.0", "added_tokens": [], "pre_tokenizer": {pre_tokenizer},
                "model": {{"type": "BPE", "vocab": {{"a": 0}}, "merges": []}}}}"#
            );
            let counters = Engine::from_json(&json).unwrap().word_counters.unwrap();
            assert!(counters.agree_on("12345"));
            assert_eq!(counters.encode_fast("12345").unwrap().len(), words);
        }
    }

    #[test]
    fn the_tokens_own_bytes_give_the_references_offsets() {
        use super::super::definition::{byte_level, metaspace};
        use tokenizers_reference::pre_tokenizers::byte_level::ByteLevel;

        let bytes = Vec::from_iter(ByteLevel::alphabet().into_iter().map(String::from));
        let fallbacks = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
        let pieces = Vec::from_iter(fallbacks.chain(["▁".into(), "a".into()]));
        let ascii = String::from_iter((1..128).filter_map(char::from_u32));
        for (splitter, tokens, space) in
            [(byte_level(false, true), bytes, "Ġ"), (metaspace("▁", "always", false), pieces, "▁")]
        {
            let tokens = tokens.into_iter().chain([format!("{space}a")]).zip(0..);
            let vocab = std::collections::HashMap::<_, u32>::from_iter(tokens);
            let json = serde_json::json!({
                "version": "1.0",
                "added_tokens": [{"id": vocab.len(), "content": "<é>", "special": true, "normalized": false, "lstrip": false, "rstrip": false, "single_word": false}],
                "pre_tokenizer": splitter,
                "model": {"type": "BPE", "vocab": vocab, "merges": [[space, "a"]], "byte_fallback": space == "▁"},
            });
            let engine = Engine::from_json(&json.to_string()).unwrap();
            let text = format!("a a<é>a  a\n{ascii}");
            let (ids, offsets) = engine.encode_with_offsets_slowly(&text).unwrap();
            assert_eq!(engine.spellings.offsets(&ids, &text), Some(offsets));
            assert_eq!(engine.spellings.offsets(&ids, &text.replace('a', "b")), None);
            let text = "\u{ad}\u{80}\u{a0}中";
            assert!(engine.spellings.offsets(&engine.encode(text).unwrap(), text).is_some());
        }
    }

    #[test]
    fn an_unknown_difference_is_an_error_sooner_or_later() {
        let mut engine = Engine::from_json(&definition(r#""a": 1, "b": 2"#)).unwrap();
        engine.both.fast = Pair::from_json(&definition(r#""a": 1, "c": 2"#)).unwrap().fast;
        let error = engine.encode("b").unwrap_err();
        assert!(!error.is_of_one_row() && error.to_string().contains(ONLY_REFERENCE));

        assert!((0..AUDITED_AT_FIRST).all(|_| engine.encode("a").is_ok()));
        let failures = (0..AUDIT_EVERY).filter(|_| engine.encode("b").is_err());
        assert_eq!(failures.count(), 1);
    }
}
