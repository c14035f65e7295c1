//! The hashes that an index can record for a file.

use std::fmt::{self, Write};
use std::str::FromStr;

use sha2::Digest;
use xxhash_rust::{xxh3::Xxh3Default, xxh32::Xxh32, xxh64::Xxh64};

use crate::error::invalid;
use crate::{Error, Result};

/// A hash function, known by its name in Python's `hashlib` or `xxhash`.
#[derive(Clone, Copy)]
pub struct HashAlgorithm {
    name: &'static str,
    start: fn() -> Box<dyn State>,
}

/// The algorithms' names, the fastest first. Processors have instructions for the first three of SHA.
pub(crate) const BY_SPEED: [&str; HashAlgorithm::ALL.len()] = [
    "xxh3_64", "xxh3_128", "xxh128", "xxh64", "xxh32", "sha1", "sha256", "sha224", "blake2b",
    "md5", "sha512", "sha384", "blake2s", "sha3_224", "sha3_256", "sha3_384", "sha3_512",
];

const fn digest<D: Digest + Send + 'static>(name: &'static str) -> HashAlgorithm {
    HashAlgorithm { name, start: || Box::new(Crypto(D::new())) }
}

impl HashAlgorithm {
    /// What an index gets where no hashes are chosen: `xxh3_64`.
    pub const DEFAULT: Self =
        Self { name: "xxh3_64", start: || Box::new(Xx::Three64(Xxh3Default::new())) };

    /// Every algorithm, sorted by name.
    pub const ALL: &'static [Self] = &[
        digest::<blake2::Blake2b512>("blake2b"),
        digest::<blake2::Blake2s256>("blake2s"),
        digest::<md5::Md5>("md5"),
        digest::<sha1::Sha1>("sha1"),
        digest::<sha2::Sha224>("sha224"),
        digest::<sha2::Sha256>("sha256"),
        digest::<sha2::Sha384>("sha384"),
        digest::<sha3::Sha3_224>("sha3_224"),
        digest::<sha3::Sha3_256>("sha3_256"),
        digest::<sha3::Sha3_384>("sha3_384"),
        digest::<sha3::Sha3_512>("sha3_512"),
        digest::<sha2::Sha512>("sha512"),
        Self { name: "xxh128", start: || Box::new(Xx::Three128(Xxh3Default::new())) },
        Self { name: "xxh32", start: || Box::new(Xx::Classic32(Xxh32::new(0))) },
        Self { name: "xxh3_128", start: || Box::new(Xx::Three128(Xxh3Default::new())) },
        Self::DEFAULT,
        Self { name: "xxh64", start: || Box::new(Xx::Classic64(Xxh64::new(0))) },
    ];

    /// The name that an index uses.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether it is of the `xxh` family, which runs at several GB/s.
    pub fn is_fast(self) -> bool {
        self.name.starts_with("xxh")
    }

    /// Starts a hash that is fed piece by piece.
    pub fn hasher(self) -> Hasher {
        Hasher((self.start)())
    }

    /// The digest of `data`, in lower-case hexadecimal.
    pub fn hex_digest(self, data: &[u8]) -> String {
        let mut hasher = self.hasher();
        hasher.update(data);
        hasher.finish()
    }
}

impl FromStr for HashAlgorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|algorithm| algorithm.name == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|algorithm| algorithm.name).collect();
            invalid!("{name:?} is not a supported hash algorithm: use {}", names.join(", "))
        })
    }
}

impl fmt::Debug for HashAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A hash in progress.
pub struct Hasher(Box<dyn State>);

impl Hasher {
    /// Adds the next bytes.
    pub fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    /// The digest, in lower-case hexadecimal.
    pub fn finish(self) -> String {
        self.0.finish().iter().fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
    }
}

impl std::io::Write for Hasher {
    fn write(&mut self, data: &[u8]) -> std::io::Result<usize> {
        self.update(data);
        Ok(data.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

trait State: Send {
    fn update(&mut self, data: &[u8]);
    fn finish(self: Box<Self>) -> Vec<u8>;
}

struct Crypto<D>(D);

impl<D: Digest + Send> State for Crypto<D> {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        self.0.finalize().to_vec()
    }
}

enum Xx {
    Classic32(Xxh32),
    Classic64(Xxh64),
    Three64(Xxh3Default),
    Three128(Xxh3Default),
}

impl State for Xx {
    fn update(&mut self, data: &[u8]) {
        match self {
            Self::Classic32(state) => state.update(data),
            Self::Classic64(state) => state.update(data),
            Self::Three64(state) | Self::Three128(state) => state.update(data),
        }
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        match *self {
            Self::Classic32(state) => state.digest().to_be_bytes().into(),
            Self::Classic64(state) => state.digest().to_be_bytes().into(),
            Self::Three64(state) => state.digest().to_be_bytes().into(),
            Self::Three128(state) => state.digest128().to_be_bytes().into(),
        }
    }
}
