//! The samples of a list, in turn.

use mds_store::Cancel;

use super::reader::Reader;
use super::reading::Reading;
use super::seeded::Seeded;
use crate::Result;
use crate::dataset::Dataset;
use crate::order::{Due, EpochStart, Job, ListTrack, Worker};

pub(crate) struct ListSamples {
    reader: Box<Reader<ListTrack>>,
    seed_of_run: u64,
    /// What seeds follow from, besides places. Unless set, the epoch.
    pub round: u64,
}

impl ListSamples {
    /// Starts fetching for places in the epoch of `start`.
    pub fn start(
        (dataset, job, start): (&Dataset, &Job, &EpochStart),
        list: impl Iterator<Item = Due> + Clone + Send + 'static,
        columns: Option<&[String]>,
        cancel: Cancel,
    ) -> Result<Self> {
        dataset.meter().begin();
        let mut reader =
            Reading { dataset, job, start, worker: Worker::ONLY }.of_list(list, cancel)?;
        reader.serve_batches(columns);
        Ok(Self { reader, seed_of_run: job.seed_of_run(start), round: start.epoch })
    }

    /// Keeps these samples out of `stats`, since no trainer gets them.
    pub fn leave_uncounted(&mut self) {
        self.reader.leave_uncounted();
    }

    /// `None` at the list's end.
    pub fn next(&mut self) -> Result<Option<Seeded>> {
        let Some(sample) = self.reader.next(0)? else {
            return self.reader.finish().map(|()| None);
        };
        Ok(Some(self.reader.seeded(
            sample,
            self.seed_of_run,
            (self.round, self.reader.latest_place),
        )))
    }
}
