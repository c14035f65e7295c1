//! Stands where templates would, in a build without the feature `tokenize`.

use std::ops::Range;

use super::options::{ChatOptions, TrainOn};
use crate::{Error, Result};

pub enum Renderer {}

impl Renderer {
    pub fn new(_: &ChatOptions) -> Result<Self> {
        Err(Error::Invalid("this build can't tokenise: turn on the feature `tokenize`".into()))
    }

    pub fn digest(&self) -> u64 {
        match *self {}
    }

    pub fn render(
        &self,
        _: &[&str],
        _: Option<&str>,
        _: TrainOn,
    ) -> Result<(String, Vec<Range<usize>>)> {
        match *self {}
    }
}
