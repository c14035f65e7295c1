//! Files that lie beside their own compressed copy, as after `gunzip --keep`.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use mds_store::Cancel;
use mds_transform::side_by_side;

use super::find::{REQUESTS_AT_ONCE, warn_of_left_out};
use super::{InputFile, unreadable};
use crate::Result;
use crate::input_format::without_compression;

/// Rotated logs have such names too, so two files are copies only if they begin alike.
const COMPARED_BYTES: u64 = 64 << 10;

fn plain_name(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((stem, "tgz" | "tbz2" | "txz" | "tzst")) => format!("{stem}.tar"),
        _ => without_compression(name).into(),
    }
}

/// Keeps one form of each file: the plain one, if that is there.
pub fn leave_out(files: &mut Vec<InputFile>, cancel: &Cancel) -> Result<()> {
    if files.iter().all(|file| plain_name(file.base_name()) == file.base_name()) {
        return Ok(());
    }
    let mut in_order = Vec::from_iter(files.iter().filter(|file| file.is_repeatable()));
    in_order.sort_by_cached_key(|file| plain_name(file.base_name()) != file.base_name());
    let mut firsts = HashMap::new();
    let pairs = in_order.into_iter().filter_map(|file| {
        let first =
            *firsts.entry((file.folder_place(), plain_name(file.base_name()))).or_insert(file);
        (first.base_name() != file.base_name()).then_some((first, file))
    });
    let found =
        side_by_side(pairs.collect(), REQUESTS_AT_ONCE, cancel, |(first, file), cancel| {
            Result::<_>::Ok(
                (start_of(first, cancel)? == start_of(file, cancel)?).then(|| file.place()),
            )
        })?;
    let places: HashSet<String> = found.into_iter().flatten().collect();
    let copies = Vec::from_iter(files.extract_if(.., |file| places.contains(&file.place())));
    warn_of_left_out(&copies, ", as a compressed copy of another file");
    Ok(())
}

fn start_of(file: &InputFile, cancel: &Cancel) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    let body = file.open(&Arc::default(), cancel)?.decompressed();
    body.and_then(|body| body.take(COMPARED_BYTES).read_to_end(&mut start))
        .map_err(|cause| unreadable(&file.place(), cause))?;
    Ok(start)
}
