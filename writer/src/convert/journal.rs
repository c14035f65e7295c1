//! What lets a conversion go on after it was cut off: a hidden file beside its shards, which is
//! removed once the index is there.

use std::fs::{File, TryLockError};
use std::hash::{Hash, Hasher};
use std::time::{Duration, Instant};

use mds_format::{INDEX_NAME, Index, ShardEntry};
use mds_sources::{Position, Unit};
use mds_store::{Cancel, ErrorKind, StagedFile, Store};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::options::Conversion;
use super::receipts::{Appended, InputKey, RECEIPTS_NAME, Receipts};
use crate::output::{Output, not_empty};
use crate::{Error, Result};

const NAME: &str = ".mds-convert.json";

/// Where a shard starts: all that a conversion knew at the start of a chunk, and how many of the
/// samples since then are in earlier shards.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Mark {
    pub chunk: Position,
    pub samples_done: u64,
    pub waiting_tokens: Vec<u8>,
    pub rejected: u64,
    pub rejects_bytes: Option<u64>,
}

/// What must not change between two tries.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Each option by its flag, and a hash of its value: a URL may hold a secret.
    options: Vec<(String, u64)>,
    input: u64,
    /// An input of which a change can't be seen.
    unversioned: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    identity: Identity,
    /// The number of shards that are appended to, and their hash.
    base: (usize, u64),
    mark: Mark,
    index: Box<RawValue>,
}

pub struct Journal {
    store: Store,
    cancel: Cancel,
    /// The shards of the data set that is appended to.
    pub base: Index,
    /// The index as this run found it.
    found_index: Option<Vec<u8>>,
    saved: Option<Saved>,
    /// For an append: the earlier ones, and this one's input.
    receipts: Option<(Receipts, InputKey)>,
    next_save: Instant,
    _lock: Option<File>,
}

impl Identity {
    pub fn new(conversion: &Conversion, units: &[Unit], tokenizer: Option<u64>) -> Self {
        let Conversion {
            read,
            select,
            rename,
            columns,
            tokenizing,
            rejects,
            part,
            append,
            output,
            ..
        } = conversion;
        let options: [(_, &dyn std::fmt::Debug); _] = [
            ("the version of mds", &env!("CARGO_PKG_VERSION")),
            ("a flag on how to read", read),
            ("--select", select),
            ("--rename", rename),
            ("--column", columns),
            ("a flag on tokens", tokenizing),
            ("the tokenizer", &tokenizer),
            ("--on-error or --rejects", rejects),
            ("--part", part),
            ("--append", append),
            ("--compression", &output.compression),
            ("--hashes", &Vec::from_iter(output.hashes.iter().map(|hash| hash.name()))),
            ("--size-limit", &output.size_limit),
        ];
        // Named only when it is set, so that a journal from before there was such a flag still fits.
        let tiles = output.jpeg_tiles.then_some(("--jpeg-tiles", &true as &dyn std::fmt::Debug));
        let mut input = Xxh3::new();
        for unit in units {
            unit.files().iter().for_each(|file| {
                (file.place(), file.stat.size, &file.stat.version).hash(&mut input)
            });
            if let Unit::Shard(_, entry) = unit {
                (unit.place(), entry.to_json()).hash(&mut input);
            }
        }
        Self {
            options: options
                .into_iter()
                .chain(tiles)
                .map(|(name, value)| (name.into(), xxh3_64(format!("{value:?}").as_bytes())))
                .collect(),
            input: input.finish(),
            unversioned: units
                .iter()
                .flat_map(Unit::files)
                .find(|file| file.stat.version.is_none())
                .map(|file| file.place()),
        }
    }

    fn difference(&self, earlier: &Self) -> Option<String> {
        let is_in_both = |option| self.options.contains(option) && earlier.options.contains(option);
        if let Some((name, _)) =
            self.options.iter().chain(&earlier.options).find(|option| !is_in_both(option))
        {
            return Some(format!("{name} has changed"));
        }
        let unseen = self
            .unversioned
            .as_ref()
            .map(|place| format!("there is no telling whether {place} has changed"));
        unseen.or((self.input != earlier.input)
            .then(|| "the input's files, or their sizes or times, have changed".into()))
    }
}

