//! The real binary, on real files.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use mds_format::Compression;
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn with(input: impl AsRef<[u8]>) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.0.path().join("in.jsonl"), input).unwrap();
        folder
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("bash");
        let line = format!("exec '{}' {arguments}", env!("CARGO_BIN_EXE_mds"));
        command.args(["-c", &line]).current_dir(self.0.path());
        command
    }

    /// Standard output, or the exit code and standard error.
    fn mds(&self, arguments: &str) -> Result<String, (i32, String)> {
        let output = self.command(arguments).output().unwrap();
        match output.status.code().unwrap() {
            0 => Ok(String::from_utf8(output.stdout).unwrap()),
            code => Err((code, String::from_utf8(output.stderr).unwrap())),
        }
    }

    fn round_trip(&self, flags: &str) -> String {
        self.mds(&format!("convert in.jsonl --out out {flags}")).unwrap();
        self.mds("cat out").unwrap()
    }

    /// The message of a conversion that fails, and leaves nothing behind.
    fn refusal(&self, flags: &str) -> String {
        let (code, message) = self.mds(&format!("convert in.jsonl --out out {flags}")).unwrap_err();
        assert_eq!((code, self.names("out")), (1, vec![]), "{message}");
        message
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join(folder)).into_iter().flatten();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }
}

fn compress(name: &str, text: &str) -> Vec<u8> {
    let mut zipped = Vec::new();
    name.parse::<Compression>().unwrap().compress(&[text.as_bytes()], &mut zipped).unwrap();
    zipped
}

fn numbered(count: usize) -> String {
    (0..count)
        .map(|id| format!("{{\"id\": {id}, \"text\": \"{}\"}}\n", "é🙂".repeat(id % 40)))
        .collect()
}

#[test]
fn the_schema_is_inferred_and_printed() {
    let input = concat!(
        r#"{"big": 18446744073709551616, "flag": true, "floats": [1, 2.5], "id": 1, "ints": [1, 2], "mixed": 1, "nested": [[1]], "score": 1, "text": "007"}"#,
        "\n",
        r#"{"big": 1, "flag": false, "floats": [NaN], "id": -2, "ints": [3], "mixed": "a", "nested": {"z": null, "a": []}, "score": 0.5, "text": "\n"}"#,
        "\n"
    );
    let folder = Folder::with(input);
    let printed = folder.mds("convert in.jsonl --out out").unwrap();
    assert!(printed.split_whitespace().collect::<Vec<_>>().join(" ").starts_with(
        "columns big json flag json floats ndarray:float64 id int ints ndarray:int64 mixed json nested json score float64 text str wrote 2 samples in 1 shard"
    ));
    let as_floats =
        input.replace("[1, 2.5]", "[1.0, 2.5]").replace(r#""score": 1,"#, r#""score": 1.0,"#);
    // The first line ends in a note of the types, which is all blanks.
    let printed = folder.mds("cat out").unwrap();
    assert_eq!(
        Vec::from_iter(printed.lines().map(str::trim_end)),
        Vec::from_iter(as_floats.lines())
    );
}

#[test]
fn columns_can_be_given() {
    let folder = Folder::with(
        r#"{"a": [[1, 2], [3, 4]], "b": "hi", "c": 3.0, "d": 1.50, "e": [1], "f": 1e22, "g": 7}"#,
    );
    let flags = "--column a=ndarray:uint8:2,2 --column b=bytes --column c=int16 --column d=str_decimal --column e=ndarray --column f=str_float";
    let expected =
        r#"{"a": [[1, 2], [3, 4]], "b": "aGk=", "c": 3, "d": 1.50, "e": [1], "f": 1e+22, "g": 7}"#;
    assert_eq!(folder.round_trip(flags).trim(), expected);
}

#[test]
fn files_as_people_save_them_give_the_same_samples() {
    let clean = numbered(9000);
    let (first, second) = clean.split_at(clean.find("{\"id\": 17").unwrap());
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(to_bytes))
    };
    for input in [
        clean.trim_end().into(),
        clean.replace('\n', "\r\n \t\r\n").into(),
        format!("\u{feff}{first}\u{feff}{second}").into(),
        format!("[{}]", clean.trim_end().replace('\n', ",")).into(),
        format!("[\n{}\n]\n", clean.trim_end().replace('\n', ",\n").replace(", ", ",\n ")).into(),
        clean.replace('{', "{\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        [compress("gz:1", first), compress("gz:1", second)].concat(),
        [compress("zstd", first), compress("zstd", second)].concat(),
    ] {
        assert!(Folder::with(input).round_trip("") == clean);
    }
}

