//! The inputs of a conversion, whose format and dialect are sniffed.

use mds_format::{Array, Compression, Schema, Value, json};
use mds_reader::Scan;
use mds_store::{Cancel, Options, Store};
use mds_writer::WriterOptions;
use mds_writer::convert::Conversion;

const NAMES: [&str; 8] =
    ["in", "in.json", "in.csv", "in.tsv", "in.txt", "in.tar", "in.npy", "in.idx"];

/// There, syncing takes no time.
pub fn folder_in_memory() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

/// A byte that picks the file's name, and its contents.
pub fn any_file(data: &[u8]) {
    let Some((&name, contents)) = data.split_first() else { return };
    convert(NAMES[usize::from(name) % NAMES.len()], contents);
}

/// A conversion writes a whole data set, or no index.
pub fn convert(name: &str, contents: &[u8]) {
    let folder = folder_in_memory();
    let input = folder.path().join(name);
    let out = folder.path().join("out");
    std::fs::write(&input, contents).unwrap();
    std::fs::write(folder.path().join("in.bin"), [7; 10]).unwrap();
    let mut conversion = Conversion::new(vec![input], WriterOptions::new(&out));
    conversion.threads = Some(1);
    match conversion.run(&mut ()) {
        Ok(report) => {
            let store = Store::open(out.to_str().unwrap(), &Options::default()).unwrap();
            let scan = Scan::open(store, Cancel::never()).unwrap();
            let shown = scan.samples().map(Result::unwrap).map(|sample| {
                json::render_sample(sample.schema(), sample.as_bytes().unwrap(), &mut Vec::new())
                    .unwrap();
            });
            assert_eq!(shown.count() as u64, report.index.samples());
        }
        Err(error) => {
            // The fuzzer sees a panic by itself, and would learn to put these words into its input.
            assert!(cfg!(fuzzing) || !error.to_string().contains("its reader failed"), "{error}");
            assert!(!out.join("index.json").exists());
        }
    }
}

pub fn files() -> Vec<Vec<u8>> {
    let lines = b"{\"a\": 1, \"b\": [1.5, 2], \"c\": {\"d\": null}}\n{\"a\": 2, \"b\": [], \"c\": \"\\u00e9\"}\n";
    let utf16 = "\u{feff}a\tb\r\n1\t\u{e9}\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let mut zipped = Vec::new();
    "gz".parse::<Compression>().unwrap().compress(&[lines], &mut zipped).unwrap();
    let files: [(u8, &[u8]); 15] = [
        (6, &npy()),
        (7, &megatron_index()),
        (0, &printed()),
        (1, br#"{"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": null}}"#),
        (1, br#"{"columns": ["a", 1], "index": [0], "data": [[1, {"b": 2}]]}"#),
        (1, br#"{"version": 1, "data": [{"a": 1}, {"b": 0.5}]}"#),
        (0, lines),
        (0, &zipped),
        (1, b"\xef\xbb\xbf[{\"a\": \"x]\"},\n {\"a\": \"y\"}]"),
        (2, b"a,b,c\n1,\"x \"\"y\"\"\n z\",2.5\n-3,,1e9\n"),
        (2, b"sep=;\nTitle\n\na;b\n1,5;true\n"),
        (3, &Vec::from_iter(utf16)),
        (4, b"some\r\ntext"),
        (
            5,
            &[
                member("a.txt", b"hi"),
                member("a.cls", b"3"),
                member("b.json", b"{}"),
                vec![0; 1024],
            ]
            .concat(),
        ),
        (0, &[member("a.txt", b"hi"), vec![0; 1024]].concat()),
    ];
    files.map(|(name, contents)| [&[name], contents].concat()).into()
}

pub fn npy() -> Vec<u8> {
    let header = b"{'descr': '<u2', 'fortran_order': False, 'shape': (2, 2), }";
    [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header, &[1; 8]].concat()
}

/// Of two documents, with two and three tokens of 16 bits.
pub fn megatron_index() -> Vec<u8> {
    let words =
        |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let lengths = 2 | 3 << 32;
    [b"MMIDIDX\0\0", &words(&[1])[..], &[8], &words(&[2, 3, lengths, 0, 4, 0, 1, 2])].concat()
}

/// As `mds cat` prints a sample.
fn printed() -> Vec<u8> {
    let schema = Schema::new([("a", "bytes"), ("b", "ndarray"), ("c", "str_int")]).unwrap();
    let values =
        [Value::Bytes(b"\xff"), Value::Array(Array::from_slice(&[1u16, 2])), Value::Number("7")];
    let mut sample = Vec::new();
    schema.encode(&values, &mut sample).unwrap();
    let mut line = Vec::new();
    json::render_sample(&schema, &sample, &mut line).unwrap();
    json::TypeNotes::default().write(&schema, &sample, &mut line).unwrap();
    line
}

pub fn member(name: &str, contents: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_ustar();
    header.set_path(name).unwrap();
    header.set_size(contents.len() as u64);
    header.set_cksum();
    [header.as_bytes(), contents, &vec![0; 512 - contents.len()]].concat()
}
