//! Folders that hold several splits, such as `train` and `test`, which must not be joined unasked.

use std::collections::{BTreeSet, HashMap};

use super::find::{is_about_data, warn_of_left_out};
use super::{InputFile, InputFormat};
use crate::input_format::{is_named_compressed, without_compression};
use crate::split_names::{HELD_OUT, TRAINING};
use crate::{Error, Result};

fn is_split(word: &str) -> bool {
    TRAINING.iter().chain(&HELD_OUT).any(|name| name.eq_ignore_ascii_case(word))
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

/// `train_1M`, of Hugging Face's `train_1M-00000-of-00009.parquet`.
fn sharded_name(path: &str) -> Option<&str> {
    let (before, after) = path.rsplit('/').next()?.rsplit_once("-of-")?;
    let is_digit = |c: char| c.is_ascii_digit();
    let name = before.strip_suffix(is_digit)?.trim_end_matches(is_digit);
    name.strip_suffix(['-', '_', '.']).filter(|_| after.starts_with(is_digit))
}

/// Whether a word of a name only tells one of a split's files from the others.
fn is_numbering(word: &str) -> bool {
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit()).to_ascii_lowercase();
    let is_hash = word.len() >= 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash
        || ["", "part", "shard", "chunk", "batch", "file", "snappy"].contains(&&*letters)
        || is_named_compressed(&format!(".{word}"))
}

/// The split in the name of a file or a folder: a word like `train`, and what qualifies it.
fn split_in(name: &str) -> Option<&str> {
    let word = words_in(name)
        .next()
        .into_iter()
        .chain(words_in(name).rev())
        .find(|word| is_split(word))?;
    let start = word.as_ptr().addr() - name.as_ptr().addr();
    let sharded = sharded_name(name).and_then(|whole| whole.get(start..));
    if let Some(split) = sharded.filter(|split| split.starts_with(word) && !split.contains('-')) {
        return Some(split);
    }
    let mut end = start + word.len();
    while let Some(rest) = name[end..].strip_prefix(['_', '-', '.']) {
        let next = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        if is_numbering(next) {
            break;
        }
        end += 1 + next.len();
    }
    Some(&name[start..end])
}

/// `train`, of `train` or `train2017`.
fn as_whole_split(name: &str) -> Option<&str> {
    Some(name.trim_end_matches(|c: char| !c.is_ascii_alphabetic())).filter(|name| is_split(name))
}

/// The split that a path names. A whole name counts before a word in one, as in `dev-docs/train.csv`.
pub fn split_of(path: &str) -> Option<&str> {
    let in_file_name = || {
        let name = path.rsplit('/').next().filter(|_| !is_one_sample(path))?;
        split_in(without_compression(name).rsplit_once('.')?.0)
    };
    if stem_of(path).and_then(as_whole_split).is_some() {
        return in_file_name();
    }
    let mut whole =
        folders_of(path).map(as_whole_split).skip_while(Option::is_none).map_while(|split| split);
    // In `val/train/0.jpg`, the inner one is a class.
    let is_media = InputFormat::of_name(path).is_some_and(InputFormat::is_media);
    let of_folder = if is_media { whole.last() } else { whole.next() };
    of_folder
        .or_else(in_file_name)
        .or_else(|| folders_of(path).filter(|name| !name.contains('=')).find_map(split_in))
}

/// Whether a path is of a split that the user names, which may be like `train_sft` or `unsupervised`.
pub fn is_in_split(path: &str, split: &str) -> bool {
    let own = split_of(path);
    if is_split(split) || own == Some(split) {
        return own == Some(split);
    }
    let goes_on = |c: char| {
        c.is_ascii_alphabetic()
            || c == '_'
            || (c.is_ascii_digit() && split.ends_with(|c: char| c.is_ascii_digit()))
    };
    let begins =
        |stem: &str| stem.strip_prefix(split).is_some_and(|rest| !rest.starts_with(goes_on));
    let is_in_name = match sharded_name(path) {
        Some(name) => name == split,
        None => stem_of(path).is_some_and(begins) && !own.is_some_and(|own| is_variant(own, split)),
    };
    is_in_name || folders_of(path).any(|folder| folder == split)
}

/// Whether `name` is to `split` what `train_sft` is to `train`.
fn is_variant(name: &str, split: &str) -> bool {
    name.strip_prefix(split).is_some_and(|rest| rest.starts_with(['_', '-', '.']))
}

fn is_training(split: &str) -> bool {
    words_in(split).next().is_some_and(|word| TRAINING.contains(&&*word.to_lowercase()))
}

/// The folders of a file that lie below its split's, if it has one. The first `skipped` don't count.
pub fn folders_below_split<'a>(
    file: &'a InputFile,
    skipped: usize,
    wanted: &[String],
) -> Option<Vec<&'a str>> {
    let own = split_of(&file.name);
    let mut folders = file.folder().split_terminator('/').skip(skipped);
    folders.find(|folder| {
        wanted.iter().any(|split| split == folder)
            || (own.is_some() && split_of(&format!("{folder}/")) == own)
    })?;
    Some(folders.collect())
}

