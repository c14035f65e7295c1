//! The samples of an epoch by position, whichever kind of order they are in.

use std::ops::Range;
use std::sync::Arc;

use super::listed::Listed;
use super::memo::Context;
use super::shuffle::Shuffled;
use super::window::Window;
use crate::Result;

pub(crate) enum Sequence {
    Shuffled(Box<Shuffled>),
    Listed(Arc<Listed>),
}

impl Sequence {
    pub fn len(&self) -> u64 {
        match self {
            Self::Shuffled(shuffled) => shuffled.len(),
            Self::Listed(listed) => listed.samples.len() as u64,
        }
    }

    /// The window that holds `position`.
    pub fn window_at(&self, position: u64, context: Context<'_>) -> Result<Window> {
        match self {
            Self::Shuffled(shuffled) => shuffled.window_at(position, context),
            Self::Listed(listed) => Ok(Window::listed(0, listed.samples.clone())),
        }
    }

    /// Shards, each with positions at which its samples can be expected.
    pub fn reaches(&self) -> Vec<(u32, Range<u64>)> {
        match self {
            Self::Shuffled(shuffled) => shuffled.reaches().collect(),
            Self::Listed(listed) => listed.reaches.clone(),
        }
    }
}
