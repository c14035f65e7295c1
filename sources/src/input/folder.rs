//! Which of a folder's files are data, by the layouts that other programs write.

use std::collections::HashSet;

use mds_store::Cancel;
use serde::Deserialize;

use super::classes::TrainingFolder;
use super::find::{is_about_data, warn_of_left_out};
use super::{
    InputFile, InputFormat, Search, card, copies, extension, media, own, read_whole, splits,
};
use crate::{Error, Result};

pub struct Folder {
    pub files: Vec<InputFile>,
    /// The classes of its training split, which come first in any of its splits.
    pub first_classes: Vec<String>,
    /// Where else those may be found.
    pub training_folders: Vec<TrainingFolder>,
}

pub fn data_in(place: &str, mut files: Vec<InputFile>, search: &Search<'_>) -> Result<Folder> {
    if files.iter().any(|file| file.name.starts_with("_delta_log/")) {
        return Err(Error::Input(format!(
            "{place} is a Delta table, which keeps files that are no longer part of it: read it with Spark, and write it with `dataframe_to_mds`"
        )));
    }
    own::leave_out(&mut files);
    own::refuse_unfinished_exports(&files, search.cancel)?;
    let is_dataset_dict = files.iter().any(|file| file.name == "dataset_dict.json");
    follow_saved_states(&mut files, search.cancel)?;
    let is_download = drop_img2dataset_reports(&mut files, search.format);
    let first_classes = splits::classes_in_training(&files, search.splits);
    let tables = media::Tables::take_from(&mut files, search.format);
    if !card::choose(place, &mut files, search)? {
        splits::choose(place, &mut files, search.splits, is_dataset_dict)?;
    }
    tables.put_back(&mut files);
    pair_token_files(&mut files, search)?;
    let mut files = of_one_format(place, files, search.format)?;
    copies::leave_out(&mut files, search.cancel)?;
    media::refuse_image_pairs(place, &files)?;
    let mut training_folders =
        if is_download { Vec::new() } else { media::note_classes(&mut files, 0, search.splits) };
    training_folders.retain(|_| first_classes.is_empty());
    Ok(Folder { files, first_classes, training_folders })
}

/// What `save_to_disk` of Hugging Face's `datasets` writes as `state.json`.
#[derive(Deserialize)]
struct SavedState {
    #[serde(rename = "_data_files")]
    files: Vec<SavedFile>,
}

#[derive(Deserialize)]
struct SavedFile {
    filename: String,
}

/// Such a folder also holds the results of each `map`, which are not the data set.
fn follow_saved_states(files: &mut Vec<InputFile>, cancel: &Cancel) -> Result<()> {
    let with_info = files.iter().filter(|file| file.base_name() == "dataset_info.json");
    let with_info = Vec::from_iter(with_info.map(|file| file.folder().to_owned()));
    for folder in with_info {
        let state = files.iter().find(|file| file.name == format!("{folder}state.json")).cloned();
        let mut own = Vec::from_iter(files.extract_if(.., |file| {
            file.folder() == folder && file.format() == Some(InputFormat::Arrow)
        }));
        if let Some(state) = state.filter(|_| !own.is_empty()) {
            let saved: SavedState =
                serde_json::from_slice(&read_whole(&state, &Default::default(), cancel)?)
                    .map_err(|cause| Error::Input(format!("{}: {cause}", state.place())))?;
            let listed = saved.files.iter().map(|SavedFile { filename }| {
                let found = own.iter().find(|file| file.base_name() == filename).cloned();
                found.ok_or_else(|| {
                    Error::Input(format!("{} lists {filename:?}, which is missing", state.place()))
                })
            });
            own = listed.collect::<Result<_>>()?;
        } else {
            own.retain(|file| !file.base_name().starts_with("cache-"));
        }
        let is_record =
            |file: &InputFile| ["state.json", "dataset_info.json"].contains(&file.base_name());
        files.retain(|file| {
            !(file.folder() == folder && is_record(file)) && file.name != "dataset_dict.json"
        });
        let at = files.partition_point(|file| file.name < folder);
        files.splice(at..at, own);
    }
    Ok(())
}

