//! The flags that have a command read a corpus where it lies, in place of an MDS data set.

use anyhow::Context;
use mds_reader::StreamEntry;
use mds_reader::in_place::InputFormat;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading in place")]
pub struct CorpusFlags {
    /// DIR holds files in this format of `mds convert`, such as parquet. It may be a pattern too.
    #[arg(long, value_name = "NAME")]
    pub format: Option<InputFormat>,

    /// The split to read, of a folder that has several such as train and test.
    #[arg(long, value_name = "NAME", requires = "format")]
    input_split: Option<String>,

    /// Other flags of `mds convert`, as Python's `format_options` in JSON: '{"column": {"id": "str"}}'.
    #[arg(long, value_name = "JSON", requires = "format")]
    format_options: Option<String>,

    /// The file that `mds index` has saved, unless it is beside the data.
    #[arg(long, value_name = "FILE", requires = "format")]
    index: Option<String>,
}

impl CorpusFlags {
    pub fn stream_at(&self, location: &str) -> anyhow::Result<StreamEntry> {
        let mut stream = StreamEntry::at(location);
        stream.format = self.format.filter(|&format| format != InputFormat::Mds);
        stream.split = self.input_split.clone();
        stream.index = self.index.clone();
        if let Some(json) = &self.format_options {
            stream.format_options = serde_json::from_str(json).context("--format-options")?;
        }
        Ok(stream)
    }
}
