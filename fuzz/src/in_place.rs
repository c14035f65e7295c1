//! Token files that are read where they lie, and the indexes that `mds index` saves.

use std::path::Path;

use mds_reader::Scan;
use mds_reader::in_place::{self, InPlace, InputFormat};
use mds_store::{Cancel, Location, Store};

use crate::inputs::{convert, folder_in_memory, megatron_index, member, npy};

/// The tokens that [`megatron_index`] describes.
const TOKENS: [u8; 10] = [7; 10];

/// A corpus that opens gives as many samples as it counted, or an error.
fn read_through(source: &InPlace) {
    let cancel = Cancel::never();
    let Ok(store) = in_place::open(source, None, &cancel) else { return };
    let Ok(scan) = Scan::open(store, cancel) else { return };
    let mut count = 0;
    for sample in scan.samples() {
        let Ok(sample) = sample else { return };
        sample.values().unwrap();
        count += 1;
    }
    assert_eq!(count, scan.index().samples());
}

/// Megatron's `.idx` file, or else numpy's, both converted and read in place.
pub fn tokens(data: &[u8]) {
    if data.starts_with(b"\x93") {
        return convert("in.npy", data);
    }
    convert("in.idx", data);
    let folder = folder_in_memory();
    std::fs::write(folder.path().join("in.idx"), data).unwrap();
    std::fs::write(folder.path().join("in.bin"), TOKENS).unwrap();
    read_through(&InPlace::new(folder.path().to_str().unwrap(), InputFormat::Megatron));
}

pub fn token_files() -> Vec<Vec<u8>> {
    vec![megatron_index(), npy()]
}

const FORMATS: [InputFormat; 3] =
    [InputFormat::Json, InputFormat::WebDataset, InputFormat::Megatron];

/// A small corpus in `folder`, with its index beside it.
fn write_corpus(folder: &Path, format: InputFormat) -> InPlace {
    let corpus = folder.join("corpus");
    std::fs::create_dir(&corpus).unwrap();
    let write = |name, bytes: &[u8]| std::fs::write(corpus.join(name), bytes).unwrap();
    match format {
        InputFormat::Json => {
            write("a.jsonl", b"{\"a\": 1, \"b\": \"x\"}\n{\"a\": 2, \"b\": \"y\"}\n")
        }
        InputFormat::WebDataset => {
            write(
                "a.tar",
                &[member("a.txt", b"hi"), member("b.txt", b"ho"), vec![0; 1024]].concat(),
            );
        }
        _ => {
            write("a.idx", &megatron_index());
            write("a.bin", &TOKENS);
        }
    }
    let mut source = InPlace::new(corpus.to_str().unwrap(), format);
    source.index = Some(Location::new(folder.join("saved.json").to_str().unwrap()));
    source
}

/// A byte that picks the corpus, and its saved index.
pub fn saved_index(data: &[u8]) {
    let Some((&format, json)) = data.split_first() else { return };
    let folder = folder_in_memory();
    let source = write_corpus(folder.path(), FORMATS[usize::from(format) % FORMATS.len()]);
    std::fs::write(folder.path().join("saved.json"), json).unwrap();
    read_through(&source);
}

pub fn saved_indexes() -> Vec<Vec<u8>> {
    let index_of = |(number, &format)| {
        let folder = folder_in_memory();
        let source = write_corpus(folder.path(), format);
        let open = |_: &Location| Store::folder(folder.path());
        in_place::save_index(&source, open, |_, _| (), &Cancel::never()).unwrap();
        [vec![number as u8], std::fs::read(folder.path().join("saved.json")).unwrap()].concat()
    };
    FORMATS.iter().enumerate().map(index_of).collect()
}
