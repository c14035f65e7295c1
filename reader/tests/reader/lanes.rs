//! Packed and bucketed batches: the same global rows after any stop, on any cluster.

use std::collections::BTreeMap;
use std::path::Path;

use mds_format::{Array, Schema, Value};
use mds_reader::order::{Checkpoint, Mixture, OrderSettings, World};
use mds_reader::transform::{Pack, PackMethod};
use mds_reader::{BatchOptions, Dataset, DatasetOptions, Loader, Padding, Ragged, Stream};
use mds_writer::{Writer, WriterOptions};

const DOCUMENTS: i32 = 203;
const LENGTH: usize = 32;

/// Each token tells its document and its place there. A few documents are longer than a row.
fn document(number: i32) -> Vec<i32> {
    let length = if number % 29 == 0 { 75 } else { number * 7 % 19 + 1 };
    Vec::from_iter((1..=length).map(|place| number * 100 + place))
}

fn open(folder: &Path) -> Dataset {
    let schema = Schema::new([("input_ids", "ndarray:int32")]).unwrap();
    let mut options = WriterOptions::new(folder);
    options.size_limit = Some(1500);
    let mut writer = Writer::create(schema, options).unwrap();
    for tokens in (0..DOCUMENTS).map(document) {
        writer.write(&[("input_ids", Value::Array(Array::from_slice(&tokens)))]).unwrap();
    }
    writer.finish().unwrap();
    Dataset::open(vec![Stream::local(folder)], DatasetOptions::default()).unwrap()
}

#[derive(Debug, Clone, Copy)]
struct Cluster {
    nodes: u64,
    ranks_per_node: u64,
    batch_size: u64,
}

impl Cluster {
    const fn new(nodes: u64, ranks_per_node: u64, batch_size: u64) -> Self {
        Self { nodes, ranks_per_node, batch_size }
    }

    fn ranks(self) -> u64 {
        self.nodes * self.ranks_per_node
    }

    fn loader(self, dataset: &Dataset, rank: u64) -> Loader {
        let mut settings = OrderSettings::default();
        settings.shuffle = true;
        settings.batch_size = self.batch_size;
        let world = World::new(rank, self.ranks(), self.ranks_per_node).unwrap();
        Loader::new(dataset.clone(), settings, world).unwrap()
    }

    /// Each step's rows, sorted and without padding; and all ranks' checkpoints after each.
    fn run(
        self,
        dataset: &Dataset,
        options: &BatchOptions,
        from: Option<&Checkpoint>,
    ) -> Vec<Step> {
        let mut steps = Vec::<Step>::new();
        for rank in 0..self.ranks() {
            let mut loader = self.loader(dataset, rank);
            if let Some(checkpoint) = from {
                loader.resume(checkpoint).unwrap();
                // Also where nothing is left of it.
                loader.set_epoch(checkpoint.epoch as u64);
            }
            for (number, batch) in loader.batches(options).unwrap().enumerate() {
                let batch = batch.unwrap();
                assert!(rank == 0 || number < steps.len(), "ranks end unevenly");
                steps.resize_with(steps.len().max(number + 1), Step::default);
                let array = batch.array("input_ids").unwrap();
                let rows = array.as_slice::<i64>().unwrap().chunks(array.shape()[1]);
                let unpadded =
                    |row: &[i64]| row.iter().copied().filter(|&token| token > 0).collect();
                steps[number].rows.extend(rows.map(unpadded));
                steps[number].rows.sort();
                let json = serde_json::to_string(&batch.checkpoint()).unwrap();
                steps[number].checkpoints.push(serde_json::from_str(&json).unwrap());
            }
        }
        assert!(steps.iter().all(|step| step.checkpoints.len() as u64 == self.ranks()));
        steps
    }
}

#[derive(Default)]
struct Step {
    rows: Vec<Vec<i64>>,
    checkpoints: Vec<Checkpoint>,
}

/// The rows of each so many steps together.
fn accumulated(steps: &[Step], count: usize) -> Vec<Vec<Vec<i64>>> {
    let join = |steps: &[Step]| {
        let mut rows = Vec::from_iter(steps.iter().flat_map(|step| step.rows.clone()));
        rows.sort();
        rows
    };
    steps.chunks_exact(count).map(join).collect()
}

