//! What is known of a corpus once it has been counted. `mds index` saves this, so it is a stored
//! format, which `docs/specs/format.md` describes.

use std::path::{Component, Path};

use mds_format::{About, Column, MAX_SHARD_BYTES};
use serde::{Deserialize, Serialize};

use super::options::FormatOptions;
use crate::formats::Slice;
use crate::input_format::InputFormat;
use crate::keys::Keys;
use crate::{Error, Result};

pub(super) const VERSION: u32 = 1;

/// It goes up whenever the same corpus would give other files, classes or columns.
pub(super) const RULES: u32 = 1;

/// A corpus's files, columns and pieces.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    #[serde(rename = "mds_index")]
    pub(super) version: u32,
    /// The [`RULES`] that it was counted by.
    #[serde(default)]
    pub(super) rules: u32,
    pub(super) format: String,
    /// The folder in which the files had these versions, without any secret.
    pub(super) root: String,
    /// On the Hugging Face Hub.
    pub(super) commit: Option<String>,
    pub(super) options: FormatOptions,
    pub(super) about: About,
    pub(super) columns: Vec<ListedColumn>,
    pub(super) parts: Vec<FileGroup>,
    /// How a node came by it. A saved index doesn't say.
    #[serde(default, skip_serializing_if = "Provenance::is_saved")]
    pub(super) provenance: Provenance,
    /// For a node's own count, a hash of the listing that it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) listing: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Provenance {
    /// The files haven't been looked at since.
    #[default]
    Saved,
    /// Saved, and the versions are those that the files had at the opening.
    Confirmed,
    Counted,
}

impl Provenance {
    fn is_saved(&self) -> bool {
        *self == Self::Saved
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ListedColumn {
    pub name: String,
    pub encoding: String,
    /// The records' keys that fill it.
    pub keys: Vec<String>,
    /// Whether its encoding was chosen or widened, so that a record may lack it.
    pub is_given: bool,
}

/// One file of records, some files that are a sample each, or a table with some of its media.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FileGroup {
    pub files: Vec<ListedFile>,
    pub pieces: Vec<Piece>,
    /// Of its one file's bytes, where counting has read them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ListedFile {
    /// Below the root.
    pub path: String,
    pub size: Option<u64>,
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub companions: Vec<ListedFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partition: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<(String, i64)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_of_split: bool,
}

/// What becomes one shard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Piece {
    pub samples: u32,
    pub slice: Slice,
    /// The stored bytes that are read, whatever the columns.
    pub stored_bytes: u64,
    /// One for each column.
    pub column_bytes: Vec<ColumnBytes>,
}

/// About the bytes of a column's values in a shard, and the stored bytes that it alone needs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnBytes(pub u64, pub u64);

impl ListedColumn {
    pub fn of_key(key: &str, encoding: &str) -> Self {
        Self {
            name: key.into(),
            encoding: encoding.into(),
            keys: vec![key.into()],
            is_given: false,
        }
    }

    pub fn all_of(columns: &[Column], keys: &Keys) -> Vec<Self> {
        let listed = |column: &Column| Self {
            name: column.name().into(),
            encoding: column.encoding_name().into(),
            keys: keys.keys_of(column.name()).into_iter().map(String::from).collect(),
            is_given: keys.given.iter().any(|name| name == column.name()),
        };
        columns.iter().map(listed).collect()
    }

    /// An encoding of the user's own is known by its name alone.
    pub fn column(&self) -> Column {
        Column::new(&self.name, &self.encoding)
            .unwrap_or_else(|_| Column::with_size(&self.name, &self.encoding, None))
    }
}

impl FileGroup {
    /// Its files, with their companions.
    pub fn all_files(&self) -> impl Iterator<Item = &ListedFile> {
        self.files.iter().flat_map(|file| [file].into_iter().chain(&file.companions))
    }

    pub fn for_each_file(&mut self, mut change: impl FnMut(&mut ListedFile)) {
        for file in &mut self.files {
            change(file);
            file.companions.iter_mut().for_each(&mut change);
        }
    }

    /// Whether its file is a table of media.
    pub fn is_described(&self) -> bool {
        let companion = self.files.first().and_then(|file| file.companions.first());
        companion.and_then(|own| InputFormat::of_name(&own.path)).is_some_and(InputFormat::is_media)
    }

    pub fn samples(&self) -> u64 {
        self.pieces.iter().map(|piece| u64::from(piece.samples)).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.all_files().filter_map(|file| file.size).fold(0, u64::saturating_add)
    }
}

impl Catalog {
    /// Reads and checks a saved index.
    pub fn from_json(json: &[u8], place: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            mds_index: u32,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::Input(format!("{place} is damaged, or no file of `mds index`: {cause}"))
        };
        let catalog = serde_json::from_slice::<Self>(json);
        let version = match &catalog {
            Ok(catalog) => catalog.version,
            Err(_) => serde_json::from_slice::<Head>(json).map_or(VERSION, |head| head.mds_index),
        };
        if version != VERSION {
            return Err(Error::Input(format!(
                "{place} is of version {version}, but this release knows only {VERSION}"
            )));
        }
        let catalog = catalog.map_err(|cause| refuse(&cause))?;
        catalog.fault().map_or(Ok(catalog), |fault| Err(refuse(&fault)))
    }

    fn fault(&self) -> Option<String> {
        let is_inside = |file: &&ListedFile| {
            Path::new(&file.path).components().all(|part| matches!(part, Component::Normal(_)))
        };
        if let Some(file) =
            self.parts.iter().flat_map(FileGroup::all_files).find(|file| !is_inside(file))
        {
            return Some(format!("the file name {:?} leaves the corpus's folder", file.path));
        }
        let is_sound = |piece: &Piece| {
            piece.column_bytes.len() == self.columns.len()
                && (1..MAX_SHARD_BYTES / 8).contains(&piece.samples.into())
        };
        if self.parts.iter().any(|part| part.files.is_empty() || !part.pieces.iter().all(is_sound))
        {
            return Some("a piece lacks its file, its samples or its columns' sizes".into());
        }
        let is_commit = |commit: &String| commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        (!self.commit.iter().all(is_commit)).then(|| "its commit is no hash".into())
    }

    /// Its bytes, for this node to keep.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// Its bytes as a saved index.
    pub fn to_saved_json(&self) -> Vec<u8> {
        Self { provenance: Provenance::Saved, listing: None, ..self.clone() }.to_json()
    }

    /// The number of files, without their companions.
    pub fn file_count(&self) -> usize {
        let paths = self.parts.iter().flat_map(|part| &part.files).map(|file| &file.path);
        std::collections::HashSet::<_>::from_iter(paths).len()
    }
}
