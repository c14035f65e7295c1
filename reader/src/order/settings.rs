//! The settings that decide an order. Their names and defaults are upstream's.

use std::fmt;
use std::str::FromStr;

use crate::error::invalid;
use crate::setters::setters;
use crate::{Error, Result};

macro_rules! named_choice {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$about:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(invalid!("Invalid {}: {text:?}. Use one of {}", $what, [$($text),*].join(", "))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

named_choice! {
    /// How samples are shuffled. All but `naive` keep each shard's samples near one another.
    ShuffleAlgo, "shuffle algorithm" {
        /// Spreads each shard's samples over about one block.
        #[default]
        Py1e = "py1e",
        /// Shuffles within blocks of varying size.
        Py1br = "py1br",
        /// Shuffles within shards.
        Py1s = "py1s",
        /// Shuffles within shards, once for the run and again for each epoch.
        Py2s = "py2s",
        /// Shuffles the whole epoch, in memory.
        Naive = "naive",
    }
}

named_choice! {
    /// How an epoch is dealt out to nodes.
    PartitionAlgo, "partition algorithm" {
        /// Like `orig`, but a run can resume on any number of nodes, at the same global batch size.
        #[default]
        Relaxed = "relaxed",
        /// The counts of canonical and of physical nodes must divide one another.
        Orig = "orig",
    }
}

named_choice! {
    /// How streams are mixed into batches.
    BatchingMethod, "batching method" {
        /// Each sample comes from any stream.
        #[default]
        Random = "random",
        /// Each global batch has the same share of each stream.
        Stratified = "stratified",
        /// Each global batch comes from one stream.
        PerStream = "per_stream",
        /// Each rank's batch comes from one stream.
        DevicePerStream = "device_per_stream",
    }
}

impl BatchingMethod {
    /// Whether each batch is of one stream, so that streams take turns.
    pub(super) fn takes_turns(self) -> bool {
        matches!(self, Self::PerStream | Self::DevicePerStream)
    }
}

named_choice! {
    /// Which samples are taken, where a stream gives only some of its own.
    SamplingMethod, "sampling method" {
        /// Other ones in each epoch.
        #[default]
        Balanced = "balanced",
        /// The same ones in each epoch.
        Fixed = "fixed",
    }
}

named_choice! {
    /// Whether every sample comes exactly once over all ranks, as a metric needs.
    Evaluation, "`evaluation`" {
        /// No: a few are repeated, so that all ranks get equally many.
        #[default]
        Off = "off",
        /// Yes, and ranks' counts may differ by one.
        Exact = "exact",
        /// Yes, and samples that are marked as padding fill every rank's batches up to the same
        /// number. `per_stream` batching can then be used too.
        Pad = "pad",
    }
}

named_choice! {
    /// What becomes of a checkpoint from the middle of an epoch of other data or settings.
    OnMismatch, "`on_mismatch`" {
        /// Loading it is an error.
        #[default]
        Raise = "raise",
        /// Reading from it is an error. So it can be loaded into a data set that is then replaced.
        Defer = "defer",
        /// It applies with a warning, and the rest of its epoch repeats and misses samples.
        Warn = "warn",
    }
}

impl OnMismatch {
    /// The environment variable that chooses, where the program doesn't.
    pub const VARIABLE: &str = "MDS_ON_MISMATCH";

    /// The choice in [`Self::VARIABLE`], if that is set.
    pub fn from_environment() -> Result<Option<Self>> {
        let value = std::env::var_os(Self::VARIABLE).filter(|value| !value.is_empty());
        let choice = value.map(|value| value.to_string_lossy().parse()).transpose();
        choice.map_err(|cause| invalid!("{}: {cause}", Self::VARIABLE))
    }
}

/// Everything that decides an order, apart from the data and the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct OrderSettings {
    /// Samples in one rank's batch.
    pub batch_size: u64,
    /// Whether to shuffle.
    pub shuffle: bool,
    /// How to shuffle.
    pub shuffle_algo: ShuffleAlgo,
    /// The seed of all shuffling and sampling.
    pub shuffle_seed: u64,
    /// How far samples move. Unless set, 4,000,000 over the canonical nodes, and at least 262,144.
    /// A mixture lowers that if its shards wouldn't fit the cache, and then keeps its state's.
    pub shuffle_block_size: Option<u64>,
    /// The number of parts into which the epoch is cut, whatever the cluster. Unless set, the
    /// first run's nodes, or 64 times that for `py1s` and `py2s`.
    pub num_canonical_nodes: Option<u64>,
    /// How the parts are dealt out to nodes.
    pub partition_algo: PartitionAlgo,
    /// How streams are mixed into batches.
    pub batching_method: BatchingMethod,
    /// Whether each epoch takes the same samples from a stream that gives only some.
    pub sampling_method: SamplingMethod,
    /// How many of a shard's samples are picked at a time, for such a stream.
    pub sampling_granularity: u64,
    /// How many consecutive ranks get the same samples.
    pub replication: u64,
    /// Whether every sample comes exactly once.
    pub evaluation: Evaluation,
}

setters! {
    OrderSettings {
        batch_size: u64,
        shuffle: bool,
        shuffle_algo: ShuffleAlgo,
        shuffle_seed: u64,
        partition_algo: PartitionAlgo,
        batching_method: BatchingMethod,
        sampling_method: SamplingMethod,
        sampling_granularity: u64,
        replication: u64,
        evaluation: Evaluation,
    }
    optional {
        shuffle_block_size: u64,
        num_canonical_nodes: u64,
    }
}

impl Default for OrderSettings {
    fn default() -> Self {
        Self {
            batch_size: 1,
            shuffle: false,
            shuffle_algo: ShuffleAlgo::default(),
            shuffle_seed: 9176,
            shuffle_block_size: None,
            num_canonical_nodes: None,
            partition_algo: PartitionAlgo::default(),
            batching_method: BatchingMethod::default(),
            sampling_method: SamplingMethod::default(),
            sampling_granularity: 1,
            replication: 1,
            evaluation: Evaluation::Off,
        }
    }
}

impl OrderSettings {
    /// Whether nothing stands in for a bad sample, since it would count twice and can't be marked.
    pub(crate) fn leaves_out_bad(&self) -> bool {
        self.is_evaluation() && !self.marks_padding()
    }

    /// Checks each setting's range. The upper limits keep all index arithmetic within 64 bits.
    pub fn check(&self) -> Result<()> {
        check_count("batch_size", self.batch_size, 31)?;
        check_count("sampling_granularity", self.sampling_granularity, 62)?;
        check_count("num_canonical_nodes", self.num_canonical_nodes.unwrap_or(1), 24)?;
        super::World::ALONE.replicate(self.replication.min(1))?;
        if self.shuffle_block_size.is_some_and(|block| block > 1 << 60) {
            return Err(invalid!("`shuffle_block_size` must be at most 2**60"));
        }
        match self.batching_method {
            BatchingMethod::Random => {}
            BatchingMethod::PerStream if self.marks_padding() => {}
            method if self.is_evaluation() => {
                return Err(invalid!(
                    "`evaluation` gives every sample once, but `{method}` batching drops some: use `random`, or `per_stream` with `evaluation=\"pad\"`"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn is_evaluation(&self) -> bool {
        self.evaluation != Evaluation::Off
    }

    /// Whether some samples are padding, and say so.
    pub fn marks_padding(&self) -> bool {
        self.evaluation == Evaluation::Pad
    }

    /// Whether ranks' counts may differ.
    pub(crate) fn is_uneven(&self) -> bool {
        self.evaluation == Evaluation::Exact
    }
}

pub(crate) fn check_count(name: &str, count: u64, max_bits: u32) -> Result<()> {
    if !(1..=1 << max_bits).contains(&count) {
        return Err(invalid!(
            "`{name}` must be a positive integer, at most 2**{max_bits}, but is {count}"
        ));
    }
    Ok(())
}
