//! Reading a corpus where it lies, by making any piece of it into an MDS shard.
//!
//! An [`InPlace`] names the corpus. Its [`Catalog`] lists the files, the columns that hold all their
//! values, and the pieces that they are cut into: from Parquet's footers, from a scan, or from what
//! `mds index` has saved. A [`Converter`] then gives an index, and each shard.

mod catalog;
mod columns;
mod converter;
mod counting;
mod cutter;
mod earlier;
#[cfg(feature = "arrow")]
mod footers;
mod listing;
mod loading;
mod media;
mod options;
mod root;
mod scanning;
mod shard;
mod source;

pub use self::catalog::Catalog;
pub use self::columns::Wanted;
pub use self::converter::{CONVERTER_VERSION, Converter};
pub use self::counting::Counting;
pub use self::options::FormatOptions;
pub use self::root::read_only;
pub use self::shard::{Making, ShardBytes};
pub use self::source::InPlace;
pub use crate::formats::Memo;
pub use crate::input::pattern_of;
