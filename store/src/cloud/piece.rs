//! What is asked of a server, and what it answers.

use std::time::SystemTime;

use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::failure::Attempt;
use crate::Revision;

/// Some of a file's bytes. Without an `end`, all from `start` on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span {
    pub start: u64,
    pub end: Option<u64>,
}

impl Span {
    pub const WHOLE: Self = Self { start: 0, end: None };
    pub const FIRST_BYTE: Self = Self { start: 0, end: Some(1) };
}

/// The answer to a request for a [`Span`].
pub struct Piece {
    /// Where the body starts. A server without ranges starts at 0.
    pub start: u64,
    /// The whole file's size.
    pub total: Option<u64>,
    pub is_ranged: bool,
    /// The ETag, or else some weaker sign of change.
    pub stamp: Option<String>,
    pub modified: Option<SystemTime>,
    pub body: BoxStream<'static, Attempt<Bytes>>,
}

impl Piece {
    pub fn revision(&self) -> Revision {
        Revision::new(self.total, self.stamp.clone(), self.modified)
    }
}
