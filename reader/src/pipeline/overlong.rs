//! Documents that are longer than a row, and when too much is lost with them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use mds_transform::{Document, Overlong, Pack};

use crate::Result;
use crate::error::invalid;

/// While samples are read, a loss is held against at least this many, so that one alone stops no run.
const FEWEST_TELLING: u64 = 10_000;

/// What fitting a sample's documents to a row has done.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fitting {
    pub is_overlong: bool,
    /// The tokens that would have been trained on, and those of them that are lost. Both stay 0 unless
    /// the loss is limited.
    trained: u64,
    lost: u64,
}

impl Fitting {
    pub fn fit(&mut self, document: &mut Document, pack: &Pack) -> mds_transform::Result<()> {
        let is_limited = pack.overlong.is_none() && pack.overlong() != Overlong::Split;
        let trained = |own: &Document| if is_limited { own.trained() } else { Ok(0) };
        let before = trained(document)?;
        self.trained += before as u64;
        if document.len() > pack.length {
            self.is_overlong = true;
            document.fit(pack)?;
            self.lost += (before - trained(document)?) as u64;
        }
        Ok(())
    }
}

/// The sum of what samples have lost.
#[derive(Default)]
pub(super) struct LostTokens {
    samples: AtomicU64,
    trained: AtomicU64,
    lost: AtomicU64,
}

impl LostTokens {
    pub fn add(&self, fitting: Fitting) {
        self.samples.fetch_add(1, Relaxed);
        if fitting.trained > 0 {
            self.trained.fetch_add(fitting.trained, Relaxed);
            self.lost.fetch_add(fitting.lost, Relaxed);
        }
    }

    /// Refuses a loss of over 1%, among about so many samples.
    pub fn check(&self, pack: &Pack, samples_in_all: u64) -> Result<()> {
        let [samples, trained, lost] =
            [&self.samples, &self.trained, &self.lost].map(|own| own.load(Relaxed) as f64);
        let to_come = (samples_in_all.min(FEWEST_TELLING) as f64 / samples).max(1.0);
        if lost > 0.01 * trained * to_come {
            let or_split =
                if pack.media.is_some() { "" } else { ", and `\"split\"` goes on in another row" };
            return Err(invalid!(
                "documents that are longer than a row of {} would lose {:.1}% of the trained tokens. Make rows longer, or choose: `Pack(overlong=\"{}\")` accepts that{or_split}",
                pack.length,
                100.0 * lost / trained,
                pack.overlong().name()
            ));
        }
        Ok(())
    }
}
