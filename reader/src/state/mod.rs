//! What a run has done, and how it goes on from there. Nothing here does I/O.
//!
//! A run is a pure function of its [`history`]. The places of its [`lanes`] only save making the
//! earlier rows again. `docs/specs/state.md` specifies what is stored.
//!
//! A resume takes this way:
//!
//! 1. [`stored`] reads the JSON into a [`Checkpoint`], through [`migration`] if it is a release's.
//! 2. [`resume`] checks that against the data and the settings, and gives a [`Start`].
//! 3. [`Progress`] keeps that as the rank's next pass.
//! 4. The pipeline begins the pass, which adds to the history. Each batch carries a [`Position`],
//!    which gives the next checkpoint.

mod checkpoint;
mod clock;
mod counted_streams;
mod exclusions;
mod history;
mod lanes;
mod migration;
mod position;
mod progress;
mod resume;
mod shape;
mod skip;
mod start;
mod stored;
mod versions;
mod worker_state;

pub use self::checkpoint::Checkpoint;
pub(crate) use self::counted_streams::{CarriedPiece, CountedPlace, EpochBeginning};
pub(crate) use self::history::{History, PassKind, Period, RowPlan};
pub(crate) use self::lanes::{Lanes, Marks, Place, Rule, Snapshot, StreamLanes};
pub use self::position::Position;
pub use self::progress::Progress;
pub(crate) use self::shape::StoredShape;
pub use self::start::Start;
pub(crate) use self::start::{Origin, Skip};
pub use self::worker_state::WorkerState;
