//! What to convert and how, and what came of it.

use std::path::PathBuf;
use std::sync::Arc;

use mds_format::{DType, Index};
use mds_sources::{Opener, ReadOptions};
use mds_store::Store;
use mds_transform::TrainOn;

use crate::{Part, WriterOptions};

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
    /// What that column holds: text unless set.
    pub documents: Documents,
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
            documents: Documents::Text,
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

/// What the column [`Tokenizing::text_column`] holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Documents {
    /// Text.
    Text,
    /// Lists of messages. Samples get `labels` beside their `tokens`.
    Conversations(Conversations),
    /// Ids that are already made, so that no tokenizer is read.
    Ids {
        /// A column with a label for each id, which becomes `labels`.
        labels_column: Option<String>,
    },
}

/// How conversations become text, and which of it gets labels.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Conversations {
    /// A Jinja template. Without one, the tokenizer's own.
    pub template: Option<String>,
    /// The column with each conversation's tools.
    pub tools_column: Option<String>,
    /// The turns that get labels.
    pub train_on: TrainOn,
}

/// What a conversion has done.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The data set's index.
    pub index: Index,
    /// How many of its shards were there before, and were appended to.
    pub earlier_shards: usize,
    /// How many of the new ones an earlier try had stored.
    pub resumed_shards: usize,
    /// Records that went to the file of rejects.
    pub rejected: u64,
    /// Tokens at the end that were too few for a sample.
    pub tokens_left: u64,
}
