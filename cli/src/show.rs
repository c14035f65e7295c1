use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;
use clap::builder::Resettable;
use mds_reader::internal::{self, html};
use mds_reader::show::ShowOptions;

use crate::job::{JobFlags, Opened, Opening, RunFlags, functions_in, parse_count};
use crate::storage::{Opener, Storage, load_tokenizer};

/// Write one HTML page of a data set's samples, or of what a job's step held.
///
/// Tokens appear as text, chats as turns, and images as stored and as the model gets them. The page
/// has all that it shows, and runs no script. Describe a job that packs or transforms with --config.
/// For Python functions, use `batches.show()`.
#[derive(clap::Args)]
#[command(mut_arg("batch_size", |own| own.required_unless_present(Resettable::Reset)))]
#[command(group = clap::ArgGroup::new("of_step").multiple(true).requires("step").args([
    "rank", "epoch", "state", "whole_epochs", "count", "nodes", "ranks", "batch_size", "epoch_size",
    "shuffle", "shuffle_algo", "shuffle_block_size", "num_canonical_nodes", "batching_method",
    "replication",
]))]
pub struct Args {
    /// The page to write. It may replace an earlier one.
    #[arg(long, value_name = "FILE")]
    html: PathBuf,

    /// Show this global batch, counted from 0. Packed rows are made again, which reads shards.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    step: Option<u64>,

    /// Show only this rank's batch, with replicas counted once. [default: from the first on]
    #[arg(long, value_name = "N")]
    rank: Option<u64>,

    /// The most samples to show. Without --step they are spread over each stream, unless it is
    /// compressed or otherwise comes in whole shards.
    #[arg(long, default_value_t = ShowOptions::default().samples, value_name = "N")]
    samples: usize,

    /// Show the samples with these ids, with commas between them.
    #[arg(long, value_delimiter = ',', value_name = "IDS", conflicts_with_all = ["step", "samples"])]
    ids: Option<Vec<u64>>,

    /// Turns ids into text: a tokenizer.json, or a model on the Hugging Face Hub.
    /// [default: the job's, or the one that the data records]
    #[arg(long, value_name = "NAME_OR_PATH")]
    tokenizer: Option<String>,

    /// A folder that keeps the shards that are fetched. [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,

    #[command(flatten)]
    job: JobFlags,

    #[command(flatten)]
    run: RunFlags,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let mut described = self.job.read_with_batch_size(self.step.is_none().then_some(1))?;
        self.storage.check_job(&described.file.streams)?;
        self.run.apply(&mut described.file)?;
        if let Some(name) = functions_in(&described.file).first() {
            bail!("the job names the Python function {name:?}: use `batches.show()` in Python");
        }
        // Before the work, so that a wrong path is refused at once.
        let mut file = html::create(&self.html)?;
        let mut show = ShowOptions::default().samples(self.samples).title(described.name.clone());
        show.rank = self.rank;
        if self.run.state.is_none() {
            show.remark = "Without --state, this is the step of a run that was never changed at a \
                           resume, steered or made to skip."
                .into();
        }
        if let Some(name) = &self.tokenizer {
            show.tokenizer = Some(load_tokenizer(name, opener)?.1);
        }
        let opening = Opening { storage: &self.storage, opener, cache: self.cache.as_deref() };
        let opened = opening.open(&described)?;
        let Opened { dataset, options, world, .. } = &opened;
        let job = internal::Job::new(dataset.mix().clone(), described.order.clone(), *world)?;
        let page = match self.step {
            Some(step) => {
                let run = self.run.reached(&job)?.into();
                dataset.show_step(&job, &run, (self.run.epoch, step), options, &show)?
            }
            None => dataset.show_samples(&job, self.ids, options, &show)?,
        };
        file.write_all(page.as_bytes())?;
        file.publish()?;
        Ok(())
    }
}
