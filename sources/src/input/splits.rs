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

fn is_one_sample(file: &InputFile) -> bool {
    file.format().is_none_or(InputFormat::is_whole_file)
}

/// The words of a file's name that may be its split's. A single sample's own name is none.
fn words_of(file: &InputFile) -> impl Iterator<Item = &str> {
    let folders = file.folder().split('/');
    let loose = if is_one_sample(file) { file.folder() } else { &file.name };
    let hive = loose.split('/').filter(|part| !part.contains('='));
    folders.chain(hive.flat_map(|part| part.split(|c: char| !c.is_ascii_alphabetic())))
}

/// Keeps the files of the `wanted` splits. Without any, it refuses a folder that has several.
pub fn choose(
    place: &str,
    files: &mut Vec<InputFile>,
    wanted: &[String],
    is_dataset_dict: bool,
) -> Result<()> {
    let split_of = |file: &InputFile| match is_dataset_dict {
        true => file.name.split_once('/').map(|(folder, _)| folder.to_owned()),
        false => words_of(file).find(|word| is_split(word)).map(String::from),
    };
    let data = || files.iter().filter(|file| !is_about_data(file.base_name()));
    let found = Vec::from_iter(BTreeSet::from_iter(data().filter_map(split_of)));
    if wanted.is_empty() {
        // Source code has folders of tests, and vehicles have the class `train`.
        let is_all_in_splits = data().all(|file| !is_one_sample(file) || split_of(file).is_some());
        return match found.len() > 1 && is_all_in_splits {
            true => Err(Error::Input(format!(
                "{place} holds the splits {found:?}: choose with --input-split, or take all with a pattern"
            ))),
            false => Ok(()),
        };
    }
    let is_in = |file: &InputFile, split: &String| match split_of(file)
        .filter(|_| is_dataset_dict || is_split(split))
    {
        Some(own) => own == *split,
        None => words_of(file).any(|word| word == split),
    };
    if let Some(missing) = wanted.iter().find(|split| !files.iter().any(|file| is_in(file, split)))
    {
        return Err(Error::Input(format!("{place} has no split {missing:?}, but {found:?}")));
    }
    let others =
        Vec::from_iter(files.extract_if(.., |file| !wanted.iter().any(|split| is_in(file, split))));
    let is_stray = |file: &&InputFile| split_of(file).is_none() && !is_about_data(file.base_name());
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
