//! Where each token lies in a text, from the tokens' own bytes. Only the slow engine has offsets.

use std::ops::Range;

/// The bytes that each id stands for.
pub struct Spellings {
    bytes: Vec<u8>,
    ranges: Vec<Range<u32>>,
}

impl Spellings {
    /// `tokens` are the model's, and `added` are spelled as they stand.
    pub fn new(
        tokens: impl Iterator<Item = (String, u32)>,
        added: impl Iterator<Item = (String, u32)>,
        is_byte_level: bool,
    ) -> Self {
        let mut spellings = Self { bytes: Vec::new(), ranges: Vec::new() };
        for (token, id) in tokens {
            let fallback = token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
            match fallback.and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
                _ if is_byte_level => spellings.set(id, token.chars().map(byte_of)),
                Some(byte) => spellings.set(id, [byte]),
                None => spellings.set(id, token.replace('▁', " ").into_bytes()),
            }
        }
        for (token, id) in added {
            // Gemma's runs of spaces are added tokens too.
            let is_spaces = !is_byte_level && token.chars().all(|letter| letter == '▁');
            spellings.set(id, if is_spaces { token.replace('▁', " ") } else { token }.into_bytes());
        }
        spellings
    }

    fn set(&mut self, id: u32, bytes: impl IntoIterator<Item = u8>) {
        // No real vocabulary is as large, and a damaged one mustn't take all memory.
        if id >= 1 << 24 {
            return;
        }
        let start = self.bytes.len() as u32;
        self.bytes.extend(bytes);
        self.ranges.resize(self.ranges.len().max(id as usize + 1), 0..0);
        self.ranges[id as usize] = start..self.bytes.len() as u32;
    }

    /// Each token's bytes in the text. `None` unless they spell it, but for white space that the
    /// tokenizer has added or dropped.
    pub fn offsets(&self, ids: &[u32], text: &str) -> Option<Vec<Range<usize>>> {
        let text = text.as_bytes();
        let mut offsets = Vec::with_capacity(ids.len());
        let mut start = 0;
        for &id in ids {
            let range = self.ranges.get(id as usize).filter(|range| !range.is_empty())?;
            let mut spelling = &self.bytes[range.start as usize..range.end as usize];
            if !text[start..].starts_with(spelling) {
                spelling = spelling.strip_prefix(b" ").unwrap_or(spelling);
                while !text[start..].starts_with(spelling) {
                    text.get(start).filter(|byte| byte.is_ascii_whitespace())?;
                    start += 1;
                }
            }
            offsets.push(start..start + spelling.len());
            start += spelling.len();
        }
        text[start..].trim_ascii().is_empty().then_some(offsets)
    }
}

/// Undoes GPT-2's mapping, which keeps the printable bytes and numbers the others from 256 on.
fn byte_of(letter: char) -> u8 {
    (match u32::from(letter) {
        code @ 256..=288 => code - 256,
        code @ 289..=322 => code - 289 + 127,
        323 => 173,
        code => code,
    }) as u8
}
