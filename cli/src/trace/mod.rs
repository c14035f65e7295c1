mod packing;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use mds_format::json;
use mds_reader::Dataset;
use mds_reader::internal;
use mds_reader::order::GlobalBatch;

use self::packing::Packing;
use crate::job::{Job, JobFlags, Opened, Opening, RunFlags, functions_in, parse_count};
use crate::storage::{Opener, Storage};

/// Print the samples of a job's step, or the steps in which a sample came, as JSON Lines.
///
/// On a terminal, bytes and images are only described. `mds show` draws them.
#[derive(clap::Args)]
pub struct Args {
    /// A global batch such as 41230, or several such as 100..110, which ends before 110. They count
    /// from 0, from the beginning of --epoch and on through later epochs.
    #[arg(long, value_name = "N", value_parser = parse_steps, required_unless_present = "sample")]
    step: Option<Range<u64>>,

    /// Print only this sample's steps: within --step, or else within --epochs.
    #[arg(long, value_name = "ID")]
    sample: Option<u64>,

    /// How many epochs --sample is looked for in.
    #[arg(long, default_value_t = 1, value_name = "N", conflicts_with = "step")]
    epochs: u64,

    /// Leave the samples' values out. Unless the job packs, no shard is then read.
    #[arg(long)]
    ids: bool,

    /// A folder that keeps the shards that are fetched. [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,

    #[command(flatten)]
    job: JobFlags,

    #[command(flatten)]
    run: RunFlags,

    #[command(flatten)]
    packing: Packing,

    #[command(flatten)]
    storage: Storage,
}

/// A sample in a step.
struct Found {
    step: u64,
    epoch: u64,
    rank: u64,
    id: u64,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let mut described = self.job.read()?;
        self.storage.check_job(&described.file.streams)?;
        self.packing.apply(&mut described.file)?;
        self.run.apply(&mut described.file)?;
        if let Some(name) = functions_in(&described.file).first() {
            bail!(
                "the job names the Python function {name:?}, which may change what a step holds: use `samples_at` in Python"
            );
        }
        let opening = Opening { storage: &self.storage, opener, cache: self.cache.as_deref() };
        let opened = opening.open(&described)?;
        let Opened { dataset, options, world, .. } = &opened;
        let job = internal::Job::new(dataset.mix().clone(), described.order.clone(), *world)?;
        let run = self.run.reached(&job)?;
        let mut out = BufWriter::new(io::stdout().lock());
        let look_up = |step| {
            let steps = dataset.look_up(&job, &run.clone().into(), self.run.epoch, step, options);
            steps.map_err(|cause| match run.check_plain() {
                Ok(()) => anyhow::Error::from(cause),
                Err(_) => anyhow::Error::from(cause).context(
                    "the job file and the flags must say all that the job does. For Python functions, use `samples_at` in Python",
                ),
            })
        };
        let mut print = |found: Found| self.print(&found, &described, dataset, &mut out);
        if let (None, Some(id)) = (&self.step, self.sample) {
            for came in
                look_up(0)?.appearances_of(id, self.run.epoch.saturating_add(self.epochs))?
            {
                print(Found { step: came.step, epoch: came.epoch, rank: came.rank, id })?;
            }
        }
        if let Some(steps) = self.step.clone() {
            self.sample.map(|id| dataset.original_id(id)).transpose()?;
            for (step, batch) in steps.clone().zip(look_up(steps.start)?) {
                let GlobalBatch { epoch, ids_by_rank, .. } = batch?;
                for (rank, ids) in (0..).zip(ids_by_rank) {
                    let mut wanted =
                        ids.into_iter().filter(|&id| self.sample.is_none_or(|sought| sought == id));
                    wanted.try_for_each(|id| print(Found { step, epoch, rank, id }))?;
                }
            }
        }
        Ok(out.flush()?)
    }

    fn print(
        &self,
        found: &Found,
        job: &Job,
        dataset: &Dataset,
        out: &mut impl Write,
    ) -> anyhow::Result<()> {
        let Found { step, epoch, rank, id } = *found;
        let mut line = Vec::new();
        write!(line, r#"{{"step":{step},"epoch":{epoch},"rank":{rank},"id":{id},"stream":"#)?;
        json::write_readable_str(&job.stream_name(dataset.stream_of(id)), &mut line);
        write!(line, r#","id_in_stream":{}"#, dataset.id_in_stream(id)?.1)?;
        if !self.ids {
            let sample = dataset.get(id)?;
            line.extend(br#","sample":"#);
            let is_read = io::stdout().is_terminal();
            let render = if is_read { json::render_sample_briefly } else { json::render_sample };
            render(sample.schema(), sample.as_mds()?, &mut line)
                .map_err(|cause| sample.blame(cause))?;
        }
        line.extend(b"}\n");
        Ok(out.write_all(&line)?)
    }
}

fn parse_steps(text: &str) -> anyhow::Result<Range<u64>> {
    let steps = match text.split_once("..") {
        Some((first, end)) => parse_count(first)?..parse_count(end)?,
        None => parse_count(text).map(|step| step..step.saturating_add(1))?,
    };
    ensure!(!steps.is_empty(), "that has no step");
    Ok(steps)
}
