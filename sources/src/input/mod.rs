//! From what the user named to the files that are read.

mod braces;
mod card;
mod classes;
mod copies;
mod file;
mod find;
mod folder;
mod limit;
mod media;
pub mod own;
mod running_hash;
mod splits;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use mds_format::{About, ShardEntry};
use mds_store::{Cancel, Location, Store};

pub use self::braces::{pattern_of, split_pattern};
use self::classes::TrainingFolder;
pub use self::classes::training_beside;
pub use self::file::{
    Body, InputFile, Whereabouts, at_temp, refuse_lfs_pointer, seekable, unreadable,
};
use self::find::Found;
pub use self::find::{REQUESTS_AT_ONCE, SAVED_INDEX_STEM, Search, is_about_data, warn_of_left_out};
pub use self::limit::{MAX_RECORD_BYTES, read_limited, read_whole, too_large};
pub use self::running_hash::RunningHash;
pub use self::splits::{SplitsSeen, is_in_split, split_of};
pub(crate) use crate::input_format::{InputFormat, extension};
use crate::options::Opener;
use crate::stored::read_about;
use crate::{Error, Result};

/// What one thread reads from start to end.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "most units are of the large kind")]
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
pub struct Corpus {
    pub units: Vec<Unit>,
    /// What the data sets among them have recorded.
    pub about: About,
    first_classes: Vec<String>,
    /// They are listed only if labels are needed, which may take long.
    training_folders: Vec<TrainingFolder>,
    opener: Opener,
    cancel: Cancel,
}

