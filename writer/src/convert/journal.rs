//! What lets a conversion go on after it was cut off: a hidden file beside its shards, which is
//! removed once the index is there.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use mds_format::{ABOUT_NAME, About, INDEX_NAME, Index, ShardEntry};
use mds_sources::{Position, Widening};
use mds_store::{Cancel, ErrorKind, StagedFile, Store};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use super::options::{Conversion, Dropped};
use super::receipts::{Appended, InputKey, RECEIPTS_NAME, Receipts};
use super::recipe::Recipe;
use crate::old_data::{check_empty, not_empty};
use crate::{Error, Result, WriterOptions};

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
    #[serde(default)]
    pub dropped: Dropped,
    /// The tokens in the samples before the chunk.
    #[serde(default)]
    pub tokens: u64,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    #[serde(rename = "identity")]
    recipe: Recipe,
    /// The number of shards that are appended to, and their hash.
    base: (usize, u64),
    mark: Mark,
    index: Box<RawValue>,
    /// `None` in the journal of a release that widened nothing, and counted no tokens.
    #[serde(default)]
    widening: Option<Widening>,
}

pub struct Journal {
    store: Store,
    cancel: Cancel,
    /// The shards of the data set that is appended to.
    pub base: Index,
    /// The index as this run found it.
    found_index: Option<Vec<u8>>,
    saved: Option<Saved>,
    /// What is saved from now on.
    pub widening: Option<Widening>,
    /// What is recorded of the data set that is appended to.
    pub base_about: About,
    /// For an append: the earlier ones, and this one's input.
    receipts: Option<(Receipts, InputKey)>,
    next_save: Instant,
    _lock: Option<File>,
}

impl Journal {
    /// Looks at the output, and refuses one that the conversion may not write to.
    pub fn open(conversion: &Conversion, output: &WriterOptions, input: InputKey) -> Result<Self> {
        let Conversion { resume, append, .. } = conversion;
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
            Some(folder) => check_empty(folder).is_ok(),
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
        let about = if *append { read(ABOUT_NAME)? } else { None };
        let base_about = about.map(|json| About::from_json(&json)).transpose();
        let base_about =
            base_about.map_err(|cause| damaged(ABOUT_NAME, cause.to_string()))?.unwrap_or_default();
        let widening =
            saved.as_ref().map_or(Some(Widening::default()), |saved| saved.widening.clone());
        let next_save = Instant::now();
        Ok(Self {
            store,
            cancel,
            base,
            found_index,
            saved,
            widening,
            base_about,
            receipts,
            next_save,
            _lock: lock,
        })
    }

    /// The data set's own store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Records what the data set's numbers mean, before its index is committed.
    pub fn write_about(&self, about: &About) -> Result<()> {
        Ok(self.store.write(ABOUT_NAME, &about.to_json(), &self.cancel)?)
    }

    /// The shards that an earlier try stored, and where the next one starts.
    pub fn resume(&self, recipe: &Recipe) -> Result<(Index, Mark)> {
        let Some(saved) = &self.saved else { return Ok(Default::default()) };
        let refuse = |cause| {
            let place = self.store.location();
            let start_over = start_over(saved.base.0 > 0);
            Error::Input(format!(
                "{place} can't be resumed, since {cause}. To start over, {start_over}"
            ))
        };
        let is_same_base = saved.base == self.base_identity();
        if let Some(change) = recipe
            .difference(&saved.recipe)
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
    pub fn save(&mut self, recipe: &Recipe, shards: &[ShardEntry], mark: Mark) -> Result<()> {
        let started = Instant::now();
        let base = self.saved.as_ref().map_or_else(|| self.base_identity(), |saved| saved.base);
        let index = serde_json::from_slice(&Index { shards: shards.into() }.to_json())
            .map_err(unwritable)?;
        let widening = self.widening.clone();
        let saved =
            self.saved.insert(Saved { recipe: recipe.clone(), base, mark, index, widening });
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

    /// Removes shards that an earlier try has stored.
    pub fn remove(&self, unwanted: &[ShardEntry]) {
        self.delete(unwanted.iter().map(|entry| &*entry.stored().basename));
    }

    /// Ends the conversion for good.
    pub fn close(&self) {
        self.delete([NAME].into_iter());
    }

    fn delete<'a>(&self, mut names: impl Iterator<Item = &'a str>) {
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
