//! Where a mixture's counted streams are. All ranks' states have the same.

use mds_transform::Piece;
use serde::{Deserialize, Serialize};

use crate::order::UNREACHED;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CountedPlace {
    pub member: usize,
    /// Its present epoch. A resume deals the rows from there on again, without making them.
    pub epoch: Option<EpochBeginning>,
    /// Each global row at which it reached its cap. It has several if the cap was raised.
    pub ends: Vec<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EpochBeginning {
    /// The global row that got its first row.
    pub row: u64,
    pub draw: u64,
    pub carried: Vec<CarriedPiece>,
    /// A hash of the lengths that were counted.
    pub digest: u64,
}

/// Tokens that an earlier epoch has left over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CarriedPiece {
    pub draw: u64,
    /// Which of that sample's rows, its first token, and their number.
    tokens: [u32; 3],
}

impl CarriedPiece {
    pub fn of(draw: u64, piece: &Piece) -> Self {
        Self { draw, tokens: [piece.row, piece.start, piece.end - piece.start] }
    }

    pub fn piece(&self, sample: u32) -> Piece {
        let [row, start, tokens] = self.tokens;
        Piece { sample, row, start, end: start.saturating_add(tokens) }
    }
}

impl CountedPlace {
    pub(super) fn is_sound(&self) -> bool {
        let draws =
            |own: &EpochBeginning| own.carried.iter().map(|it| it.draw).fold(own.draw, u64::max);
        self.epoch.iter().all(|own| draws(own) < UNREACHED)
    }
}
