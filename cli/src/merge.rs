use std::io::{self, Write};

use mds_format::INDEX_NAME;
use mds_store::Cancel;
use mds_writer::merge;

use crate::storage::{Opener, Storage};
use crate::terminal::{count, plain};

/// Join the data sets below a folder into one.
///
/// Writes DIR/index.json, which lists the shards of every data set at any depth below DIR, in the
/// order of their paths. Shards in DIR itself that its index lists are kept. No shard is read or moved.
/// Hidden folders and derived columns are left out, and held-out samples beside others are refused.
#[derive(clap::Args)]
pub struct Args {
    /// A folder or URL.
    #[arg(value_name = "DIR")]
    root: String,

    /// The folders below DIR to join, in this order, in place of all.
    #[arg(value_name = "PART")]
    parts: Vec<String>,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let written = self.storage.open(opener, &self.root, true)?;
        let cancel = Cancel::never();
        let root = self.storage.open(opener, &self.root, false)?;
        let names = written.list(&cancel)?;
        let named = |folder: &String| {
            let folder = folder.trim_end_matches('/').to_owned();
            merge::MergeInput {
                store: root.clone(),
                name: format!("{folder}/{INDEX_NAME}"),
                folder,
            }
        };
        let parts = match &self.parts[..] {
            [] => merge::find_parts(&root, &names)?,
            folders => folders.iter().map(named).collect(),
        };
        anyhow::ensure!(
            !parts.is_empty(),
            "no folder below {} has an index.json",
            written.location()
        );
        let index = merge::keep_own_shards(merge::join(&parts, &cancel)?, &root, &names, &cancel)?;
        merge::check_may_replace(&index, &root, &cancel)?;
        merge::publish_about(&merge::join_abouts(&parts, &index, &cancel)?, &written, &cancel)?;
        merge::publish(&index, &written, &cancel)?;
        Ok(writeln!(
            io::stdout(),
            "merged {}: {} in {} at {}",
            count(parts.len() as u64, "data set"),
            count(index.samples(), "sample"),
            count(index.shards.len() as u64, "shard"),
            plain(written.location())
        )?)
    }
}
