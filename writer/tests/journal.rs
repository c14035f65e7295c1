//! Conversions that are cut off, and resumed from their journal.

#![cfg(feature = "convert")]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mds_store::Cancel;
use mds_writer::convert::{Conversion, Observer, Progress, Report};
use mds_writer::{Result, WriterOptions};

const FILES: usize = 5;

/// Each file is one chunk, and shards end in the middle of those.
fn write_corpus(folder: &Path) {
    fs::create_dir(folder.join("in")).unwrap();
    for file in 0..FILES {
        let lines = (0..100).map(|line| format!("{{\"id\": {}}}\n", 100 * file + line));
        fs::write(folder.join(format!("in/{file}.jsonl")), String::from_iter(lines)).unwrap();
    }
}

fn conversion(folder: &Path, out: &str) -> Conversion {
    let mut output = WriterOptions::new(folder.join(out));
    output.size_limit = Some(700);
    let mut conversion = Conversion::new(vec![folder.join("in")], output);
    conversion.resume = true;
    conversion
}

struct ChunkCounter(Arc<AtomicUsize>);

impl Observer for ChunkCounter {
    fn progress(&mut self, _: Progress) {
        // Lets the shards so far be stored, so that the journal can name them.
        std::thread::sleep(std::time::Duration::from_millis(30));
        self.0.fetch_add(1, Relaxed);
    }
}

fn run_for_chunks(mut conversion: Conversion, chunks: usize) -> Result<Report> {
    let count = Arc::new(AtomicUsize::new(0));
    let mut counter = ChunkCounter(count.clone());
    conversion.output.cancel = Cancel::when(move || count.load(Relaxed) >= chunks);
    conversion.run(&mut counter)
}

fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.file_name().unwrap().display().to_string(), fs::read(path).unwrap()))
        .collect()
}

#[test]
fn a_run_that_is_cut_off_anywhere_ends_with_the_bytes_of_an_unbroken_one() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_corpus(folder);
    conversion(folder, "whole").run(&mut ()).unwrap();
    let mut resumed_shards = 0;
    for chunks in 1..FILES {
        let out = format!("cut-{chunks}");
        assert!(run_for_chunks(conversion(folder, &out), chunks).is_err());
        assert!(!folder.join(&out).join("index.json").exists());
        resumed_shards += conversion(folder, &out).run(&mut ()).unwrap().resumed_shards;
        assert_eq!(files(&folder.join(out)), files(&folder.join("whole")));
    }
    assert!(resumed_shards > 0);
}

#[test]
fn a_resume_is_refused_once_anything_has_changed() {
    type Change = fn(&Path, &mut Conversion);
    let changes: [(Change, &str); 4] = [
        (|_, conversion| conversion.output.size_limit = Some(800), "--size-limit has changed"),
        (|_, conversion| conversion.resume = false, "pass --resume"),
        (|folder, _| fs::write(folder.join("in/0.jsonl"), "{\"id\": 0}").unwrap(), "input's files"),
        (|folder, _| fs::write(folder.join("out/shard.00000.mds"), "").unwrap(), "or damaged"),
    ];
    for (change, expected) in changes {
        let folder = tempfile::tempdir().unwrap();
        write_corpus(folder.path());
        assert!(run_for_chunks(conversion(folder.path(), "out"), FILES - 1).is_err());
        let mut again = conversion(folder.path(), "out");
        change(folder.path(), &mut again);
        let message = again.run(&mut ()).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
