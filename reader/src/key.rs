use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use xxhash_rust::xxh3::Xxh3Default;

/// A name for something that processes on one node share, made from all that it depends on.
/// It is not stable from one release to the next, so nothing lasting may hold it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub u128);

impl Key {
    pub fn of(parts: impl Hash) -> Self {
        struct Wide(Xxh3Default);
        impl Hasher for Wide {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }

            fn finish(&self) -> u64 {
                self.0.digest()
            }
        }
        let mut hasher = Wide(Xxh3Default::new());
        parts.hash(&mut hasher);
        Self(hasher.0.digest128())
    }

    /// One that no other call gives, in any process.
    pub fn unique() -> Self {
        // Containers may share a node's folder and repeat each other's process ids.
        let random = RandomState::new().hash_one(());
        Self::of((random, std::process::id(), std::time::SystemTime::now()))
    }

    /// Half of its bits, which still tell apart all that one node sees.
    pub fn short(self) -> u64 {
        self.0 as u64
    }

    pub fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
