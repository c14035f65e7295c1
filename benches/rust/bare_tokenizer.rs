//! Tokenises a data set's only column from memory, with no reading or packing, until its output is
//! closed. Each line that it prints is the count of some more tokens.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mds_reader::order::{OrderSettings, World};
use mds_reader::transform::{Tokenize, Tokenizer};
use mds_reader::{Dataset, DatasetOptions, Loader, Stream};

/// So many that printing costs next to nothing.
const TOKENS_IN_A_LINE: usize = 100_000;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, path, threads] = &arguments[..] else {
        anyhow::bail!("usage: bare-tokenizer DIR TOKENIZER.JSON THREADS");
    };
    let threads: usize = threads.parse()?;
    let tokenizer = Tokenizer::from_json(&std::fs::read_to_string(path)?, path)?;
    let tokenize = Tokenize::new(tokenizer, "", "")?;
    let texts = texts_of(folder)?;
    let taken = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                loop {
                    let mut tokens = 0;
                    while tokens < TOKENS_IN_A_LINE {
                        let text = &texts[taken.fetch_add(1, Relaxed) % texts.len()];
                        tokens += tokenize.ids(text).expect("the text is refused").len();
                    }
                    if writeln!(std::io::stdout(), "{tokens}").is_err() {
                        return;
                    }
                }
            });
        }
    });
    Ok(())
}

fn texts_of(folder: &str) -> anyhow::Result<Vec<String>> {
    let dataset = Dataset::open(vec![Stream::local(folder)], DatasetOptions::default())?;
    let mut settings = OrderSettings::default();
    settings.batch_size = 32;
    let mut loader = Loader::new(dataset, settings, World::ALONE)?;
    let mut texts = Vec::new();
    for sample in loader.next_epoch()? {
        let sample = sample?;
        for field in sample.fields()? {
            texts.push(String::from_utf8(field.to_vec())?);
        }
    }
    Ok(texts)
}
