//! Each stream's own figures.

use std::sync::atomic::Ordering::Relaxed;

use super::counter::Counter;
use super::meter::Meter;
use super::page::Counts;

/// What one stream has given.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StreamStats {
    /// Its name, or else its number.
    pub name: String,
    /// The samples that this rank has read of it.
    pub samples: u64,
    /// Their tokens, in packed or bucketed batches.
    pub tokens: u64,
    /// Those of them that were bad, and skipped.
    pub skipped_samples: u64,
    /// Those for which `where` didn't hold.
    pub dropped_by_where: u64,
    /// Those for which a transform gave no row.
    pub dropped_by_transforms: u64,
    /// Those that `exclude` names.
    pub excluded_samples: u64,
    /// Those that were longer than a packed row.
    pub overlong_samples: u64,
    /// In a mixture, how often all ranks have been through it since the run's start. Otherwise
    /// `samples` for all ranks, over its size.
    pub epochs: f64,
}

/// Why a sample gave no row, or didn't fit one.
#[derive(Clone, Copy)]
pub(crate) enum Dropped {
    Bad,
    Where,
    Transform,
    Overlong,
    Excluded,
}

impl Counts {
    #[inline]
    pub(super) fn count_in_stream(&self, stream: usize, epochs: f32) {
        if let Some(own) = self.streams.get(stream) {
            own.samples.fetch_add(1, Relaxed);
            if epochs > 0.0 {
                own.epochs.store(epochs.to_bits().into(), Relaxed);
            }
        }
    }
}

impl Meter {
    pub fn count_in_stream(&self, stream: usize) {
        self.counts().count_in_stream(stream, 0.0);
    }

    pub fn count_dropped(&self, stream: usize, cause: Dropped) {
        self.add(
            [
                Counter::Skipped,
                Counter::DroppedByWhere,
                Counter::DroppedByTransform,
                Counter::Overlong,
                Counter::Excluded,
            ][cause as usize],
            1,
        );
        if let Some(own) = self.counts().streams.get(stream) {
            own.dropped[cause as usize].fetch_add(1, Relaxed);
        }
    }

    pub fn add_tokens(&self, stream: usize, tokens: usize) {
        if let Some(own) = self.counts().streams.get(stream) {
            own.tokens.fetch_add(tokens as u64, Relaxed);
        }
    }

    /// Notes where a mixture's stream is, when a reader begins.
    pub fn set_epochs(&self, stream: usize, epochs: f64) {
        if let Some(own) = self.counts().streams.get(stream) {
            own.epochs.store((epochs as f32).to_bits().into(), Relaxed);
        }
    }

    pub fn set_ranks(&self, ranks: u64) {
        self.counts().ranks.store(ranks, Relaxed);
    }

    /// Takes each stream's name and size.
    pub fn read_streams(
        &self,
        streams: impl Iterator<Item = (String, u64)>,
        is_mixture: bool,
    ) -> Vec<StreamStats> {
        let ranks = self.counts().ranks.load(Relaxed).max(1);
        let read = streams.zip(&self.counts().streams).map(|((name, size), own)| {
            let samples = own.samples.load(Relaxed);
            let epochs = if is_mixture {
                f32::from_bits(own.epochs.load(Relaxed) as u32).into()
            } else {
                (samples * ranks) as f64 / size.max(1) as f64
            };
            let [
                skipped_samples,
                dropped_by_where,
                dropped_by_transforms,
                overlong_samples,
                excluded_samples,
            ] = own.dropped.each_ref().map(|count| count.load(Relaxed));
            let tokens = own.tokens.load(Relaxed);
            StreamStats {
                name,
                samples,
                tokens,
                skipped_samples,
                dropped_by_where,
                dropped_by_transforms,
                excluded_samples,
                overlong_samples,
                epochs,
            }
        });
        read.collect()
    }
}
