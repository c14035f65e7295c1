use std::io::{self, BufWriter, Write};

use mds_format::json;

use crate::storage::{Opener, Storage};

/// Print a data set's samples as JSON Lines, in stored order.
///
/// Arrays become nested lists. Binary values (bytes, images, pickles) become Base64 text.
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
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let mut line = Vec::new();
        for sample in scan.samples() {
            let sample = sample?;
            line.clear();
            json::render_sample(sample.schema(), sample.as_mds()?, &mut line)
                .map_err(|cause| sample.blame(cause))?;
            line.push(b'\n');
            out.write_all(&line)?;
        }
        Ok(out.flush()?)
    }
}