/// Beside each shard, img2dataset writes its counts, and a table of all that it tried to download.
fn drop_img2dataset_reports(files: &mut Vec<InputFile>, given: Option<InputFormat>) -> bool {
    let shards = files.iter().filter_map(|file| file.name.strip_suffix("_stats.json"));
    let shards: HashSet<String> = shards.map(String::from).collect();
    let is_of_shard = |file: &InputFile, ending| {
        file.name.strip_suffix(ending).is_some_and(|shard| shards.contains(shard))
    };
    if !files.iter().any(|file| is_of_shard(file, ".parquet")) {
        return false;
    }
    files.retain(|file| !is_of_shard(file, "_stats.json"));
    if given != Some(InputFormat::Parquet)
        && files.iter().any(|file| !is_of_shard(file, ".parquet"))
    {
        files.retain(|file| !is_of_shard(file, ".parquet"));
    }
    true
}

/// Gives each `.bin` its `.idx` as a companion, whichever of them was named.
pub fn pair_token_files(files: &mut Vec<InputFile>, search: &Search<'_>) -> Result<()> {
    if search.format.is_some_and(|format| format != InputFormat::Megatron) {
        return Ok(());
    }
    let mut paired = HashSet::new();
    for mut file in std::mem::take(files) {
        match file.format() {
            Some(InputFormat::Bin) => {
                file.companions.extend(file.with_extension("idx", search.cancel)?)
            }
            Some(InputFormat::Megatron) => {
                if let Some(tokens) = file.with_extension("bin", search.cancel)? {
                    let index = std::mem::replace(&mut file, tokens);
                    file.companions.push(index);
                }
            }
            _ => {}
        }
        if file.companions.is_empty() || paired.insert(file.name.clone()) {
            files.push(file);
        }
    }
    Ok(())
}

/// A folder's data files. What else is in it is never read as data, nor left out silently.
fn of_one_format(
    place: &str,
    mut files: Vec<InputFile>,
    given: Option<InputFormat>,
) -> Result<Vec<InputFile>> {
    let format =
        |file: &InputFile| file.described_format().filter(|_| given.is_some()).or(file.format());
    let is_about_data = |file: &InputFile| is_about_data(file.base_name());
    let wanted = given.map(InputFormat::as_named);
    let is_named_tsv =
        |file: &InputFile| matches!(extension(&file.name).as_deref(), Some("tsv" | "tab"));
    let takes_only_tsv = given == Some(InputFormat::Tsv) && files.iter().any(is_named_tsv);
    let is_text = wanted
        .or_else(|| files.iter().find(|file| !is_about_data(file)).and_then(format))
        == Some(InputFormat::Text);
    // Source code has a thousand extensions. Files of other formats have theirs, or none.
    let takes_unknown = is_text || files.iter().all(|file| format(file) != wanted);
    let is_data = |file: &InputFile| match (wanted, format(file)) {
        _ if is_about_data(file) && !(is_text && given.is_some()) => false,
        _ if takes_only_tsv => is_named_tsv(file),
        (None, _) => true,
        (Some(_), None) => takes_unknown,
        (wanted, found) => wanted == found,
    };
    let others: Vec<_> = files.extract_if(.., |file| !is_data(file)).collect();
    warn_of_left_out(&others, "");
    let Some(first) = files.first() else {
        return Err(Error::Input(format!("{place} holds no files to convert")));
    };
    let table = files.iter().find(|file| file.described_format().is_some());
    if let Some((table, bare)) = table.zip(files.iter().find(|file| file.is_media())) {
        return Err(Error::Input(format!(
            "{place} holds files that {} describes, and others such as {}: name a subfolder, or give a pattern to read the files alone",
            table.name, bare.name
        )));
    }
    match files.iter().find(|file| given.is_none() && format(file) != format(first)) {
        None => Ok(files),
        Some(odd) => Err(Error::Input(format!(
            "{place} holds files of different kinds, such as {} and {}: choose with --format, or with a pattern",
            first.name, odd.name
        ))),
    }
}
