//! What a path, a pattern or a URL stands for.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use mds_format::{INDEX_NAME, Index};
use mds_store::{Cancel, ErrorKind, Location, Stat, Store};

use mds_transform::side_by_side;

use super::{InputFile, InputFormat, Whereabouts, braces};
use crate::options::Opener;
use crate::{Error, Result};

pub enum Found {
    Files(Vec<InputFile>),
    /// Where it is, and all files below it.
    Folder(String, Vec<InputFile>),
    DataSet(Store, Index),
}

/// How the name of `mds index`'s file begins. Spark and pyarrow pass over names with an underscore.
pub const SAVED_INDEX_STEM: &str = "_mds_index";

/// Asking for a file's size, its footer or its first bytes is mostly waiting.
pub const REQUESTS_AT_ONCE: usize = 64;

/// As in a shell.
pub const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// How to look for input.
pub struct Search<'a> {
    /// The format of all files, if the user has given it.
    pub format: Option<InputFormat>,
    /// The splits to take, of a folder that has several.
    pub splits: &'a [String],
    /// The config to take, of a folder that has a data set card.
    pub config: Option<&'a str>,
    /// Opens URLs.
    pub opener: &'a Opener,
    /// Stops the search.
    pub cancel: &'a Cancel,
    /// The real paths of what is being written, which a folder or a pattern may take in.
    pub own_paths: Vec<PathBuf>,
    /// The same at a URL.
    pub own_url: Option<Location>,
}

