//! The ids of short words, shared by all threads.
//!
//! A tokenizer spends most of its time waiting for memory, one word after another. Here the places of
//! many words are loaded together, and a word that is found costs no branch on its length.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const LONGEST_WORD: usize = 15;
const MOST_IDS: usize = 4;
/// The last id shares its 32 bits with the number of ids.
const ID_BITS: u32 = 24;

/// So many words' places are loaded together.
const WORDS_AT_ONCE: usize = 64;

/// Slots are never emptied, so reading needs no lock. Frequent words come early, and so find room.
pub(super) struct WordCache {
    /// A power of two of them.
    sets: Vec<Set>,
}

/// One cache line.
#[derive(Default)]
#[repr(align(64))]
struct Set([Slot; 2]);

/// The upper half of the key is written last. Until then it is 0, or [`BEING_WRITTEN`].
#[derive(Default)]
struct Slot {
    key: [AtomicU64; 2],
    ids: [AtomicU64; 2],
}

/// No word has this length.
const BEING_WRITTEN: u64 = u64::MAX;

/// A word's bytes, and in the last byte their number.
#[derive(Clone, Copy, Default)]
struct Key([u64; 2]);

impl Key {
    /// That of a word that is too long is never stored.
    #[inline(always)]
    fn new(text: &[u8], word: Range<usize>) -> Self {
        const MASKS: [u128; LONGEST_WORD + 2] = {
            let (mut masks, mut len) = ([0; LONGEST_WORD + 2], 0);
            while len <= LONGEST_WORD {
                masks[len] = (1 << (8 * len)) - 1;
                len += 1;
            }
            masks
        };
        let rest = &text[word.start..];
        let bytes = rest.first_chunk().copied().unwrap_or_else(|| padded(rest));
        let len = word.end.wrapping_sub(word.start).min(LONGEST_WORD + 1);
        let key = u128::from_le_bytes(bytes) & MASKS[len] | (len as u128) << 120;
        Self([key as u64, (key >> 64) as u64])
    }
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 16] {
    let mut padded = [0; 16];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

impl WordCache {
    /// With room for about so many words.
    pub fn new(words: usize) -> Self {
        let count = words.div_ceil(2).next_power_of_two();
        let mut sets = Vec::with_capacity(count);
        // Look-ups land anywhere, and each small page would cost a walk of the page table.
        mds_store::advise_huge_pages(sets.spare_capacity_mut());
        sets.resize_with(count, Set::default);
        Self { sets }
    }

    #[inline(always)]
    fn set_of(&self, Key([lower, upper]): Key) -> &Set {
        let product =
            u128::from(lower ^ 0x9e37_79b9_7f4a_7c15) * u128::from(upper ^ 0xc2b2_ae3d_27d4_eb4f);
        &self.sets[(product ^ product >> 64) as usize & (self.sets.len() - 1)]
    }

    /// Adds the ids of a text's words to `ids`. `tokenize` adds those of a word that isn't known.
    pub fn encode<W>(
        &self,
        text: &str,
        (words, range_of): (&[W], impl Fn(&W) -> Range<usize>),
        ids: &mut Vec<u32>,
        mut tokenize: impl FnMut(&str, &mut Vec<u32>) -> Option<()>,
    ) -> Option<()> {
        let mut places = [(Key::default(), &self.sets[0]); WORDS_AT_ONCE];
        for words in words.chunks(WORDS_AT_ONCE) {
            for (word, place) in words.iter().zip(&mut places) {
                let key = Key::new(text.as_bytes(), range_of(word));
                *place = (key, self.set_of(key));
            }
            let places = &places[..words.len()];
            // In a loop this tight, the cache misses overlap.
            let loaded = places.iter().map(|(_, set)| set.0[0].key[1].load(Relaxed));
            std::hint::black_box(loaded.fold(0, u64::wrapping_add));

            let (mut found, mut count) = ([0; WORDS_AT_ONCE * MOST_IDS], 0);
            for (word, &(key, set)) in words.iter().zip(places) {
                if let Some((own, len)) = set.get(key) {
                    found[count..][..MOST_IDS].copy_from_slice(&own);
                    count += len;
                    continue;
                }
                ids.extend_from_slice(&found[..std::mem::take(&mut count)]);
                let (word, first) = (text.get(range_of(word))?, ids.len());
                tokenize(word, ids)?;
                if word.len() <= LONGEST_WORD {
                    set.insert(key, &ids[first..]);
                }
            }
            ids.extend_from_slice(&found[..count]);
        }
        Some(())
    }
}

impl Set {
    /// A word's ids, and how many of them count.
    #[inline(always)]
    fn get(&self, Key(key): Key) -> Option<([u32; MOST_IDS], usize)> {
        let has_it = |slot: &&Slot| {
            (slot.key[1].load(Acquire) ^ key[1]) | (slot.key[0].load(Relaxed) ^ key[0]) == 0
        };
        let [first, second] =
            self.0.iter().find(has_it)?.ids.each_ref().map(|own| own.load(Relaxed));
        let last = (second >> 32) as u32;
        let ids = [first as u32, (first >> 32) as u32, second as u32, last % (1 << ID_BITS)];
        Some((ids, (last >> ID_BITS) as usize))
    }

    fn insert(&self, Key(key): Key, ids: &[u32]) {
        if ids.len() > MOST_IDS || ids.iter().any(|id| id >> ID_BITS > 0) {
            return;
        }
        let claim = |slot: &&Slot| {
            slot.key[1].load(Relaxed) == 0
                && slot.key[1].compare_exchange(0, BEING_WRITTEN, Relaxed, Relaxed).is_ok()
        };
        let Some(slot) = self.0.iter().find(claim) else { return };
        let id = |at: usize| u64::from(ids.get(at).copied().unwrap_or(0));
        slot.ids[0].store(id(0) | id(1) << 32, Relaxed);
        slot.ids[1].store(id(2) | (id(3) | (ids.len() as u64) << ID_BITS) << 32, Relaxed);
        slot.key[0].store(key[0], Relaxed);
        slot.key[1].store(key[1], Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Up to six, which all follow from all of the word. Some are too large to keep.
    fn ids_of(word: &str) -> impl Iterator<Item = u32> {
        let hash = xxhash_rust::xxh3::xxh3_64(word.as_bytes());
        let count = if word.is_empty() { 0 } else { hash % 7 };
        (0..count).map(move |at| (hash >> (8 + at)) as u32 >> (7 + hash % 5 % 4))
    }

    #[test]
    fn threads_that_fill_a_cache_together_get_each_words_own_ids() {
        for room in [2, 4096] {
            let cache = WordCache::new(room);
            let tokenized = crate::map_in_order(0..4, 4, |seed| {
                let (mut draws, mut tokenized) = (fastrand::Rng::with_seed(seed), 0);
                for _ in 0..200 {
                    let (mut text, mut words) = (String::new(), Vec::new());
                    for _ in 0..draws.usize(..150) {
                        let start = text.len();
                        text += &["a", "\0"][draws.usize(..2)].repeat(draws.usize(..17));
                        text += ["", "\0", "é", "\u{f}"][draws.usize(..4)];
                        words.push(start..text.len());
                    }
                    let mut ids = Vec::new();
                    cache.encode(&text, (&words, Range::clone), &mut ids, |word, ids| {
                        tokenized += 1;
                        ids.extend(ids_of(word));
                        Some(())
                    });
                    let expected = words.iter().flat_map(|word| ids_of(&text[word.clone()]));
                    assert_eq!(ids, Vec::from_iter(expected));
                }
                tokenized
            });
            // Each thread has about 15,000 words.
            assert!(tokenized.iter().all(|&count| (count < 12_000) == (room > 2)), "{tokenized:?}");
        }
    }
}
