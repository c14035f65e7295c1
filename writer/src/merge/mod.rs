//! Joining data sets that lie below one folder, by writing an index of all their shards. No shard
//! is read or moved.

mod copies;
mod find;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use mds_format::{ABOUT_NAME, About, INDEX_NAME, Index, TokenCount};
use mds_sources::stored::read_about;
use mds_store::{Cancel, Store};

pub use self::copies::remove_copies;
pub use self::find::find_parts;
use crate::layouts::Layouts;
use crate::old_data::TOMBSTONE;
use crate::{Error, Result};

/// Fetching an index is mostly waiting.
const THREADS: usize = 16;

/// One of the data sets to join.
#[derive(Debug, Clone)]
pub struct MergeInput {
    /// Where its index is.
    pub store: Store,
    /// Its index's name there.
    pub name: String,
    /// The folder of its shards, below that of the joined index.
    pub folder: String,
}

/// The parts' shards, in order. One that two parts list, as after an earlier merge, comes once.
pub fn join(parts: &[MergeInput], cancel: &Cancel) -> Result<Index> {
    let place = |part: &MergeInput| part.store.location().join(&part.name);
    let mut by_folder = HashMap::new();
    for part in parts {
        if let Some(other) = by_folder.insert(&part.folder, part) {
            return Err(Error::Input(format!(
                "{} and {} would both have their shards in {:?}: put them below the merged index",
                place(other),
                place(part),
                part.folder
            )));
        }
    }
    check_none_missing(parts)?;
    let mut joined = Index::default();
    let mut seen = HashMap::new();
    let mut layouts = Layouts::default();
    let indexes = read_all(parts, cancel, |part, stop| Ok(part.store.read(&part.name, stop)?))?;
    for (part, json) in parts.iter().zip(indexes) {
        let shards = Index::from_json(&json).map_err(|cause| cause.at(place(part)))?.shards;
        shards.iter().for_each(|entry| layouts.add(&part.folder, &entry.settings.schema));
        let mut own = HashSet::new();
        for entry in shards {
            let entry = entry.moved_into(&part.folder).map_err(|cause| cause.at(place(part)))?;
            let name = entry.raw_data.basename.clone();
            // A part that lists a shard twice means to.
            let earlier = seen
                .get(&name)
                .filter(|_| !own.contains(&name))
                .map(|&at: &usize| &joined.shards[at]);
            match earlier {
                Some(earlier) if earlier.agrees_with(&entry) => {}
                Some(_) => {
                    return Err(Error::Input(format!(
                        "{} describes {name} otherwise than another index does: delete the stale one",
                        place(part)
                    )));
                }
                None => {
                    seen.insert(name.clone(), joined.shards.len());
                    own.insert(name);
                    joined.shards.push(entry);
                }
            }
        }
    }
    layouts.check().map(|()| joined)
}

/// What the parts record of their tokens and classes, all together. Parts in which the same numbers
/// mean other things are refused. `joined` is their [`join`], with any shards of the root's own.
pub fn join_abouts(parts: &[MergeInput], joined: &Index, cancel: &Cancel) -> Result<About> {
    let read = |part: &MergeInput, stop: &Cancel| {
        let (folder, _) = part.name.rsplit_once('/').unwrap_or_default();
        Ok(read_about(&part.store, folder, stop)?)
    };
    let mut all = About::default();
    let mut count = TokenCount { tokens: 0, samples: 0 };
    for (part, about) in parts.iter().zip(read_all(parts, cancel, read)?) {
        let place = part.store.location().join(&part.name).split().0;
        all.join(&about)
            .map_err(|cause| Error::Input(format!("{place} can't be merged: {cause}")))?;
        if let Some(own) = about.tokens.and_then(|tokens| tokens.count) {
            count.tokens = count.tokens.saturating_add(own.tokens);
            count.samples = count.samples.saturating_add(own.samples);
        }
    }
    // The root's own shards have their labels and tokens too.
    let has_own = joined.shards.iter().any(|entry| !entry.raw_data.basename.contains('/'));
    if let Some(part) = parts.first().filter(|part| has_own && part.name.starts_with(&part.folder))
    {
        all.join(&read_about(&part.store, "", cancel)?).map_err(|cause| {
            Error::Input(format!(
                "{} can't be merged with its parts: {cause}",
                part.store.location()
            ))
        })?;
    }
    if let Some(tokens) = &mut all.tokens {
        tokens.count = (count.samples == joined.samples()).then_some(count);
    }
    Ok(all)
}

/// Stores the result of [`join_abouts`], unless there is nothing to record. Do so before [`publish`].
pub fn publish_about(about: &About, store: &Store, cancel: &Cancel) -> Result<()> {
    if about.is_empty() { Ok(()) } else { Ok(store.write(ABOUT_NAME, &about.to_json(), cancel)?) }
}

