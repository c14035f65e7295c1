//! From what the user named to the files that are read.

mod file;
mod find;
mod folder;
mod limit;
mod media;
mod splits;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use mds_format::{About, ShardEntry};
use mds_store::Store;

pub use self::file::{Body, InputFile, Whereabouts, at_temp, seekable, unreadable};
use self::find::Found;
pub use self::find::{SAVED_INDEX_STEM, Search, is_about_data, warn_of_left_out};
pub use self::limit::{MAX_RECORD_BYTES, read_limited, read_whole, too_large};
pub use self::splits::{SplitsSeen, is_in_split, split_of};
pub(crate) use crate::input_format::{InputFormat, extension};
use crate::stored::read_about;
use crate::{Error, Result};

/// What one thread reads from start to end.
#[derive(Debug)]
pub enum Unit {
    /// A file of records. Without a format, its first bytes tell.
    File(InputFile, Option<InputFormat>),
    /// A few files that are one sample each.
    Whole(Vec<InputFile>, InputFormat),
    Shard(Store, Box<ShardEntry>),
}

/// Small files are read in groups, up to whichever of these comes first.
const GROUP_FILES: usize = 32;
const GROUP_BYTES: u64 = 1 << 20;

impl Unit {
    /// Its files, with their companions.
    pub fn files(&self) -> impl Iterator<Item = &InputFile> + Clone {
        let own = match self {
            Self::File(file, _) => std::slice::from_ref(file),
            Self::Whole(files, _) => files,
            Self::Shard(..) => &[],
        };
        own.iter().flat_map(|file| [file].into_iter().chain(&file.companions))
    }

    /// Its bytes as they are stored, where those are known.
    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Shard(_, entry) => {
                Some(entry.parts().map(|part| part.stored().bytes).fold(0, u64::saturating_add))
            }
            _ => self.files().map(|file| file.stat.size).sum(),
        }
    }

    pub fn place(&self) -> String {
        match self {
            Self::Shard(store, entry) => {
                store.location().join(&entry.stored().basename).to_string()
            }
            _ => self.files().next().map(InputFile::place).unwrap_or_default(),
        }
    }
}

/// All that the user's inputs stand for.
#[derive(Default)]
pub struct Corpus {
    pub units: Vec<Unit>,
    /// What the data sets among them have recorded.
    pub about: About,
    first_classes: Vec<String>,
}

impl Corpus {
    /// Looks at every input first, so that a wrong name is found before hours of work.
    pub fn find(inputs: &[PathBuf], search: &Search<'_>) -> Result<Self> {
        let mut corpus = Self::default();
        let mut found = search.all(inputs)?;
        keep_named_files_of(search.splits, &mut found)?;
        let named = found
            .iter()
            .flat_map(|found| if let Found::Files(files) = found { &files[..] } else { &[] });
        let shared_folders = shared_folders(named);
        let mut token_files = HashSet::new();
        for found in found {
            let (mut files, skipped_folders) = match found {
                Found::DataSet(store, index) => {
                    let joined = corpus.about.join(&read_about(&store, "", search.cancel)?);
                    joined
                        .map_err(|cause| Error::Input(format!("{}: {cause}", store.location())))?;
                    let shards = index.shards.into_iter();
                    corpus
                        .units
                        .extend(shards.map(|entry| Unit::Shard(store.clone(), entry.into())));
                    continue;
                }
                Found::Files(mut files) => {
                    folder::pair_token_files(&mut files, search)?;
                    files.iter_mut().for_each(|file| media::note_class(file, &[]));
                    (files, shared_folders)
                }
                Found::Folder(place, files) => {
                    let folder = folder::data_in(&place, files, search)?;
                    corpus.first_classes.extend(folder.first_classes);
                    (folder.files, 0)
                }
            };
            // A pattern names both files of a pair.
            files.retain(|file| {
                file.format() != Some(InputFormat::Megatron) || token_files.insert(file.place())
            });
            for mut file in files {
                file.partition = partition_of(&file, skipped_folders);
                corpus.add(file, search.format);
            }
        }
        Ok(corpus)
    }

    fn add(&mut self, file: InputFile, given: Option<InputFormat>) {
        let format = given.or_else(|| file.format());
        let has_room = |group: &[InputFile]| {
            let bytes: u64 = group.iter().filter_map(|file| file.stat.size).sum();
            group.len() < GROUP_FILES && bytes < GROUP_BYTES
        };
        match (format.filter(|format| format.is_whole_file()), self.units.last_mut()) {
            (Some(format), Some(Unit::Whole(group, same)))
                if *same == format && has_room(group) =>
            {
                group.push(file)
            }
            (Some(format), _) => self.units.push(Unit::Whole(vec![file], format)),
            (None, _) => self.units.push(Unit::File(file, format)),
        }
    }

