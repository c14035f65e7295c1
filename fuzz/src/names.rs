//! Sizes and URLs.

use mds_format::{Compression, parse_bytes, parse_count};
use mds_store::{Location, Options, Store};

pub fn size(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    for parse in [parse_bytes, parse_count] {
        if let Ok(number) = parse(&text) {
            assert_eq!(parse(&number.to_string()), Ok(number));
            assert_eq!(parse(&format!(" {} ", text.to_ascii_uppercase())), Ok(number));
        }
    }
    if let Ok(compression) = text.parse::<Compression>() {
        assert_eq!(compression.to_string().parse(), Ok(compression));
    }
}

pub fn sizes() -> Vec<Vec<u8>> {
    ["1000", "1.5gb", "12 b", "1e3k", "zstd:7", "br"].map(Vec::from).into()
}

/// Opening a store contacts nothing.
pub fn url(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let location = Location::new(&*text);
    let _ = (location.split(), location.hub_parts(), location.join("a").to_string());
    assert!(Store::open(&text, &Options::default()).is_err() || Store::supports(&text));

    const SECRET: &str = "s3cr3t";
    if !text.contains(SECRET) {
        for url in
            [format!("https://user:{SECRET}{text}@host/a"), format!("https://{text}?{SECRET}")]
        {
            let refusal =
                Store::open(&url, &Options::default()).err().map(|error| error.to_string());
            let shown = format!("{} {refusal:?}", Location::new(url).join("b"));
            assert!(!shown.contains(SECRET), "{shown}");
        }
    }
}

pub fn urls() -> Vec<Vec<u8>> {
    let urls = [
        "s3://bucket/a/b",
        "gs://bucket/a",
        "azure://account/container/a",
        "azure-dl://container@account.dfs.core.windows.net/a",
        "hf://datasets/owner/name@refs%2Fpr/a",
        "http://user:word@127.0.0.1:80/a%20b?c=d",
        "file://localhost/a",
        "dbfs:/a",
    ];
    urls.map(Vec::from).into()
}