impl Corpus {
    /// Looks at every input first, so that a wrong name is found before hours of work.
    pub fn find(inputs: &[PathBuf], search: &Search<'_>) -> Result<Self> {
        let mut found = search.all(inputs)?;
        if let [only] = inputs {
            note_paths(only, &mut found);
        }
        let (shared_folders, training_folders) = choose_named_files(&mut found, search)?;
        let mut corpus = Self {
            units: Vec::new(),
            about: About::default(),
            first_classes: Vec::new(),
            training_folders,
            opener: search.opener.clone(),
            cancel: search.cancel.clone(),
        };
        let mut token_files = HashSet::new();
        for found in found {
            let (mut files, skipped_folders) = match found {
                Found::DataSet(store, index) => {
                    let mut about = read_about(&store, "", search.cancel)?;
                    about.is_from_derived |= !about.derived_from.is_empty();
                    let joined = corpus.about.join(&about);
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
                    (files, shared_folders)
                }
                Found::Folder(place, files) => {
                    let folder = folder::data_in(&place, files, search)?;
                    corpus.first_classes.extend(folder.first_classes);
                    corpus.training_folders.extend(folder.training_folders);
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
        let format = given.filter(|_| file.described_format().is_none()).or_else(|| file.format());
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

    /// In `images/cat` and `images/dog`, the only class would be `images`.
    fn refuse_lone_top_folder(&mut self, class: &str) -> Result<()> {
        let is_deeper = |file: &&mut InputFile| file.name.rsplit('/').nth(1) != Some(class);
        let folders =
            BTreeSet::from_iter(self.media().filter(is_deeper).map(|file| file.folder_place()));
        match Vec::from_iter(folders.iter().take(2))[..] {
            [one, other] => Err(Error::Input(format!(
                "classes come from the top folder, so both {one} and {other} would be of the only class, {class:?}. Name that folder as the input, or if it is a class, pass --classes"
            ))),
            _ => Ok(()),
        }
    }

    fn own_classes(&mut self) -> BTreeSet<String> {
        self.media().filter_map(|file| Some(file.class.clone()?.0)).collect()
    }

    /// The classes of the training split, if these media have one of them.
    pub fn training_classes(&mut self) -> Result<&[String]> {
        let mut beside = BTreeSet::new();
        for folder in std::mem::take(&mut self.training_folders) {
            beside.extend(classes::classes_in(&folder, &self.opener, &self.cancel)?);
        }
        self.first_classes.extend(beside);
        let own = self.own_classes();
        if !self.first_classes.iter().any(|name| own.contains(name)) {
            self.first_classes.clear();
        }
        Ok(&self.first_classes)
    }

    /// The same, unless these media would get the same labels without them.
    pub fn shifting_classes(&mut self) -> Result<Vec<String>> {
        let own = self.own_classes();
        let first = self.training_classes()?;
        let is_idle = own.iter().zip(first).all(|(own, first)| own == first);
        Ok(if is_idle { Vec::new() } else { first.to_vec() })
    }

    /// Labels the media, and gives the name of each label. The `known` classes keep theirs, and
    /// others follow, unless the list `is_closed`.
    pub fn label(&mut self, known: Vec<String>, is_closed: bool) -> Result<Vec<String>> {
        let own = self.own_classes();
        let first = if is_closed { Vec::new() } else { self.training_classes()?.to_vec() };
        if let (1, Some(class)) = (own.len(), own.first())
            && !known.contains(class)
            && !first.contains(class)
        {
            self.refuse_lone_top_folder(class)?;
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

/// With one input, a sample's `path` counts from the folder of the file or the pattern, as in place.
fn note_paths(input: &Path, found: &mut [Found]) {
    let place = Location::new(input.to_string_lossy());
    let exists = place.as_path().is_some_and(Path::exists);
    let root = match (split_pattern(&place).filter(|_| !exists), &*found) {
        (Some((folder, _)), _) => folder,
        (None, [Found::Files(_)]) => place.split().0,
        (None, _) => return,
    };
    let plain =
        |path: &Path| PathBuf::from_iter(path.components().filter(|own| *own != Component::CurDir));
    let root = plain(root.as_path().unwrap_or(Path::new("")));
    for found in found {
        let (Found::Files(files) | Found::Folder(_, files)) = found else { continue };
        for file in files {
            file.path = match &file.whereabouts {
                Whereabouts::Local(path) => {
                    plain(path).strip_prefix(&root).ok().map(|path| path.display().to_string())
                }
                Whereabouts::Stored(_, name) => Some(name.clone()),
                _ => None,
            };
        }
    }
}

/// Files that are named one by one, or by a pattern, are all meant unless the user names splits too,
/// or they are our own or copies. Gives their classes, and tells how many folders they share, and
/// where their training folders may be.
fn choose_named_files(
    found: &mut [Found],
    search: &Search<'_>,
) -> Result<(usize, Vec<TrainingFolder>)> {
    let mut lists = Vec::from_iter(
        found
            .iter_mut()
            .filter_map(|found| if let Found::Files(files) = found { Some(files) } else { None }),
    );
    if lists.is_empty() {
        return Ok((0, Vec::new()));
    }
    let mut all = Vec::from_iter(lists.iter().flat_map(|files| files.iter().cloned()));
    own::leave_out(&mut all);
    own::refuse_unfinished_exports(&all, search.cancel)?;
    if !search.splits.is_empty() {
        splits::choose("the input", &mut all, search.splits, false)?;
    }
    copies::leave_out(&mut all, search.cancel)?;
    let shared = shared_folders(all.iter());
    // A split may have just one class, which a wildcard has then found.
    let is_of_lone_class = shared > 0
        && all.iter().all(|file| {
            file.folder().split_terminator('/').count() == shared
                && file.path.as_ref().is_some_and(|path| path.contains('/'))
        });
    let skipped = shared - usize::from(is_of_lone_class);
    let training_folders = media::note_classes(&mut all, skipped, search.splits);
    let kept: HashMap<String, InputFile> =
        all.into_iter().map(|file| (file.place(), file)).collect();
    for files in &mut lists {
        files.retain_mut(|file| {
            let Some(own) = kept.get(&file.place()) else { return false };
            (file.class, file.is_of_split) = (own.class.clone(), own.is_of_split);
            true
        });
    }
    Ok((shared, training_folders))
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
