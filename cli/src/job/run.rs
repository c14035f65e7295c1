//! The flags that say which run of a job has the steps that are looked up.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use mds_reader::internal::{self, Start};
use mds_reader::order::Checkpoint;
use mds_reader::{JobFile, StreamEntry};

#[derive(clap::Args)]
#[command(next_help_heading = "Run")]
pub struct RunFlags {
    /// The epoch from whose beginning steps count.
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub epoch: u64,

    /// The run's latest state as JSON, a list of all ranks', or StreamingTrainer's trainer_state.json.
    /// Without it, the run is taken to have had the job's settings from its start.
    #[arg(long, value_name = "FILE")]
    pub state: Option<PathBuf>,

    /// The job packs or filters whole epochs, without `steps`. A state tells that by itself.
    #[arg(long)]
    whole_epochs: bool,

    /// The job's `count`, if it sets that. A state tells it by itself.
    #[arg(long, value_name = "BOOL")]
    count: Option<bool>,
}

impl RunFlags {
    /// Settles the job's `steps` and `count`.
    pub fn apply(&self, file: &mut JobFile) -> anyhow::Result<()> {
        let count = self.count.or(self.whole_epochs.then_some(true));
        let drops = |stream: &StreamEntry| stream.filter.is_some() || stream.exclude.is_some();
        // Whether a bucket's rows vary depends on the data, so the pipeline decides.
        let has_lanes = file.pack.is_some()
            || file.filter.is_some()
            || file.bucket.is_some()
            || file.streams.iter().any(drops);
        ensure!(has_lanes || count.is_none(), "--whole-epochs and --count need --pack or --where");
        file.count = count.or(file.count);
        // A run's steps are the same, however many it has.
        let assumed = (has_lanes && self.state.is_none()).then_some(u64::MAX);
        file.steps = file.steps.or(assumed).filter(|_| !self.whole_epochs);
        Ok(())
    }

    /// How far the run has come.
    pub fn reached(&self, job: &internal::Job) -> anyhow::Result<Start> {
        let read =
            |path: &PathBuf| read_state(path, job).with_context(|| path.display().to_string());
        Ok(self.state.as_ref().map(read).transpose()?.unwrap_or_default())
    }
}

fn read_state(path: &Path, job: &internal::Job) -> anyhow::Result<Start> {
    ensure!(
        !path.is_dir(),
        "this is a folder. Name its trainer_state.json, or for torch.distributed.checkpoint, save \
         `mds_streaming.load_dcp_state(FOLDER)` as JSON"
    );
    let text = std::fs::read_to_string(path)?;
    let checkpoint = parse_state(text.trim_start_matches('\u{feff}').trim_start())?;
    Ok(job.resume_point(&checkpoint)?)
}

fn parse_state(text: &str) -> anyhow::Result<Checkpoint> {
    const NOT_A_STATE: &str = "this is not a data set's state";
    if text.starts_with('[') {
        return Ok(Checkpoint::merge(&serde_json::from_str::<Vec<_>>(text)?)?);
    }
    // Trainer's own figures may be NaN, so only the state in its file is parsed.
    match text.split_once("\"mds_streaming\":") {
        Some((_, state)) => {
            let first = serde_json::Deserializer::from_str(state).into_iter().next();
            first.context(NOT_A_STATE)?.context(NOT_A_STATE)
        }
        None => serde_json::from_str(text).context(NOT_A_STATE),
    }
}
