//! Stands where templates would, in a build without the feature `tokenize`.

use std::ops::Range;

use super::options::ChatOptions;
use crate::{Error, Result};

pub enum Renderer {}

impl Renderer {
    pub fn new(_: &ChatOptions, _: Vec<String>) -> Result<Self> {
        Err(Error::Invalid("this build can't tokenise: turn on the feature `tokenize`".into()))
    }

    pub fn spell_contents_as_parts(&mut self) {
        match *self {}
    }

    pub fn digest(&self) -> u64 {
        match *self {}
    }

    pub fn mentions_tools(&self) -> bool {
        match *self {}
    }

    pub fn date(&self) -> Option<i64> {
        match *self {}
    }

    pub fn render(
        &self,
        _: &[&str],
        _: Option<&str>,
        _: Option<i64>,
    ) -> Result<(String, Vec<Range<usize>>)> {
        match *self {}
    }
}