impl Search<'_> {
    pub(super) fn all(&self, inputs: &[PathBuf]) -> Result<Vec<Found>> {
        if inputs.iter().filter(|input| input.as_os_str() == "-").count() > 1 {
            return Err(Error::Input("standard input can be read only once".into()));
        }
        let mut found = Vec::new();
        for input in inputs {
            let url =
                input.to_str().map(Location::new).filter(|location| location.scheme().is_some());
            match &url {
                None if input.as_os_str() == "-" => {
                    let file = InputFile::new(Whereabouts::Stdin, "-".into(), Stat::default());
                    found.push(Found::Files(vec![file]));
                }
                Some(url) if url.as_path().is_none() => {
                    found.extend(match braces::split_pattern(url) {
                        Some((folder, pattern)) => self.remote_matches(&folder, &pattern)?,
                        None => vec![self.remote(url)?],
                    })
                }
                _ => found
                    .extend(self.local(url.as_ref().and_then(Location::as_path).unwrap_or(input))?),
            }
        }
        if self.format == Some(InputFormat::Mds)
            && found.iter().any(|input| !matches!(input, Found::DataSet(..)))
        {
            return Err(Error::Input(
                "with --format mds, each input must be a folder with an index.json".into(),
            ));
        }
        if let Some(name) = self.config
            && found.iter().any(|input| !matches!(input, Found::Folder(..)))
        {
            return Err(Error::Input(format!(
                "with --config {name}, each input must be a folder with a data set card, and no file or pattern"
            )));
        }
        Ok(found)
    }

    fn local(&self, path: &Path) -> Result<Vec<Found>> {
        // A list in braces may be too long for a name.
        let missing = path.symlink_metadata().is_err_and(|cause| {
            matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename)
        });
        if let Some(pattern) =
            path.to_str().filter(|text| missing && braces::first_in(text).is_some())
        {
            let mut found = Vec::new();
            for name in braces::expand(pattern)? {
                found.extend(self.local(Path::new(&name))?);
            }
            return Ok(found);
        }
        // Megatron's own programs name a pair of files without their extensions.
        let mut index = path.as_os_str().to_owned();
        index.push(".idx");
        if missing && Path::new(&index).is_file() {
            return Ok(vec![self.path(Path::new(&index))?]);
        }
        let Some(pattern) = path.to_str().filter(|text| missing && text.contains(['*', '?', '[']))
        else {
            if self.is_own(path) {
                return Err(Error::Input(format!("{} is both read and written", path.display())));
            }
            return Ok(vec![self.path(path)?]);
        };
        let paths =
            glob::glob_with(pattern, MATCHING).map_err(|cause| bad_pattern(pattern, cause))?;
        let mut found = Vec::new();
        for path in paths {
            let path =
                path.map_err(|cause| mds_store::Error::at_path(Path::new(pattern), cause.into()))?;
            // The files below such a folder are matches themselves, or are not meant.
            let is_index = path
                .file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(SAVED_INDEX_STEM));
            if !(is_index || self.is_own(&path) || pattern.contains("**") && path.is_dir()) {
                found.push(self.path(&path)?);
            }
        }
        let is_of_records = |found: &Found| matches!(found, Found::Files(files) if files[0].format().is_some() && !files[0].name.ends_with(".json") && !files[0].name.ends_with(".rejects.jsonl"));
        if let Some(Found::DataSet(store, _)) =
            found.iter().find(|own| matches!(own, Found::DataSet(..)))
            && found.iter().any(is_of_records)
        {
            return Err(Error::Input(format!(
                "{pattern} matches both files and the data set {}, which may have been made from them: narrow it",
                store.location()
            )));
        }
        if found.is_empty() { Err(no_match(pattern)) } else { Ok(found) }
    }

    fn is_own(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.own_paths.iter().any(|own| path.starts_with(own)))
    }

    fn path(&self, path: &Path) -> Result<Found> {
        let found = path.metadata().map_err(|cause| mds_store::Error::at_path(path, cause))?;
        let shown = path.display().to_string();
        if !found.is_dir() {
            return Ok(Found::Files(vec![InputFile::local(path.into(), shown, &found)]));
        }
        if let Some(found) = self.data_set(&Store::open(&shown, &Default::default())?)? {
            return Ok(found);
        }
        let walk = walkdir::WalkDir::new(path).follow_links(true).min_depth(1).into_iter();
        let has_own = path
            .canonicalize()
            .is_ok_and(|path| self.own_paths.iter().any(|own| own.starts_with(&path)));
        let mut files = Vec::new();
        for entry in walk.filter_entry(|entry| {
            !(is_litter(&entry.file_name().to_string_lossy())
                || has_own && self.is_own(entry.path()))
        }) {
            let failed = |cause: walkdir::Error| mds_store::Error::at_path(path, cause.into());
            let entry = entry.map_err(failed)?;
            let found = entry.metadata().map_err(failed)?;
            if !found.is_dir() {
                let name =
                    entry.path().strip_prefix(path).unwrap_or(entry.path()).display().to_string();
                files.push(InputFile::local(entry.into_path(), name, &found));
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Found::Folder(shown, files))
    }

    fn data_set(&self, store: &Store) -> Result<Option<Found>> {
        let json = match store.read(INDEX_NAME, self.cancel) {
            // S3 denies what isn't there, to those who may not list.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {
                return Ok(None);
            }
            json => json?,
        };
        match Index::from_json(&json) {
            Ok(index) => Ok(Some(Found::DataSet(store.clone(), index))),
            Err(_) if memchr::memmem::find(&json, br#""shards""#).is_none() => Ok(None),
            Err(cause) => {
                Err(Error::Input(cause.at(store.location().join(INDEX_NAME)).to_string()))
            }
        }
    }

    /// What a pattern with wildcards or braces stands for, below a folder.
    fn remote_matches(&self, folder: &Location, pattern: &str) -> Result<Vec<Found>> {
        let names = braces::expand(pattern)?;
        let store = (self.opener)(folder.as_str())?;
        let is_web = matches!(folder.scheme(), Some("http" | "https"));
        let is_wild = |name: &String| name.contains(['*', '?']);
        let are_files =
            names.iter().all(|name| !is_wild(name) && InputFormat::of_name(name).is_some());
        if is_web || (are_files && names.len() <= REQUESTS_AT_ONCE) {
            return self.stat_each(&store, names, is_web);
        }
        let listed = match self.list(&store) {
            Err(Error::Store(error)) if are_files && error.kind() == ErrorKind::Denied => {
                return self.stat_each(&store, names, false);
            }
            listed => listed?,
        };
        let by_name: HashMap<&str, _> = listed.iter().map(|file| (&*file.name, file)).collect();
        let found = names.iter().map(|name| {
            let url = folder.join(name);
            let prefix = format!("{}/", name.trim_end_matches('/'));
            let found = if let Some(&file) = by_name.get(&**name) {
                Found::Files(vec![file.clone()])
            } else if is_wild(name) {
                let pattern = Pattern::new(name).map_err(|cause| bad_pattern(&url, cause))?;
                let matches =
                    listed.iter().filter(|file| pattern.matches_with(&file.name, MATCHING));
                Found::Files(matches.cloned().collect())
            } else if by_name.contains_key(&*format!("{prefix}{INDEX_NAME}")) {
                self.remote(&url)?
            } else {
                let below = listed.iter().filter_map(|file| {
                    Some(InputFile {
                        name: file.name.strip_prefix(&prefix)?.into(),
                        ..file.clone()
                    })
                });
                Found::Folder(url.to_string(), below.collect())
            };
            match found {
                Found::Files(files) | Found::Folder(_, files) if files.is_empty() => {
                    Err(no_match(url))
                }
                found => Ok(found),
            }
        });
        found.collect()
    }

    fn stat_each(
        &self,
        store: &Store,
        names: Vec<String>,
        are_encoded: bool,
    ) -> Result<Vec<Found>> {
        let files = side_by_side(names, REQUESTS_AT_ONCE, self.cancel, |mut name, cancel| {
            if are_encoded {
                name = percent_encoding::percent_decode_str(&name).decode_utf8_lossy().into();
            }
            let stat = store.stat(&name, cancel)?;
            Result::<_>::Ok(InputFile::new(
                Whereabouts::Stored(store.clone(), name.clone()),
                name,
                stat,
            ))
        })?;
        Ok(vec![Found::Files(files)])
    }

    fn remote(&self, url: &Location) -> Result<Found> {
        let text = url.as_str();
        let open = self.opener;
        let is_web = matches!(url.scheme(), Some("http" | "https"));
        let (parent, name) = url.split();
        let as_file = || -> Result<_> {
            let store = open(parent.as_str())?;
            let stat = store.stat(&name, self.cancel)?;
            let whereabouts = Whereabouts::Stored(store, name.clone());
            Ok(Found::Files(vec![InputFile::new(whereabouts, name.clone(), stat)]))
        };
        let as_folder = || -> Result<_> {
            let store = open(text)?;
            if let Some(found) = self.data_set(&store)? {
                return Ok(found);
            }
            let files = self.list(&store)?;
            if files.is_empty() {
                Err(Error::Input(format!("there is no file at or below {url}")))
            } else {
                Ok(Found::Folder(url.to_string(), files))
            }
        };
        // Spark names its folders like files.
        match InputFormat::of_name(&name) {
            Some(_) => as_file().or_else(|error| as_folder().map_err(|_| error)),
            None if name.is_empty() => as_folder(),
            None => as_folder()
                .or_else(|error| as_file().map_err(|own| if is_web { own } else { error })),
        }
    }

    fn list(&self, store: &Store) -> Result<Vec<InputFile>> {
        let own = self.own_url.as_ref();
        let own = own.map(|url| format!("{}/", url.as_str().trim_end_matches('/')));
        let mut files = store.list_stats(self.cancel)?;
        // A console's "create folder" leaves an empty object under the folder's name.
        let folders: std::collections::HashSet<String> = files
            .iter()
            .flat_map(|(name, _)| name.match_indices('/').map(|(at, _)| name[..at].into()))
            .collect();
        files.retain(|(name, _)| {
            let is_own = own.as_ref().is_some_and(|own| {
                format!("{}/", store.location().join(name).as_str()).starts_with(own)
            });
            !(is_own || name.is_empty() || folders.contains(name) || name.split('/').any(is_litter))
        });
        let file = |(name, stat): (String, _)| {
            InputFile::new(Whereabouts::Stored(store.clone(), name.clone()), name, stat)
        };
        Ok(files.into_iter().map(file).collect())
    }
}

