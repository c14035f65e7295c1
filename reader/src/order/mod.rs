//! The order of samples: a pure function of shard sizes, settings, the epoch, and one's place in
//! the cluster. Unless there is a [`Mixture`], it is upstream's, id for id. Ranks never talk to
//! each other to find it.

mod batching;
pub(crate) mod fingerprint;
mod fit;
mod footprint;
mod gcd;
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
mod reweigh;
mod rng;
mod sampling;
mod schedule;
mod selection;
mod sequence;
mod settings;
mod shuffle;
mod splits;
mod start;
mod steps;
mod subset;
mod tracks;
mod walk;
mod weights;
mod window;
mod world;

pub use crate::pipeline::GlobalBatch;
pub use crate::state::Checkpoint;
pub(crate) use fit::{Fit, cost_of_resuming};
pub(crate) use growth::added_shards;
pub(crate) use internal::*;
pub(crate) use inventory::{Inventory, REDEFINED, SampleRef};
use job::Epoch;
pub(crate) use lanes::{LaneShare, UNREACHED};
pub use mixture::{ByStream, Milestone, Mixture};
pub(crate) use mixture::{
    Changes, Clock, Expected, MixtureHistory, MixtureOrder, MixtureWalk, RowPicker, ShardForecast,
    StreamCursor, StreamLabel, UpdateWatcher, WeightUpdates,
};
pub(crate) use owners::Owners;
pub(crate) use reweigh::Reweighing;
pub use reweigh::WeightChange;
pub(crate) use rng::Rng;
pub(crate) use schedule::{Use, merged, next_use, working_set};
pub(crate) use settings::check_count;
pub use settings::{
    BatchingMethod, Evaluation, OnMismatch, OrderSettings, PartitionAlgo, SamplingMethod,
    ShuffleAlgo,
};
pub(crate) use splits::SplitRecord;
pub(crate) use start::RunSettings;
pub(crate) use steps::RankWalks;
pub use subset::{Split, Subset};
pub(crate) use tracks::{ListTrack, Order, PlanTracks, Steps, StreamTracks};
pub(crate) use walk::{Due, Walk};
pub use weights::Weight;
pub(crate) use weights::Weighting;
pub use world::World;

pub(crate) mod internal {
    pub use super::job::Job;
    pub use super::mix::{Mix, Share};
    pub use super::plan::Plan;
    pub use super::sampling::samples_per_shard;
    pub use super::start::EpochStart;
    pub use super::world::Worker;
}
