//! Reads corpora as typed rows: JSON, CSV, Parquet, Arrow, text, tars, media and MDS shards.
//!
//! [`Corpus`] finds the files, [`Reading`] cuts them into chunks of [`Records`], [`Inference`] chooses
//! columns from the first ones, and a [`RecordEncoder`] gives each record's values in those. All of
//! that needs the feature `corpora`, and Parquet and Arrow need `arrow`. [`stored`] is always there.
//!
//! [`in_place`] makes any piece of a corpus into a shard, for readers that convert as they go.
//!
//! Most programs want `mds_writer::convert`, which is built from these parts.

// The parts are public for `mds-writer` and `mds-reader`, and each module's head describes them.
#![allow(missing_docs)]

#[cfg(feature = "corpora")]
mod bad_record;
#[cfg(feature = "corpora")]
mod cell;
#[cfg(feature = "corpora")]
mod choosing;
#[cfg(feature = "corpora")]
mod comparisons;
#[cfg(feature = "corpora")]
mod encoder;
mod error;
#[cfg(feature = "corpora")]
mod field;
#[cfg(feature = "corpora")]
mod filter;
#[cfg(feature = "corpora")]
mod formats;
#[cfg(feature = "corpora")]
mod image_list;
#[cfg(feature = "corpora")]
pub mod in_place;
#[cfg(feature = "corpora")]
mod infer;
#[cfg(feature = "corpora")]
mod input;
#[cfg_attr(not(feature = "corpora"), allow(dead_code))]
mod input_format;
#[cfg(feature = "corpora")]
mod keys;
#[cfg(feature = "corpora")]
mod kind;
#[cfg(feature = "corpora")]
mod load;
#[cfg(feature = "corpora")]
mod number;
#[cfg(feature = "corpora")]
mod operands;
#[cfg(feature = "corpora")]
mod options;
#[cfg(feature = "corpora")]
mod reading;
#[cfg(feature = "corpora")]
mod rejects;
pub mod split_names;
pub mod stored;
mod suggestion;
#[cfg(feature = "corpora")]
mod survey;
#[cfg(feature = "corpora")]
mod value;
#[cfg(feature = "corpora")]
mod widening;

#[cfg(feature = "arrow")]
pub use self::formats::arrow::{ABOUT_KEY, ENCODING_KEY, records_of_batch};
#[cfg(feature = "corpora")]
pub use self::{
    bad_record::{BadRecord, Misfit, flag, utf8},
    choosing::{Choosing, Chosen, stored_identity},
    encoder::RecordEncoder,
    filter::Filter,
    formats::{Input, Place, Records},
    infer::{Inference, Inferred},
    input::{Corpus, InputFile, MAX_RECORD_BYTES, Search, Unit},
    keys::Keys,
    load::{Root, check_loading, warn_of_unloaded},
    options::{Opener, ReadOptions},
    reading::{Chunk, Position, Reading, Share, Unread, guarded},
    rejects::{describe_reject, is_reject},
    survey::Survey,
    widening::Widening,
};
pub use error::{Error, Result};
pub use input_format::InputFormat;
pub use suggestion::{format_by_names, suggest_format};
