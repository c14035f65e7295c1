//! What to convert and how, and what came of it.

use std::path::PathBuf;
use std::sync::Arc;

use mds_format::{DType, Index, Schema};
use mds_sources::{Opener, ReadOptions};
use mds_store::Store;
use mds_transform::TrainOn;
use serde::{Deserialize, Serialize};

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
    /// Keys whose values name files, one or a list, below [`ReadOptions::root`]. The files are stored.
    pub load: Vec<String>,
    /// Turns one column's text into tokens. This needs the feature `tokenize`.
    pub tokenizing: Option<Tokenizing>,
    /// What that column holds: text unless set.
    pub documents: Documents,
    /// The classes of media in folders, in the order of their labels. No others are allowed.
    pub classes: Option<Vec<String>>,
    /// Refuses a record that doesn't fit the first ones' columns, where those would be widened.
    pub strict: bool,
    /// Which records are kept, and in what order.
    pub preparing: Preparing,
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
            load: Vec::new(),
            tokenizing: None,
            documents: Documents::Text,
            classes: None,
            strict: false,
            preparing: Preparing::default(),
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

/// What is done to a corpus on its way, in this order. By default, nothing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Preparing {
    /// A Jinja expression of the input's keys. Only records for which it is true are kept.
    pub filter: Option<String>,
    /// Of the records with one value under this key, only the first is kept.
    pub dedupe: Option<String>,
    /// Several data sets to deal the records to, in place of [`Conversion::output`].
    pub splits: Vec<OutputSplit>,
    /// The key whose hash deals them. Without one, that of the whole record.
    pub split_by: Option<String>,
    /// The seed with which all samples are shuffled.
    pub shuffle: Option<u64>,
    /// The most samples. Each split gets its share.
    pub limit: Option<u64>,
    /// The folder for what shuffling and deduplicating can't keep in memory. Unless set, `TMPDIR`.
    pub scratch: Option<PathBuf>,
}

/// One of the data sets that a corpus is split into.
#[derive(Debug, Clone)]
pub struct OutputSplit {
    /// Its part of the records, relative to the others'.
    pub share: f64,
    /// Where and how it is written.
    pub output: WriterOptions,
}

/// Records that gave no sample, though nothing is wrong with them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dropped {
    /// Those for which the filter is false.
    pub filtered: u64,
    /// Those whose key had come before.
    pub duplicates: u64,
    /// Documents that are null or have no tokens, and conversations with nothing to learn.
    pub empty: u64,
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
    /// Records that were left out on purpose.
    pub dropped: Dropped,
    /// With splits, the fields above are of the first, and these are the reports of the others.
    pub other_splits: Vec<Report>,
}

/// Hears how a conversion is going.
pub trait Observer {
    /// The columns are settled, and writing is about to start.
    fn schema(&mut self, _schema: &Schema) {}

    /// More of the input has been written.
    fn progress(&mut self, _progress: Progress) {}
}

impl Observer for () {}

/// How far a conversion has come.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Samples written.
    pub samples: u64,
    /// Records rejected.
    pub rejected: u64,
    /// Bytes read from the input files, before decompression.
    pub bytes_read: u64,
    /// The input files' size, unless one of them doesn't tell it.
    pub bytes_total: Option<u64>,
}
