//! Which files a corpus has now, by the rules of `mds convert`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use mds_format::About;
use mds_store::Cancel;
use mds_transform::side_by_side;

use super::catalog::{FileGroup, ListedFile, RULES};
use super::options::FormatOptions;
use super::root::Root;
use super::source::InPlace;
use crate::input::{Corpus, InputFile, REQUESTS_AT_ONCE, Search, Unit, Whereabouts};
use crate::{Error, Result};

/// The stored bytes at which a piece ends. Orders depend on it, so it never changes.
pub(super) const PIECE_BYTES: u64 = 64 << 20;

/// Parts that have no pieces yet.
pub(super) struct Listing {
    pub parts: Vec<FileGroup>,
    pub about: About,
}

impl Listing {
    /// `cache` is left out, if it lies among the files.
    pub fn of(
        source: &InPlace,
        options: &FormatOptions,
        root: &Root,
        cache: Option<PathBuf>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut corpus = Self::find(source, options, root, cache, cancel)?;
        let mut about = About::default();
        if corpus.has_classes() {
            let names = corpus
                .label(options.classes.clone().unwrap_or_default(), options.classes.is_some())?;
            about.classes.insert("label".into(), names);
        }
        Ok(Self { parts: Self::parts_of(&corpus, source, root, cancel)?, about })
    }

    /// The files, which have no labels yet.
    pub fn find(
        source: &InPlace,
        options: &FormatOptions,
        root: &Root,
        cache: Option<PathBuf>,
        cancel: &Cancel,
    ) -> Result<Corpus> {
        let (_, below) = source.split();
        let input = match root.commit {
            Some(_) => root.store.location().join(&below),
            None => source.location().clone(),
        };
        let index = source.index.as_ref();
        let index_path = index.and_then(|index| index.as_path()?.canonicalize().ok());
        let search = Search {
            format: Some(source.format),
            splits: &options.input_split,
            config: options.config.as_deref(),
            opener: &source.opener,
            cancel,
            own_paths: cache.into_iter().chain(index_path).collect(),
            own_url: index.cloned(),
        };
        Corpus::find(&[input.as_str().into()], &search)
    }

    pub fn parts_of(
        corpus: &Corpus,
        source: &InPlace,
        root: &Root,
        cancel: &Cancel,
    ) -> Result<Vec<FileGroup>> {
        let (_, below) = source.split();
        let mut parts = Vec::new();
        for unit in &corpus.units {
            let files = match unit {
                Unit::File(file, _) => std::slice::from_ref(file),
                Unit::Whole(files, _) => files,
                Unit::Shard(store, _) => {
                    return Err(Error::Input(format!(
                        "{} is an MDS data set: leave out the format",
                        store.location()
                    )));
                }
            };
            for file in files {
                parts.push(FileGroup {
                    hash: None,
                    files: vec![listed(file, root, &below)?],
                    pieces: Vec::new(),
                });
            }
        }
        look_up(&mut parts, root, cancel)?;
        if source.format.is_whole_file() && !parts.iter().any(FileGroup::is_described) {
            parts = gathered(parts);
        }
        Ok(parts)
    }

    /// The same for as long as a count would be.
    pub fn digest(&self) -> u64 {
        let files = Vec::from_iter(self.parts.iter().map(|part| &part.files));
        xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&(RULES, files)).unwrap_or_default())
    }
}

fn listed(file: &InputFile, root: &Root, below: &str) -> Result<ListedFile> {
    let is_root = |store: &mds_store::Store| {
        store.location().as_str().trim_end_matches('/')
            == root.store.location().as_str().trim_end_matches('/')
    };
    let (path, version) = match (&file.whereabouts, root.location.as_path()) {
        // Its listed version is not the one that a store tells.
        (Whereabouts::Local(path), Some(folder)) if file.is_repeatable() => {
            (path.strip_prefix(folder).ok().and_then(|path| path.to_str()).map(String::from), None)
        }
        (Whereabouts::Stored(store, name), _) if is_root(store) => {
            (Some(name.clone()), file.stat.version.clone())
        }
        (Whereabouts::Stored(_, name), _) => {
            (Some(format!("{below}/{name}")), file.stat.version.clone())
        }
        _ => (None, None),
    };
    let unusable = || {
        Error::Input(format!(
            "{} is a pipe, or its name isn't UTF-8, so it can't be read in place",
            file.place()
        ))
    };
    Ok(ListedFile {
        path: path.ok_or_else(unusable)?,
        size: file.stat.size,
        version,
        companions: file
            .companions
            .iter()
            .map(|companion| listed(companion, root, below))
            .collect::<Result<_>>()?,
        partition: file.partition.clone(),
        class: file.class.clone(),
        is_of_split: file.is_of_split,
    })
}

/// Asks for the sizes and versions that a listing didn't tell.
pub(super) fn look_up(parts: &mut [FileGroup], root: &Root, cancel: &Cancel) -> Result<()> {
    let untold = parts
        .iter()
        .flat_map(FileGroup::all_files)
        .filter(|file| file.size.is_none() || file.version.is_none());
    let paths = Vec::from_iter(untold.map(|file| file.path.clone()));
    let revisions = side_by_side(paths, REQUESTS_AT_ONCE, cancel, |path, cancel| {
        root.store.revision(&path, cancel).map(|revision| (path, revision))
    })?;
    let revisions: HashMap<_, _> = revisions.into_iter().collect();
    for part in parts {
        part.for_each_file(|file| {
            if let Some(revision) = revisions.get(&file.path) {
                file.size = revision.size.or(file.size);
                file.version = revision.version.clone();
            }
        });
    }
    Ok(())
}

/// Joins files that are a sample each into parts of a piece's size. Captions don't count, so that
/// they change no order.
fn gathered(singles: Vec<FileGroup>) -> Vec<FileGroup> {
    let mut parts: Vec<FileGroup> = Vec::new();
    let mut bytes = 0;
    for single in singles {
        let own = single.files[0].size.unwrap_or(0);
        match parts.last_mut().filter(|_| bytes < PIECE_BYTES) {
            Some(part) => part.files.extend(single.files),
            None => {
                parts.push(single);
                bytes = 0;
            }
        }
        bytes += own;
    }
    parts
}

/// Warns of files that an index doesn't have.
pub(super) fn warn_of_added(indexed: &[FileGroup], present: &[FileGroup], root: &Root) {
    let known: HashSet<_> =
        indexed.iter().flat_map(FileGroup::all_files).map(|file| &file.path).collect();
    let mut added =
        present.iter().flat_map(|part| &part.files).filter(|file| !known.contains(&file.path));
    if let Some(first) = added.next() {
        log::warn!(
            "{} file(s) are not in the index, such as {}, and so are left out: run `mds index` again",
            1 + added.count(),
            root.location.join(&first.path)
        );
    }
}
