use super::*;

const PLAIN: Recipe = Recipe { hash: None, compression: None };

#[test]
fn a_cache_of_another_remote_is_refused_even_if_this_one_cannot_be_read() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(PLAIN, b'A');
    assert_eq!(letters(&bucket.open(cache.path()).unwrap()), "AAAAAAAA");
    for refusal in [ErrorKind::NotFound, ErrorKind::Denied, ErrorKind::TimedOut] {
        bucket.objects().refusal = Some(refusal);
        let mistyped = open(bucket.stream("s3://bucket/typo", cache.path()), None);
        assert_fails(mistyped, "caches s3://bucket/data vs s3://bucket/typo");
        assert_eq!(letters(&bucket.open(cache.path()).unwrap()), "AAAAAAAA");
    }
}

#[test]
fn a_cache_without_a_record_serves_while_the_remote_is_away() {
    let cache = tempfile::tempdir().unwrap();
    PLAIN.write(cache.path(), b'A');
    let bucket = Bucket::default();
    bucket.objects().refusal = Some(ErrorKind::TimedOut);
    assert_eq!(letters(&bucket.open(cache.path()).unwrap()), "AAAAAAAA");
    assert_eq!(bucket.take_requests(""), 1);
}

#[test]
fn a_check_that_could_not_be_made_is_made_later() {
    let cache = tempfile::tempdir().unwrap();
    PLAIN.write(cache.path(), b'A');
    let bucket = Bucket::default();
    bucket.upload(PLAIN, b'B', |name| (name == "index.json").then(|| minutes_ago(60)));
    assert_eq!(letters(&bucket.open(cache.path()).unwrap()), "AAAAAAAA");
    bucket.upload(PLAIN, b'B', |name| (name != "index.json").then(|| minutes_ago(30)));
    assert_fails(bucket.open(cache.path()), "shard.00000.mds differs");
}

#[test]
fn another_remote_with_the_same_index_and_no_shards_is_refused() {
    let cache = tempfile::tempdir().unwrap();
    letters(&Bucket::holding(PLAIN, b'A').open(cache.path()).unwrap());
    let other = Bucket::default();
    other.upload(PLAIN, b'B', |name| (name == "index.json").then(|| minutes_ago(60)));
    assert_fails(open(other.stream("s3://other", cache.path()), None), "can't be compared");
}

#[test]
fn a_rewrite_between_runs_is_refused_though_the_index_keeps_its_version() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(PLAIN, b'A');
    letter(&bucket.open(cache.path()).unwrap(), 3).unwrap();
    bucket.rewrite(PLAIN, b'B');
    assert_fails(bucket.open(cache.path()), "shard.00003.mds differs");
}

#[test]
fn a_shard_that_was_rewritten_alone_between_runs_is_fetched_again() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(PLAIN, b'A');
    letters(&bucket.open(cache.path()).unwrap());
    bucket.upload(PLAIN, b'B', |name| (name == "shard.00005.mds").then(|| minutes_ago(20)));
    bucket.take_requests("");
    assert_eq!(letters(&bucket.open(cache.path()).unwrap()), "AAAAABAA");
    assert_eq!(bucket.take_requests("GET shard"), 1);
}

#[test]
fn a_rewrite_within_a_run_is_never_mixed_in() {
    for hash in [None, Some("xxh64"), Some("sha1")] {
        let recipe = Recipe { hash, compression: None };
        let cache = tempfile::tempdir().unwrap();
        let bucket = Bucket::holding(recipe, b'A');
        let dataset = bucket.open(cache.path()).unwrap();
        letter(&dataset, 0).unwrap();
        bucket.rewrite(recipe, b'B');
        assert_eq!(letters(&dataset), "A!!!!!!!", "{hash:?}");
        assert_fails(letter(&dataset, 1), "since the data set was opened");
    }
}

#[test]
fn a_rewrite_in_the_stores_same_second_shows_in_the_last_shard() {
    let cache = tempfile::tempdir().unwrap();
    let second = minutes_ago(0);
    let bucket = Bucket::default();
    bucket.upload(PLAIN, b'A', |_| Some(second));
    let dataset = bucket.open(cache.path()).unwrap();
    letter(&dataset, 0).unwrap();
    bucket.upload(PLAIN, b'B', |_| Some(second));
    assert_eq!(letters(&dataset), "A!!!!!!!");
}

#[test]
fn with_a_hash_the_same_bytes_may_be_stored_again() {
    for hash in ["xxh3_64", "md5"] {
        let recipe = Recipe { hash: Some(hash), compression: Some("zstd") };
        let cache = tempfile::tempdir().unwrap();
        let bucket = Bucket::holding(recipe, b'A');
        let dataset = bucket.open(cache.path()).unwrap();
        bucket.rewrite(recipe, b'A');
        assert_eq!(letters(&dataset), "AAAAAAAA");
    }
}

#[test]
fn shards_may_be_newer_than_their_index_and_arrive_after_the_opening() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::default();
    bucket.upload(PLAIN, b'A', |name| (name == "index.json").then(|| minutes_ago(10)));
    bucket.upload(PLAIN, b'A', |name| name.ends_with("0.mds").then(|| minutes_ago(5)));
    let dataset = bucket.open(cache.path()).unwrap();
    assert_eq!(letters(&dataset), "A!!!!!!!");
    let is_late = |name: &str| name.starts_with("shard") && !name.ends_with("0.mds");
    bucket.upload(PLAIN, b'A', |name| is_late(name).then(SystemTime::now));
    assert_eq!(letters(&dataset), "AAAAAAAA");
}

