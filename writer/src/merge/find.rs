//! Which of the data sets below a folder are parts of one.

use std::collections::BTreeSet;

use mds_format::INDEX_NAME;
use mds_sources::split_names::HELD_OUT;
use mds_store::Store;

use super::MergeInput;
use crate::derive::is_block_folder;
use crate::{Error, Result};

/// The data sets among the `names` in a store, at any depth below its own folder.
///
/// Hidden folders are left out. So are derived columns, unless there is nothing else. Held-out
/// samples beside others are refused.
pub fn find_parts(store: &Store, names: &[String]) -> Result<Vec<MergeInput>> {
    let is_hidden = |folder: &str| folder.split('/').any(|name| name.starts_with('.'));
    let files = names.iter().map(|name| parent_and_name(name));
    let files = Vec::from_iter(files.filter(|(folder, _)| !is_hidden(folder)));
    let indexed = files.iter().filter(|(_, file)| *file == INDEX_NAME).map(|(folder, _)| *folder);
    let (blocks, mut folders): (Vec<_>, Vec<_>) =
        indexed.partition(|folder| is_block_folder(parent_and_name(folder).1));
    folders.retain(|folder| !folder.is_empty());

    let found = BTreeSet::from_iter(folders.iter().copied());
    let is_covered = |folder: &str| {
        found.contains(folder)
            || folder.match_indices('/').any(|(at, _)| found.contains(&folder[..at]))
    };
    let with_shards = files.iter().filter(|(_, file)| file.starts_with("shard."));
    let with_shards = BTreeSet::from_iter(with_shards.map(|(folder, _)| *folder));
    for folder in with_shards.iter().filter(|folder| !folder.is_empty() && !is_covered(folder)) {
        log::warn!(
            "{} is in no finished data set, so it is left out",
            store.location().join(folder)
        );
    }

    let derived = BTreeSet::from_iter(blocks.iter().map(|folder| parent_and_name(folder).0));
    if with_shards.iter().any(|folder| !is_block_folder(parent_and_name(folder).1)) {
        for folder in folders.extract_if(.., |folder| derived.contains(folder)) {
            log::warn!("{} has derived columns, so it is left out", store.location().join(folder));
        }
    }
    check_one_split(store, &folders)?;
    let part = |folder: &str| MergeInput {
        store: store.clone(),
        name: format!("{folder}/{INDEX_NAME}"),
        folder: folder.into(),
    };
    Ok(folders.into_iter().map(part).collect())
}

fn parent_and_name(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn check_one_split(store: &Store, folders: &[&str]) -> Result<()> {
    let held_out = |folder: &str| {
        let mut words = folder.split(|c: char| !c.is_ascii_alphabetic());
        words.find_map(|word| HELD_OUT.into_iter().find(|name| name.eq_ignore_ascii_case(word)))
    };
    let Some(first) = folders.first() else { return Ok(()) };
    match folders.iter().find(|other| held_out(other) != held_out(first)) {
        Some(other) => Err(Error::Input(format!(
            "{} has {first:?} and {other:?}, which look like different splits: merge each split's folder, or name the parts to join",
            store.location()
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(folders: &[&str]) -> Result<Vec<String>> {
        let files =
            |folder: &&str| [INDEX_NAME, "shard.00000.mds"].map(|it| format!("{folder}/{it}"));
        let mut names = Vec::from_iter(folders.iter().flat_map(files));
        // A derived data set has its shards in its blocks alone.
        names.retain(|name| !name.ends_with("scores/shard.00000.mds"));
        let parts = find_parts(&Store::folder("/root".as_ref())?, &names)?;
        Ok(parts.into_iter().map(|part| part.folder).collect())
    }

    #[test]
    fn hidden_folders_and_derived_columns_are_no_parts() {
        let block = |parent| format!("{parent}/samples-0000000000000-to-0000000000009");
        assert_eq!(found(&[".old", "0", "0/.old", "1"]).unwrap(), ["0", "1"]);
        assert_eq!(found(&["0", "scores", &block("scores"), &block("unfinished")]).unwrap(), ["0"]);
        let only_derived = ["a/scores", &block("a/scores"), "b/scores", &block("b/scores")];
        assert_eq!(found(&only_derived).unwrap(), ["a/scores", "b/scores"]);
    }

    #[test]
    fn held_out_samples_join_only_their_like() {
        for mixed in [["train", "validation"], ["0/val_small", "0/web"], ["test", "val"]] {
            assert!(found(&mixed).unwrap_err().to_string().contains("different splits"));
        }
        for alike in [["0/val", "1/val"], ["train_a", "web"], ["latest", "medieval"]] {
            assert_eq!(found(&alike).unwrap(), alike);
        }
    }
}
