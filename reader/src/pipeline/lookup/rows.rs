//! The rows themselves, for looking at: those of a step, and those of one sample.

use mds_transform::{PackedRow, Row};

use super::{Reading, Replay, rows_of_lanes};
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{Due, Job, RankWalks};
use crate::pipeline::batch::Batch;
use crate::pipeline::chunk::Pace;
use crate::pipeline::collate::Collator;
use crate::pipeline::fetch::{SamplesById, Seeded, Stopper};
use crate::pipeline::group::{Group, Members};
use crate::pipeline::lanes::{Content, LaneRow};
use crate::pipeline::options::BatchOptions;
use crate::pipeline::sink::host::HostSink;
use crate::pipeline::source::Source;
use crate::pipeline::transformer::{Item, Loss, RowOfBatch, Transformer};
use crate::shard::Sample;
use crate::state::{Position, Start};
use crate::{Error, Result};

/// Some ranks' batches in one step.
pub(crate) struct StepBatches {
    pub epoch: u64,
    /// All that the step had, with replicas counted once.
    pub ranks: u64,
    pub batches: Vec<RankBatch>,
}

pub(crate) struct RankBatch {
    pub rank: u64,
    pub rows: Vec<MadeRow>,
    /// What became of each sample that was due, but isn't among the rows.
    pub skipped: Vec<String>,
    /// Or the message with which the run stops here.
    pub collated: Result<Batch, String>,
    /// As they were at this step.
    pub options: BatchOptions,
}

pub(crate) enum MadeRow {
    Sample { id: u64, row: Box<Row<'static>>, is_padding: bool },
    Packed(PackedRow),
    Failed { id: u64, message: String },
}

impl MadeRow {
    pub fn ids(&self) -> Vec<u64> {
        match self {
            Self::Sample { id, .. } | Self::Failed { id, .. } => vec![*id],
            Self::Packed(row) => row.ids().collect(),
        }
    }
}

/// One rank's rows after their numbers, and the samples that gave none.
#[derive(Default)]
struct Uncollated {
    rows: Vec<(u64, LaneRow)>,
    failed: Vec<(u64, String)>,
    skipped: Vec<String>,
}

impl Replay {
    /// The next step's batch of one rank, or else of the first ranks until they have `enough` samples.
    pub(crate) fn next_batches(
        &mut self,
        rank: Option<u64>,
        enough: usize,
        samples: &mut SamplesById<'_>,
    ) -> Result<StepBatches> {
        self.advance(|replay, reading| {
            let wanted = (rank, enough);
            match reading {
                Reading::Plain(walks, first) => {
                    let (source, step) = replay.source_of_plain(walks, *first);
                    let by_rank = walks.at(step, &source.cancel)?;
                    let source = Source { job: walks.job.clone(), ..source };
                    replay.collate_ranks(walks.start.epoch, by_rank, wanted, |dues| {
                        Ok((source.clone(), plain_rows(&source, walks, dues, samples)?))
                    })
                }
                Reading::Lanes(ranks, world) => {
                    let (epoch, by_rank) = rows_of_lanes(ranks, *world, replay.step)?;
                    replay.collate_ranks(epoch, by_rank, wanted, |rows| {
                        let first = rows.first().map_or(0, |(number, _)| *number);
                        Ok((
                            replay.source_at_row(&replay.source, epoch, first),
                            Uncollated { rows, ..Default::default() },
                        ))
                    })
                }
                Reading::Counted(steps) => {
                    let (epoch, by_rank) = steps.next()?;
                    replay.collate_ranks(epoch, by_rank, wanted, |planned| {
                        let first = planned.first().map_or(0, |own| own.number);
                        let source = replay.source_at_row(steps.source(), epoch, first);
                        samples.expect(planned.iter().flat_map(|own| own.ids(&source)))?;
                        let made =
                            planned.iter().map(|it| Ok((it.number, it.make(&source, samples)?)));
                        let rows = LaneRow::ungrouped(made.collect::<Result<_>>()?);
                        Ok((source, Uncollated { rows, ..Default::default() }))
                    })
                }
            }
        })
    }

    fn source_at_row(&self, source: &Source, epoch: u64, row: u64) -> Source {
        let mut start = self.reached.clone();
        start.order.epoch = epoch;
        start.lanes.as_ref().map_or_else(|| source.clone(), |it| source.at_row(&start, it, row))
    }

