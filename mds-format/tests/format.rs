//! Round trips, and the error that each kind of damage gives.

use std::io::Read;
use std::sync::Arc;

use mds_format::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

fn schema() -> Schema {
    Schema::new([("text", "str"), ("id", "int"), ("tokens", "ndarray:int32")]).unwrap()
}

fn shard_bytes(samples: i64) -> Vec<u8> {
    let mut builder = ShardBuilder::new(&ShardSettings::new(schema()));
    for id in 0..samples {
        let tokens = Array::from_slice(&[1i32, 2, 3]);
        let mut sample = Vec::new();
        schema()
            .encode(&[Value::Int(id), Value::Str("héllo"), Value::Array(tokens)], &mut sample)
            .unwrap();
        builder.push(&sample).unwrap();
    }
    let built = builder.take(Vec::new());
    [built.header, built.body].concat()
}

fn index() -> Index {
    let bytes = shard_bytes(3).len() as u64;
    let raw = FileInfo { basename: "shard.00000.mds".into(), bytes, hashes: [].into() };
    let entry = ShardEntry::new(Arc::new(ShardSettings::new(schema())), 3, raw, None);
    Index { shards: vec![entry.clone(), entry] }
}

fn index_error(pointer: &str, value: serde_json::Value) -> String {
    let mut json: serde_json::Value = serde_json::from_slice(&index().to_json()).unwrap();
    *json.pointer_mut(pointer).unwrap() = value;
    Index::from_json(json.to_string().as_bytes()).unwrap_err().to_string()
}

#[test]
fn an_index_round_trips_and_shares_its_settings() {
    let read = Index::from_json(&index().to_json()).unwrap();
    assert_eq!(read, index());
    assert!(Arc::ptr_eq(&read.shards[0].settings, &read.shards[1].settings));
}

#[test]
fn each_fault_in_an_index_is_named() {
    let name = "/shards/1/raw_data/basename";
    for (pointer, value, cause) in [
        ("/version", json!(3), "Unsupported streaming data version: 3"),
        ("/shards/1/version", json!(1), "shard 1: Unsupported streaming data version"),
        ("/shards/1/format", json!("tar"), "Unsupported data format"),
        ("/shards/1/samples", json!(1u64 << 60), "can't hold"),
        ("/shards/1/samples", json!(-1), "invalid value"),
        ("/shards/1/raw_data/bytes", json!(1u64 << 32), "under 4 GiB"),
        ("/shards/1/column_sizes", json!([8]), "differ in length"),
        ("/shards/1/column_names", json!(["a", "a", "b"]), "two columns named"),
        ("/shards/1/column_names", json!(null), "`column_names` can't be null"),
        ("/shards/1/compression", json!("lz4"), "not a supported compression"),
        ("/shards/1/compression", json!("zstd"), "both be given"),
        (name, json!("../secret"), "leaves the data set's folder"),
        (name, json!("a/../../secret"), "leaves the data set's folder"),
        (name, json!("/etc/passwd"), "leaves the data set's folder"),
        (name, json!(""), "can't be the name"),
        (name, json!("./index.json"), "can't be the name"),
    ] {
        let message = index_error(pointer, value);
        assert!(message.contains(cause), "{pointer}: {message}");
    }
}

#[test]
fn every_truncation_is_refused() {
    let shard = shard_bytes(3);
    let json = index().to_json();
    assert!(Shard::for_entry(&shard, None, &index().shards[0]).is_ok());
    for len in 0..shard.len() {
        assert!(Shard::new(&shard[..len]).is_err(), "{len}");
    }
    for len in 0..json.len() {
        assert!(matches!(Index::from_json(&json[..len]), Err(Error::IndexSyntax(_))), "{len}");
    }
}

#[test]
fn each_fault_in_a_shard_is_named() {
    let error_with = |word: usize, value: u32| {
        let mut shard = shard_bytes(3);
        shard[4 * word..][..4].copy_from_slice(&value.to_le_bytes());
        Shard::new(shard).unwrap_err().to_string()
    };
    assert!(error_with(0, u32::MAX).contains("can't hold the offsets"));
    assert!(error_with(1, 0).contains("offset 0 runs backwards"));
    assert!(error_with(3, 30).contains("offset 2 runs backwards"));
    assert!(error_with(4, u32::MAX).contains("samples end at byte"));

    let mut entry = index().shards.remove(0);
    entry.samples = 2;
    let message = Shard::for_entry(shard_bytes(3), None, &entry).unwrap_err().to_string();
    assert!(message.contains("holds 3 samples, but the index says 2"));
}

#[test]
fn a_sample_whose_lengths_do_not_add_up_is_refused() {
    let shard = Shard::new(shard_bytes(1)).unwrap();
    let sample = shard.sample(0).unwrap();
    assert_eq!(schema().decode(sample).unwrap()[1], Value::Str("héllo"));
    assert!(schema().decode(&sample[..sample.len() - 1]).is_err());
    assert!(schema().decode(&[sample, &[0]].concat()).is_err());
    assert!(shard.sample(1).is_none());
}

#[test]
fn a_failed_sample_leaves_no_bytes_behind() {
    let mut out = vec![9];
    let values = [Value::Int(1), Value::Str("a"), Value::Array(Array::from_slice(&[1u8]))];
    let message = schema().encode(&values, &mut out).unwrap_err().to_string();
    assert_eq!(
        message,
        r#"column "tokens" (ndarray:int32): Wrong dtype: expected int32, got uint8"#
    );
    assert_eq!(out, [9]);
}