#[test]
fn a_remote_that_comes_back_with_other_data_is_not_mixed_with_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(PLAIN, b'A');
    letter(&bucket.open(cache.path()).unwrap(), 0).unwrap();
    bucket.upload(PLAIN, b'B', |_| Some(minutes_ago(30)));
    bucket.objects().refusal = Some(ErrorKind::TimedOut);
    let dataset = bucket.open(cache.path()).unwrap();
    bucket.objects().refusal = None;
    assert_eq!(letters(&dataset), "A!!!!!!!");
}

#[test]
fn a_cache_that_another_job_refills_is_neither_read_nor_written() {
    for is_refilled_by_us in [true, false] {
        let cache = tempfile::tempdir().unwrap();
        let dataset = Bucket::holding(PLAIN, b'A').open(cache.path()).unwrap();
        letter(&dataset, 0).unwrap();
        let_the_clock_tick();
        fs::remove_dir_all(cache.path()).unwrap();
        if is_refilled_by_us {
            let other = Bucket::holding(PLAIN, b'B').stream("s3://other", cache.path());
            letters(&open(other, None).unwrap());
        } else {
            PLAIN.write(cache.path(), b'B');
        }
        fs::remove_file(shard_path(cache.path(), 4)).unwrap();
        assert_eq!(letters(&dataset), "A!!!!!!!");
        assert!(!shard_path(cache.path(), 4).exists());
    }
}

#[test]
fn a_cache_that_is_only_cleared_is_filled_again() {
    let cache = tempfile::tempdir().unwrap();
    let dataset = Bucket::holding(PLAIN, b'A').open(cache.path()).unwrap();
    letter(&dataset, 0).unwrap();
    fs::remove_dir_all(cache.path()).unwrap();
    assert_eq!(letters(&dataset), "AAAAAAAA");
}

#[test]
fn a_folder_that_is_rewritten_or_swapped_for_an_older_one_is_noticed() {
    for compression in [None, Some("gz")] {
        let recipe = Recipe { hash: None, compression };
        let scratch = tempfile::tempdir().unwrap();
        let [data, older] = ["data", "older"].map(|name| scratch.path().join(name));
        recipe.write(&older, b'B');
        let_the_clock_tick();
        recipe.write(&data, b'A');
        let swapped = open(Stream::local(&data), None).unwrap();
        letter(&swapped, 0).unwrap();
        fs::remove_dir_all(&data).unwrap();
        fs::rename(&older, &data).unwrap();
        assert_eq!(letters(&swapped), "A!!!!!!!");

        let rewritten = open(Stream::local(&data), None).unwrap();
        letter(&rewritten, 0).unwrap();
        let_the_clock_tick();
        fs::remove_dir_all(&data).unwrap();
        recipe.write(&data, b'C');
        assert_eq!(letters(&rewritten), "B!!!!!!!");
    }
}

#[test]
fn what_was_decompressed_from_an_earlier_file_is_not_read() {
    let recipe = Recipe { hash: None, compression: Some("gz") };
    let scratch = tempfile::tempdir().unwrap();
    let [data, newer] = ["data", "newer"].map(|name| scratch.path().join(name));
    recipe.write(&data, b'A');
    letters(&open(Stream::local(&data), None).unwrap());
    recipe.write(&newer, b'B');
    for name in names_in(&newer) {
        fs::rename(newer.join(&name), data.join(&name)).unwrap();
    }
    assert_eq!(letters(&open(Stream::local(&data), None).unwrap()), "BBBBBBBB");
}

#[test]
fn one_foreign_shard_among_copied_ones_is_found() {
    let scratch = tempfile::tempdir().unwrap();
    let [cache, foreign] = ["cache", "foreign"].map(|name| scratch.path().join(name));
    PLAIN.write(&cache, b'A');
    PLAIN.write(&foreign, b'B');
    fs::rename(shard_path(&foreign, 6), shard_path(&cache, 6)).unwrap();
    assert_eq!(letters(&Bucket::holding(PLAIN, b'A').open(&cache).unwrap()), "AAAAAA!A");
}

#[test]
fn a_warm_cache_costs_one_look_at_each_shard_or_with_hashes_none() {
    for (hash, looks) in [(None, SHARDS + 1), (Some("xxh64"), 0)] {
        let cache = tempfile::tempdir().unwrap();
        let bucket = Bucket::default();
        let time_of = |name: &str| Some(minutes_ago(if name == "index.json" { 59 } else { 60 }));
        bucket.upload(Recipe { hash, compression: None }, b'A', time_of);
        letters(&bucket.open(cache.path()).unwrap());
        bucket.take_requests("");
        let dataset = bucket.open(cache.path()).unwrap();
        let mut in_worker = bucket.stream("s3://bucket/data", cache.path());
        in_worker.pin = Some(dataset.pins()[0]);
        assert_eq!(letters(&dataset), letters(&open(in_worker, None).unwrap()));
        assert_eq!(bucket.objects().requests.len(), 1 + looks);
        assert_eq!(bucket.take_requests("HEAD shard"), looks);
    }
}
