//! What becomes of rows between a shard and a batch, or a corpus and a shard.
//!
//! [`Transforms`] runs [`Step`]s such as [`Tokenize`] on a [`Row`], and a [`Packer`] joins the results.
//! Nothing here reads a file. `mds-reader` and `mds-writer` bring the rows, and run the work on
//! their threads with [`ordered_map`].
//!
//! ```
//! let mut squares = Vec::new();
//! mds_transform::for_each_in_order(1..=4, 2, |number| number * number, |square| squares.push(square));
//! assert_eq!(squares, [1, 4, 9, 16]);
//! ```

mod array_type;
mod bytes;
mod chat;
mod cutter;
mod error;
#[cfg(feature = "images")]
pub mod image;
mod ordered;
mod pack;
mod per_stream;
mod row;
mod step;
mod tokenize;
mod tokenizer;
mod transforms;

pub use array_type::ArrayType;
pub use bytes::FromBytes;
pub use chat::{Chat, ChatOptions, Conversation, Tools, TrainOn};
pub use cutter::Cutter;
pub use error::{Error, Result};
pub use ordered::{
    OrderedQueue, Workers, for_each_in_order, map_in_order, ordered_map, side_by_side,
};
pub use pack::{
    Document, Pack, PackMethod, PackedArray, PackedRow, Packer, PackerState, cumulative_lengths,
};
pub use per_stream::PerStream;
pub use row::{Cell, Deferred, Foreign, Numbers, Row};
pub use step::{Context, IGNORED, INPUT_IDS, LABELS, Named, Renamed, Step, labels_of};
pub use tokenize::Tokenize;
pub use tokenizer::Tokenizer;
pub use transforms::{Applied, Origin, Transforms};
