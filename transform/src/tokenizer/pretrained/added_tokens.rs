//! A tokenizer's added tokens, numbered as `add_tokens` numbers them.

use std::collections::HashMap;

use serde_json::{Value, json};

pub struct AddedTokens {
    tokens: Vec<Value>,
    /// Each one's index in `tokens`.
    indexes: HashMap<String, usize>,
    vocabulary: HashMap<String, u64>,
    next_id: u64,
}

impl AddedTokens {
    pub fn new(vocabulary: HashMap<String, u64>) -> Self {
        let next_id = vocabulary.len() as u64;
        Self { tokens: Vec::new(), indexes: HashMap::new(), vocabulary, next_id }
    }

    /// `token` is a text, or an object with flags. One that is there already takes those.
    pub fn add(&mut self, token: &Value, is_special: bool) {
        let Some(content) = content_of(token) else { return };
        let is_special = token["special"].as_bool().unwrap_or(is_special);
        let id = self.id_of(content).unwrap_or(self.next_id);
        self.next_id = self.next_id.max(id + 1);
        let entry = json!({
            "id": id,
            "content": content,
            "single_word": token["single_word"] == true,
            "lstrip": token["lstrip"] == true,
            "rstrip": token["rstrip"] == true,
            "normalized": token["normalized"].as_bool().unwrap_or(!is_special),
            "special": is_special,
        });
        match self.indexes.get(content) {
            Some(&at) => self.tokens[at] = entry,
            None => {
                self.indexes.insert(content.into(), self.tokens.len());
                self.tokens.push(entry);
            }
        }
    }

    pub fn contains(&self, token: &Value) -> bool {
        content_of(token).is_some_and(|content| self.indexes.contains_key(content))
    }

    pub fn id_of(&self, content: &str) -> Option<u64> {
        let added = self.indexes.get(content).and_then(|&at| self.tokens[at]["id"].as_u64());
        added.or_else(|| self.vocabulary.get(content).copied())
    }

    pub fn into_json(mut self) -> Value {
        self.tokens.sort_by_key(|token| token["id"].as_u64());
        self.tokens.into()
    }
}

pub fn content_of(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str()).filter(|content| !content.is_empty())
}
