use std::collections::HashMap;
use std::io::{self, Write};

use indicatif::{HumanBytes, HumanCount};
use mds_format::{Part, ShardEntry};

use crate::storage::{Opener, Storage};
use crate::terminal::{count, plain, write_columns};

/// Show a data set's size, columns and settings. Only its index is read.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let scan = self.storage.scan(opener, &self.dataset)?;
        let (index, mut out) = (scan.index(), io::stdout().lock());
        let total = |bytes: fn(Part<'_>) -> u64| {
            HumanBytes(
                index
                    .shards
                    .iter()
                    .flat_map(ShardEntry::parts)
                    .map(bytes)
                    .fold(0, u64::saturating_add),
            )
        };
        writeln!(out, "samples      {}", HumanCount(index.samples()))?;
        writeln!(out, "shards       {}", HumanCount(index.shards.len() as u64))?;
        writeln!(out, "raw size     {}", total(|part| part.raw.bytes))?;
        writeln!(out, "stored size  {}", total(|part| part.stored().bytes))?;

        let mut groups = HashMap::new();
        for (number, entry) in index.shards.iter().enumerate() {
            groups.entry(&entry.settings).or_insert((number, 0)).1 += 1;
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, (first, _))| *first);
        let or_none = |text: Option<String>| {
            plain(text.filter(|text| !text.is_empty()).as_deref().unwrap_or("none"))
        };
        for (settings, (first, shards)) in &groups {
            if groups.len() > 1 {
                writeln!(
                    out,
                    "\n{}, the first being {}:",
                    count(*shards, "shard"),
                    plain(&index.shards[*first].raw_data.basename)
                )?;
            }
            writeln!(out, "format       {}", settings.format.name())?;
            writeln!(
                out,
                "compression  {}",
                or_none(settings.compression.map(|it| it.to_string()))
            )?;
            writeln!(out, "hashes       {}", or_none(Some(settings.hashes.join(", "))))?;
            writeln!(
                out,
                "size limit   {}",
                or_none(settings.size_limit.map(|it| HumanBytes(it).to_string()))
            )?;
            writeln!(out, "columns")?;
            write_columns(&settings.schema, &mut out)?;
        }
        Ok(())
    }
}
