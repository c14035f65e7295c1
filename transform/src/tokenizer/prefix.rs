//! A long text's first tokens, at a cost that follows their number and not the text's length.

use super::Tokenizer;
use crate::Result;

/// About what English has.
const BYTES_PER_TOKEN: usize = 5;

/// The tokens before a cut that aren't trusted. A cut at a word's end changes only the last few, but
/// WordPiece has one token for a word of over 100 characters, and up to 100 for a part of it.
const MARGIN: usize = 128;

impl Tokenizer {
    /// At least the first `tokens` of a text's ids, without special ones. The rest may go unread.
    pub(crate) fn encode_start(&self, text: &str, tokens: usize) -> Result<Vec<u32>> {
        let wanted = tokens.saturating_add(MARGIN);
        let mut ids = Vec::new();
        let mut rest = text;
        // Here no token is tokenised twice, and none for a margin.
        while self.engine.ends_words_at_spaces() && ids.len() < tokens && !rest.is_empty() {
            let guess = (tokens - ids.len()).saturating_mul(BYTES_PER_TOKEN).min(rest.len());
            let mut near = rest.as_bytes()[guess..].iter().take(MARGIN * BYTES_PER_TOKEN);
            let Some(space) = near.position(|&byte| byte == b' ') else { break };
            ids.extend(self.encode(&rest[..guess + space])?);
            rest = &rest[guess + space..];
        }
        let mut guess = (wanted.saturating_sub(ids.len())).saturating_mul(BYTES_PER_TOKEN);
        while ids.len() < tokens && !rest.is_empty() {
            // A guess that falls short is wasted, so a text that is hardly longer is read whole.
            let cut = if guess < rest.len() / 2 { word_end(rest, guess) } else { rest.len() };
            let own = self.encode(&rest[..cut])?;
            if cut == rest.len() || ids.len() + own.len() >= wanted {
                ids.extend(own);
                ids.truncate(tokens);
                break;
            }
            guess = cut.saturating_mul(2);
        }
        Ok(ids)
    }
}

/// The first end of a run of letters and digits, from `least` bytes on.
fn word_end(text: &str, least: usize) -> usize {
    let start = text.ceil_char_boundary(least);
    let from_word = text[start..].trim_start_matches(|c: char| !c.is_alphanumeric());
    text.len() - from_word.trim_start_matches(char::is_alphanumeric).len()
}
