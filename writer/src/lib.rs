//! Writes MDS data sets. The bytes depend on the samples and the options alone.
//!
//! ```
//! use mds_format::{Schema, Value};
//! use mds_writer::{Writer, WriterOptions};
//!
//! let folder = tempfile::tempdir()?;
//! let mut options = WriterOptions::new(folder.path());
//! options.compression = Some("zstd".parse()?);
//!
//! let mut writer = Writer::create(Schema::new([("id", "int"), ("text", "str")])?, options)?;
//! writer.write(&[("text", Value::Str("hello")), ("id", Value::Int(0))])?;
//! assert_eq!(writer.finish()?.samples(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The feature `convert` adds the module `convert`, which turns raw corpora into data sets. With
//! `arrow` it also reads Parquet and Arrow, and with `tokenize` it tokenises. The feature `images`
//! is for [`WriterOptions::jpeg_tiles`].

mod add_hashes;
#[cfg(feature = "convert")]
pub mod convert;
pub mod derive;
#[cfg(feature = "arrow")]
pub mod export;
mod layouts;
pub mod merge;
mod old_data;
mod options;
pub mod origin;
mod output;
mod part;
mod slabs;
mod tiles;
mod upload_folder;
mod writer;

pub use add_hashes::add_hashes;
pub use mds_sources::{Error, Result};
pub use old_data::clear_output;
pub use options::WriterOptions;
pub use part::Part;
pub use writer::Writer;
