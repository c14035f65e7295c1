//! A corpus as the user names it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use mds_store::{Location, Store};
use xxhash_rust::xxh3::xxh3_64;

use super::options::FormatOptions;
use crate::Result;
use crate::input::{SAVED_INDEX_STEM, split_pattern, training_beside};
use crate::input_format::InputFormat;
use crate::options::Opener;

/// A corpus that is read where it lies.
#[derive(Clone)]
pub struct InPlace {
    location: Location,
    /// The format of its files.
    pub format: InputFormat,
    /// How its records become samples.
    pub options: FormatOptions,
    /// The file that `mds index` has saved, unless that is beside the data.
    pub index: Option<Location>,
    /// Opens URLs. Unless set, it does so with the default options.
    pub opener: Opener,
}

impl InPlace {
    /// The corpus in a folder, a file or a pattern, which may be a URL.
    pub fn new(location: &str, format: InputFormat) -> Self {
        let given = Location::new(location);
        // The working directory may change.
        let absolute = given.as_path().and_then(|path| std::path::absolute(path).ok());
        Self {
            location: absolute.map_or(given, |path| Location::new(path.to_string_lossy())),
            format,
            options: FormatOptions::default(),
            index: None,
            opener: Arc::new(|url| Store::open(url, &Default::default())),
        }
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Opens a folder, with the opener if it is a URL.
    pub fn open(&self, folder: &Location) -> Result<Store> {
        Ok(folder.as_path().map_or_else(|| (self.opener)(folder.as_str()), Store::folder)?)
    }

    /// The folders that [`Self::opener`] may be asked for.
    pub fn folders(&self) -> Vec<Location> {
        let (root, _) = self.split();
        let beside = if self.format.is_media() { training_beside(&root) } else { Vec::new() };
        [self.location.clone(), root, self.index_location().split().0]
            .into_iter()
            .chain(beside)
            .collect()
    }

    /// The folder that its files' names count from, and what is named below that, if anything.
    pub fn split(&self) -> (Location, String) {
        let (parent, name) = self.location.split();
        let exists = self.location.as_path().is_some_and(Path::exists);
        if let Some(pattern) = split_pattern(&self.location).filter(|_| !exists) {
            return pattern;
        }
        let is_file = match self.location.as_path() {
            Some(path) if exists => !path.is_dir(),
            Some(_) => Path::new(&format!("{}.idx", self.location.as_str())).is_file(),
            None => {
                // A bucket or a repository may be named like a file.
                let is_top = parent.as_str().ends_with("://")
                    || self.location.hub_parts().is_ok_and(|(_, _, path)| path.is_empty());
                !is_top && InputFormat::of_name(&name).is_some()
            }
        };
        if is_file { (parent, name) } else { (self.location.clone(), String::new()) }
    }

    /// Where its index is saved. Each format, pattern, config and split in a folder has its own.
    pub fn index_location(&self) -> Location {
        if let Some(given) = &self.index {
            return given.clone();
        }
        let (folder, pattern) = self.split();
        let mut splits = self.options.input_split.join(",");
        splits.extend(self.options.config.as_ref().map(|name| format!("\n{name}")));
        let choice = if pattern.is_empty() && splits.is_empty() {
            String::new()
        } else {
            format!(".{:016x}", xxh3_64(format!("{pattern}\n{splits}").as_bytes()))
        };
        folder.join(&format!("{SAVED_INDEX_STEM}.{}{choice}.json", self.format))
    }
}

impl fmt::Debug for InPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InPlace")
            .field("location", &self.location)
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}
