//! Indexes, shards and values.

use std::path::{Component, Path};

use mds_format::{
    Column, Compression, Encoding, Format, Index, Schema, SeekTable, Shard, ShardBuilder,
    ShardSettings, json,
};

pub fn index(data: &[u8]) {
    let Ok(index) = Index::from_json(data) else { return };
    assert_eq!(Index::from_json(&index.to_json()).as_ref(), Ok(&index));
    for file in index.shards.iter().flat_map(|entry| entry.parts()).flat_map(|part| part.files()) {
        let is_below = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        assert!(Path::new(&*file.basename).components().all(is_below));
    }
}

pub fn indexes() -> Vec<Vec<u8>> {
    let file = |name| format!(r#"{{"basename":"{name}","bytes":99,"hashes":{{"sha1":"ab"}}}}"#);
    let raw = file("a/s.mds");
    let zip = file("s.zstd");
    let meta = file("s.meta");
    let columns = r#""column_names":["a","b"],"column_encodings":["ndarray:int8:2,3","str"]"#;
    let text = format!(r#""newline":"\n","raw_meta":{meta}"#);
    let entries = [
        format!(
            r#""format":"mds",{columns},"column_sizes":[6,null],"compression":"zstd:3","zip_data":{zip}"#
        ),
        format!(r#""format":"xsv",{columns},"separator":"|",{text},"size_limit":"1.5kb""#),
        format!(
            r#""format":"json","columns":{{"a":"int"}},{text},"hashes":["sha1"],"size_limit":9"#
        ),
    ];
    let index = |fields| {
        format!(
            r#"{{"version":2,"shards":[{{"version":2,"samples":3,"raw_data":{raw},{fields}}}]}}"#
        )
    };
    entries.map(|fields| index(fields).into_bytes()).into()
}

fn schema() -> Schema {
    Schema::new([("a", "int"), ("b", "ndarray"), ("c", "str")]).unwrap()
}

pub fn shard(data: &[u8]) {
    let Ok(shard) = Shard::new(data) else { return };
    let samples = Vec::from_iter((0..shard.len()).map(|at| shard.sample(at).unwrap()));
    assert!(data.ends_with(&samples.concat()) && shard.sample(shard.len()).is_none());
    let columns = [("a", "int"), ("b", "float"), ("c", "str")];
    let text = Schema::from_columns(
        columns.map(|(name, encoding)| Column::in_text(name, encoding)).into(),
    );
    let schema = schema();
    let text = text.unwrap();
    for sample in samples {
        if let Ok(fields) = schema.fields(sample) {
            assert_eq!(Vec::from_iter(fields).concat(), sample[8..]);
            let _ = json::render_sample(&schema, sample, &mut Vec::new());
        }
        for name in ["csv", "json"] {
            let format = Format::new(name, Some("\n".into()), None).unwrap();
            if let Ok(converted) = format.to_mds(&text, sample) {
                text.decode(&converted).unwrap();
            }
        }
    }
}

pub fn shards() -> Vec<Vec<u8>> {
    let mut builder = ShardBuilder::new(&ShardSettings::new(schema()));
    builder.push(b"\x04\0\0\0\x02\0\0\0\x07\0\0\0\0\0\0\0\x08\x04\x01\x09hi").unwrap();
    builder.push(b"1,2.5,x\n").unwrap();
    builder.push(b"{\"a\": 1, \"b\": 2.5, \"c\": \"x\"}\n").unwrap();
    let built = builder.take(Vec::new());
    vec![[built.header, built.body].concat()]
}

/// An encoding's name, a line break, and a value.
pub fn value(data: &[u8]) {
    let mut parts = data.splitn(2, |&byte| byte == b'\n');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let Ok(encoding) = name.parse::<Encoding>() else { return };
    let bytes = parts.next().unwrap_or_default();
    let Ok(value) = encoding.decode(bytes) else { return };
    assert!(encoding.fixed_size().is_none_or(|size| size == bytes.len()));
    let mut shown = Vec::new();
    let mut respelled = Vec::new();
    let mut stored = Vec::new();
    if json::render_value(&value, &mut shown).is_ok() {
        assert!(!shown.contains(&b'\n'));
        json::respell(&shown, &mut respelled).unwrap();
    }
    if encoding.encode(&value, &mut stored).is_ok() {
        let mut again = Vec::new();
        encoding.encode(&encoding.decode(&stored).unwrap(), &mut again).unwrap();
        assert_eq!(again, stored);
    }
}

pub fn values() -> Vec<Vec<u8>> {
    let values: [&[u8]; 11] = [
        b"int\n12345678",
        b"float16\n12",
        b"ndarray\n\x08\x08\x01\x02ab",
        b"ndarray:float32\n\x04\x01abcd",
        b"ndarray:uint16:1,2\nabcd",
        b"json\n{\"a\": [1.5e3, null, \"\\ud83d\\ude00\", NaN]}",
        b"str_decimal\n-1.50E+3",
        b"str_int\n17",
        b"pil\n\x01\0\0\0\x01\0\0\0\x03\0\0\0RGBabc",
        b"list[png]\n\0\0\0\0\x01\0\0\0\x01\0\0\0a",
        b"jpeg_array\n\x01\0\0\0\x01\0\0\0a",
    ];
    values.map(Vec::from).into()
}

const SEEKABLE_RAW_BYTES: u64 = 3000;

/// A table that is accepted covers its file, and its frames give no more bytes than it says.
pub fn seek_table(data: &[u8]) {
    let Ok(table) = SeekTable::parse(data, data.len() as u64, SEEKABLE_RAW_BYTES) else { return };
    let mut covered = 0;
    for frame in table.frames_with(0..SEEKABLE_RAW_BYTES) {
        let raw = table.raw(frame);
        assert_eq!(raw.start, covered);
        covered = raw.end;
        let stored = table.stored(frame);
        if let Ok(bytes) =
            table.decompress(frame, &data[stored.start as usize..stored.end as usize])
        {
            assert_eq!(bytes.len() as u64, raw.end - raw.start);
        }
    }
    assert_eq!(covered, SEEKABLE_RAW_BYTES);
}

pub fn seekable_files() -> Vec<Vec<u8>> {
    let mut file = Vec::new();
    let zstd: Compression = "zstd".parse().unwrap();
    zstd.compress_seekably(&[&[7; SEEKABLE_RAW_BYTES as usize]], &mut file).unwrap();
    vec![file]
}