impl Journal {
    /// Looks at the output, and refuses one that the conversion may not write to.
    pub fn open(conversion: &Conversion, input: InputKey) -> Result<Self> {
        let Conversion { output, resume, append, .. } = conversion;
        let store = match (&output.remote, &output.local) {
            (Some(remote), _) => remote.clone(),
            (None, local) => Store::open(
                &local.clone().unwrap_or_default().to_string_lossy(),
                &Default::default(),
            )?,
        };
        let place = store.location().clone();
        let cancel = output.cancel.clone();
        let refuse = |cause: &str| Err(Error::Input(format!("{place} {cause}")));
        let lock = lock(&store)?;
        let is_empty = match place.as_path() {
            Some(folder) => Output::check_empty(folder).is_ok(),
            None => store.is_empty(&cancel)?,
        };
        let read = |name| if is_empty { Ok(None) } else { read(&store, name, &cancel) };
        let found_index = read(INDEX_NAME)?;
        let journal = read(NAME)?;
        match (journal.is_some(), found_index.is_some()) {
            (true, _) if !resume => {
                return refuse(&format!(
                    "holds a conversion that was cut off: pass --resume, or {}",
                    start_over(*append)
                ));
            }
            (_, false) if *append => return refuse("has no index.json to append to"),
            (false, true) if *resume && !append => {
                return refuse("is whole, and has no conversion to resume");
            }
            (false, _) if !is_empty && !append => return Err(not_empty(place).into()),
            _ => {}
        }
        let damaged = |name, cause: String| Error::Input(format!("{}: {cause}", place.join(name)));
        let saved: Option<Saved> = journal
            .map(|json| serde_json::from_slice(&json))
            .transpose()
            .map_err(|cause| damaged(NAME, cause.to_string()))?;
        let base = found_index.as_deref().filter(|_| *append).map(Index::from_json).transpose();
        let mut base =
            base.map_err(|cause| damaged(INDEX_NAME, cause.to_string()))?.unwrap_or_default();
        let receipts = if *append { read(RECEIPTS_NAME)? } else { None };
        let receipts = receipts.map(|json| serde_json::from_slice::<Receipts>(&json)).transpose();
        let receipts = receipts.map_err(|cause| damaged(RECEIPTS_NAME, cause.to_string()))?;
        let receipts = receipts.unwrap_or_default();
        if *append && *resume && saved.is_none() {
            match receipts.look_up(input, &base) {
                Appended::Yes => {
                    return refuse("is whole, and this input has been appended to it already");
                }
                Appended::Perhaps => {
                    return refuse(
                        "is whole, and an input of these names and sizes has been appended to it. If this is another, leave out --resume",
                    );
                }
                Appended::No => log::warn!(
                    "{place} has no record of an append of this input, so it starts from the beginning"
                ),
            }
        }
        let receipts = append.then_some((receipts, input));
        // A run may be cut off just after its commit.
        if let Some(Saved { base: (shards, _), .. }) = &saved {
            base.shards.truncate(*shards);
        }
        let next_save = Instant::now();
        Ok(Self { store, cancel, base, found_index, saved, receipts, next_save, _lock: lock })
    }

    /// The shards that an earlier try stored, and where the next one starts.
    pub fn resume(&self, identity: &Identity) -> Result<(Index, Mark)> {
        let Some(saved) = &self.saved else { return Ok(Default::default()) };
        let refuse = |cause| {
            let place = self.store.location();
            let start_over = start_over(saved.base.0 > 0);
            Error::Input(format!(
                "{place} can't be resumed, since {cause}. To start over, {start_over}"
            ))
        };
        let is_same_base = saved.base == self.base_identity();
        if let Some(change) = identity
            .difference(&saved.identity)
            .or((!is_same_base).then(|| "its index has changed".into()))
        {
            return Err(refuse(change));
        }
        let index = Index::from_json(saved.index.get().as_bytes())
            .map_err(|cause| refuse(cause.to_string()))?;
        let listed = self.store.list_stats(&self.cancel)?;
        let is_whole = |entry: &&ShardEntry| {
            let file = entry.stored();
            let Ok(at) = listed.binary_search_by(|(name, _)| name.as_str().cmp(&file.basename))
            else {
                return false;
            };
            match self.store.location().as_path() {
                Some(folder) => folder
                    .join(&*file.basename)
                    .metadata()
                    .is_ok_and(|stat| stat.len() == file.bytes),
                None => listed[at].1.size.is_none_or(|size| size == file.bytes),
            }
        };
        match index.shards.iter().find(|entry| !is_whole(entry)) {
            Some(entry) => {
                Err(refuse(format!("{} is missing or damaged", entry.stored().basename)))
            }
            None => Ok((index, saved.mark.clone())),
        }
    }

