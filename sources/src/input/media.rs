//! What a folder says of its images, sounds and videos: their classes, captions and tables.

use std::collections::{BTreeMap, HashMap};

use super::{InputFile, InputFormat};

const TABLES: [&str; 3] = ["metadata.csv", "metadata.jsonl", "metadata.parquet"];
const CAPTIONS: [&str; 4] = ["txt", "json", "cls", "caption"];

/// A file's class is the folder that it is in, unless that is the one which was named, or a split's.
pub fn note_class(file: &mut InputFile, splits: &[String]) {
    let is_class =
        |name: &&str| !["", ".", ".."].contains(name) && splits.iter().all(|split| split != name);
    file.class = file.name.rsplit('/').nth(1).filter(is_class).map(|name| (name.into(), 0));
}

/// Makes media the companions of the tables that describe them, or else gives each its captions.
pub fn attach_descriptions(files: &mut Vec<InputFile>) {
    let is_media = |file: &InputFile| file.format().is_some_and(InputFormat::is_media);
    if !files.iter().any(is_media) {
        return;
    }
    let tables = Vec::from_iter(files.extract_if(.., |file| TABLES.contains(&file.base_name())));
    if tables.is_empty() {
        return attach_captions(files, is_media);
    }
    let mut by_folder = BTreeMap::new();
    for table in tables {
        files.extend(by_folder.insert(table.folder().to_owned(), table));
    }
    for file in std::mem::take(files) {
        let folders = Vec::from_iter(
            file.name.rmatch_indices('/').map(|(at, _)| &file.name[..=at]).chain([""]),
        );
        let nearest = folders.into_iter().find(|folder| by_folder.contains_key(*folder));
        match nearest.filter(|_| is_media(&file)).and_then(|folder| by_folder.get_mut(folder)) {
            Some(table) => table.companions.push(file),
            None => files.push(file),
        }
    }
    files.extend(by_folder.into_values());
}

fn attach_captions(files: &mut Vec<InputFile>, is_media: impl Fn(&InputFile) -> bool) {
    let stem_of = |name: &str| name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_owned();
    let (mut media, others): (Vec<_>, Vec<_>) =
        std::mem::take(files).into_iter().partition(is_media);
    let by_stem: HashMap<_, _> =
        media.iter().enumerate().map(|(at, file)| (stem_of(&file.name), at)).collect();
    let by_name: HashMap<_, _> =
        media.iter().enumerate().map(|(at, file)| (file.name.clone(), at)).collect();
    for other in others {
        let stem = stem_of(&other.name);
        let is_caption = CAPTIONS
            .contains(&other.name[stem.len()..].trim_start_matches('.').to_lowercase().as_str());
        // Both `0.txt` and `0.jpg.txt` are in use.
        match by_stem.get(&stem).or(by_name.get(&stem)).filter(|_| is_caption) {
            Some(&at) => media[at].companions.push(other),
            None => files.push(other),
        }
    }
    files.splice(..0, media);
}