#[test]
fn many_files_and_chunks_keep_their_order() {
    let text = numbered(30_000);
    let folder = Folder::with(&text);
    fs::write(folder.0.path().join("empty"), "").unwrap();
    let flags = "--compression zstd:1 --hashes xxh64,sha256 --size-limit 1mb";
    folder.mds(&format!("convert empty in.jsonl empty <(cat in.jsonl) --out out {flags}")).unwrap();
    let names = folder.names("out");
    assert!(folder.mds("cat out").unwrap() == text.repeat(2));
    assert_eq!(folder.names("out"), names);

    let shown = folder.mds("inspect out").unwrap();
    for line in [
        "samples      60,000",
        "shards       8",
        "compression  zstd:1",
        "hashes       sha256, xxh64",
        "  text  str",
    ] {
        assert!(shown.lines().any(|shown| shown == line), "{shown}");
    }
}

#[test]
fn a_record_that_does_not_fit_names_a_flag_that_works() {
    for (usual, odd, cause, flag) in [
        ("1", "1.5", "is int, which can't hold 1.5", "--column a=float64"),
        ("1", "\"x\"", "can't hold \"x\"", "--column a=json"),
        ("1", "9223372036854775808", "can't hold 9223372036854775808", "--column a=json"),
        ("0.5", "9007199254740993", "is float64", "--column a=json"),
        ("\"x\"", "null", "is str, which can't hold null", "--column a=json"),
        ("[1]", "[0.5]", "is ndarray:int64", "--column a=ndarray:float64"),
        ("[1]", "[]", "can't hold []", "--column a=json"),
        ("[1]", "[[1], [2, 3]]", "can't hold", "--column a=json"),
        ("1", "1, \"it's $x\": 2", "is not in the first record", r"--column='it'\''s $x=json'"),
        ("1", "1, \"\\u001b\": 2", "is not in the first record", r"--column=$'\x1b=json'"),
        ("1, \"b\": 2", "1", "\"b\" has no key in this record", "--column b=json"),
    ] {
        let folder = Folder::with(format!(
            "\n{}{{\"a\": {odd}}}\n",
            format!("{{\"a\": {usual}}}\n").repeat(70_000)
        ));
        let message = folder.refusal("--size-limit 100kb --strict");
        assert!(message.starts_with("error: in.jsonl, line 70002: "), "{message}");
        assert!(message.contains(cause) && message.trim_end().ends_with(flag), "{message}");
        assert_eq!(folder.round_trip(flag).lines().count(), 70_001);
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let deep = format!("{{\"a\": {}", "[".repeat(1_000_000));
    let cut_short = &compress("gz", &numbered(500))[..900];
    for (input, flags, cause) in [
        (&b""[..], "", "holds no records"),
        (b"{\"a\": 1}\n{\"a\": 1", "", "line 2: not valid JSON"),
        (b"{\"a\":\n1}", "", "spread over several lines"),
        (b"[{\"a\": 1}, 2]", "", "line 1, record 2: each record must be one JSON object"),
        (b"[{\"a\": 1},\n{\"a\": 2}", "", "line 2: the array has no `]`"),
        (b"[{\"a\": 1},\n{\"a\": \"}]", "", "has no end"),
        (b"a,b\n1,2", "", "but this is a,b"),
        (b"{\"a\": 1}\r{\"a\": 2}", "", "not in CR alone"),
        (b"{\"a\": \"caf\xe9\"}", "", "byte 11 is not UTF-8"),
        (b"{\"a\": [\"caf\xe9\"]}", "", "is not UTF-8"),
        (b"{\"a\": \"\\ud800\"}", "", "surrogate"),
        (b"{\"a\": 1, \"a\": 2}", "", "appears twice"),
        (b"{\"a\": 256}", "--column a=uint8", "Pass --column a=int"),
        (b"{\"a\": 1e39}", "--column a=float32", "Pass --column a=float64"),
        (b"{\"a\": 1}", "--column a=png", "is png, which can't hold 1"),
        (b"{\"a\": 1}", "--column a=int --column a=str", "two columns named"),
        (b"{\"a\": 1}", "missing.jsonl", "missing.jsonl: No such file"),
        (b"PK\x03\x04....", "", "ZIP archive is damaged"),
        (deep.as_bytes(), "", "nested more than 200"),
        (cut_short, "", "cut short"),
    ] {
        let message = Folder::with(input).refusal(flags);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn an_endless_line_is_refused() {
    let folder = Folder::with("");
    let mut child = folder
        .command("convert - --format json --out out")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let block = vec![b'x'; 1 << 20];
    let written = (0..1024).take_while(|_| input.write_all(&block).is_ok()).count();
    drop(input);
    assert!(
        String::from_utf8(child.wait_with_output().unwrap().stderr)
            .unwrap()
            .contains("longer than 256 MiB")
    );
    assert!(written < 260);
}

#[test]
fn wrong_usage_has_its_own_exit_code() {
    for flags in [
        "--compression lz4",
        "--hashes crc",
        "--size-limit 4gb",
        "--size-limit 0",
        "--column a",
        "--column a=text",
        "--part 2/2",
        "--part 0/2 --append",
        "--no-wrap",
        "--eos-text x",
        "--delimiter ab",
        "--format xml",
    ] {
        assert_eq!(
            Folder::with("").mds(&format!("convert in.jsonl --out out {flags}")).unwrap_err().0,
            2,
            "{flags}"
        );
    }
}

#[test]
fn a_folder_that_is_not_empty_is_left_alone() {
    let folder = Folder::with(numbered(3));
    assert!(folder.mds("convert in.jsonl --out .").unwrap_err().1.contains("read and written"));
    fs::create_dir_all(folder.0.path().join("out/mine")).unwrap();
    assert!(folder.mds("convert in.jsonl --out out").unwrap_err().1.contains("not empty"));
    assert_eq!(folder.names("out"), ["mine"]);
}

#[test]
fn damage_is_named() {
    let folder = Folder::with(numbered(3));
    folder.round_trip("");
    let shard = folder.0.path().join(Path::new("out/shard.00000.mds"));
    fs::File::options().write(true).open(shard).unwrap().set_len(100).unwrap();
    assert!(folder.mds("cat out").unwrap_err().1.contains("out/shard.00000.mds: it is truncated"));
    assert!(
        folder.mds("inspect nowhere").unwrap_err().1.contains("nowhere/index.json: No such file")
    );
}

#[test]
fn text_from_the_data_cannot_act_on_a_terminal() {
    let folder = Folder::with(r#"{"\u001b[2J": "\u009b\u0007"}"#);
    for arguments in ["convert in.jsonl --out out", "inspect out", "cat out"] {
        let printed = folder.mds(arguments).unwrap();
        assert!(
            printed.contains("[2J") && !printed.contains(|c: char| c.is_control() && c != '\n'),
            "{printed:?}"
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::with(numbered(5000));
    folder.round_trip("");
    let mut child =
        folder.command("cat out").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn a_shell_completes_the_flags() {
    let script = "completions bash > script; source ./script; COMP_WORDS=(mds convert --tokenize); COMP_CWORD=2; _mds mds --tokenize convert; echo $COMPREPLY";
    let mut shell = Command::new("bash");
    let folder = Folder::with("");
    shell
        .args(["-c", &format!("'{}' {script}", env!("CARGO_BIN_EXE_mds"))])
        .current_dir(folder.0.path());
    assert_eq!(shell.output().unwrap().stdout, b"--tokenizer\n");
}