fn packing(method: PackMethod) -> BatchOptions {
    let mut pack = Pack::new(LENGTH);
    pack.method = Some(method);
    let mut options = BatchOptions::default();
    options.pack = Some(pack);
    options.count(false)
}

fn bucketing() -> BatchOptions {
    let mut options = BatchOptions::default();
    options.ragged.insert("input_ids".into(), Ragged::Pad(Padding::default()));
    options.casts.insert("input_ids".into(), mds_format::DType::I64);
    options.bucket = Some(5.into());
    options
}

fn all_kinds() -> [BatchOptions; 3] {
    [packing(PackMethod::Concat), packing(PackMethod::BestFit), bucketing()]
}

fn with_steps(options: &BatchOptions, steps: u64) -> BatchOptions {
    let mut options = options.clone();
    options.steps = Some(steps);
    options
}

const FIRST: Cluster = Cluster::new(2, 2, 3);
const STEPS: u64 = 40;

#[test]
fn a_run_goes_on_with_the_same_global_batches_from_every_step_on_any_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = open(folder.path());
    let others = [
        FIRST,
        Cluster::new(1, 1, 12),
        Cluster::new(3, 1, 4),
        Cluster::new(2, 3, 2),
        Cluster::new(4, 3, 1),
    ];
    for kind in all_kinds() {
        let options = with_steps(&kind, STEPS);
        let unbroken = FIRST.run(&dataset, &options, None);
        assert_eq!(unbroken.len() as u64, STEPS);
        assert!(unbroken[39].checkpoints[0].epoch >= 2, "the run must cross epochs");
        for (stop, step) in unbroken.iter().enumerate() {
            let merged = Checkpoint::merge(&step.checkpoints).unwrap();
            let mut options = options.clone();
            options.threads = Some(stop % 3 + 1);
            let cluster = others[stop % others.len()];
            let resumed = cluster.run(&dataset, &options, Some(&merged));
            assert_eq!(
                accumulated(&resumed, 1),
                accumulated(&unbroken[stop + 1..], 1),
                "{cluster:?} after {stop}"
            );
        }
    }
}

#[test]
fn other_accumulation_and_a_ramp_of_the_batch_size_give_the_same_rows() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = open(folder.path());
    for kind in all_kinds() {
        let unbroken = FIRST.run(&dataset, &with_steps(&kind, STEPS), None);
        let merged = Checkpoint::merge(&unbroken[3].checkpoints).unwrap();

        let thirds =
            Cluster::new(1, 2, 2).run(&dataset, &with_steps(&kind, 4 + 3 * 12), Some(&merged));
        assert_eq!(accumulated(&thirds, 3), accumulated(&unbroken[4..16], 1));

        // More ranks than lanes, and then fewer again.
        let merged = Checkpoint::merge(&thirds[35].checkpoints).unwrap();
        let doubled =
            Cluster::new(3, 8, 1).run(&dataset, &with_steps(&kind, 40 + 6), Some(&merged));
        assert_eq!(accumulated(&doubled, 1), accumulated(&unbroken[16..28], 2));
        let merged = Checkpoint::merge(&doubled[5].checkpoints).unwrap();
        let rest = FIRST.run(&dataset, &with_steps(&kind, 46 + 12), Some(&merged));
        assert_eq!(accumulated(&rest, 1), accumulated(&unbroken[28..], 1));
    }
}

#[test]
fn an_epoch_has_each_token_once_from_any_stop() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = open(folder.path());
    let alone = Cluster::new(1, 1, 6);
    let expected = Vec::from_iter((0..DOCUMENTS).flat_map(document).map(i64::from));
    for options in all_kinds() {
        let unbroken = alone.run(&dataset, &options, None);
        let mut tokens = accumulated(&unbroken, 1).concat().concat();
        tokens.sort_unstable();
        assert_eq!(tokens, expected);
        for (stop, step) in unbroken.iter().enumerate() {
            let resumed = alone.run(&dataset, &options, Some(&step.checkpoints[0]));
            assert_eq!(
                accumulated(&resumed, 1),
                accumulated(&unbroken[stop + 1..], 1),
                "after {stop}"
            );
        }
    }
}