/// The splits among some paths.
#[derive(Default)]
pub struct SplitsSeen {
    names: BTreeSet<String>,
    /// Names like `unsupervised`, which are splits only beside one for training.
    sharded_names: BTreeSet<String>,
    has_other_files: bool,
    has_other_samples: bool,
}

impl SplitsSeen {
    pub fn add(&mut self, path: &str, split: Option<&str>) {
        match split {
            Some(split) if !self.names.contains(split) => drop(self.names.insert(split.into())),
            Some(_) => {}
            None if is_one_sample(path) => self.has_other_samples = true,
            None => {
                self.has_other_files = true;
                self.sharded_names.extend(sharded_name(path).map(String::from));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn check_not_several(&self, place: &str) -> Result<()> {
        // Source code has folders of tests, vehicles have the class `train`, and a topic may be `dev-tools`.
        let has_training = self.names.iter().any(|name| is_training(name));
        let names = Vec::from_iter(
            self.names.iter().chain(self.sharded_names.iter().filter(|_| has_training)),
        );
        if names.len() < 2 || self.has_other_samples || (self.has_other_files && !has_training) {
            return Ok(());
        }
        Err(several(place, &names))
    }

    pub fn variants_of<'a>(&'a self, split: &'a str) -> impl Iterator<Item = &'a str> {
        self.names.iter().map(String::as_str).filter(move |name| is_variant(name, split))
    }

    /// `train` stands for `train_data`, if there is no other such.
    fn meant_by<'a>(&'a self, split: &'a str) -> &'a str {
        match Vec::from_iter(self.variants_of(split))[..] {
            [only] if is_split(split) && !self.names.contains(split) => only,
            _ => split,
        }
    }

    pub fn missing(&self, place: &str, split: &str) -> Error {
        missing(place, split, &Vec::from_iter(self.names.iter().chain(&self.sharded_names)))
    }
}

pub fn several(place: &str, names: &[&String]) -> Error {
    Error::Input(format!(
        "{place} holds the splits {names:?}: choose with --input-split, which also takes several with commas between them. In Python, pass `split`"
    ))
}

pub fn missing(place: &str, split: &str, names: &[&String]) -> Error {
    Error::Input(format!("{place} has no split {split:?}, but {names:?}"))
}

/// Notes that all of an archive is wanted, where its name doesn't say so.
pub fn take_whole(file: &mut InputFile, wanted: &[String]) {
    file.is_of_split = file.format() == Some(InputFormat::WebDataset)
        && !wanted.is_empty()
        && !wanted.iter().any(|split| is_in_split(&file.name, split));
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
    let meant: HashMap<_, _> = wanted.iter().map(|split| (split, seen.meant_by(split))).collect();
    // An archive may have the splits inside.
    let is_wanted = |file: &InputFile, split: &String| {
        is_in_split(&file.name, meant[split])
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
    let is_akin = |file: &&InputFile| {
        let own = split_of(&file.name).filter(|_| sharded_name(&file.name).is_none());
        own.is_some_and(|own| wanted.iter().any(|split| is_variant(own, split)))
    };
    warn_of_left_out(others.iter().filter(is_akin), ", as another split");
    files.iter_mut().filter(|_| !seen.is_empty()).for_each(|file| take_whole(file, wanted));
    Ok(())
}

/// The sorted classes of the training split, among these files.
pub fn classes_in_training(files: &[InputFile], wanted: &[String]) -> Vec<String> {
    let media = || files.iter().filter(|file| file.format().is_some_and(InputFormat::is_media));
    // Where no split is chosen, a folder `train` may be a class.
    let in_training =
        media().filter(|file| !wanted.is_empty() && split_of(&file.name).is_some_and(is_training));
    let within = in_training.filter_map(|file| folders_below_split(file, 0, &[])?.first().copied());
    BTreeSet::from_iter(within.map(String::from)).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_is_its_word_with_what_qualifies_it_and_without_numbering() {
        for (path, split) in [
            ("data/train-00000-of-00002-0a1b2c3d4e5f6a7b.parquet", "train"),
            ("data/train_1M-00000-of-00002.parquet", "train_1M"),
            ("data/train_100-00000-of-00002.parquet", "train_100"),
            ("train.clean.100-00000-of-00002.parquet", "train.clean.100"),
            ("en/c4-train.00000-of-01024.json.gz", "train"),
            ("train_part3.snappy.parquet", "train"),
            ("train_0001.jsonl.zst", "train"),
            ("news_train-small.csv", "train-small"),
            ("test/train-00000-of-00001.parquet", "test"),
            ("train_sft/0.parquet", "train_sft"),
            ("train2017/0.jpg", "train"),
            ("val/train/0.jpg", "val"),
            ("train/test_tube/0.jpg", "train"),
        ] {
            assert_eq!(split_of(path), Some(split), "{path}");
            assert_eq!(is_in_split(path, "train"), split == "train", "{path}");
        }
        assert!(!is_in_split("sample_10-00000-of-00001.parquet", "sample_1"));
    }
}
