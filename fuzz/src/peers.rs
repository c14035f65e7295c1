//! The requests that a node gets from its peers, over a real socket on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use mds_format::{Schema, Value};
use mds_reader::{Dataset, DatasetOptions, PeerCache, Store, Stream};
use mds_store::PeerToken;
use mds_writer::{Writer, WriterOptions};

const TOKEN: &str = "token-of-the-fuzzer";

/// In an input, this stands for a proof of the token, for the method and path that the input has.
const PROOF: &str = "PROOF";

/// In an input, this stands for the stream's key, which differs from run to run.
const KEY: &str = "KEY";

struct Node {
    address: SocketAddr,
    key: String,
    /// The file of its only shard.
    shard: Vec<u8>,
    _dataset: Dataset,
}

static NODE: LazyLock<Node> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let remote = folder.path().join("remote");
    let schema = Schema::new([("text", "str")]).unwrap();
    let mut writer = Writer::create(schema, WriterOptions::new(&remote)).unwrap();
    writer.write(&[("text", Value::Str("hello"))]).unwrap();
    writer.finish().unwrap();
    let shard = std::fs::read(remote.join("shard.00000.mds")).unwrap();

    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut options = DatasetOptions::default();
    options.peer_cache = Some(PeerCache::new(vec![address.to_string()], 0, TOKEN));
    let stream = Stream::remote(Store::folder(&remote).unwrap(), folder.keep().join("cache"));
    let dataset = Dataset::open(vec![stream], options).unwrap();
    dataset.get(0).unwrap();

    let holdings = ask(address, with_token("GET /holdings HTTP/1.1").as_bytes()).unwrap().body;
    let holdings: serde_json::Map<_, _> = serde_json::from_slice(&holdings).unwrap();
    let key = holdings.keys().next().unwrap().clone();
    Node { address, key, shard, _dataset: dataset }
});

struct Response {
    status: u16,
    head: String,
    body: Vec<u8>,
}

/// Sends these lines as the head of one request. `None` if the server just hangs up.
fn ask(address: SocketAddr, lines: &[u8]) -> Option<Response> {
    let text = String::from_utf8_lossy(lines);
    let mut words = text.split_whitespace();
    let proof = PeerToken::new(TOKEN)
        .authorization(words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let lines = replaced(lines, PROOF, &proof);
    let mut request = Vec::new();
    for line in lines.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()) {
        request.extend([line, b"\r\n"].concat());
    }
    request.extend(b"Connection: close\r\n\r\n");
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    socket.write_all(&request).unwrap();
    let mut received = Vec::new();
    if let Err(cause) = socket.read_to_end(&mut received) {
        assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset);
        return None;
    }
    let end_of_head = received.windows(4).position(|bytes| bytes == b"\r\n\r\n")?;
    let head = String::from_utf8(received[..end_of_head].into()).unwrap();
    let status = head.split(' ').nth(1).unwrap().parse().unwrap();
    Some(Response { status, head, body: received[end_of_head + 4..].into() })
}

/// Nothing is given without the token, and with it, only the holdings or the bytes of the shard
/// that the answer names.
pub fn request(data: &[u8]) {
    let node = &*NODE;
    let lines = replaced(data, KEY, &node.key);
    let Some(Response { status, head, body }) = ask(node.address, &lines) else { return };
    assert!(status < 500, "{head}");
    assert!(status >= 400 || String::from_utf8_lossy(data).contains(PROOF));
    if body.is_empty() {
        return;
    }
    match head.split_once("content-range: bytes ") {
        Some((_, told)) => {
            let mut numbers = told.split(['-', '/']).map(|number| number.parse::<usize>().unwrap());
            let bytes = numbers.next().unwrap()..=numbers.next().unwrap();
            assert_eq!((status, &body[..]), (206, &node.shard[bytes]));
        }
        None if head.contains("etag") => assert_eq!((status, &body), (200, &node.shard)),
        None => assert_eq!(body, format!("{{\"{}\":[0]}}", node.key).as_bytes()),
    }
}

fn replaced(data: &[u8], word: &str, value: &str) -> Vec<u8> {
    let mut data = Vec::from(data);
    if let Some(at) = data.windows(word.len()).position(|bytes| bytes == word.as_bytes()) {
        data.splice(at..at + word.len(), value.bytes());
    }
    data
}

fn with_token(lines: &str) -> String {
    format!("{lines}\nAuthorization: {PROOF}")
}

pub fn requests() -> Vec<Vec<u8>> {
    let requests = [
        "GET /holdings HTTP/1.1",
        "GET /held/KEY/0 HTTP/1.1",
        "HEAD /wanted/KEY/0 HTTP/1.1",
        "GET /wanted/KEY/1 HTTP/1.0",
        "GET /held/KEY/0 HTTP/1.1\nRange: bytes=4-19",
        "GET /held/KEY/0 HTTP/1.1\nRange: bytes=-9",
        "GET /held/KEY/0 HTTP/1.1\nRange: bytes=30-",
    ];
    requests.map(|lines| with_token(lines).into()).into()
}
