use std::path::PathBuf;
use std::sync::Arc;

use mds_format::{DType, Schema};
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
    /// Whether a table's quoted cell may span lines that each look like a row.
    pub trusts_quotes: bool,
    /// The key under which a JSON file has its records. With `.`, the whole object is one.
    pub records_key: Option<String>,
    /// The columns that JSON was printed from by `mds cat`, so that Base64 becomes bytes again.
    pub printed_from: Option<Schema>,
    /// Whether a tar's members are sorted into samples, even if the first ones are together.
    pub is_unsorted: bool,
    /// The type of the numbers in a flat file.
    pub bin_type: Option<DType>,
    /// The splits to read, of a folder that has several.
    pub splits: Vec<String>,
    /// The config to read, of a folder whose data set card has several.
    pub config: Option<String>,
    /// The folder that has the files to load. Unless set, each manifest's own.
    pub root: Option<PathBuf>,
}