    fn media(&mut self) -> impl Iterator<Item = &mut InputFile> {
        self.units.iter_mut().flat_map(|unit| match unit {
            Unit::Whole(files, format) if format.is_media() => &mut files[..],
            _ => &mut [],
        })
    }

    /// Whether there are media in folders, which get labels.
    pub fn has_classes(&mut self) -> bool {
        self.media().any(|file| file.class.is_some())
    }

    /// Where each class has its files in a subfolder of one name, as in `cat/images`, that is no class.
    fn pass_over_common_subfolders(&mut self) {
        let mut level = |up: usize| {
            BTreeSet::from_iter(
                self.media().map(|file| file.name.rsplit('/').nth(up).map(String::from)),
            )
        };
        let inner = level(1);
        let outer = level(2);
        let is_class = |name: &Option<String>| {
            name.as_ref().is_some_and(|name| split_of(&format!("{name}/")).is_none())
        };
        if let (1, Some(Some(common))) = (inner.len(), inner.first())
            && outer.len() > 1
            && outer.iter().all(is_class)
        {
            log::warn!(
                "all files are in folders named {common:?}, so the classes are the folders above those"
            );
            self.media().for_each(|file| {
                file.class = file.name.rsplit('/').nth(2).map(|name| (name.into(), 0))
            });
        }
    }

    /// Labels the media, and gives the name of each label. The `known` classes keep theirs, and
    /// others follow, unless the list `is_closed`.
    pub fn label(&mut self, known: Vec<String>, is_closed: bool) -> Result<Vec<String>> {
        self.pass_over_common_subfolders();
        let own: BTreeSet<String> =
            self.media().filter_map(|file| Some(file.class.clone()?.0)).collect();
        let mut first = std::mem::take(&mut self.first_classes);
        if !first.iter().any(|name| own.contains(name)) {
            first.clear();
        }
        let others = first.into_iter().chain(own).filter(|_| !is_closed);
        let mut labels = HashMap::new();
        let mut names = Vec::new();
        for name in known.into_iter().chain(others) {
            labels.entry(name).or_insert_with_key(|name| {
                names.push(name.clone());
                names.len() as i64 - 1
            });
        }
        for file in self.media() {
            let place = file.place();
            let Some((class, label)) = &mut file.class else {
                return Err(Error::Input(format!(
                    "{place} has no label, since it is in no folder like {:?}: move it, or give a pattern like 'DIR/*/*'",
                    names.first().map_or("", String::as_str)
                )));
            };
            let unknown = || {
                Error::Input(format!(
                    "{place} is of the class {class:?}, which --classes doesn't have"
                ))
            };
            *label = *labels.get(class).ok_or_else(unknown)?;
        }
        Ok(names)
    }
}

/// Files that are named one by one, or by a pattern, are all meant unless the user names splits too.
fn keep_named_files_of(splits: &[String], found: &mut [Found]) -> Result<()> {
    let mut lists = Vec::from_iter(
        found
            .iter_mut()
            .filter_map(|found| if let Found::Files(files) = found { Some(files) } else { None }),
    );
    if splits.is_empty() || lists.is_empty() {
        return Ok(());
    }
    let mut all = Vec::from_iter(lists.iter().flat_map(|files| files.iter().cloned()));
    splits::choose("the input", &mut all, splits, false)?;
    let kept: HashSet<String> = all.iter().map(InputFile::place).collect();
    lists.iter_mut().for_each(|files| files.retain(|file| kept.contains(&file.place())));
    Ok(())
}

/// How many folders all of these files' names begin with. Those say nothing of any one.
fn shared_folders<'a>(files: impl Iterator<Item = &'a InputFile>) -> usize {
    let folders = files.map(|file| Vec::from_iter(file.folder().split_terminator('/')));
    let shared = folders.reduce(|mut shared, own| {
        shared.truncate(shared.iter().zip(&own).take_while(|(one, other)| one == other).count());
        shared
    });
    shared.map_or(0, |shared| shared.len())
}

/// The columns in Hive's folder names.
fn partition_of(file: &InputFile, skipped_folders: usize) -> Vec<(String, String)> {
    let pairs =
        file.folder().split('/').skip(skipped_folders).filter_map(|name| name.split_once('='));
    let decoded =
        |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = pairs.filter(|(key, _)| !key.is_empty());
    pairs.map(|(key, value)| (decoded(key), decoded(value))).collect()
}
