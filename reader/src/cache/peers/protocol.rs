//! What peers say to each other. The token is never sent: each request and answer has an HMAC that proves it.
//!
//! | Path | Answer |
//! |---|---|
//! | `/holdings` | JSON: for each open stream's key, the numbers of the shards that are here |
//! | `/held/KEY/NUMBER` | a shard's raw file, if it is here |
//! | `/wanted/KEY/NUMBER` | the same, but a missing one is fetched, and is "not yet" meanwhile |
//! | either, ending in `.meta` | the second file of a JSON or CSV shard |

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use xxhash_rust::xxh3::Xxh3Default;

use crate::cache::cached_stream::CachedStream;
use crate::key::Key;

pub(crate) const HOLDINGS: &str = "holdings";

pub(crate) type Holdings = HashMap<u64, Vec<usize>>;

/// What nodes know a stream by. Without hashes, only its remote tells it from others of its shape.
///
/// The key covers the shards' names, and a converted shard is named after all that it was made
/// from. So nodes that read a corpus in place share a key only if files, columns and options agree.
pub(in crate::cache) fn key_of(stream: &CachedStream) -> Option<u64> {
    let summary = &stream.index.summary;
    let remote = || {
        Some(
            stream
                .settings
                .remote
                .as_ref()?
                .location()
                .to_string()
                .trim_end_matches('/')
                .to_owned(),
        )
    };
    let origin = if summary.has_hashes { String::new() } else { remote()? };
    Some(Key::of((summary.identity, summary.files, origin)).short())
}

/// A request for a shard.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ShardRequest {
    /// Whether the peer is to fetch it, if need be.
    pub is_wanted: bool,
    pub stream: u64,
    /// Its number within that.
    pub shard: usize,
    /// Whether it is for the `.meta` file of a text format.
    pub is_meta: bool,
}

impl ShardRequest {
    pub fn parse(path: &str) -> Option<Self> {
        let [kind, stream, shard] = Vec::from_iter(path.splitn(4, '/'))[..] else { return None };
        let is_wanted = ["held", "wanted"].iter().position(|known| *known == kind)? == 1;
        let (shard, is_meta) =
            shard.strip_suffix(".meta").map_or((shard, false), |own| (own, true));
        Some(Self { is_wanted, stream: stream.parse().ok()?, shard: shard.parse().ok()?, is_meta })
    }
}

impl fmt::Display for ShardRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_wanted { "wanted" } else { "held" };
        let ending = if self.is_meta { ".meta" } else { "" };
        write!(f, "{kind}/{}/{}{ending}", self.stream, self.shard)
    }
}

/// What a peer says of its file, as the ETag.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct PeerEtag {
    /// A hash of the remote's version that it was made from, if the peer knows that.
    pub version: Option<u64>,
    /// Given where the index has no hash.
    pub checksum: Option<u64>,
}

impl PeerEtag {
    pub fn parse(etag: &str) -> Option<Self> {
        let (version, checksum) = etag.trim_matches('"').split_once('-')?;
        Some(Self { version: version.parse().ok(), checksum: checksum.parse().ok() })
    }
}

impl fmt::Display for PeerEtag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [version, checksum] = [self.version, self.checksum]
            .map(|word| word.map(|word| word.to_string()).unwrap_or_default());
        write!(f, "{version}-{checksum}")
    }
}

pub(in crate::cache) fn checksum_of(file: &File) -> io::Result<u64> {
    let mut hasher = Xxh3Default::new();
    let mut piece = vec![0; 1 << 18];
    let mut done = 0;
    loop {
        match file.read_at(&mut piece, done)? {
            0 => return Ok(hasher.digest()),
            count => {
                hasher.update(&piece[..count]);
                done += count as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_name_a_shard() {
        let ask = ShardRequest { is_wanted: true, stream: u64::MAX, shard: 7, is_meta: true };
        assert_eq!(ShardRequest::parse(&ask.to_string()), Some(ask));
        for path in
            ["", "held/1", "held/1/2/3", "held/1/../2", "held/1/index.json", "put/1/2", "held/1/-1"]
        {
            assert_eq!(ShardRequest::parse(path), None, "{path}");
        }
        let label = PeerEtag { version: None, checksum: Some(5) };
        assert_eq!(PeerEtag::parse(&format!("\"{label}\"")), Some(label));
    }
}
