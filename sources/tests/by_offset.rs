//! Workers that read a file by offset get the chunks that one thread would cut.

#![cfg(feature = "corpora")]

use std::fs;
use std::path::Path;

use mds_sources::{Chunk, Input, InputFile, InputFormat, Position, Reading, Share, Unit};
use mds_store::Cancel;
use mds_transform::for_each_in_order;

const CHUNK: usize = 1 << 19;

/// A chunk's position and bytes, each record's end, its last one's place, and its text.
type Seen = (Position, usize, Vec<Option<u64>>, String, Vec<u8>);

fn see(Chunk { position, records, .. }: Chunk) -> Option<Seen> {
    let last = records.len().checked_sub(1)?;
    let ends = (0..=last).map(|at| records.end(at)).collect();
    let text = Vec::from_iter((0..=last).filter_map(|at| records.text(at))).join(&b'|');
    Some((position, records.bytes(), ends, records.place(last).to_string(), text))
}

fn chunks(path: &Path, format: InputFormat, share: Share, workers: Option<usize>) -> Vec<Seen> {
    let file = InputFile::local(path.into(), "in".into(), &path.metadata().unwrap());
    let input = Input {
        units: [Unit::File(file, Some(format))].into(),
        is_one_file: true,
        options: Default::default(),
        keys: Default::default(),
        is_packed: false,
        workers,
        cancel: Cancel::never(),
    };
    let mut reading = Reading::new(input.into());
    let first = reading.by_ref().take(3).map(Result::unwrap).collect();
    reading.narrow(first, share, Position::default());
    let mut seen = Vec::new();
    for_each_in_order(
        reading.unread(),
        workers.unwrap_or(1),
        |chunk| see(chunk.unwrap().read().unwrap()),
        |chunk| seen.extend(chunk),
    );
    seen
}

/// About 9 MB of lines, whose lengths are these in turn.
fn lines(lengths: &[usize], newline: &str) -> String {
    let mut text = String::new();
    for (number, &len) in lengths.iter().cycle().enumerate() {
        if text.len() >= 18 * CHUNK {
            break;
        }
        if len > 0 {
            text += &format!("{{\"a\": \"{number:07}{}\"}}", "x".repeat(len));
        }
        text += newline;
    }
    text
}

#[test]
fn the_chunks_are_the_same_for_any_lines_and_workers() {
    let short = lines(&[900, 0, 3, 6000], "\n");
    let with_long = [&[40_000; 30][..], &[3 * CHUNK], &[5000; 200], &[CHUNK + 9]].concat();
    let texts = [
        short.trim_end().into(),
        // Each chunk, and the file, ends just at a newline.
        lines(&[1024 - 17], "\n"),
        lines(&[700, 0], "\r\n"),
        lines(&with_long, "\n"),
        lines(&[CHUNK - 100, CHUNK / 2], "\n"),
        format!("{}{}", &short[..3 * CHUNK], lines(&[800], "\r")),
        format!("{}{short}", "\n".repeat(2 * CHUNK)),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for (case, text) in texts.iter().enumerate() {
        fs::write(&file, text).unwrap();
        for (format, parts) in
            [(InputFormat::Json, 1), (InputFormat::Lines, 1), (InputFormat::Json, 3)]
        {
            let read = |workers| chunks(file.path(), format, Share::new(1, 0, parts), workers);
            let expected = read(None);
            assert!(!expected.is_empty());
            for workers in [1, 7] {
                assert!(read(Some(workers)) == expected, "{case}, {format}, {parts}, {workers}");
            }
        }
    }
}
