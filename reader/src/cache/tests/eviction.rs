use super::*;

/// Holds the index, and four shards.
const LIMIT: u64 = 20_000;

fn open_limited(bucket: &Bucket, cache: &Path) -> Dataset {
    open(bucket.stream("s3://bucket/data", cache), Some(LIMIT)).unwrap()
}

fn bytes_in(folder: &Path) -> u64 {
    names_in(folder).iter().map(|name| folder.join(name).metadata().unwrap().len()).sum()
}

#[test]
fn the_disk_stays_within_the_limit() {
    let cache = tempfile::tempdir().unwrap();
    let dataset = open_limited(&Bucket::holding(Recipe::default(), b'A'), cache.path());
    for shard in (0..SHARDS).cycle().take(3 * SHARDS) {
        assert_eq!(letter(&dataset, shard).unwrap(), 'A');
        assert!(bytes_in(cache.path()) <= LIMIT);
    }
}

#[test]
fn a_shard_that_is_being_read_stays() {
    let cache = tempfile::tempdir().unwrap();
    let dataset = open_limited(&Bucket::holding(Recipe::default(), b'A'), cache.path());
    let _held = dataset.get(0).unwrap();
    assert_eq!(letters(&dataset), "AAAAAAAA");
    assert!(shard_path(cache.path(), 0).exists() && !shard_path(cache.path(), 1).exists());
}

#[test]
fn only_what_the_remote_has_is_evicted() {
    for hash in [None, Some("xxh64")] {
        let recipe = Recipe { hash, compression: None };
        let cache = tempfile::tempdir().unwrap();
        recipe.write(cache.path(), b'A');
        let bucket = Bucket::holding(recipe, b'A');
        bucket.objects().files.retain(|name, _| name.as_str() < "shard.00002.mds");

        let dataset = open_limited(&bucket, cache.path());
        assert_eq!(letters(&dataset), "AAAAAAAA");
        (0..SHARDS).for_each(|shard| dataset.evict_shard(shard).unwrap());
        assert_fails(dataset.evict_coldest_shard(), "no shard to evict");
        let is_left = (0..SHARDS).map(|shard| shard_path(cache.path(), shard).exists());
        assert_eq!(Vec::from_iter(is_left), [false, false, true, true, true, true, true, true]);
    }
}

#[test]
fn a_copy_of_what_the_remote_has_is_trimmed_at_the_opening() {
    let cache = tempfile::tempdir().unwrap();
    Recipe::default().write(cache.path(), b'A');
    open_limited(&Bucket::holding(Recipe::default(), b'A'), cache.path());
    assert!(bytes_in(cache.path()) <= LIMIT);
}

#[test]
fn nothing_is_evicted_once_the_remote_has_lost_it_or_is_away() {
    let cache = tempfile::tempdir().unwrap();
    let bucket = Bucket::holding(Recipe::default(), b'A');
    letters(&bucket.open(cache.path()).unwrap());
    bucket.objects().files.retain(|name, _| name == "index.json");
    for refusal in [None, Some(ErrorKind::TimedOut)] {
        bucket.objects().refusal = refusal;
        assert_eq!(letters(&open_limited(&bucket, cache.path())), "AAAAAAAA");
        assert_eq!(names_in(cache.path()).len(), 1 + SHARDS);
    }
}
