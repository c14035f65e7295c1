//! `--load`: storing the files that a manifest names, in place of their names.
//!
//! Files are read only when a record is encoded. So that happens on all threads, and `--where`,
//! `--dedupe` and `--split` see the names.

mod chunks;
mod names;
mod root;
mod unloaded;

use std::path::Path;

use mds_format::{Column, Encoding, ImageFormat, join_list};

pub use self::chunks::in_small_chunks;
pub use self::names::Names;
pub use self::root::Root;
pub use self::unloaded::warn_of_unloaded;
use crate::bad_record::{BadRecord, Misfit, flag};
use crate::field::{BYTES, Field};
use crate::image_list::{IMAGE_LIST, SIGNATURE_BYTES, is_image};
use crate::input::{MAX_RECORD_BYTES, Unit, Whereabouts};
use crate::keys::Keys;
use crate::{Error, Result};

/// Refuses, before any record is read, what can't be loaded.
pub fn check_loading(
    keys: &Keys,
    given: &[Column],
    root: Option<&Path>,
    units: &[Unit],
) -> Result<()> {
    for key in &keys.loaded {
        if !keys.is_kept(key) {
            return Err(Error::Input(format!("--load names the key {key:?}, which is not kept")));
        }
        let column = given.iter().find(|column| column.name() == keys.column_of(key));
        if let Some(column) = column.filter(|column| Holds::of(column).is_none()) {
            return Err(Error::Input(format!(
                "column {:?} is {}, which can't hold the files of --load: bytes, str, jpeg, png, list[jpeg] and list[png] can",
                column.name(),
                column.encoding_name()
            )));
        }
    }
    match root {
        Some(_) if keys.loaded.is_empty() => Err(Error::Input("--root needs --load".into())),
        None if keys.loaded.is_empty() => Ok(()),
        Some(root) => Root::new(root).map(drop),
        None => units.iter().try_for_each(|unit| root_of(unit, None).map(drop)),
    }
}

/// The folder that the user gave, or else the manifest's own.
pub fn root_of(unit: &Unit, given: Option<&Path>) -> Result<Root> {
    let own = match unit {
        Unit::File(file, _) if file.is_repeatable() => match &file.whereabouts {
            Whereabouts::Local(path) => path.parent(),
            _ => None,
        },
        _ => None,
    };
    Root::new(given.or(own).ok_or_else(|| {
        Error::Input(format!(
            "{} is no manifest in a folder on this machine, so --load needs --root DIR",
            unit.place()
        ))
    })?)
}

/// What a column takes of the files.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    AnyFile,
    Text,
    Image,
    Images,
}

impl Holds {
    fn of(column: &Column) -> Option<Self> {
        use ImageFormat::{Jpeg, Png};
        match column.encoding()? {
            Encoding::Bytes => Some(Self::AnyFile),
            Encoding::Str => Some(Self::Text),
            Encoding::Image(Jpeg | Png) => Some(Self::Image),
            Encoding::ImageList(Jpeg | Png) => Some(Self::Images),
            _ => None,
        }
    }
}

/// Appends the named files as a column's value. With `only_checks` it finds the same faults, but
/// reads no more than it must for that, and the value is of no use.
pub fn encode(
    Names { all: names, .. }: &Names,
    root: &Root,
    column: &Column,
    only_checks: bool,
    out: &mut Vec<u8>,
) -> Result<(), BadRecord> {
    let name = column.name();
    let encoding = column.encoding_name();
    let unfit = || format!("column {name:?} is {encoding}, which can't hold files");
    let holds = Holds::of(column).ok_or_else(|| BadRecord::new(unfit()))?;
    let most = if only_checks && holds != Holds::Text { SIGNATURE_BYTES } else { MAX_RECORD_BYTES };
    let mut room = MAX_RECORD_BYTES as u64;
    let mut files = Vec::new();
    for path in names {
        let bad = |cause: &str| BadRecord::new(format!("column {name:?} names {path:?}, {cause}"));
        let file = root.read(path, most, &mut room).map_err(|cause| bad(&cause))?;
        match holds {
            Holds::Text if simdutf8::basic::from_utf8(&file).is_err() => {
                return Err(bad("which is not UTF-8, though the column is str"));
            }
            Holds::Image if !is_image(&file) => {
                return Err(bad(&format!(
                    "which is no image. To store any file, pass {}",
                    flag(name, "bytes")
                )));
            }
            _ if (holds == Holds::Images || names.len() > 1) && !is_image(&file) => {
                return Err(bad(
                    "which is no image, and MDS has no encoding for lists of other files. To leave such records out, pass --on-error skip",
                ));
            }
            _ => files.push(file),
        }
    }
    match &files[..] {
        _ if holds == Holds::Images => Ok(join_list(&files, true, out)?),
        [] if holds == Holds::AnyFile => Ok(()),
        [] => {
            let cause =
                format!("column {name:?} names no file in this record. To store no bytes, pass");
            Err(BadRecord::cured_by(name, "bytes", Misfit::Absent, cause))
        }
        [file] => Field::Typed(&BYTES, file).encode(column, true, out),
        several => {
            let count = several.len();
            let cause =
                format!("column {name:?} is {encoding}, which can't hold {count} files. Pass");
            Err(BadRecord::cured_by(name, IMAGE_LIST, Misfit::Wider, cause))
        }
    }
}
