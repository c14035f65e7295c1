//! Corpora that are read where they lie, and joins.

use std::fs;
use std::path::Path;

use mds_format::{Schema, Value};
use mds_reader::in_place::{InPlace, InputFormat, save_index};
use mds_reader::{Dataset, DatasetOptions, Stream};
use mds_store::{Cancel, Store};
use mds_writer::{Writer, WriterOptions};

fn write_lines(folder: &Path) -> InPlace {
    fs::create_dir(folder).unwrap();
    for (file, ids) in [("a", 0..7), ("b", 7..20)] {
        let lines =
            String::from_iter(ids.map(|id| format!("{{\"id\": {id}, \"text\": \"line {id}\"}}\n")));
        fs::write(folder.join(format!("{file}.jsonl")), lines).unwrap();
    }
    InPlace::new(folder.to_str().unwrap(), InputFormat::Json)
}

fn cached(source: InPlace, cache: &Path) -> Stream {
    let mut stream = Stream::in_place(source);
    stream.local = cache.into();
    stream
}

#[test]
fn a_saved_index_keeps_its_options() {
    let folder = tempfile::tempdir().unwrap();
    let plain = write_lines(&folder.path().join("in"));
    let mut renamed = plain.clone();
    renamed.options.rename.insert("text".into(), "body".into());
    let open = |folder: &mds_store::Location| Store::folder(folder.as_path().unwrap());
    let saved = save_index(&renamed, open, |_, _| (), &Cancel::never()).unwrap();
    assert_eq!((saved.files, saved.scan.index().samples()), (2, 20));

    let dataset =
        Dataset::open(vec![cached(plain, &folder.path().join("cache"))], DatasetOptions::default())
            .unwrap();
    assert_eq!(dataset.get(9).unwrap().get("body").unwrap().as_str(), Some("line 9"));
}

#[test]
fn a_joined_sample_has_all_columns_however_it_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = WriterOptions::new(folder.path().join("side"));
    options.size_limit = Some(300);
    let mut writer =
        Writer::create(Schema::new([("id", "int"), ("note", "str")]).unwrap(), options).unwrap();
    for id in 0..20 {
        writer
            .write(&[("id", Value::Int(id)), ("note", Value::Str(&format!("note {id}")))])
            .unwrap();
    }
    assert!(writer.finish().unwrap().shards.len() > 2);

    let mut stream = cached(write_lines(&folder.path().join("in")), &folder.path().join("cache"));
    stream.join.push(Stream::local(folder.path().join("side")));
    stream.on = Some("id".into());
    let dataset = Dataset::open(vec![stream], DatasetOptions::default()).unwrap();
    for id in 0..20 {
        let sample = dataset.get(id).unwrap();
        let [text, note] = ["line", "note"].map(|word| format!("{word} {id}"));
        assert_eq!(
            sample.values().unwrap(),
            [Value::Int(id as i64), Value::Str(&text), Value::Str(&note)]
        );
        assert_eq!(sample.get("note").unwrap().as_str(), Some(&*note));
        assert_eq!(
            Vec::from_iter(sample.fields().unwrap()),
            *sample.joined_fields().unwrap().unwrap()
        );
    }
}
