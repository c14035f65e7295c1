//! The order of samples: a pure function of shard sizes, settings, the epoch, and one's place in
//! the cluster. Unless there is a [`Mixture`], it is upstream's, id for id. Ranks never talk to
//! each other to find it.
//!
//! ```
//! use std::sync::Arc;
//! use mds_reader::order::{Job, Mix, OrderSettings, Start, Weight, Worker, World};
//!
//! let mix = Mix::new(&[(vec![4, 4], Weight::Natural)], None, 0)?;
//! let second_of_two = World::new(1, 2, 2)?;
//! let job = Job::new(Arc::new(mix), OrderSettings::default(), second_of_two)?;
//! let ids: Result<Vec<u64>, _> = job.plan(&Start::of_epoch(0))?.ids(Worker::ONLY).collect();
//! assert_eq!(ids?, [1, 3, 5, 7]);
//! # Ok::<(), mds_reader::Error>(())
//! ```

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
pub use cursor::Cursor;
pub(crate) use inventory::{Inventory, SampleRef};
use job::Epoch;
pub use job::Job;
pub use lanes::Lanes;
pub(crate) use lanes::{LanePlace, LaneShare, StreamPlace};
pub use mix::{Mix, Share};
pub(crate) use mixture::{
    Blend, BlendWalk, Change, Expected, Helm, Outlook, Sectors, StreamCursor, StreamLabel, Watch,
    Wheel,
};
pub use mixture::{ByStream, Mixture};
pub(crate) use owners::Owners;
pub use plan::Plan;
pub use position::Position;
pub use progress::Progress;
pub use reweigh::WeightChange;
pub(crate) use rng::Rng;
pub use sampling::samples_per_shard;
pub use schedule::Use;
pub(crate) use schedule::{merged, next_use, working_set};
pub use settings::{
    BatchingMethod, OnMismatch, OrderSettings, PartitionAlgo, SamplingMethod, ShuffleAlgo,
};
pub use start::Start;
pub use steps::{Appearance, GlobalBatch, Steps};
pub use subset::{Split, Subset};
pub(crate) use walk::{Due, LaneWalk, Walk};
pub use weights::Weight;
pub use world::{Worker, World};
