//! Conversions that are cut off, and resumed from their journal.

#![cfg(feature = "convert")]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use mds_store::Cancel;
use mds_writer::WriterOptions;
use mds_writer::convert::{Conversion, Observer, Progress};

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

struct ChunkCounter {
    count: Arc<AtomicUsize>,
    pause: Duration,
}

impl Observer for ChunkCounter {
    fn progress(&mut self, _: Progress) {
        std::thread::sleep(self.pause);
        self.count.fetch_add(1, Relaxed);
    }
}

/// The pause after each chunk lets the journal's next save fall due.
fn cut_off(mut conversion: Conversion, chunks: usize, pause: Duration) {
    let count = Arc::new(AtomicUsize::new(0));
    let mut counter = ChunkCounter { count: count.clone(), pause };
    conversion.output.cancel = Cancel::when(move || count.load(Relaxed) >= chunks);
    assert!(conversion.run(&mut counter).is_err());
}

/// The slower the disk, the rarer the saves, so this may take several tries.
fn cut_off_with_a_shard_in_the_journal(folder: &Path, out: &str) {
    for milliseconds in [30, 300, 3000] {
        cut_off(conversion(folder, out), FILES - 1, Duration::from_millis(milliseconds));
        let journal = fs::read_to_string(folder.join(out).join(".mds-convert.json")).unwrap();
        if journal.contains("shard.00000.mds") {
            return;
        }
    }
    panic!("the journal never named a shard");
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
    for chunks in 1..FILES {
        let out = format!("cut-{chunks}");
        cut_off(conversion(folder, &out), chunks, Duration::from_millis(30));
        assert!(!folder.join(&out).join("index.json").exists());
        conversion(folder, &out).run(&mut ()).unwrap();
        assert_eq!(files(&folder.join(out)), files(&folder.join("whole")));
    }
    cut_off_with_a_shard_in_the_journal(folder, "late");
    assert!(conversion(folder, "late").run(&mut ()).unwrap().resumed_shards > 0);
    assert_eq!(files(&folder.join("late")), files(&folder.join("whole")));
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
        cut_off_with_a_shard_in_the_journal(folder.path(), "out");
        let mut again = conversion(folder.path(), "out");
        change(folder.path(), &mut again);
        let message = again.run(&mut ()).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