    fn base_identity(&self) -> (usize, u64) {
        (self.base.shards.len(), xxh3_64(&self.base.to_json()))
    }

    /// Whether saving now would keep the time that saving takes below a twentieth of all.
    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_save
    }

    /// Records the shards that this conversion has stored, and where the next one starts.
    pub fn save(&mut self, identity: &Identity, shards: &[ShardEntry], mark: Mark) -> Result<()> {
        let started = Instant::now();
        let base = self.saved.as_ref().map_or_else(|| self.base_identity(), |saved| saved.base);
        let index = serde_json::from_slice(&Index { shards: shards.into() }.to_json())
            .map_err(unwritable)?;
        let saved = self.saved.insert(Saved { identity: identity.clone(), base, mark, index });
        self.store.write(NAME, &serde_json::to_vec(saved).map_err(unwritable)?, &self.cancel)?;
        self.next_save = Instant::now() + (started.elapsed() * 20).min(Duration::from_secs(60));
        Ok(())
    }

    /// Replacing an index that someone else has written meanwhile would lose their samples.
    pub fn check_index_unchanged(&self) -> Result<()> {
        if self.found_index.is_some()
            && read(&self.store, INDEX_NAME, &self.cancel)? != self.found_index
        {
            return Err(Error::Input(format!(
                "{} was changed during the run",
                self.store.location().join(INDEX_NAME)
            )));
        }
        Ok(())
    }

    /// Records a committed append. Until this has worked, the journal has to stay.
    pub fn write_receipt(&mut self, committed: &Index) -> Result<()> {
        let added = committed.shards[self.base.shards.len()..].last();
        let Some(((receipts, input), last_shard)) = self.receipts.as_mut().zip(added) else {
            return Ok(());
        };
        receipts.add(*input, last_shard);
        let json = serde_json::to_vec(receipts).map_err(unwritable)?;
        Ok(self.store.write(RECEIPTS_NAME, &json, &self.cancel)?)
    }

    /// Ends the conversion for good, and removes some of its shards.
    pub fn close(self, unwanted: &[ShardEntry]) {
        let mut names = unwanted.iter().map(|entry| &*entry.stored().basename).chain([NAME]);
        if let Err(error) = names.try_for_each(|name| self.store.delete(name, &self.cancel)) {
            log::warn!("files that are of no use are left: {error}");
        }
    }
}

fn start_over(is_append: bool) -> String {
    if is_append { format!("delete {NAME} in it") } else { "delete it".into() }
}

fn unwritable(cause: serde_json::Error) -> Error {
    Error::Closed(format!("{NAME} can't be written: {cause}"))
}

fn read(store: &Store, name: &str, cancel: &Cancel) -> Result<Option<Vec<u8>>> {
    match store.read(name, cancel) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        json => Ok(Some(json?)),
    }
}

/// Keeps a second conversion out of a folder, where locks work.
fn lock(store: &Store) -> Result<Option<File>> {
    let Some(folder) = store.location().as_path() else { return Ok(None) };
    let at_folder = |cause| mds_store::Error::at_path(folder, cause);
    let file =
        std::fs::create_dir_all(folder).and_then(|()| File::open(folder)).map_err(at_folder)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(Error::Input(format!("another conversion is writing to {}", folder.display())));
    }
    StagedFile::sweep(folder);
    Ok(Some(file))
}
