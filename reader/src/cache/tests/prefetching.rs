use super::*;
use crate::Loader;
use crate::order::{OrderSettings, World};

fn loader(bucket: &Bucket, cache: &Path, options: DatasetOptions) -> Loader {
    let dataset = Dataset::open(vec![bucket.stream("s3://bucket/data", cache)], options).unwrap();
    Loader::new(dataset, OrderSettings::default(), World::ALONE).unwrap()
}

fn wait_for_shard(cache: &Path, shard: usize) {
    let began = std::time::Instant::now();
    while !shard_path(cache, shard).exists() {
        assert!(began.elapsed() < Duration::from_secs(30), "shard {shard} never came");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn shards_come_as_far_ahead_as_is_asked_and_no_further() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe::default(), b'A');
    let predownload = Some(2 * SAMPLES_PER_SHARD);
    let options = DatasetOptions { predownload, ..DatasetOptions::default() };
    let mut samples = loader(&bucket, cache.path(), options).next_epoch().unwrap();
    for shard in 0..4 {
        samples.next().unwrap().unwrap();
        wait_for_shard(cache.path(), shard + 2);
        assert!(!shard_path(cache.path(), shard + 3).exists());
        assert_eq!(samples.by_ref().take(SAMPLES_PER_SHARD as usize - 1).count(), 3);
    }
    assert_eq!(samples.count() as u64, SAMPLES - 4 * SAMPLES_PER_SHARD);
    assert_eq!(bucket.take_requests("GET shard"), SHARDS);
}

#[test]
fn under_a_limit_no_shard_is_admitted_at_the_cost_of_one_that_is_needed_sooner() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe::default(), b'A');
    let options = DatasetOptions {
        cache_limit: Some(20_000),
        predownload: Some(SAMPLES),
        // Several threads may be admitted out of turn, and a later shard then has to give way.
        parallel_fetches: 1,
        ..DatasetOptions::default()
    };
    let samples = loader(&bucket, cache.path(), options).next_epoch().unwrap();
    wait_for_shard(cache.path(), 3);
    let ids = samples.map(|sample| sample.unwrap().id());
    assert_eq!(Vec::from_iter(ids), Vec::from_iter(0..SAMPLES));
    assert_eq!(bucket.take_requests("GET shard"), SHARDS);
}

#[test]
fn a_failed_prefetch_is_an_error_only_when_its_shard_is_due() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe::default(), b'A');
    bucket.objects().files.remove("shard.00002.mds");
    let samples = loader(&bucket, cache.path(), DatasetOptions::default()).next_epoch().unwrap();
    let are_read = Vec::from_iter(samples.map(|sample| sample.is_ok()));
    assert_eq!(are_read, [vec![true; 2 * SAMPLES_PER_SHARD as usize], vec![false]].concat());
}
