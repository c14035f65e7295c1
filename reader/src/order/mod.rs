//! The order of samples: a pure function of shard sizes, settings, the epoch, and one's place in
//! the cluster. Unless there is a [`Mixture`], it is upstream's, id for id. Ranks never talk to
//! each other to find it.

mod batching;
mod checkpoint;
mod cursor;
mod fingerprint;
mod growth;
mod intervals;
mod inventory;
mod job;
mod lanes;
mod listed;
pub(crate) mod memo;
mod mix;
mod mixture;
mod own_order;
mod owners;
mod packed;
mod partition;
mod plan;
mod position;
mod progress;
mod reweigh;
mod rng;
mod sampling;
mod schedule;
mod sequence;
mod settings;
mod shuffle;
mod start;
mod steps;
mod subset;
mod walk;
mod weights;
mod window;
mod world;

pub use checkpoint::Checkpoint;
pub(crate) use internal::*;
pub(crate) use inventory::{Inventory, REDEFINED, SampleRef};
use job::Epoch;
pub(crate) use lanes::{LanePlace, LaneShare, Lanes, StreamPlace};
pub use mixture::{ByStream, Mixture};
pub(crate) use mixture::{
    Changes, Expected, MixtureOrder, MixtureWalk, ShardForecast, StreamCursor, StreamLabel,
    UpdateWatcher, WeightUpdates,
};
pub(crate) use owners::Owners;
pub use reweigh::WeightChange;
pub(crate) use rng::Rng;
pub(crate) use schedule::{Use, merged, next_use, working_set};
pub use settings::{
    BatchingMethod, Evaluation, OnMismatch, OrderSettings, PartitionAlgo, SamplingMethod,
    ShuffleAlgo,
};
pub use steps::GlobalBatch;
pub use subset::{Split, Subset};
pub(crate) use walk::{Due, LaneWalk, Walk};
pub use weights::Weight;
pub use world::World;

pub(crate) mod internal {
    pub use super::cursor::Cursor;
    pub use super::job::Job;
    pub use super::mix::{Mix, Share};
    pub use super::plan::Plan;
    pub use super::position::Position;
    pub use super::progress::Progress;
    pub use super::sampling::samples_per_shard;
    pub use super::start::Start;
    pub use super::world::Worker;
}
