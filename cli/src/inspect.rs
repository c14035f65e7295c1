use std::collections::HashMap;
use std::io::{self, Write};

use indicatif::{HumanBytes, HumanCount};
use mds_format::json::render_value_briefly;
use mds_format::{AboutTokens, ShardEntry, ShardPart};
use mds_reader::Scan;
use mds_reader::show::Lengths;
use serde_json::json;

use crate::corpus::CorpusFlags;
use crate::storage::{Opener, Storage};
use crate::terminal::{columns_json, count, plain, print_json, write_columns, write_named};

const SHOWN_CLASSES: usize = 10;
const SHOWN_CHARACTERS: usize = 72;

/// Show a data set's size, columns and settings, the lengths of its values, and one sample.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    /// Measure the values of so many samples, from the first on. With 0, no shard is read.
    #[arg(long, default_value_t = 100, value_name = "N")]
    samples: u64,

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
        let first = FirstSamples::read(&scan, self.samples).unwrap_or_else(|cause| {
            log::warn!("the values can't be measured: {cause}");
            FirstSamples::default()
        });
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
                (
                    "lengths",
                    json!((first.count > 0).then(|| Vec::from_iter(first.lengths.spreads()))),
                ),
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
        for ((settings, hashes), (number, shards)) in &groups {
            if groups.len() > 1 {
                writeln!(
                    out,
                    "\n{}, the first being {}:",
                    count(*shards, "shard"),
                    plain(&index.shards[*number].raw_data.basename)
                )?;
            }
            if let Some(format) = in_place {
                writeln!(out, "format       {format}, read in place\ncolumns")?;
                write_columns(&settings.schema, &mut out)?;
                break;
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
        Ok(first.write(&mut out)?)
    }
}

#[derive(Default)]
struct FirstSamples {
    count: u64,
    lengths: Lengths,
    /// The very first one's values, after their names.
    example: Vec<(String, String)>,
}

impl FirstSamples {
    fn read(scan: &Scan, most: u64) -> anyhow::Result<Self> {
        let mut own = Self { count: most.min(scan.index().samples()), ..Self::default() };
        for sample in scan.samples_at(0..own.count) {
            let sample = sample?;
            own.lengths.add_sample(&sample)?;
            if sample.id() > 0 {
                continue;
            }
            for (column, value) in sample.schema().columns().iter().zip(sample.values()?) {
                let mut text = Vec::new();
                render_value_briefly(&value, &mut text)?;
                let mut text = String::from_utf8(text)?;
                if let Some((end, _)) = text.char_indices().nth(SHOWN_CHARACTERS) {
                    text.replace_range(end.., "...");
                }
                own.example.push((column.name().into(), text));
            }
        }
        Ok(own)
    }

    fn write(self, out: &mut impl Write) -> io::Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        writeln!(out, "lengths and values, in the first {}", count(self.count, "sample"))?;
        write_named(self.lengths.spreads().map(|own| (own.column.clone(), own)), out)?;
        writeln!(out, "the first sample")?;
        write_named(self.example, out)
    }
}
