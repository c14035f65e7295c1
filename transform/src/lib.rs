//! What becomes of rows between a shard and a batch, or a corpus and a shard.
//!
//! [`Transforms`] runs [`Transform`]s such as [`Tokenize`] on a [`Row`], and a [`Packer`] joins the results.
//! Nothing here reads a file. `mds-reader` and `mds-writer` bring the rows, and run the work on
//! their threads with [`ordered_map`].
//!
//! ```
//! let mut squares = Vec::new();
//! mds_transform::for_each_in_order(1..=4, 2, |number| number * number, |square| squares.push(square));
//! assert_eq!(squares, [1, 4, 9, 16]);
//! ```

mod array_type;
mod bfloat16;
mod bytes;
mod chain;
mod chat;
mod concatenator;
mod error;
#[cfg(feature = "images")]
pub mod image;
mod list;
mod media;
mod ordered;
mod pack;
mod per_stream;
mod postponed;
mod row;
mod tokenize;
mod tokenizer;
mod transform;
mod transforms;

pub use array_type::ArrayType;
pub use bfloat16::BFloat16Array;
pub use bytes::FromBytes;
pub use chain::{Head, Origin};
#[cfg(feature = "images")]
pub use chat::QwenProcessor;
pub use chat::{Chat, ChatOptions, Conversation, ExternalProcessor, Tools, TrainOn};
pub use concatenator::Concatenator;
pub use error::{Error, Result};
pub use list::List;
pub use media::{Media, Positions};
pub use ordered::{
    OrderedQueue, Workers, for_each_in_order, map_in_order, ordered_map, side_by_side,
};
pub use pack::{
    Document, Overlong, Pack, PackLayout, PackMethod, PackedArray, PackedRow, Packer, PackerState,
    Piece, PlannedRow, RowShape, count_labels, cumulative_lengths, media_per_token, plan_rows,
    rope_positions, take_front,
};
pub use per_stream::PerStream;
pub use row::{Cell, Deferred, Foreign, Numbers, Row};
pub use tokenize::Tokenize;
pub use tokenizer::{Pretrained, Tokenizer};
/// The name that [`Transform`] had, which earlier docs' example imports.
pub use transform::Transform as Step;
pub use transform::{
    Context, IGNORED, INPUT_IDS, LABELS, Lock, Named, Renamed, Transform, labels_of,
};
pub use transforms::{Applied, StreamFacts, Transforms};