/// What desktops, editors and Spark leave beside data.
pub fn is_litter(name: &str) -> bool {
    let names = [
        "Thumbs.db",
        "desktop.ini",
        "__MACOSX",
        "_SUCCESS",
        "_metadata",
        "_common_metadata",
        "_temporary",
    ];
    name.starts_with('.')
        || names.contains(&name)
        || name.starts_with(SAVED_INDEX_STEM)
        || name.starts_with("_committed_")
        || name.starts_with("_started_")
}

/// Whether a file tells of the data, such as a README, and is none.
pub fn is_about_data(base_name: &str) -> bool {
    let name = base_name.to_ascii_lowercase();
    matches!(name.split('.').next(), Some("readme" | "license" | "licence"))
        || ["dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"]
            .contains(&&*name)
}

pub fn warn_of_left_out<'a>(files: impl IntoIterator<Item = &'a InputFile>, reason: &str) {
    let mut files = files.into_iter();
    match (files.next(), files.count()) {
        (None, _) => {}
        (Some(only), 0) => log::warn!("{} is left out{reason}", only.place()),
        (Some(first), more) => log::warn!("{} and {more} more are left out{reason}", first.place()),
    }
}

fn bad_pattern(pattern: impl std::fmt::Display, cause: glob::PatternError) -> Error {
    Error::Input(format!("{pattern} is no file, and no pattern either: {}", cause.msg))
}

fn no_match(pattern: impl std::fmt::Display) -> Error {
    Error::Input(format!("no file matches {pattern}"))
}
