//! The MDS format, version 2: bytes to values and back. No files, no threads, no network.
//!
//! A data set is an [`Index`] and the shards that it lists. A shard holds samples, and a
//! [`Schema`] says how a sample splits into [`Value`]s.
//!
//! ```
//! use mds_format::{Schema, Shard, ShardBuilder, ShardSettings, Value};
//!
//! let schema = Schema::new([("id", "int"), ("text", "str")])?;
//! let mut sample = Vec::new();
//! schema.encode(&[Value::Int(7), Value::Str("seven")], &mut sample)?;
//!
//! let mut builder = ShardBuilder::new(&ShardSettings::new(schema.clone()));
//! builder.push(&sample)?;
//! let built = builder.take(Vec::new());
//!
//! let shard = Shard::new([built.header, built.body].concat())?;
//! assert_eq!(schema.decode(shard.sample(0).unwrap())?, [Value::Int(7), Value::Str("seven")]);
//! # Ok::<(), mds_format::Error>(())
//! ```
//!
//! Nothing here trusts its input: damaged bytes give an [`Error`], never a panic or a short value.

#[cfg(target_endian = "big")]
compile_error!("MDS arrays are little-endian, and this crate hands them out as they are stored");

mod about;
pub mod bfloat16;
mod compression;
mod encoding;
mod error;
mod hash;
mod identity;
mod index;
pub mod json;
mod schema;
mod seekable;
mod shard;
mod size;
mod text;
mod value;

pub use about::{ABOUT_NAME, About, AboutTokens, ORIGIN_NAME, TokenCount};
pub use compression::{Codec, Compression};
pub use encoding::{Encoding, ImageFormat};
pub use error::{Error, Result};
pub use hash::{HashAlgorithm, Hasher};
pub use identity::{Identity, ShardIdentity};
pub use index::{
    CONVERTED_ENDING, FileInfo, INDEX_NAME, Index, REDEFINED_ENDING, ShardEntry, ShardPart,
    ShardSettings,
};
pub use schema::{Column, Fields, Schema};
pub use seekable::{FRAME_BYTES, SeekTable};
pub use shard::{BuiltShard, MAX_SHARD_BYTES, Shard, ShardBuilder, ShardLayout, shard_header};
pub use size::{parse_bytes, parse_count};
pub use text::Format;
pub use value::{Array, DType, Element, RawImage, Scalar, Value, join_list, split_list};
