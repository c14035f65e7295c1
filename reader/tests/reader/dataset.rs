//! The Rust writer and reader, end to end.

use std::path::Path;

use mds_format::{Array, Schema, Value};
use mds_reader::order::{OrderSettings, World};
use mds_reader::{Dataset, DatasetOptions, Error, Loader, Result, Sample, Stream};
use mds_store::{Options, Store};
use mds_writer::{Writer, WriterOptions};

fn write(folder: &Path, compression: Option<&str>) -> Writer {
    let mut options = WriterOptions::new(folder);
    options.size_limit = Some(700);
    options.compression = compression.map(|name| name.parse().unwrap());
    let mut writer = Writer::create(
        Schema::new([("id", "int"), ("tokens", "ndarray:uint16")]).unwrap(),
        options,
    )
    .unwrap();
    for id in 0..120 {
        let tokens = [id as u16; 3];
        writer
            .write(&[("tokens", Value::Array(Array::from_slice(&tokens))), ("id", Value::Int(id))])
            .unwrap();
    }
    writer
}

/// The samples' ids, once each is seen to be whole.
fn ids(samples: impl Iterator<Item = Result<Sample>>) -> Vec<u64> {
    let check = |sample: Sample| {
        let tokens = sample.get("tokens").unwrap().as_array().unwrap().to_vec::<u16>().unwrap();
        assert_eq!(
            (sample.get("id").unwrap().as_int(), tokens),
            (Some(sample.id() as i64), vec![sample.id() as u16; 3])
        );
        sample.id()
    };
    samples.map(|sample| check(sample.unwrap())).collect()
}

#[test]
fn ranks_share_an_epoch_from_a_remote_and_resume_it() {
    let remote = tempfile::tempdir().unwrap();
    let cache = tempfile::tempdir().unwrap();
    write(remote.path(), Some("zstd")).finish().unwrap();
    let store = Store::open(remote.path().to_str().unwrap(), &Options::default()).unwrap();
    let mut settings = OrderSettings::default();
    settings.shuffle = true;
    settings.batch_size = 4;

    let rank = |rank| {
        let dataset = Dataset::open(
            vec![Stream::remote(store.clone(), cache.path())],
            DatasetOptions::default(),
        )
        .unwrap();
        let mut loader =
            Loader::new(dataset, settings.clone(), World::new(rank, 3, 3).unwrap()).unwrap();
        loader.set_epoch(5);
        let mut samples = loader.next_epoch().unwrap();
        let first = ids(samples.by_ref().take(8));
        let checkpoint = samples.checkpoint();
        assert_eq!((checkpoint.epoch, checkpoint.sample_in_epoch), (5, 24));
        let rest = ids(samples.by_ref());
        let next_epoch = ids(loader.next_epoch().unwrap());
        assert_ne!(next_epoch[8..], rest);
        loader.resume(&samples.checkpoint()).unwrap();
        assert_eq!(ids(loader.next_epoch().unwrap()), next_epoch);
        loader.resume(&checkpoint).unwrap();
        assert_eq!(ids(loader.next_epoch().unwrap()), rest);
        [first, rest].concat()
    };
    let mut seen = std::thread::scope(|scope| {
        [0, 1, 2]
            .map(|n| scope.spawn(move || rank(n)))
            .map(|thread| thread.join().unwrap())
            .concat()
    });
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..120));
}

#[test]
fn there_is_no_data_set_until_the_writer_finishes() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Dataset::open(vec![Stream::local(folder.path())], DatasetOptions::default());
    let mut writer = write(folder.path(), None);
    assert!(writer.write(&[("id", Value::Int(0))]).is_err());
    let extra = [("id", Value::Int(0)), ("tokens", Value::Bytes(b"")), ("more", Value::Int(0))];
    assert!(writer.write(&extra).is_err());
    assert!(matches!(open(), Err(Error::NoData(_))));

    writer.finish().unwrap();
    let dataset = open().unwrap();
    assert_eq!(ids([119, 0].map(|id| dataset.get(id)).into_iter()), [119, 0]);
    assert!(matches!(dataset.get(120), Err(Error::OutOfRange(_))));
    assert!(dataset.get(0).unwrap().get("label").unwrap_err().to_string().contains("no column"));
}

#[test]
fn an_iterator_ends_at_its_first_error() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), None).finish().unwrap();
    std::fs::write(folder.path().join("shard.00001.mds"), "short").unwrap();
    let dataset =
        Dataset::open(vec![Stream::local(folder.path())], DatasetOptions::default()).unwrap();
    let readable = dataset.shard(0).unwrap().samples as usize;
    let results = Vec::from_iter(
        Loader::new(dataset, OrderSettings::default(), World::ALONE).unwrap().next_epoch().unwrap(),
    );
    assert!(results[..readable].iter().all(Result::is_ok));
    assert!(
        matches!(&results[readable..], [Err(Error::Damaged { file, .. })] if file.ends_with("shard.00001.mds"))
    );
}

#[test]
fn a_subset_is_chosen_before_the_order() {
    use mds_reader::internal::Mix;
    use mds_reader::order::{Split, Subset, Weight};

    let streams = [(vec![1000, 0, 64, 2000], Weight::Natural)];
    let originals = |subset| {
        let mix = Mix::of_subsets(&streams, (Vec::new(), Some(subset)), None, 0).unwrap();
        Vec::from_iter((0..).map_while(|id| mix.original_id(id)))
    };
    let split = Split::new(0.25, 1);
    let train = originals(Subset::Train(split));
    let held_out = originals(Subset::Validation(split));
    assert_eq!((train.len(), held_out.len()), (2298, 766));
    assert_eq!(
        originals(Subset::Mask((0..3064).map(|id| !held_out.contains(&id)).collect())),
        train
    );
    assert_eq!(originals(Subset::Ids(train.clone())), train);
    assert_eq!(originals(Subset::Range(999..1002)), [999, 1000, 1001]);
}
