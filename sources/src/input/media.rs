//! What a folder says of its images, sounds and videos: their classes, captions and tables.

use std::collections::{BTreeMap, HashMap};

use super::classes::TrainingFolder;
use super::find::warn_of_left_out;
use super::{InputFile, InputFormat, classes, splits};
use crate::{Error, Result};

const TABLES: [&str; 3] = ["metadata.csv", "metadata.jsonl", "metadata.parquet"];
const CAPTIONS: [&str; 4] = ["txt", "json", "cls", "caption"];

/// A file's class is its top folder, as in torchvision, or the top one below its split's. The first
/// `skipped` folders of their names don't count. Tells where their training folders may be.
pub fn note_classes(
    files: &mut [InputFile],
    skipped: usize,
    wanted: &[String],
) -> Vec<TrainingFolder> {
    // Vehicles have a class `train`, which is no split since the other classes lie beside it.
    let has_split_folders = !wanted.is_empty()
        || files.iter().filter(|file| file.is_media()).all(|file| {
            splits::folders_below_split(file, skipped, wanted)
                .is_some_and(|below| !below.is_empty())
        });
    let mut training_folders = Vec::new();
    let mut last_folder = String::new();
    for file in files {
        let below = has_split_folders.then(|| splits::folders_below_split(file, skipped, wanted));
        let below = below
            .flatten()
            .unwrap_or_else(|| file.folder().split_terminator('/').skip(skipped).collect());
        let class = below.first().filter(|name| !["", ".", ".."].contains(name));
        if class.is_some() && file.is_media() && file.folder_place() != last_folder {
            last_folder = file.folder_place();
            let mut beside = classes::training_folders(file, below.len());
            beside.retain(|folder| !training_folders.contains(folder));
            training_folders.extend(beside);
        }
        file.class = class.map(|&name| (name.into(), 0));
    }
    training_folders
}

/// Asks about images such as `0.jpg` and `0.png`, which may be a photograph and its mask. A few such
/// names are chance, as in scraped folders.
pub fn refuse_image_pairs(place: &str, files: &[InputFile]) -> Result<()> {
    let images = files.iter().filter(|file| file.format() == Some(InputFormat::Image));
    let mut by_stem = HashMap::new();
    let mut pairs = Vec::new();
    for name in images.map(|file| &file.name) {
        let stem = name.rsplit_once('.').map_or(&**name, |(stem, _)| stem);
        pairs.extend(by_stem.insert(stem, name).map(|earlier| (earlier, name)));
    }
    let Some((one, other)) = pairs.first() else { return Ok(()) };
    let found = format!("{place} has images that share a name, such as {one} and {other}");
    if pairs.len() * 2 < by_stem.len() {
        log::warn!("{found}. Each is a sample of its own");
        return Ok(());
    }
    Err(Error::Input(format!(
        "{found}. If those are one sample, read them as a tar: `tar -C DIR --sort=name -cf pairs.tar .`. If each is a sample, give a pattern like 'DIR/**/*.*'"
    )))
}

/// A folder's tables of media. They are kept aside while splits are chosen, since one may serve all.
pub struct Tables {
    by_folder: BTreeMap<String, InputFile>,
    /// The format of the media, if the user has given it.
    given: Option<InputFormat>,
}

impl Tables {
    /// Takes them out of `files`, and gives its captions to each file that none describes.
    pub fn take_from(files: &mut Vec<InputFile>, given: Option<InputFormat>) -> Self {
        let mut tables = Self { by_folder: BTreeMap::new(), given };
        if files.iter().any(|file| tables.is_media(file)) {
            for table in
                Vec::from_iter(files.extract_if(.., |file| TABLES.contains(&file.base_name())))
            {
                files.extend(tables.by_folder.insert(table.folder().to_owned(), table));
            }
            attach_captions(files, |file| tables.is_media(file) && tables.nearest(file).is_none());
        }
        tables
    }

    fn is_media(&self, file: &InputFile) -> bool {
        file.is_media() && self.given.is_none_or(|given| file.format() == Some(given))
    }

    fn nearest<'a>(&self, file: &'a InputFile) -> Option<&'a str> {
        let mut folders =
            file.name.rmatch_indices('/').map(|(at, _)| &file.name[..=at]).chain([""]);
        folders.find(|folder| self.by_folder.contains_key(*folder))
    }

    /// Puts each table back, with the media that it describes as its companions.
    pub fn put_back(mut self, files: &mut Vec<InputFile>) {
        for file in std::mem::take(files) {
            let nearest = self.nearest(&file).filter(|_| self.is_media(&file));
            match nearest.and_then(|folder| self.by_folder.get_mut(folder)) {
                Some(table) => table.companions.push(file),
                None => files.push(file),
            }
        }
        let (unused, used): (Vec<_>, Vec<_>) =
            self.by_folder.into_values().partition(|table| table.companions.is_empty());
        let is_stray = |table: &&InputFile| splits::split_of(&table.name).is_none();
        warn_of_left_out(
            unused.iter().filter(is_stray),
            ": it describes none of the files that are read",
        );
        files.extend(used);
    }
}

fn attach_captions(files: &mut Vec<InputFile>, is_media: impl Fn(&InputFile) -> bool) {
    if files.iter().all(&is_media) {
        return;
    }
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
