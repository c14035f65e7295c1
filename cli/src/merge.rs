use std::io::{self, Write};

use mds_store::Cancel;
use mds_writer::merge;

use crate::storage::{Opener, Storage};
use crate::terminal::{count, plain};

/// Join the data sets below a folder into one.
///
/// Writes DIR/index.json, which lists the shards of every data set at any depth below DIR, in the
/// order of their paths. Shards in DIR itself that its index lists are kept. No shard is read or moved.
#[derive(clap::Args)]
pub struct Args {
    /// A folder or URL.
    #[arg(value_name = "DIR")]
    root: String,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let written = self.storage.open(opener, &self.root, true)?;
        let cancel = Cancel::never();
        let root = self.storage.open(opener, &self.root, false)?;
        let names = written.list(&cancel)?;
        let parts = merge::find_parts(&root, &names);
        anyhow::ensure!(
            !parts.is_empty(),
            "no folder below {} has an index.json",
            written.location()
        );
        let index = merge::keep_own_shards(merge::join(&parts, &cancel)?, &root, &names, &cancel)?;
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
