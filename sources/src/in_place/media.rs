//! Counting files that are a sample each, and the tables that describe media. No such file is read.

use std::collections::{BTreeMap, HashMap};

use mds_format::Column;

use super::catalog::{ColumnBytes, FileGroup, ListedFile, Piece};
use super::listing::PIECE_BYTES;
use crate::formats::Slice;
use crate::input::extension;
use crate::keys::path_below;
use crate::{Inferred, Widening};

/// What the columns of captions need, where only some files have one.
pub(super) fn widening_for_captions(
    parts: &[FileGroup],
    Inferred { columns, keys, .. }: &Inferred,
) -> Widening {
    let files = || parts.iter().flat_map(|part| &part.files);
    let mut counts = BTreeMap::<String, usize>::new();
    for key in
        files().flat_map(|file| &file.companions).filter_map(|caption| extension(&caption.path))
    {
        *counts.entry(key).or_default() += 1;
    }
    let all = files().count();
    let mut widening = Widening::default();
    for key in counts.iter().filter(|(_, count)| **count < all).map(|(key, _)| key) {
        let within = columns
            .iter()
            .map(Column::name)
            .filter(|name| path_below(key, keys.key_of(name)).is_some());
        let names = within.chain(keys.is_kept(key).then(|| keys.column_of(key)));
        let free = names.filter(|name| !keys.fixed.contains_key(*name));
        widening.columns.extend(free.map(|name| (name.into(), "json".into())));
    }
    widening
}

/// The column that has the files' bytes.
fn content_column(columns: &[Column]) -> Option<usize> {
    columns.iter().position(|column| matches!(column.encoding_name(), "bytes" | "jpeg" | "png"))
}

pub(super) fn piece_of_files(part: &FileGroup, columns: &[Column]) -> Piece {
    let content =
        content_column(columns).or(columns.iter().position(|column| column.name() == "text"));
    let bytes_of = |number| ColumnBytes(if Some(number) == content { part.bytes() } else { 0 }, 0);
    Piece {
        samples: part.files.len() as u32,
        slice: Slice::After(0),
        stored_bytes: part.bytes(),
        column_bytes: (0..columns.len()).map(bytes_of).collect(),
    }
}

/// Cuts a counted table into parts of one piece each, which list only their own media. `named` has
/// the path of each record's file, in sorted order.
pub(super) fn cut_table(
    mut whole: FileGroup,
    named: &[String],
    columns: &[Column],
) -> Vec<FileGroup> {
    let mut table = whole.files.remove(0);
    let media = std::mem::take(&mut table.companions);
    let by_path: HashMap<_, _> = media.iter().map(|file| (&file.path, file)).collect();
    let table_bytes =
        Vec::from_iter((0..columns.len()).map(|column| {
            whole.pieces.iter().map(|piece| piece.column_bytes[column].0).sum::<u64>()
        }));
    let content = content_column(columns);
    let mut parts = Vec::new();
    let mut own = BTreeMap::<&String, &ListedFile>::new();
    let (mut first, mut bytes) = (0, 0);
    for (at, path) in named.iter().enumerate() {
        if own.insert(path, by_path[path]).is_none() {
            bytes += by_path[path].size.unwrap_or(0);
        }
        // All rows of one file are in one piece.
        if named.get(at + 1).is_some_and(|next| bytes < PIECE_BYTES || next == path) {
            continue;
        }
        let samples = at + 1 - first;
        let share = samples as f64 / named.len() as f64;
        let column_bytes = table_bytes.iter().enumerate().map(|(column, &all)| {
            ColumnBytes(
                if Some(column) == content { bytes } else { (all as f64 * share) as u64 },
                0,
            )
        });
        let piece = Piece {
            samples: samples as u32,
            slice: Slice::Described,
            stored_bytes: bytes,
            column_bytes: column_bytes.collect(),
        };
        let companions = std::mem::take(&mut own).into_values().cloned().collect();
        parts.push(FileGroup {
            hash: None,
            files: vec![ListedFile { companions, ..table.clone() }],
            pieces: vec![piece],
        });
        (first, bytes) = (at + 1, 0);
    }
    parts
}