#[test]
fn through_many_epochs_no_token_gets_ahead_of_the_others_of_its_document() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = open(folder.path());
    let steps = FIRST.run(&dataset, &with_steps(&packing(PackMethod::Concat), 60), None);
    let mut counts = BTreeMap::<i64, i64>::new();
    for row in steps.iter().flat_map(|step| &step.rows) {
        assert_eq!(row.len(), LENGTH);
        row.iter().for_each(|&token| *counts.entry(token).or_default() += 1);
    }
    let whole_epochs =
        steps[59].checkpoints.iter().map(|checkpoint| checkpoint.epoch).min().unwrap();
    assert!(whole_epochs >= 5);
    let mut under_way = 0;
    for tokens in (0..DOCUMENTS).map(document) {
        let seen = Vec::from_iter(tokens.iter().map(|&token| counts[&token.into()]));
        assert!(
            seen.is_sorted_by(|earlier, later| earlier >= later)
                && seen[seen.len() - 1] >= whole_epochs
        );
        under_way += seen[0] - seen[seen.len() - 1];
    }
    assert!(under_way <= 12, "each lane is in one document at most");
}

#[test]
fn a_resume_reads_only_the_documents_that_it_needs() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = open(folder.path());
    let alone = Cluster::new(1, 1, 2);
    let options = with_steps(&packing(PackMethod::Concat), 30);
    let checkpoint = alone.run(&dataset, &options, None).swap_remove(28).checkpoints.remove(0);
    let samples_read =
        || dataset.stats().figures().iter().find(|figure| figure.name == "samples").unwrap().value;
    let fresh =
        Dataset::open(vec![Stream::local(folder.path())], DatasetOptions::default()).unwrap();
    assert_eq!(alone.run(&fresh, &options, Some(&checkpoint)).len(), 1);
    let read_again =
        fresh.stats().figures().iter().find(|figure| figure.name == "samples").unwrap().value;
    assert!(read_again < 20.0 && samples_read() > 100.0, "{read_again}");
}

#[test]
fn what_would_hang_or_lose_rows_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = open(folder.path());
    let concat = packing(PackMethod::Concat);
    let refusal = |loader: &mut Loader, options| loader.batches(options).err().unwrap().to_string();
    assert!(refusal(&mut FIRST.loader(&dataset, 0), &concat).contains("needs `steps`"));

    let options = with_steps(&concat, 5);
    let steps = FIRST.run(&dataset, &options, None);
    let own = &steps[2].checkpoints[1];
    // Any rank's state serves all, by a replay.
    let resumed = Cluster::new(1, 2, 6).run(&dataset, &options, Some(own));
    assert_eq!(accumulated(&resumed, 1), accumulated(&steps[3..], 1));
    assert!(Checkpoint::merge(&[own.clone(), steps[3].checkpoints[0].clone()]).is_err());

    let merged = Checkpoint::merge(&steps[2].checkpoints).unwrap();
    let best_fit = with_steps(&packing(PackMethod::BestFit), 5);
    let plain = with_steps(&BatchOptions::default(), 5);
    for (cluster, options, cause) in [
        (FIRST, &best_fit, "rows were made by"),
        (FIRST, &plain, "pack"),
        (Cluster::new(1, 5, 1), &options, "can't be shared"),
    ] {
        let mut loader = cluster.loader(&dataset, 0);
        loader.resume(&merged).unwrap();
        let error = refusal(&mut loader, options);
        assert!(error.contains(cause), "{error}");
    }
}

/// Every kind of batches, by epochs, with and without `drop_last`.
fn kinds_by_epochs() -> Vec<BatchOptions> {
    let mut padded = bucketing();
    padded.bucket = None;
    let kinds = all_kinds().into_iter().chain([padded]);
    kinds.flat_map(|kind| [kind.clone().drop_last(false), kind.drop_last(true)]).collect()
}

