//! Sums over samples, each of which may stand for many.

use std::ops::{Index, IndexMut};

use super::Losses;

#[derive(Clone, Copy)]
pub(super) enum Figure {
    // These count samples or documents.
    Samples,
    Where,
    Excluded,
    Transform,
    Bad,
    Dropped,
    Truncated,
    // These grow with their lengths.
    Tokens,
    /// Of each sample's tokens.
    Squares,
    LostTokens,
    /// This and the next stay 0 unless the run limits the loss.
    TrainedIfWhole,
    TrainedButLost,
}

const COUNTS: usize = Figure::Tokens as usize;

#[derive(Clone, Copy, Default)]
pub(super) struct Tally([f64; Figure::TrainedButLost as usize + 1]);

impl Tally {
    pub fn add(&mut self, other: &Self, times: f64) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += times * other);
    }

    /// Multiplies what counts samples or documents, and leaves the tokens.
    pub fn scale_counts(&mut self, by: f64) {
        self.0[..COUNTS].iter_mut().for_each(|own| *own *= by);
    }

    pub fn whole(&self, figure: Figure) -> u64 {
        self[figure].round() as u64
    }

    pub fn losses(&self) -> Losses {
        Losses {
            dropped_by_where: self.whole(Figure::Where),
            excluded_samples: self.whole(Figure::Excluded),
            dropped_by_transforms: self.whole(Figure::Transform),
            skipped_samples: self.whole(Figure::Bad),
            dropped_as_overlong: self.whole(Figure::Dropped),
            truncated_documents: self.whole(Figure::Truncated),
            lost_tokens: self.whole(Figure::LostTokens),
        }
    }
}

impl Index<Figure> for Tally {
    type Output = f64;

    fn index(&self, figure: Figure) -> &f64 {
        &self.0[figure as usize]
    }
}

impl IndexMut<Figure> for Tally {
    fn index_mut(&mut self, figure: Figure) -> &mut f64 {
        &mut self.0[figure as usize]
    }
}
