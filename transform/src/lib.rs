//! What becomes of rows between a shard and a batch, or a corpus and a shard.
//!
//! Nothing here reads a file. `mds-reader` and `mds-writer` bring the rows, and run the work on
//! their threads with [`ordered_map`].
//!
//! ```
//! let mut squares = Vec::new();
//! mds_transform::for_each_in_order(1..=4, 2, |number| number * number, |square| squares.push(square));
//! assert_eq!(squares, [1, 4, 9, 16]);
//! ```

mod cutter;
mod error;
mod ordered;
mod row;
mod tokenizer;

pub use cutter::Cutter;
pub use error::{Error, Result};
pub use ordered::{OrderedQueue, Workers, for_each_in_order, map_in_order, ordered_map};
pub use row::{Cell, Numbers, Row};
pub use tokenizer::{Tokenize, Tokenizer};