/// Adds to `joined` the shards that lie in the root folder itself and that its index lists, such
/// as those that were appended after an earlier merge. Each stays after the one that it followed.
///
/// `names` are all files in `root`.
pub fn keep_own_shards(
    joined: Index,
    root: &Store,
    names: &[String],
    cancel: &Cancel,
) -> Result<Index> {
    let is_own_shard = |name: &&str| name.starts_with("shard.") && !name.contains('/');
    let own_files = BTreeSet::from_iter(names.iter().map(String::as_str).filter(is_own_shard));
    let mut earlier = Index::default();
    if !own_files.is_empty() && names.iter().any(|name| name == INDEX_NAME) {
        let json = root.read(INDEX_NAME, cancel)?;
        let place = root.location().join(INDEX_NAME);
        earlier = Index::from_json(&json).map_err(|cause| cause.at(place))?;
    }
    let mut unlisted = own_files.clone();
    let places: HashMap<_, _> = joined
        .shards
        .iter()
        .enumerate()
        .map(|(at, entry)| (&entry.raw_data.basename, at))
        .collect();
    // The shards to put before each of the joined ones, and after the last.
    let mut kept = vec![Vec::new(); joined.shards.len() + 1];
    let mut next_place = 0;
    for entry in earlier.shards {
        let files = Vec::from_iter(entry.parts().flat_map(|part| part.files()));
        for file in &files {
            unlisted.remove(&*file.basename);
        }
        if let Some(at) = places.get(&entry.raw_data.basename) {
            next_place = at + 1;
        } else if files.iter().any(|file| own_files.contains(&*file.basename)) {
            kept[next_place].push(entry);
        }
    }
    if let Some(name) = unlisted.first() {
        log::warn!("{} is in no index, so it is left out", root.location().join(name));
    }
    let after_all = kept.pop().unwrap_or_default();
    let pairs = kept.into_iter().zip(joined.shards);
    let shards = pairs.flat_map(|(before, entry)| before.into_iter().chain([entry]));
    Ok(Index { shards: shards.chain(after_all).collect() })
}

/// Refuses to publish `joined` in `root` if that would replace another program's `index.json`, or
/// drop shards that lie in that folder itself.
pub fn check_may_replace(joined: &Index, root: &Store, cancel: &Cancel) -> Result<()> {
    let is_ours = |start: &[u8]| Index::is_start_of_one(start) || start == TOMBSTONE;
    root.check_replaceable(INDEX_NAME, "a data set's index", is_ours, cancel)?;
    // One who may write there needn't be allowed to read.
    let Ok(Ok(earlier)) = root.read(INDEX_NAME, cancel).map(|json| Index::from_json(&json)) else {
        return Ok(());
    };
    let listed: HashSet<_> = joined.shards.iter().map(|entry| &entry.raw_data.basename).collect();
    let names = earlier.shards.iter().map(|entry| &entry.raw_data.basename);
    match names.filter(|name| !name.contains('/') && !listed.contains(name)).count() {
        0 => Ok(()),
        dropped => Err(Error::Input(format!(
            "{} lists {dropped} shard(s) beside it, which would then be in no index: add it to the list, or delete it",
            root.location().join(INDEX_NAME)
        ))),
    }
}

/// The jobs of one conversion must all have finished, and no others may lie beside them.
fn check_none_missing(parts: &[MergeInput]) -> Result<()> {
    let mut jobs = BTreeMap::<_, BTreeSet<_>>::new();
    for part in parts {
        let (parent, name) = part.folder.split_at(part.folder.rfind('/').map_or(0, |at| at + 1));
        crate::Part::of_folder(name).map(|job| jobs.entry(parent).or_default().insert(job));
    }
    for (parent, found) in jobs {
        let Some((first, last)) = found.first().zip(found.last()) else { continue };
        if first.count != last.count {
            let first = first.folder();
            let last = last.folder();
            return Err(Error::Input(format!(
                "{parent}{first} and {parent}{last} are of different runs: delete one run's parts"
            )));
        }
        if let Some(job) = (0..first.count)
            .map(|index| crate::Part { index, ..*first })
            .find(|part| !found.contains(part))
        {
            return Err(Error::Input(format!(
                "{} of {} parts have no index, such as {parent}{}: finish them first",
                job.count as usize - found.len(),
                job.count,
                job.folder()
            )));
        }
    }
    Ok(())
}

fn read_all<T: Clone + Default + Send>(
    parts: &[MergeInput],
    cancel: &Cancel,
    read: impl Fn(&MergeInput, &Cancel) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let has_failed = Arc::new(AtomicBool::new(false));
    let (done, results) = crossbeam_channel::unbounded();
    let stop = has_failed.clone();
    let stop = Cancel::when(move || stop.load(Relaxed));
    std::thread::scope(|scope| {
        for done in std::iter::repeat_n(done, THREADS.min(parts.len())) {
            let next = &next;
            let stop = &stop;
            let read = &read;
            scope.spawn(move || {
                let turns = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
                let mut mine = turns
                    .map_while(|at| Some((at, parts.get(at).filter(|_| stop.check().is_ok())?)));
                mine.try_for_each(|(at, part)| done.send((at, read(part, stop))).ok())
            });
        }
        let collect = || {
            let mut all = vec![T::default(); parts.len()];
            while let Some((at, json)) = cancel.receive(&results)? {
                cancel.check()?;
                all[at] = json?;
            }
            Ok(all)
        };
        collect().inspect_err(|_| has_failed.store(true, Relaxed))
    })
}

/// Stores a joined index, in place of any that is there.
pub fn publish(index: &Index, store: &Store, cancel: &Cancel) -> Result<()> {
    // Upstream's merged index has its keys in this order, unlike its others.
    let entries: Vec<_> = index.shards.iter().map(|entry| entry.to_json()).collect();
    let json = [br#"{"version": 2, "shards": ["#, &*entries.join(&b", "[..]), b"]}"].concat();
    Ok(store.write(INDEX_NAME, &json, cancel)?)
}