    fn collate_ranks<T>(
        &self,
        epoch: u64,
        by_rank: Vec<T>,
        (only, mut enough): (Option<u64>, usize),
        mut make: impl FnMut(T) -> Result<(Source, Uncollated)>,
    ) -> Result<StepBatches> {
        let ranks = by_rank.len() as u64;
        if let Some(rank) = only.filter(|&rank| rank >= ranks) {
            return Err(invalid!("there is no rank {rank}: step {} had {ranks}", self.step));
        }
        let mut batches = Vec::new();
        for (rank, own) in (0..).zip(by_rank).filter(|own| only.is_none_or(|only| only == own.0)) {
            let (source, rows) = make(own)?;
            let batch = batches.push_mut(collate(source, &self.reached, rank, rows)?);
            enough = enough.saturating_sub(batch.rows.iter().flat_map(MadeRow::ids).count());
            if enough == 0 {
                break;
            }
        }
        Ok(StepBatches { epoch, ranks, batches })
    }
}

fn plain_rows(
    source: &Source,
    RankWalks { job, start, .. }: &RankWalks,
    dues: Vec<Due>,
    samples: &mut SamplesById<'_>,
) -> Result<Uncollated> {
    if !source.options.is_one_to_one() {
        return Err(invalid!(
            "this step had a row for each sample: pass the arguments that it had"
        ));
    }
    let id_of = |due: &Due| source.dataset().inventory().id_of(due.sample);
    samples.expect(dues.iter().map(id_of))?;
    let Uncollated { mut rows, mut failed, mut skipped } = Uncollated::default();
    for due in &dues {
        let sample = samples.get(id_of(due))?;
        let seeded = Seeded::new(sample, job.seed_of_run(start), start.epoch, due.place);
        match source.transformer.row_or_stand_in(&seeded, None) {
            Ok(RowOfBatch { loss: Some(loss), .. }) if job.settings().leaves_out_bad() => {
                skipped.push(format!(
                    "Sample {} is left out, since {}",
                    id_of(due),
                    cause_of(&loss)
                ));
            }
            Ok(RowOfBatch { id, row, loss }) => {
                skipped.extend(loss.iter().map(|loss| {
                    format!("Sample {id} stands in for {}, since {}", id_of(due), cause_of(loss))
                }));
                let (row, is_padding) =
                    (row.into_owned().into(), seeded.is_padding || loss.is_some());
                rows.push((0, LaneRow::new(Content::Sample { id, row, is_padding }, 0, 0)));
            }
            Err(fault) => failed.push((id_of(due), message_of_one_sample(fault)?)),
        }
    }
    Ok(Uncollated { rows, failed, skipped })
}

fn cause_of(loss: &Loss) -> String {
    match loss {
        Loss::Where => "`where` drops it".into(),
        Loss::Excluded => "it is excluded".into(),
        Loss::Transform => "a transform makes no row of it".into(),
        Loss::Bad(fault) => format!("it is skipped: {fault}"),
    }
}

/// Any other fault, such as a failed download, stays an error.
fn message_of_one_sample(fault: Error) -> Result<String> {
    match fault {
        Error::BadSample { cause, .. } if cause.is_of_one_row() => Ok(cause.to_string()),
        other => Err(other),
    }
}

fn collate(
    source: Source,
    reached: &Start,
    rank: u64,
    Uncollated { mut rows, failed, skipped }: Uncollated,
) -> Result<RankBatch> {
    let Source { transformer, options, job, threads, .. } = source;
    let sink = HostSink::of(&options);
    let collator =
        Collator { options, transformer, sink, threads, is_counted: false, pace: Pace::default() };
    let prepared = collator.prepare(&mut rows, job.seed_of_run(reached));
    let mut made = Vec::from_iter(rows.iter().filter_map(|(_, row)| match row.content.clone() {
        Content::Sample { id, row, is_padding } => Some(MadeRow::Sample { id, row, is_padding }),
        Content::Packed(row) => Some(MadeRow::Packed(row)),
        Content::Group(_) | Content::Dropped => None,
    }));
    let fits = |row: &MadeRow| match (row, &collator.options.pack) {
        (MadeRow::Packed(row), Some(pack)) => row.room_taken(pack.shape()) <= pack.length,
        _ => true,
    };
    if !made.iter().all(fits) {
        return Err(invalid!("this step's rows were longer: pass the `Pack` that it had"));
    }
    let group = Group { members: Members::Rows(rows), position: Position::new(&job, reached, 0) };
    let collated = match failed.first() {
        Some((id, message)) => Err(format!("sample {id}: {message}")),
        None => prepared.and_then(|()| collator.collate(group)).map_err(|it| it.to_string()),
    };
    made.splice(0..0, failed.into_iter().map(|(id, message)| MadeRow::Failed { id, message }));
    Ok(RankBatch { rank, rows: made, skipped, collated, options: collator.options })
}

/// Runs a job's transforms on single samples. Their draws follow from the sample's id.
pub(crate) struct SampleTransformer {
    transformer: Transformer,
    seed_of_run: u64,
}

impl SampleTransformer {
    /// `None` if nothing is done to samples before they are joined.
    pub fn new(dataset: &Dataset, job: &Job, options: &BatchOptions) -> Result<Option<Self>> {
        let (columns, filter) = (options.columns.clone(), options.filter.clone());
        let transforms = options.transforms.clone();
        let stream_transforms = options.stream_transforms.clone();
        let options =
            BatchOptions { columns, filter, transforms, stream_transforms, ..Default::default() };
        let start = Start::default();
        let Source { transformer, .. } =
            Source::new((dataset, job, &start), &options, Stopper::default())?;
        if transformer.has_no_transforms() && transformer.is_light() {
            return Ok(None);
        }
        let seed_of_run = job.seed_of_run(&start);
        Ok(Some(Self { transformer: transformer.without_stand_ins(), seed_of_run }))
    }

    /// A sample's rows, or why it has none.
    pub fn rows_of(&self, sample: Sample) -> Result<Result<Vec<Row<'static>>, String>> {
        let id = sample.id();
        let outcome =
            match self.transformer.outcome(&Seeded::new(sample, self.seed_of_run, 0, id), None) {
                Ok(outcome) => outcome,
                Err(fault) => return message_of_one_sample(fault).map(Err),
            };
        let rows = outcome.rows.into_iter().filter_map(|item| match item {
            Item::Row { row, .. } => Some(*row),
            Item::Document(_) => None,
        });
        Ok(outcome.loss.map_or_else(|| Ok(rows.collect()), |loss| Err(cause_of(&loss))))
    }
}
