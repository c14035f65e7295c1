use std::collections::HashMap;
use std::io::{self, Write};

use indicatif::{HumanBytes, HumanCount};
use mds_format::{AboutTokens, ShardEntry, ShardPart};
use serde_json::json;

use crate::corpus::CorpusFlags;
use crate::storage::{Opener, Storage};
use crate::terminal::{columns_json, count, plain, print_json, write_columns};

const SHOWN_CLASSES: usize = 10;

/// Show a data set's size, columns and settings. No shard is read.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    /// Print the result as JSON.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    corpus: CorpusFlags,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let scan =
            self.storage.scan_stream(opener, &self.corpus.stream_at(&self.dataset)?, None)?;
        let index = scan.index();
        let about = scan.about()?;
        let tokens = about.tokens_in(index.samples());
        let AboutTokens { tokenizer, length, .. } = about.tokens.unwrap_or_default();
        let mut out = io::stdout().lock();
        let total = |bytes: fn(ShardPart<'_>) -> u64| {
            index.shards.iter().flat_map(ShardEntry::parts).map(bytes).fold(0, u64::saturating_add)
        };
        let raw = total(|part| part.raw.bytes);
        let stored =
            index.shards.iter().map(ShardEntry::fetched_bytes).fold(0, u64::saturating_add);
        let in_place = self
            .corpus
            .format
            .filter(|_| index.shards.iter().any(|entry| entry.raw_data.is_converted()));
        let mut groups = HashMap::new();
        for (number, entry) in index.shards.iter().enumerate() {
            let hashes = Vec::from_iter(entry.raw_data.hashes.iter().map(|(name, _)| &**name));
            groups.entry((&entry.settings, hashes)).or_insert((number, 0)).1 += 1;
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, (first, _))| *first);
        if self.json {
            let layouts = groups.iter().map(|((settings, hashes), (_, shards))| {
                json!({
                    "shards": shards,
                    "format": settings.format.name(),
                    "compression": settings.compression.map(|compression| compression.to_string()),
                    "hashes": hashes,
                    "size_limit": settings.size_limit,
                    "columns": columns_json(&settings.schema),
                })
            });
            let mut result = json!({
                "samples": index.samples(),
                "shards": index.shards.len(),
                "raw_bytes": raw,
                "stored_bytes": stored,
                "layouts": Vec::from_iter(layouts),
            });
            let classes = Some(about.classes).filter(|classes| !classes.is_empty());
            let recorded = [
                ("read_in_place", json!(in_place.map(|format| format.to_string()))),
                ("tokens", json!(tokens)),
                ("tokenizer", json!(tokenizer)),
                ("tokens_per_sample", json!(length)),
                ("classes", json!(classes)),
            ];
            for (name, value) in recorded.into_iter().filter(|(_, value)| !value.is_null()) {
                result[name] = value;
            }
            return Ok(print_json(&result)?);
        }

        writeln!(out, "samples      {}", HumanCount(index.samples()))?;
        writeln!(out, "shards       {}", HumanCount(index.shards.len() as u64))?;
        writeln!(out, "raw size     {}{}", in_place.map_or("", |_| "about "), HumanBytes(raw))?;
        writeln!(out, "stored size  {}", HumanBytes(stored))?;
        if let Some(tokens) = tokens {
            let each = length.map(|length| format!(", {} in each sample", HumanCount(length)));
            writeln!(out, "tokens       {}{}", HumanCount(tokens), each.unwrap_or_default())?;
        }
        if let Some(tokenizer) = tokenizer {
            writeln!(out, "tokenizer    {}", plain(tokenizer))?;
        }
        for (column, names) in &about.classes {
            let first = names[..names.len().min(SHOWN_CLASSES)].join(", ");
            let more = if names.len() > SHOWN_CLASSES { ", ..." } else { "" };
            writeln!(
                out,
                "classes      {} in {}: {}{more}",
                HumanCount(names.len() as u64),
                plain(column),
                plain(first)
            )?;
        }
        let or_none = |text: Option<String>| {
            plain(text.filter(|text| !text.is_empty()).as_deref().unwrap_or("none"))
        };
        for ((settings, hashes), (first, shards)) in &groups {
            if groups.len() > 1 {
                writeln!(
                    out,
                    "\n{}, the first being {}:",
                    count(*shards, "shard"),
                    plain(&index.shards[*first].raw_data.basename)
                )?;
            }
            if let Some(format) = in_place {
                writeln!(out, "format       {format}, read in place\ncolumns")?;
                return Ok(write_columns(&settings.schema, &mut out)?);
            }
            writeln!(out, "format       {}", settings.format.name())?;
            writeln!(
                out,
                "compression  {}",
                or_none(settings.compression.map(|compression| compression.to_string()))
            )?;
            writeln!(out, "hashes       {}", or_none(Some(hashes.join(", "))))?;
            writeln!(
                out,
                "size limit   {}",
                or_none(settings.size_limit.map(|limit| HumanBytes(limit).to_string()))
            )?;
            writeln!(out, "columns")?;
            write_columns(&settings.schema, &mut out)?;
        }
        Ok(())
    }
}
