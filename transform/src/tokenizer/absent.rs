//! Stands where the engine would, in a build without the feature `tokenize`.

use crate::{Error, Result};

pub enum Engine {}

impl Engine {
    pub fn from_json(_: &str) -> Result<Self> {
        Err(Error::Invalid(
            "can't be used: this build can't tokenise. Turn on the feature `tokenize`".into(),
        ))
    }

    pub fn largest_id(&self) -> u32 {
        match *self {}
    }

    pub fn added_tokens(&self) -> Vec<String> {
        match *self {}
    }

    pub fn specials(&self) -> Result<[Vec<u32>; 2]> {
        match *self {}
    }

    pub fn is_added(&self, _: u32) -> bool {
        match *self {}
    }

    pub fn definition(&self) -> Option<super::definition::Definition> {
        match *self {}
    }

    pub fn vocabulary_digest(&self) -> u64 {
        match *self {}
    }

    pub fn decode(&self, _: &[u32]) -> Result<String> {
        match *self {}
    }

    pub fn encode(&self, _: &str) -> Result<Vec<u32>> {
        match *self {}
    }

    pub fn encode_with_offsets(&self, _: &str) -> Result<(Vec<u32>, Vec<std::ops::Range<usize>>)> {
        match *self {}
    }

    pub fn ends_words_at_spaces(&self) -> bool {
        match *self {}
    }
}