#[test]
fn batches_tell_how_many_remain() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = open(folder.path());
    for kind in kinds_by_epochs() {
        let steps = with_steps(&kind, STEPS);
        for options in [&steps].into_iter().chain(kind.pack.is_none().then_some(&kind)) {
            let stop =
                Checkpoint::merge(&FIRST.run(&dataset, options, None)[4].checkpoints).unwrap();
            for (cluster, from) in
                [(FIRST, None), (FIRST, Some(&stop)), (Cluster::new(2, 3, 5), Some(&stop))]
            {
                for rank in 0..cluster.ranks() {
                    let mut loader = cluster.loader(&dataset, rank);
                    from.into_iter().for_each(|checkpoint| loader.resume(checkpoint).unwrap());
                    let mut batches = loader.batches(options).unwrap();
                    let mut told = vec![batches.remaining().unwrap()];
                    while batches.next().transpose().unwrap().is_some() {
                        told.push(batches.remaining().unwrap());
                    }
                    assert_eq!(told, Vec::from_iter((0..told.len() as u64).rev()), "{options:?}");
                }
            }
        }
    }
    let mut alone = Cluster::new(1, 1, 4).loader(&dataset, 0);
    assert_eq!(alone.batches(&packing(PackMethod::Concat)).unwrap().remaining(), None);
}

#[test]
fn a_checkpoint_from_an_epochs_end_resumes_into_the_next_epoch() {
    let folder = tempfile::tempdir().unwrap();
    let dataset = open(folder.path());
    for options in kinds_by_epochs() {
        let cluster = if options.pack.is_some() { Cluster::new(1, 1, 4) } else { FIRST };
        let pass = |loader: &mut Loader| {
            let mut batches = loader.batches(&options).unwrap();
            let tokens = |batch: mds_reader::Batch| {
                batch.array("input_ids").unwrap().as_slice::<i64>().unwrap().to_vec()
            };
            let all = Vec::from_iter(batches.by_ref().map(|batch| tokens(batch.unwrap())));
            (all, batches.checkpoint())
        };
        for rank in 0..cluster.ranks() {
            let mut unbroken = cluster.loader(&dataset, rank);
            let (_, at_the_end) = pass(&mut unbroken);
            let (second_epoch, _) = pass(&mut unbroken);

            let mut resumed = cluster.loader(&dataset, rank);
            resumed.resume(&at_the_end).unwrap();
            assert!(pass(&mut resumed).0 == second_epoch, "{options:?}");

            // A loop over epochs, from the checkpoint's on.
            resumed.resume(&at_the_end).unwrap();
            resumed.set_epoch(0);
            assert!(pass(&mut resumed).0.is_empty());
            resumed.set_epoch(1);
            assert!(pass(&mut resumed).0 == second_epoch);
        }
    }
}

#[test]
fn a_stream_with_few_documents_gives_all_that_isnt_excluded_before_it_repeats() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path());
    let excluding = |ids: &[u64]| {
        let mut stream = Stream::local(folder.path());
        stream.exclude = Some(ids.into());
        Dataset::open(vec![stream], DatasetOptions::default().mixture(Mixture::new([1.0]))).unwrap()
    };
    let options = |steps| BatchOptions::default().pack(Pack::new(LENGTH)).steps(steps);
    let before = Cluster::new(2, 2, 4).run(&excluding(&[3]), &options(2), None);
    let tokens = |steps: &[Step]| Vec::from_iter(steps.iter().flat_map(|it| it.rows.concat()));
    let seen = tokens(&before);
    let banned =
        (4..DOCUMENTS).find(|&it| seen.iter().all(|token| token / 100 != i64::from(it))).unwrap();

    let dataset = excluding(&[3, banned as u64]);
    let after = Cluster::new(1, 1, 1).run(&dataset, &options(200), before[1].checkpoints.last());
    let kept = (0..DOCUMENTS).filter(|number| ![3, banned].contains(number));
    let expected = Vec::from_iter(kept.flat_map(document).map(i64::from));
    let mut epoch = [seen, tokens(&after)].concat();
    epoch.truncate(expected.len());
    epoch.sort_unstable();
    assert_eq!(epoch, expected);

    let refusal = Cluster::new(1, 1, 1).loader(&dataset, 0).next_epoch().err().unwrap();
    assert!(refusal.to_string().contains("only `batches` applies"), "{refusal}");
}
