//! From what the user named to the files that are read.

mod file;
mod find;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use mds_format::ShardEntry;
use mds_store::Store;

pub use self::file::{Body, InputFile, Whereabouts, unreadable};
use self::find::Found;
pub use self::find::Search;
pub(crate) use crate::input_format::{InputFormat, extension};
use crate::{Error, Result};

/// What one thread reads from start to end.
#[derive(Debug)]
pub enum Unit {
    /// A file of records. Without a format, its first bytes tell.
    File(InputFile, Option<InputFormat>),
    /// A few files that are one sample each, and the sorted names of all classes.
    Whole(Vec<InputFile>, InputFormat, Arc<[String]>),
    Shard(Store, Box<ShardEntry>),
}

/// Small files are read in groups, up to whichever of these comes first.
const GROUP_FILES: usize = 32;
const GROUP_BYTES: u64 = 1 << 20;

impl Unit {
    pub fn files(&self) -> &[InputFile] {
        match self {
            Self::File(file, _) => std::slice::from_ref(file),
            Self::Whole(files, ..) => files,
            Self::Shard(..) => &[],
        }
    }

    /// Its bytes as they are stored, where those are known.
    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Shard(_, entry) => {
                Some(entry.parts().map(|part| part.stored().bytes).fold(0, u64::saturating_add))
            }
            _ => self.files().iter().map(|file| file.stat.size).sum(),
        }
    }

    pub fn place(&self) -> String {
        match self {
            Self::Shard(store, entry) => {
                store.location().join(&entry.stored().basename).to_string()
            }
            _ => self.files()[0].place(),
        }
    }
}

/// Looks at every input first, so that a wrong name is found before hours of work.
pub fn units(inputs: &[PathBuf], search: &Search<'_>) -> Result<Vec<Unit>> {
    let mut units = Vec::new();
    let given = search.format;
    for found in search.all(inputs)? {
        let files = match found {
            Found::DataSet(store, index) => {
                units.extend(
                    index.shards.into_iter().map(|entry| Unit::Shard(store.clone(), entry.into())),
                );
                continue;
            }
            Found::Files(files) => files,
            Found::Folder(place, files) => of_one_format(&place, files, given)?,
        };
        for file in files {
            let format = given.or_else(|| InputFormat::of_name(&file.name));
            let has_room = |group: &[InputFile]| {
                let bytes: u64 = group.iter().filter_map(|file| file.stat.size).sum();
                group.len() < GROUP_FILES && bytes < GROUP_BYTES
            };
            match (format.filter(|format| format.is_whole_file()), units.last_mut()) {
                (Some(format), Some(Unit::Whole(group, same, _)))
                    if *same == format && has_room(group) =>
                {
                    group.push(file)
                }
                (Some(format), _) => units.push(Unit::Whole(vec![file], format, Arc::default())),
                (None, _) => units.push(Unit::File(file, format)),
            }
        }
    }
    name_classes(&mut units)?;
    Ok(units)
}

/// The folder that a file is in, unless it lies directly in the one that was named.
pub fn class_of(file: &InputFile) -> Option<&str> {
    file.name.rsplit('/').nth(1).filter(|name| !["", ".", ".."].contains(name))
}

fn name_classes(units: &mut [Unit]) -> Result<()> {
    let is_media =
        |unit: &&Unit| matches!(unit, Unit::Whole(_, format, _) if *format != InputFormat::Text);
    let files = || units.iter().filter(is_media).flat_map(Unit::files);
    let names: BTreeSet<_> = files().filter_map(class_of).collect();
    if let Some((loose, class)) = files().find(|file| class_of(file).is_none()).zip(names.first()) {
        return Err(Error::Input(format!(
            "{} has no label, since it is in no folder like {class:?}: move it, or name the folders with a pattern",
            loose.place()
        )));
    }
    let names: Arc<[String]> = names.into_iter().map(String::from).collect();
    for unit in units {
        if let Unit::Whole(.., classes) = unit {
            *classes = names.clone();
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
    let format = |file: &InputFile| InputFormat::of_name(&file.name);
    let is_about_data = |file: &InputFile| {
        let name = file.name.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        matches!(name.split('.').next(), Some("readme" | "license" | "licence"))
            || ["dataset_info.json", "dataset_dict.json", "state.json"].contains(&&*name)
    };
    let wanted =
        given.map(|format| if format == InputFormat::Lines { InputFormat::Text } else { format });
    let is_text = wanted
        .or_else(|| files.iter().find(|file| !is_about_data(file)).and_then(format))
        == Some(InputFormat::Text);
    // Source code has a thousand extensions. Files of other formats have theirs, or none.
    let takes_unknown = is_text || files.iter().all(|file| format(file) != wanted);
    let is_data = |file: &InputFile| match (wanted, format(file)) {
        _ if is_about_data(file) && !(is_text && given.is_some()) => false,
        (None, _) => true,
        (Some(_), None) => takes_unknown,
        (wanted, found) => wanted == found,
    };
    let others: Vec<_> = files.extract_if(.., |file| !is_data(file)).collect();
    match &others[..] {
        [] => {}
        [other] => log::warn!("{} is left out", other.place()),
        [other, more @ ..] => log::warn!("{} and {} more are left out", other.place(), more.len()),
    }
    let Some(first) = files.first() else {
        return Err(Error::Input(format!("{place} holds no files to convert")));
    };
    match files.iter().find(|file| given.is_none() && format(file) != format(first)) {
        None => Ok(files),
        Some(odd) => Err(Error::Input(format!(
            "{place} holds files of different kinds, such as {} and {}: choose with --format, or with a pattern",
            first.name, odd.name
        ))),
    }
}
