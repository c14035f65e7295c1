//! Properties of the order that hold whatever upstream does. `conformance/` compares it with upstream.

use std::sync::Arc;

use mds_reader::internal::*;
use mds_reader::order::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn ids(job: &Job, start: &Start, worker: Worker) -> Vec<u64> {
    job.plan(start).unwrap().ids(worker).map(Result::unwrap).collect()
}

prop_compose! {
    fn settings()(
        algorithm in prop::sample::select(&["py1e", "py1br", "py1s", "py2s", "naive"][..]),
        method in prop::sample::select(&["random", "stratified", "per_stream", "device_per_stream"][..]),
        shuffle: bool,
        seed: u64,
        batch_size in 4..9u64,
    ) -> OrderSettings {
        let mut settings = OrderSettings::default();
        settings.shuffle_algo = algorithm.parse().unwrap();
        settings.batching_method = method.parse().unwrap();
        settings.shuffle = shuffle;
        settings.shuffle_seed = seed;
        settings.batch_size = batch_size;
        settings.shuffle_block_size = Some(600);
        settings.num_canonical_nodes = Some(4);
        settings
    }
}

/// Two streams, in shards of 100 samples.
fn mix() -> Arc<Mix> {
    Mix::new(&[(vec![100; 90], Weight::Natural), (vec![100; 70], Weight::Natural)], None, 0)
        .unwrap()
        .into()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 120, ..Config::default() })]

    #[test]
    fn the_schedule_foretells_nearly_every_read(settings in settings(), rank in 0..4u64, consumed in 0..200u64) {
        let job = Job::new(mix(), settings.clone(), World::new(rank, 4, 2).unwrap()).unwrap();
        let start = job.resume_point(&job.checkpoint(&Start::of_epoch(1), consumed * 4 * settings.batch_size)).unwrap();
        let uses = job.plan(&start).unwrap().uses();
        let ids = ids(&job, &start, Worker::ONLY);
        let reads = ids.chunks(settings.batch_size as usize).zip(0..).flat_map(|(batch, step)| batch.iter().map(move |id| (id / 100, step)));
        let missed = reads.filter(|(shard, step)| !uses.iter().any(|span| span.shard == *shard && (span.first..=span.last).contains(step)));
        prop_assert!(missed.count() * 50 <= ids.len());

        // Nor does it claim much more than is read.
        if !(settings.shuffle && settings.shuffle_algo == ShuffleAlgo::Naive) {
            let unread = uses.iter().filter(|span| !ids.iter().any(|id| id / 100 == span.shard));
            prop_assert!(unread.count() <= 8 + uses.len() / 5);
        }
    }

    #[test]
    fn workers_take_a_ranks_batches_in_turn(settings in settings(), workers in 2..5u64) {
        let job = Job::new(mix(), settings.clone(), World::ALONE).unwrap();
        let start = Start::of_epoch(0);
        let whole = ids(&job, &start, Worker::ONLY);
        for worker in 0..workers {
            let batches = whole.chunks(settings.batch_size as usize).skip(worker as usize).step_by(workers as usize);
            prop_assert_eq!(ids(&job, &start, Worker::new(worker, workers).unwrap()), Vec::from_iter(batches.flatten().copied()));
        }
    }
}

#[test]
fn an_epoch_of_a_hundred_billion_samples_needs_no_array_of_them() {
    let mix = Arc::new(Mix::new(&[(vec![1 << 20; 100_000], Weight::Natural)], None, 0).unwrap());
    for method in ["random", "stratified", "per_stream", "device_per_stream"] {
        let mut settings = OrderSettings::default();
        settings.batching_method = method.parse().unwrap();
        let job = Job::new(mix.clone(), settings, World::ALONE).unwrap();
        let near_the_end =
            job.resume_point(&job.checkpoint(&Start::of_epoch(0), mix.samples() - 2)).unwrap();
        assert_eq!(ids(&job, &near_the_end, Worker::ONLY), [mix.samples() - 2, mix.samples() - 1]);
    }
}

#[test]
fn a_checkpoint_reads_upstreams_json_and_writes_pythons() {
    let theirs = r#"{"epoch":2,"sample_in_epoch":64,"num_canonical_nodes":4,"shuffle_seed":17,"initial_physical_nodes":2}"#;
    let job = Job::new(mix(), OrderSettings::default(), World::ALONE).unwrap();
    let start = job.resume_point(&serde_json::from_str(theirs).unwrap()).unwrap();
    assert_eq!(serde_json::to_string(&job.checkpoint(&start, 0)).unwrap(), theirs);
    assert!(job.checkpoint(&start, 8).fingerprint.unwrap().starts_with("data=16000/"));
}
