//! One open shard, and its samples.

mod bytes;
mod file;
mod joined;
mod memory;
mod open;
mod open_set;
mod sample;

pub(crate) use self::bytes::{forget_pages, load_pages, open_file, read_whole};
pub use self::file::ShardFile;
pub(crate) use self::joined::{Joined, Layout, Stretch};
pub(crate) use self::memory::memory_size;
pub(crate) use self::open::{LARGE_SAMPLE, OpenShard, Owner};
pub(crate) use self::open_set::OpenSet;
pub use self::sample::Sample;
