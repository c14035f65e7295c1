use std::io::{self, BufWriter, IsTerminal};
use std::ops::Range;

use anyhow::ensure;

use crate::corpus::CorpusFlags;
use crate::job::parse_count;
use crate::lines::{View, write_lines};
use crate::storage::{Opener, Storage, load_tokenizer};

/// Print a data set's samples as JSON Lines, in stored order.
///
/// Arrays become nested lists. Binary values (bytes, images, pickles) become Base64 text, but on a
/// terminal they are only described.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    /// Only the samples with these ids, in this order, with commas between them. They count from 0.
    #[arg(long, value_delimiter = ',', value_name = "IDS", conflicts_with = "range")]
    ids: Option<Vec<u64>>,

    /// Only the samples from START to before END, such as 100..110, 1m.. or ..5.
    #[arg(long, value_name = "START..END", value_parser = parse_range)]
    range: Option<Range<u64>>,

    /// Only these columns, with commas between them.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    columns: Option<Vec<String>>,

    /// Print `tokens` and `input_ids` as text, with a tokenizer.json or a model on the Hugging Face Hub.
    #[arg(long, value_name = "NAME_OR_PATH")]
    tokenizer: Option<String>,

    #[command(flatten)]
    corpus: CorpusFlags,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let scan = self.storage.scan_stream(
            opener,
            &self.corpus.stream_at(&self.dataset)?,
            self.columns.as_deref(),
        )?;
        let tokenizer = self
            .tokenizer
            .as_deref()
            .map(|name| load_tokenizer(name, opener).map(|it| it.1))
            .transpose()?;
        let recorded =
            tokenizer.as_ref().map(|_| scan.about()).transpose()?.and_then(|about| about.tokens);
        if let Some((tokenizer, recorded)) = tokenizer.as_ref().zip(recorded)
            && recorded
                .vocabulary
                .is_some_and(|own| own != format!("{:016x}", tokenizer.vocabulary_digest()))
        {
            log::warn!(
                "these tokens were made with another tokenizer, {:?}",
                recorded.tokenizer.unwrap_or_default()
            );
        }
        let samples: Box<dyn Iterator<Item = _>> = match (self.ids, self.range) {
            (Some(ids), _) => Box::new(scan.samples_at(ids.into_iter())),
            (_, Some(range)) => {
                let count = scan.index().samples();
                ensure!(range.start <= count, "there is no sample {} among {count}", range.start);
                Box::new(scan.samples_at(range.start..range.end.min(count)))
            }
            _ => Box::new(scan.samples_at(0..scan.index().samples())),
        };
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        write_lines(
            samples,
            View::new(self.columns, tokenizer),
            !io::stdout().is_terminal(),
            &mut out,
        )
    }
}

fn parse_range(text: &str) -> anyhow::Result<Range<u64>> {
    let Some((start, end)) = text.split_once("..").or(text.split_once(':')) else {
        anyhow::bail!("write it like 100..110")
    };
    let bound = |text: &str, open| if text.is_empty() { Ok(open) } else { parse_count(text) };
    let range = bound(start, 0)?..bound(end, u64::MAX)?;
    ensure!(range.start <= range.end, "it ends before it starts");
    Ok(range)
}
