use super::*;

#[test]
fn threads_that_want_one_shard_fetch_it_once() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe::default(), b'A');
    let dataset = bucket.open(cache.path()).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(letters(&dataset), "AAAAAAAA"));
        }
    });
    assert_eq!(bucket.take_requests("GET shard"), SHARDS);
}

#[test]
fn a_cheap_hash_is_checked_unasked_and_a_damaged_shard_gets_no_name() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe { hash: Some("xxh32"), compression: None }, b'A');
    *bucket.objects().files.get_mut("shard.00001.mds").unwrap().0.last_mut().unwrap() ^= 1;
    let dataset = bucket.open(cache.path()).unwrap();
    assert_fails(letter(&dataset, 1), "Checksum failure");
    assert_eq!(bucket.take_requests("GET shard"), 3);
    assert_eq!(names_in(cache.path()), ["index.json"]);
}

#[test]
fn a_shard_that_is_mended_at_the_remote_can_be_read() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe::default(), b'A');
    bucket.objects().files.get_mut("shard.00001.mds").unwrap().0.truncate(100);
    let dataset = bucket.open(cache.path()).unwrap();
    assert_fails(letter(&dataset, 1), "truncated");
    bucket.upload(Recipe::default(), b'A', |name| name.ends_with("1.mds").then(SystemTime::now));
    assert_eq!(letters(&dataset), "AAAAAAAA");
}

#[test]
fn a_cached_shard_of_the_wrong_size_is_fetched_again() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe::default(), b'A');
    letters(&bucket.open(cache.path()).unwrap());
    fs::write(shard_path(cache.path(), 2), "short").unwrap();
    assert_eq!(letters(&bucket.open(cache.path()).unwrap()), "AAAAAAAA");
}

#[test]
fn an_outage_in_a_warm_run_costs_one_request() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe::default(), b'A');
    letters(&bucket.open(cache.path()).unwrap());
    let dataset = bucket.open(cache.path()).unwrap();
    bucket.take_requests("");
    bucket.objects().refusal = Some(ErrorKind::TimedOut);
    assert_eq!(letters(&dataset), "AAAAAAAA");
    assert_eq!(bucket.take_requests(""), 1);
}
