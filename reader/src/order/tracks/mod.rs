//! What a reader asks of any order: the next samples, and when each shard is in use.
//!
//! A *track* is a sequence of samples that is read at its own pace. A plain reader has one. A reader
//! of lanes has one for each lane, or one for each lane and stream where a mixture counts rows.

mod of_list;
mod of_plan;
mod of_streams;
mod replanning;

use std::sync::Arc;

pub(crate) use self::of_list::ListTrack;
pub(crate) use self::of_plan::PlanTracks;
pub(crate) use self::of_streams::StreamTracks;
use super::memo::Context;
use super::{Due, MixtureOrder, SampleRef, Use};
use crate::Result;

/// The stretch of steps that a reader is in, in the time by which its order's [`Use`]s count.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Steps {
    pub slowest: u64,
    pub fastest: u64,
}

impl Steps {
    pub fn at(step: u64) -> Self {
        Self { slowest: step, fastest: step }
    }
}

/// What has changed by [`Order::prepare`].
#[derive(Default)]
pub(crate) struct Prepared {
    /// Whether other samples are [upcoming](Order::upcoming).
    pub is_refilled: bool,
    /// The uses of shards from now on, in place of all earlier ones.
    pub uses: Option<Vec<Use>>,
}

pub(crate) trait Order: Send {
    /// A track's next sample, unless it must be [prepared](Self::prepare) or the track has ended.
    /// This takes no lock.
    fn peek(&mut self, track: usize) -> Option<(Due, Steps)>;

    /// Works out a track's next sample, if it has one.
    fn prepare(&mut self, track: usize, context: Context<'_>) -> Result<Prepared>;

    /// Moves past the sample that [`Self::peek`] gave.
    fn advance(&mut self, track: usize);

    /// A track's next samples, as far as they have been worked out.
    fn upcoming(&self, track: usize) -> &[Due];

    /// About so many of the samples that come after a track's next, of any track.
    fn coming_soon(&mut self, track: usize, count: usize, context: Context<'_>) -> Vec<SampleRef>;

    /// All the samples that a track has.
    fn len_of(&self, track: usize) -> u64;

    /// The mixture that picks a global row's stream, if one does. Weights can't be set up to that row any more.
    fn claim(&mut self, _row: u64) -> Result<Option<Arc<MixtureOrder>>> {
        Ok(None)
    }

    /// Notes that a row has been of this stream, which tells how fast that is read.
    fn note_row(&mut self, _stream: usize) {}

    /// Makes the next sample that is read from a track this draw of its stream, and not its own next.
    fn seek(&mut self, _track: usize, _draw: u64) {}

    /// The stream that a row will probably be of, if that track may be read ahead.
    fn likely_track(&self, _row: u64) -> Option<usize> {
        Some(0)
    }

    /// Whether a lane's track with this number is of a stream that the data set no longer has.
    fn is_dropped(&self, _stream: usize) -> bool {
        false
    }
}
