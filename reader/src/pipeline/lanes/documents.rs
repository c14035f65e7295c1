//! One lane's documents, numbered on through the epochs.

use std::sync::{Arc, Mutex, PoisonError};

use crate::Result;
use crate::order::LanePlace;
use crate::pipeline::fetch::{DocumentRef, LaneSamples, Seeded};
use crate::pipeline::transformer::Transformer;

/// What all of a rank's lanes read from.
pub(super) struct Source {
    pub samples: Mutex<LaneSamples>,
    pub transformer: Arc<Transformer>,
}

pub(super) struct Documents {
    source: Arc<Source>,
    /// The lane's index among the rank's, and its number among all.
    index: usize,
    lane: u64,
    /// The epoch whose first document has the number 0.
    first_epoch: u64,
    last_epoch: u64,
    pub per_epoch: u64,
}

impl Documents {
    /// They are numbered from the start of the epoch that `place` is in.
    pub fn new(
        source: Arc<Source>,
        index: usize,
        place: &LanePlace,
        per_epoch: u64,
        last_epoch: u64,
    ) -> Self {
        Self { source, index, lane: place.lane, first_epoch: place.epoch, last_epoch, per_epoch }
    }

    pub fn transformer(&self) -> &Transformer {
        &self.source.transformer
    }

    fn locate(&self, number: u64) -> DocumentRef {
        match number.checked_div(self.per_epoch) {
            Some(epochs) => {
                DocumentRef { epoch: self.first_epoch + epochs, number: number % self.per_epoch }
            }
            None => DocumentRef { epoch: self.last_epoch.saturating_add(1), number: 0 },
        }
    }

    /// The lane's place, if it is at the start of this document.
    pub fn place_at(&self, number: u64) -> LanePlace {
        let DocumentRef { epoch, number } = self.locate(number);
        LanePlace { lane: self.lane, epoch, document: number, offset: 0, taken: 0 }
    }

    /// `None` after the last.
    pub fn read(&self, number: u64) -> Result<Option<Seeded>> {
        let document = self.locate(number);
        if document.epoch > self.last_epoch {
            return Ok(None);
        }
        let mut samples = self.source.samples.lock().unwrap_or_else(PoisonError::into_inner);
        samples.read(self.index, document).map(Some)
    }

    /// A sample to repeat, once there are none left: the lane's last, if it has any.
    pub fn read_again(&self) -> Result<Seeded> {
        let Some(number) = self.per_epoch.checked_sub(1) else {
            return Ok(Seeded {
                sample: self.transformer().dataset.get(0)?,
                seed: self.lane,
                is_padding: false,
            });
        };
        let mut samples = self.source.samples.lock().unwrap_or_else(PoisonError::into_inner);
        samples.read(self.index, DocumentRef { epoch: self.last_epoch, number })
    }
}
