//! What `mds` itself has written among a corpus's files: rejects, counts, data sets and exports.

use std::collections::{BTreeMap, HashSet};

use mds_format::{ABOUT_NAME, INDEX_NAME, ORIGIN_NAME};
use mds_store::{Cancel, ErrorKind};
use mds_transform::side_by_side;

use super::find::{REQUESTS_AT_ONCE, warn_of_left_out};
use super::{Body, InputFile};
use crate::{Error, Result, is_reject};

/// Enough for a rejected record's place and fault.
const REJECT_START_BYTES: usize = 8 << 10;

/// Leaves out the files whose names tell that they are ours.
pub fn leave_out(files: &mut Vec<InputFile>) {
    let metas = files.iter().filter_map(|file| Some(file.name.split_once(".meta")?.0.to_owned()));
    let with_metas: HashSet<String> = metas.collect();
    let is_shard = |file: &InputFile| {
        let mut words = file.base_name().split('.');
        words.next() == Some("shard")
            && (words.any(|word| word == "mds" || word == "meta")
                || with_metas.contains(crate::input_format::without_compression(&file.name)))
    };
    let mut above_shards = HashSet::new();
    for shard in files.iter().filter(|file| is_shard(file)) {
        let ends = shard.name.match_indices('/').map(|(at, _)| at + 1).chain([0]);
        above_shards.extend(ends.map(|end| shard.name[..end].to_owned()));
    }
    let own = Vec::from_iter(files.extract_if(.., |file| match file.base_name() {
        INDEX_NAME => above_shards.contains(file.folder()),
        ABOUT_NAME => true,
        name => name.ends_with(".rejects.jsonl") || is_shard(file),
    }));
    warn_of_left_out(&own, ", since mds wrote that");
}

/// What a file is, if its first bytes tell that it is ours. The user chooses the names of these.
pub fn kind_of(body: &mut Body<'_>) -> std::io::Result<Option<&'static str>> {
    let begins =
        |marks: &[&str]| marks.iter().any(|mark| body.start().starts_with(mark.as_bytes()));
    if begins(&[r#"{"mds_index":"#]) {
        return Ok(Some("a file of `mds index`"));
    }
    if begins(&[r#"{"shards": [{"column"#, r#"{"version": 2, "shards": [{"column"#]) {
        return Ok(Some("a data set's index"));
    }
    if !begins(&[r#"{"file": "#]) {
        return Ok(None);
    }
    body.look_ahead(REJECT_START_BYTES)?;
    Ok(is_reject(body.start()).then_some("a file of rejects"))
}

/// The number and the ending of a name like `part-00003-of-00009.parquet`, and how many there are.
fn as_exported(name: &str) -> Option<(usize, &str, usize)> {
    let (number, ending) = name.strip_prefix("part-")?.split_once("-of-")?;
    let count = ending.strip_suffix(".parquet").or(ending.strip_suffix(".jsonl"))?;
    Some((number.parse().ok()?, ending, count.parse::<u32>().ok()? as usize))
}

/// Refuses the files of an `mds export` that hasn't written them all.
pub fn refuse_unfinished_exports(files: &[InputFile], cancel: &Cancel) -> Result<()> {
    let mut exports = BTreeMap::<_, (&InputFile, HashSet<usize>)>::new();
    for file in files {
        if let Some((number, ending, count)) = as_exported(file.base_name()) {
            let export = exports.entry((file.folder_place(), ending, count));
            export.or_insert((file, HashSet::new())).1.insert(number);
        }
    }
    for ((folder, ending, count), (file, numbers)) in exports {
        let exists = |name: &str, cancel: &Cancel| match file.sibling(name, cancel) {
            // S3 denies what isn't there, to those who may not list.
            Err(Error::Store(error)) if error.kind() == ErrorKind::Denied => Ok(false),
            found => found.map(|found| found.is_some()),
        };
        if numbers.len() >= count || !exists(ORIGIN_NAME, cancel)? {
            continue;
        }
        // A pattern may have chosen some files of a whole export.
        let width = ending.find('.').unwrap_or_default();
        let mut unseen = (0..count).rev().filter(|number| !numbers.contains(number)).peekable();
        while unseen.peek().is_some() {
            let some = Vec::from_iter(unseen.by_ref().take(REQUESTS_AT_ONCE));
            side_by_side(some, REQUESTS_AT_ONCE, cancel, |number, cancel| {
                let name = format!("part-{number:0width$}-of-{ending}");
                if exists(&name, cancel)? {
                    return Ok(());
                }
                Err(Error::Input(format!(
                    "{folder}{name} is missing, so this export is unfinished: finish it with `mds export --resume`. To read just the files that are there, delete {ORIGIN_NAME} beside them"
                )))
            })?;
        }
    }
    Ok(())
}
