use std::sync::Arc;

use mds_store::Store;

use crate::input_format::InputFormat;

/// Opens the store of a URL, for reading.
pub type Opener = Arc<dyn Fn(&str) -> mds_store::Result<Store> + Send + Sync>;

/// How input files are read. What is left open is told from their names and first bytes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The format of all files.
    pub format: Option<InputFormat>,
    /// What stands between a table's cells.
    pub delimiter: Option<u8>,
    /// The line with a table's column names, counted from 1. With 0 there is none.
    pub header_line: Option<u64>,
    /// Whether quotes in a table are ordinary text.
    pub no_quotes: bool,
    /// Whether `1,5` in a table is a number.
    pub decimal_comma: bool,
}
