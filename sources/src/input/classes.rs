//! The classes of a training folder, whose labels the splits beside it keep.

use std::collections::BTreeSet;
use std::path::Path;

use mds_store::{Cancel, ErrorKind, Location};

use super::find::is_litter;
use super::{InputFile, Whereabouts, braces};
use crate::options::Opener;
use crate::split_names::{HELD_OUT, TRAINING};
use crate::{Error, Result};

/// A folder that may hold the training split.
#[derive(PartialEq)]
pub struct TrainingFolder {
    /// What is listed. A program may be able to open only the folders at the corpus's top.
    listed: Location,
    /// Its path below that, which is empty or ends in a slash.
    prefix: String,
}

/// Those beside the folder that is so many `levels` above a file's.
pub fn training_folders(file: &InputFile, levels: usize) -> Vec<TrainingFolder> {
    let whole = |listed| TrainingFolder { listed, prefix: String::new() };
    match &file.whereabouts {
        Whereabouts::Local(path) => {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            let Some(folder) = path.ancestors().nth(levels + 1) else { return Vec::new() };
            let resolved = folder.ends_with("..").then(|| folder.canonicalize().ok()).flatten();
            let folder = Location::new(resolved.as_deref().unwrap_or(folder).to_string_lossy());
            training_beside(&folder).into_iter().map(whole).collect()
        }
        Whereabouts::Stored(store, name) => match name.rsplitn(levels + 2, '/').nth(levels + 1) {
            None => training_beside(store.location()).into_iter().map(whole).collect(),
            Some(folder) => {
                let (parent, name) = folder.split_at(folder.rfind('/').map_or(0, |at| at + 1));
                let within = |name| TrainingFolder {
                    listed: store.location().clone(),
                    prefix: format!("{parent}{name}/"),
                };
                training_names(name).into_iter().map(within).collect()
            }
        },
        _ => Vec::new(),
    }
}

/// Where the training split may be, if this folder is named like one that is held out.
pub fn training_beside(folder: &Location) -> Vec<Location> {
    let (text, _) = braces::split_query(folder);
    let folder = Location::new(text.trim_end_matches('/'));
    // Beside a bucket or a repository are other people's.
    let is_top = folder.as_path().is_none() && folder.as_str().matches('/').count() < 3
        || folder.hub_parts().is_ok_and(|(_, _, path)| path.is_empty());
    let (parent, name) = folder.split();
    training_names(&name).iter().filter(|_| !is_top).map(|name| parent.join(name)).collect()
}

/// `train` for `val`, and `Train2017` for `Val2017`.
fn training_names(folder: &str) -> Vec<String> {
    let split = folder.strip_prefix("split=").unwrap_or(folder);
    let word = split.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    if !HELD_OUT.contains(&&*word.to_ascii_lowercase()) {
        return Vec::new();
    }
    let capitals = word.bytes().take_while(u8::is_ascii_uppercase).count();
    let in_same_case = |name: &str| {
        let (start, rest) = name.split_at(if capitals > 1 { name.len() } else { capitals });
        folder.replacen(word, &(start.to_ascii_uppercase() + rest), 1)
    };
    TRAINING.into_iter().map(in_same_case).collect()
}

/// The names of a folder's subfolders that aren't empty. It need not exist.
pub fn classes_in(
    folder: &TrainingFolder,
    opener: &Opener,
    cancel: &Cancel,
) -> Result<BTreeSet<String>> {
    let TrainingFolder { listed, prefix } = folder;
    let folder = listed.join(prefix);
    let unknown = |cause: &dyn std::fmt::Display| {
        Error::Input(format!(
            "labels follow the classes in {folder}, if that exists, but it can't be listed ({cause}): pass --classes, or in Python `classes` in `format_options`"
        ))
    };
    let mut names = BTreeSet::new();
    if let Some(path) = folder.as_path() {
        let entries = match path.read_dir() {
            Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
                return Err(unknown(&cause));
            }
            entries => entries.into_iter().flatten().flatten(),
        };
        let is_filled = |path: &Path| path.read_dir().is_ok_and(|mut all| all.next().is_some());
        let filled = entries.filter(|entry| is_filled(&entry.path()));
        names.extend(filled.filter_map(|entry| entry.file_name().into_string().ok()));
    } else if matches!(folder.scheme(), Some("http" | "https")) {
        return Err(unknown(&"it is on a web server"));
    } else {
        let files = match opener(listed.as_str()).and_then(|store| store.list(cancel)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) if error.kind() == ErrorKind::Denied => return Err(unknown(&error)),
            files => files?,
        };
        let tops = files.iter().filter_map(|name| name.strip_prefix(prefix)?.split_once('/'));
        names.extend(tops.filter(|(_, below)| !below.is_empty()).map(|(top, _)| top.to_owned()));
    }
    names.retain(|name| !is_litter(name));
    Ok(names)
}
