//! What to convert, and how.

use std::path::PathBuf;
use std::sync::Arc;

use mds_format::DType;
use mds_store::Store;

use super::InputFormat;
use crate::{Part, WriterOptions};

/// Opens the store of a URL, for reading.
pub type Opener = Arc<dyn Fn(&str) -> mds_store::Result<Store> + Send + Sync>;

/// What to convert.
#[derive(Clone)]
#[non_exhaustive]
pub struct Conversion {
    /// Files, folders, patterns with `*`, URLs of any of these, or `-` for standard input.
    pub inputs: Vec<PathBuf>,
    /// How they are read.
    pub read: ReadOptions,
    /// The keys to keep. Without a list, all are.
    pub select: Option<Vec<String>>,
    /// Keys, each with the name of its column.
    pub rename: Vec<(String, String)>,
    /// Names and encodings of columns that are not to be inferred.
    pub columns: Vec<(String, String)>,
    /// Turns one column's text into tokens. This needs the feature `tokenize`.
    pub tokenizing: Option<Tokenizing>,
    /// The file that bad records go to. Without one, the first stops the run.
    pub rejects: Option<PathBuf>,
    /// Converts only one share of the input. Give the output's folder the name [`Part::folder`].
    pub part: Option<Part>,
    /// Goes on with a run that was cut off, if there is one.
    pub resume: bool,
    /// Adds to the data set that is there.
    pub append: bool,
    /// Where and how to write.
    pub output: WriterOptions,
    /// Threads that parse. All cores, unless set. The output is the same for any number.
    pub threads: Option<usize>,
    /// Opens URLs among the inputs. Unless set, [`Store::open`] does, with its defaults.
    pub opener: Opener,
}

impl Conversion {
    /// A conversion that keeps every key, and infers all else.
    pub fn new(inputs: Vec<PathBuf>, output: WriterOptions) -> Self {
        Self {
            inputs,
            read: ReadOptions::default(),
            select: None,
            rename: Vec::new(),
            columns: Vec::new(),
            tokenizing: None,
            rejects: None,
            part: None,
            resume: false,
            append: false,
            output,
            threads: None,
            opener: Arc::new(|url| Store::open(url, &Default::default())),
        }
    }
}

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

/// How text becomes tokens. The defaults are llm-foundry's.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tokenizing {
    /// A `tokenizer.json`, its folder, its URL, or the name of a model on the Hugging Face Hub.
    pub tokenizer: String,
    /// The column with the text. The column `tokens` takes its place.
    pub text_column: String,
    /// Joins all documents, and cuts samples of this many tokens, which have no other column.
    pub concat_tokens: Option<usize>,
    /// Its tokens go before each document's.
    pub bos_text: String,
    /// Its tokens go after each document's.
    pub eos_text: String,
    /// Whether what is left of a document starts the next sample. Otherwise it is dropped.
    pub wrap: bool,
    /// The type that ids are stored as.
    pub dtype: DType,
}

impl Tokenizing {
    /// Each document in the column `text` becomes one sample.
    pub fn new(tokenizer: impl Into<String>) -> Self {
        Self {
            tokenizer: tokenizer.into(),
            text_column: "text".into(),
            concat_tokens: None,
            bos_text: String::new(),
            eos_text: String::new(),
            wrap: true,
            dtype: DType::I32,
        }
    }
}
