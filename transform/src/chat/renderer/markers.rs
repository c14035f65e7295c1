//! The markers with which a template divides its text, such as `<|im_end|>` or `[INST]`.

/// No model's marker is longer.
const MOST_BYTES: usize = 64;

#[derive(Clone)]
pub struct Markers {
    /// The tokenizer's added tokens that the template may print, the longest first.
    tokens: Vec<String>,
}

impl Markers {
    pub fn new(mut tokens: Vec<String>) -> Self {
        tokens.retain(|token| !token.trim().is_empty());
        tokens.sort_by_key(|token| std::cmp::Reverse(token.len()));
        Self { tokens }
    }

    /// The length of the marker that starts a text: an added token, or a name in brackets.
    pub fn length_at_start(&self, text: &str) -> Option<usize> {
        if let Some(token) = self.tokens.iter().find(|token| text.starts_with(*token)) {
            return Some(token.len());
        }
        let closing = match text.bytes().next()? {
            b'<' => b'>',
            b'[' => b']',
            _ => return None,
        };
        let ends_name = |byte: u8| byte.is_ascii_whitespace() || b"<>[]{}\"'".contains(&byte);
        let name = text.bytes().skip(1).take(MOST_BYTES).position(ends_name)?;
        (name > 0 && text.as_bytes()[name + 1] == closing).then_some(name + 2)
    }

    /// The same, with any white space before the marker.
    pub fn length_through_first(&self, text: &str) -> Option<usize> {
        let trimmed = text.trim_start();
        Some(text.len() - trimmed.len() + self.length_at_start(trimmed)?)
    }

    pub fn ends_with_one(&self, text: &str) -> bool {
        self.split(text.trim_end()).last().is_some_and(|last| self.length_at_start(last).is_some())
    }

    /// A text's markers, words and other characters.
    pub fn split<'a>(&self, mut text: &'a str) -> Vec<&'a str> {
        let mut pieces = Vec::new();
        while let Some(first) = text.chars().next() {
            let word = text.find(|c: char| !c.is_alphanumeric()).unwrap_or(text.len());
            let length = self.length_at_start(text).unwrap_or(word.max(first.len_utf8()));
            pieces.push(&text[..length]);
            text = &text[length..];
        }
        pieces
    }
}
