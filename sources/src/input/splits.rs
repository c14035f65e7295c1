//! Folders that hold several splits, such as `train` and `test`, which must not be joined unasked.

use std::collections::BTreeSet;

use super::find::{is_about_data, is_litter, warn_of_left_out};
use super::{InputFile, InputFormat, Whereabouts};
use crate::{Error, Result};

const TRAINING: [&str; 2] = ["train", "training"];
const OTHERS: [&str; 7] = ["dev", "eval", "test", "testing", "val", "valid", "validation"];

fn is_split(word: &str) -> bool {
    TRAINING.iter().chain(&OTHERS).any(|name| name.eq_ignore_ascii_case(word))
}

fn is_one_sample(path: &str) -> bool {
    InputFormat::of_name(path).is_none_or(InputFormat::is_whole_file)
}

fn words_in(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}

/// The names of a path's folders, with Hive's as their values.
fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit('/').skip(1).map(|folder| folder.strip_prefix("split=").unwrap_or(folder))
}

/// A file's name up to its first dot, unless it is a single sample's.
fn stem_of(path: &str) -> Option<&str> {
    path.rsplit('/').next()?.split('.').next().filter(|_| !is_one_sample(path))
}

/// The split that a path names. A whole name counts before a word in one, as in `dev-docs/train.csv`.
pub fn split_of(path: &str) -> Option<&str> {
    let names = || stem_of(path).into_iter().chain(folders_of(path));
    let whole = names()
        .map(|name| name.trim_end_matches(|c: char| !c.is_ascii_alphabetic()))
        .find(|name| is_split(name));
    let in_name = |name| {
        words_in(name).next().into_iter().chain(words_in(name).rev()).find(|word| is_split(word))
    };
    let in_file_name =
        || path.rsplit('/').next().filter(|_| !is_one_sample(path)).and_then(in_name);
    whole
        .or_else(in_file_name)
        .or_else(|| folders_of(path).filter(|name| !name.contains('=')).find_map(in_name))
}

/// Whether a path is of a split that the user names, which may be like `train_sft` or `unsupervised`.
pub fn is_in_split(path: &str, split: &str) -> bool {
    if is_split(split) {
        return split_of(path) == Some(split);
    }
    let begins = |stem: &str| {
        stem.strip_prefix(split)
            .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'))
    };
    folders_of(path).any(|folder| folder == split) || stem_of(path).is_some_and(begins)
}

/// The splits among some paths.
#[derive(Default)]
pub struct SplitsSeen {
    names: BTreeSet<String>,
    has_other_files: bool,
    has_other_samples: bool,
}

impl SplitsSeen {
    pub fn add(&mut self, path: &str, split: Option<&str>) {
        match split {
            Some(split) if !self.names.contains(split) => drop(self.names.insert(split.into())),
            Some(_) => {}
            None if is_one_sample(path) => self.has_other_samples = true,
            None => self.has_other_files = true,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn check_not_several(&self, place: &str) -> Result<()> {
        // Source code has folders of tests, vehicles have the class `train`, and a topic may be `dev-tools`.
        let has_training = self.names.iter().any(|name| TRAINING.contains(&&*name.to_lowercase()));
        if self.names.len() < 2 || self.has_other_samples || (self.has_other_files && !has_training)
        {
            return Ok(());
        }
        Err(Error::Input(format!(
            "{place} holds the splits {:?}: choose with --input-split, which also takes several with commas between them. In Python, pass `split`",
            Vec::from_iter(&self.names)
        )))
    }

    pub fn missing(&self, place: &str, split: &str) -> Error {
        Error::Input(format!(
            "{place} has no split {split:?}, but {:?}",
            Vec::from_iter(&self.names)
        ))
    }
}

/// Keeps the files of the `wanted` splits. Without any, it refuses a folder that has several.
pub fn choose(
    place: &str,
    files: &mut Vec<InputFile>,
    wanted: &[String],
    is_dataset_dict: bool,
) -> Result<()> {
    let mut seen = SplitsSeen::default();
    for file in files.iter().filter(|file| !is_about_data(file.base_name())) {
        let listed =
            file.name.split_once('/').map(|(folder, _)| folder).filter(|_| is_dataset_dict);
        // Hive's folders become a column, so nothing is lost when they are joined.
        if !(wanted.is_empty() && file.name.contains("split=")) {
            seen.add(&file.name, listed.or_else(|| split_of(&file.name)));
        }
    }
    if wanted.is_empty() {
        return seen.check_not_several(place);
    }
    // An archive may have the splits inside.
    let is_wanted = |file: &InputFile, split: &String| {
        is_in_split(&file.name, split)
            || (seen.is_empty() && file.format() == Some(InputFormat::WebDataset))
    };
    if let Some(missing) =
        wanted.iter().find(|split| !files.iter().any(|file| is_wanted(file, split)))
    {
        return Err(seen.missing(place, missing));
    }
    let others = Vec::from_iter(
        files.extract_if(.., |file| !wanted.iter().any(|split| is_wanted(file, split))),
    );
    let is_stray = |file: &&InputFile| {
        !is_dataset_dict && split_of(&file.name).is_none() && !is_about_data(file.base_name())
    };
    warn_of_left_out(others.iter().filter(is_stray), "");
    Ok(())
}

/// The sorted classes of the training split: among these files, or else in a folder beside theirs.
pub fn classes_in_training(files: &[InputFile]) -> Vec<String> {
    let media = || files.iter().filter(|file| file.format().is_some_and(InputFormat::is_media));
    let within = media().filter_map(|file| {
        let (split, below) = file.folder().split_once('/')?;
        below
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .filter(|class| TRAINING.contains(&split) && !class.is_empty())
    });
    let mut classes = BTreeSet::from_iter(within.map(String::from));
    if let Some(InputFile { whereabouts: Whereabouts::Local(path), name, .. }) = media().next()
        && let Some(folder) = path.ancestors().nth(name.split('/').count())
        && folder
            .file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| OTHERS.contains(&name))
    {
        let entries = TRAINING
            .iter()
            .filter_map(|name| folder.with_file_name(name).read_dir().ok())
            .flatten();
        let is_filled = |path: &std::path::PathBuf| {
            path.read_dir().is_ok_and(|mut files| files.next().is_some())
        };
        let names = entries.flatten().map(|entry| entry.path()).filter(is_filled);
        let names = names.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        classes.extend(names.filter(|name| !is_litter(name)));
    }
    classes.into_iter().collect()
}