#[test]
fn absurd_array_shapes_are_refused() {
    let encoding: Encoding = "ndarray:uint8".parse().unwrap();
    for axes in [[u64::MAX, u64::MAX], [1 << 60, 0]] {
        let bytes = [&[2 << 2 | 3][..], bytemuck::cast_slice(&axes)].concat();
        assert!(matches!(encoding.decode(&bytes), Err(Error::Corrupt(_))));
    }
    for name in ["ndarray:int32:0", "ndarray:int32:", "ndarray:int8:65536,65536", "ndarray:bool"] {
        assert!(name.parse::<Encoding>().is_err(), "{name}");
    }
}

#[test]
fn every_encoding_round_trips() {
    let image = Value::Image(RawImage { width: 2, height: 1, mode: "L", pixels: &[1, 2] });
    let files = Value::List(vec![Value::Bytes(b"one"), Value::Bytes(b"")]);
    let long = vec![7u16; 70_000];
    for (name, value) in [
        ("int", Value::Int(i64::MIN)),
        ("float32", Value::Scalar(1.5f32.into())),
        ("ndarray", Value::Array(Array::from_slice(&long))),
        ("ndarray:uint8:2,2", Value::Array(Array::new(DType::U8, &[2, 2], &[1, 2, 3, 4]).unwrap())),
        ("str_decimal", Value::Number("1.50")),
        ("json", Value::Json(r#"{"b": [NaN, 123456789012345678901234567890], "a": "\u00e9"}"#)),
        ("pil", image.clone()),
        ("list[pil]", Value::List(vec![image])),
        ("list[png]", files.clone()),
        ("jpeg_array", files),
    ] {
        let encoding = name.parse::<Encoding>().unwrap();
        let mut bytes = Vec::new();
        encoding.encode(&value, &mut bytes).unwrap();
        assert_eq!(encoding.decode(&bytes).unwrap(), value, "{name}");
    }
}

#[test]
fn deep_json_is_refused() {
    let message = json::respell(&b"[".repeat(1_000_000), &mut Vec::new()).unwrap_err().to_string();
    assert!(message.contains("nested more than"));
}

#[test]
fn every_compression_round_trips_and_notices_truncation() {
    let data = shard_bytes(50);
    for &codec in Codec::ALL {
        let levels = codec.levels().into_iter().flatten().map(|level| format!(":{level}"));
        for level in levels.chain([String::new()]) {
            let name = format!("{}{level}", codec.extension());
            let mut zipped = Vec::new();
            name.parse::<Compression>()
                .unwrap()
                .compress(&[&data[..9], &data[9..]], &mut zipped)
                .unwrap();
            let unzip = |zipped: &[u8]| {
                let mut out = Vec::new();
                codec.decoder(zipped, data.len() as u64)?.read_to_end(&mut out).map(|_| out)
            };
            assert_eq!(unzip(&zipped).unwrap(), data, "{name}");
            assert!(unzip(&zipped[..zipped.len() - 3]).is_err(), "{name}");
        }
    }
    for name in ["zstd:0", "zstd:23", "zstd:03", "snappy:1", "bz2:0", "gzip", ""] {
        assert!(name.parse::<Compression>().is_err(), "{name}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Config::default() })]

    #[test]
    fn a_damaged_shard_gives_errors_or_whole_samples(at in any::<prop::sample::Index>(), byte: u8) {
        let mut bytes = shard_bytes(4);
        *at.get_mut(&mut bytes) = byte;
        if let Ok(shard) = Shard::new(&bytes) {
            for sample in (0..shard.len()).map(|index| shard.sample(index).unwrap()) {
                if let Ok(fields) = schema().fields(sample) {
                    prop_assert_eq!(8 + fields.map(<[u8]>::len).sum::<usize>(), sample.len());
                }
            }
        }
    }

    #[test]
    fn what_decodes_can_be_shown_on_one_line(
        name in prop::sample::select(&["ndarray", "ndarray:int16", "pil", "list[pil]", "jpeg_array", "str", "str_float"][..]),
        bytes in prop::collection::vec(prop::sample::select(&[0u8, 0, 0, 1, 2, 4, 8, 10, 49, 255][..]), 0..24),
    ) {
        if let Ok(value) = name.parse::<Encoding>().unwrap().decode(&bytes) {
            let mut shown = Vec::new();
            json::render_value(&value, &mut shown).unwrap();
            prop_assert!(json::respell(&shown, &mut Vec::new()).is_ok() && !shown.contains(&b'\n'));
        }
    }
}

#[test]
fn filling_a_shard_is_like_pushing_while_there_is_room() {
    let ends = [5, 15, 15, 40, 41, 90];
    let mut settings = ShardSettings::new(schema());
    for limit in 0..600 {
        settings.size_limit = Some(limit);
        let [mut filled, mut pushed] = [(); 2].map(|()| ShardLayout::new(&settings));
        filled.push(3).and(pushed.push(3)).unwrap();
        let lengths = ends.windows(2).map(|pair| pair[1] - pair[0]);
        let count = lengths.take_while(|&len| pushed.has_room_for(len) && pushed.push(len).is_ok());
        assert_eq!(filled.fill(ends[0], &ends[1..]), count.count());
        assert_eq!(filled.take(()).header, pushed.take(()).header);
    }
    assert_eq!(ShardLayout::new(&settings).fill(0, &ends), ends.len());
}

#[test]
fn without_a_size_limit_a_shard_ends_before_4_gib() {
    let mut settings = ShardSettings::new(schema());
    settings.size_limit = None;
    let mut builder = ShardLayout::new(&settings);
    builder.push(1000).unwrap();
    let nearly_all = u32::MAX as usize - 1000;
    assert!(builder.has_room_for(nearly_all - 1000) && !builder.has_room_for(nearly_all));
    assert!(builder.check_storable(nearly_all).is_ok());
    assert!(builder.check_storable(u32::MAX as usize).is_err());
}
