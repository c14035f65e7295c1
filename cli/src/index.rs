use std::io::{self, Write};

use anyhow::Context;
use mds_reader::StreamEntry;
use mds_reader::in_place::{InputFormat, save_index};
use mds_store::{Cancel, Location};
use serde_json::json;

use crate::convert::SchemaFlags;
use crate::storage::{Opener, Storage};
use crate::terminal::{bytes_bar, columns_json, count, plain, print_json, write_columns};

/// Count a corpus once, so that jobs can read it where it lies, and open it with one request.
///
/// Parquet is counted by its footers, and can be read without this too. Other formats are read
/// through. Run it again when files have been changed, added or removed.
#[derive(clap::Args)]
pub struct Args {
    /// A folder, a file, a quoted pattern such as 'data/*.jsonl', or a URL of any of these.
    #[arg(value_name = "DIR")]
    corpus: String,

    /// The files' format in `mds convert`, such as parquet, json or webdataset. [default: by their names]
    #[arg(long, value_name = "NAME")]
    format: Option<InputFormat>,

    /// The file or URL to write, which jobs then name as their `index`. [default: beside the data]
    #[arg(long, value_name = "FILE")]
    out: Option<String>,

    /// Print the result as JSON.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    schema: SchemaFlags,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(mut self, opener: Opener) -> anyhow::Result<()> {
        self.storage = self
            .storage
            .only_for_first(&[&self.corpus, self.out.as_deref().unwrap_or_default()])?;
        let cancel = Cancel::never();
        let mut stream = StreamEntry::at(&self.corpus);
        let by_names = || {
            let store = self.storage.open(opener, &self.corpus, false)?;
            mds_reader::in_place::format_by_names(&store).with_context(|| {
                format!(
                    "no file's name tells the format of {}: pass --format",
                    Location::new(&self.corpus)
                )
            })
        };
        stream.format = Some(self.format.map_or_else(by_names, Ok)?);
        stream.index = self.out;
        let mut source = self.storage.in_place(opener, &stream)?.context("there is no format")?;
        source.options = self.schema.into_options(&source.opener)?;
        let open_for_writing = |folder: &Location| self.storage.open(opener, folder.as_str(), true);
        let bar = bytes_bar(None);
        let progress = |more, all| {
            if all > 0 {
                bar.set_length(all);
            }
            bar.inc(more);
        };
        let saved = save_index(&source, open_for_writing, progress, &cancel);
        bar.finish_and_clear();
        let saved = saved?;
        let index = saved.scan.index();
        let schema = &index.shards.first().context("there are no samples")?.settings.schema;
        if self.json {
            return Ok(print_json(&json!({
                "index": saved.location.to_string(),
                "format": source.format.to_string(),
                "files": saved.files,
                "shards": index.shards.len(),
                "samples": index.samples(),
                "columns": columns_json(schema),
            }))?);
        }
        let mut out = io::stdout().lock();
        write_columns(schema, &mut out)?;
        writeln!(
            out,
            "counted {} in {}, as {}, for format=\"{}\": {}",
            count(index.samples(), "sample"),
            count(saved.files as u64, "file"),
            count(index.shards.len() as u64, "shard"),
            source.format,
            plain(&saved.location)
        )?;
        Ok(())
    }
}
