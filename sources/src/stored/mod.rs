//! A data set's own shards, as a store has them. The cache, `mds verify` and `mds convert` all read
//! them through here.

mod ranged;
mod unpack;

use mds_format::{ABOUT_NAME, About, FileInfo, HashAlgorithm, ShardEntry, ShardPart};
use mds_store::{Cancel, ErrorKind, Store};

pub use self::ranged::{NoRanges, REQUEST_BYTES, RangeContext, RangedShard};
pub use self::unpack::{Arrival, Work};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a stored file can't be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file}: {cause}")]
    Damaged { file: String, cause: mds_format::Error },
    #[error(transparent)]
    Store(#[from] mds_store::Error),
}

impl Error {
    fn damaged(file: &str, cause: mds_format::Error) -> Self {
        Self::Damaged { file: file.into(), cause }
    }
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Store(error) => Self::Store(error),
            damaged => Self::Input(damaged.to_string()),
        }
    }
}

/// Which of the index's hashes to check.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HashCheck {
    /// The cheapest of the raw form, if there is any.
    One,
    /// All of both forms. One that we don't know is an error. This also gives [`RawShard::digests`].
    All,
}

/// A shard's raw files, in memory.
pub struct RawShard {
    pub data: Vec<u8>,
    /// The offsets, in a text format.
    pub meta: Option<Vec<u8>>,
    /// Where `data` came from, for messages.
    pub place: String,
    /// For each file that has no fast hash in the index, its name and its default hash.
    pub digests: Vec<(Box<str>, String)>,
}

/// Fetches and decompresses a shard.
pub fn read_shard(
    store: &Store,
    entry: &ShardEntry,
    check: HashCheck,
    cancel: &Cancel,
) -> Result<RawShard> {
    let mut digests = Vec::new();
    let mut read = |part| read_part(store, entry, part, check, &mut digests, cancel);
    let meta = entry.meta().map(&mut read).transpose()?.map(|(bytes, _)| bytes);
    let (data, place) = read(entry.data())?;
    Ok(RawShard { data, meta, place, digests })
}

/// What is recorded beside the index in a store's subfolder. Most data sets have nothing.
pub fn read_about(store: &Store, folder: &str, cancel: &Cancel) -> Result<About> {
    let name = if folder.is_empty() { ABOUT_NAME.into() } else { format!("{folder}/{ABOUT_NAME}") };
    match store.read(&name, cancel) {
        // S3 denies what isn't there, to those who may not list.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {
            Ok(About::default())
        }
        json => About::from_json(&json?)
            .map_err(|cause| Error::damaged(&store.location().join(&name).to_string(), cause)),
    }
}

/// A file's raw bytes, and where they came from.
fn read_part(
    store: &Store,
    entry: &ShardEntry,
    part: ShardPart<'_>,
    check: HashCheck,
    digests: &mut Vec<(Box<str>, String)>,
    cancel: &Cancel,
) -> Result<(Vec<u8>, String)> {
    let get =
        |part: ShardPart<'_>| store.get(&part.stored().basename, Some(part.stored().bytes), cancel);
    let (part, download) = match get(part) {
        // A cache holds the decompressed files alone.
        Err(error) if error.kind() == ErrorKind::NotFound && part.zip.is_some() => {
            let raw = ShardPart { zip: None, ..part };
            (raw, get(raw).map_err(|_| error)?)
        }
        download => (part, download?),
    };
    let place = store.location().join(&part.stored().basename).to_string();
    let damaged = |cause| Error::damaged(&place, cause);
    let zip = part.zip.filter(|_| check == HashCheck::All);
    let lacks_hash = |file: &&FileInfo| check == HashCheck::All && file.fast_hash().is_none();
    let mut of_zip = zip.filter(lacks_hash).map(|zip| (zip, HashAlgorithm::DEFAULT.hasher()));
    let arrival = Arrival {
        body: download.body,
        place: place.clone(),
        part,
        compression: part.zip.and(entry.settings.compression),
        hashes: zip.map_or(Ok(Vec::new()), |zip| check.hashes_of(zip)).map_err(damaged)?,
        copies: of_zip.iter_mut().map(|(_, hasher)| hasher as _).collect(),
        after_work: &|_| (),
        cancel,
    };
    let mut bytes = Vec::with_capacity(part.raw.bytes.min(1 << 27) as usize);
    arrival.unpack(&mut bytes)?;
    for hash in check.hashes_of(part.raw).map_err(damaged)? {
        let mut hasher = hash.hasher();
        hasher.update(&bytes);
        part.raw.check_hash(hash, hasher).map_err(damaged)?;
    }
    digests.extend(of_zip.map(|(zip, hasher)| (zip.basename.clone(), hasher.finish())));
    if lacks_hash(&part.raw) {
        digests.push((part.raw.basename.clone(), HashAlgorithm::DEFAULT.hex_digest(&bytes)));
    }
    Ok((bytes, place))
}

impl HashCheck {
    fn hashes_of(self, file: &FileInfo) -> mds_format::Result<Vec<HashAlgorithm>> {
        match self {
            Self::One => Ok(Vec::from_iter(file.cheapest_hash())),
            Self::All => file.hashes.iter().map(|(name, _)| name.parse()).collect(),
        }
    }
}
