//! A counted corpus as an MDS data set: its index, and each shard when it is asked for.

use std::sync::Arc;

use mds_format::{
    About, CONVERTED_ENDING, FileInfo, Index, MAX_SHARD_BYTES, REDEFINED_ENDING, Schema,
    ShardEntry, ShardSettings,
};
use mds_store::{Cancel, ErrorKind};
use xxhash_rust::xxh3::Xxh3Default;

use super::catalog::{Catalog, ColumnBytes, FileGroup, ListedFile, Piece, Provenance};
use super::columns::{self, Chosen, Wanted};
use super::listing::{Listing, warn_of_added};
use super::root::Root;
use super::shard::{Making, ShardBytes, ShardSink};
use super::source::InPlace;
use crate::formats::{Input, Reader, Slice, with_nested_keys};
use crate::input::{InputFormat, Unit};
use crate::keys::Keys;
use crate::options::ReadOptions;
use crate::reading::{Reading, guarded};
use crate::{Error, RecordEncoder, Result};

/// Part of every converted shard's identity. It goes up whenever the same input and options would
/// give other bytes, unless the shards that differ can be told and renamed alone.
pub const CONVERTER_VERSION: u32 = 1;

pub struct Converter {
    source: InPlace,
    catalog: Catalog,
    root: Root,
    read_options: ReadOptions,
    keys: Keys,
    settings: Arc<ShardSettings>,
    index: Index,
    /// For each shard, its part and its piece there.
    places: Vec<(usize, usize)>,
}

impl Converter {
    pub fn new(source: &InPlace, catalog: Catalog, wanted: &Wanted) -> Result<Self> {
        let at_source = |error: Error| Error::Input(format!("{}: {error}", source.location()));
        let options = source.options.over(&catalog.options).map_err(at_source)?;
        let chosen = columns::choose(&catalog.columns, &options, wanted).map_err(at_source)?;
        let (columns, keys) = columns::keys_of(&chosen, &options);
        let mut settings = ShardSettings::new(Schema::from_columns(columns)?);
        settings.size_limit = None;
        let settings = Arc::new(settings);

        let mut recipe = Xxh3Default::new();
        let listed = Vec::from_iter(chosen.iter().map(|column| &column.listed));
        hash(&mut recipe, &(CONVERTER_VERSION, &catalog.root, &catalog.format, &options, listed));
        if may_hold_json_type(source.format, &chosen) {
            hash(&mut recipe, &"JSON at any depth");
        }
        let is_folder = source.split().1.is_empty();
        let mut index = Index::default();
        let mut places = Vec::new();
        for (part_number, part) in catalog.parts.iter().enumerate() {
            let is_redefined = is_folder && is_split_by_card(part, &catalog.options.input_split)
                || has_repeated_media(part);
            let ending = if is_redefined { REDEFINED_ENDING } else { CONVERTED_ENDING };
            let mut of_files = recipe.clone();
            hash(&mut of_files, &part.files);
            let names_and_sizes = digest_of_names_and_sizes(part);
            for (piece_number, piece) in part.pieces.iter().enumerate() {
                let mut of_piece = of_files.clone();
                hash(&mut of_piece, &(&piece.slice, piece.samples));
                let name =
                    format!("shard.{:05}.{:032x}{ending}", places.len(), of_piece.digest128());
                let mut entry = entry_of(name, piece, &chosen, &settings);
                entry.source_digest = Some(names_and_sizes.wrapping_add(piece_number as u64));
                entry.source_hash = part.hash;
                index.shards.push(entry);
                places.push((part_number, piece_number));
            }
        }
        Ok(Self {
            root: Root::at(source, catalog.commit.clone())?,
            read_options: options.read_options(Some(source.format))?,
            source: source.clone(),
            catalog,
            keys,
            settings,
            index,
            places,
        })
    }

    /// Its shards' sizes are estimates.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// What the corpus records of its classes and tokens.
    pub fn about(&self) -> About {
        let mut about = self.catalog.about.clone();
        let classes = std::mem::take(&mut about.classes).into_iter();
        let by_column = classes.map(|(key, names)| (self.keys.column_of(&key).to_owned(), names));
        about.classes =
            by_column.filter(|(name, _)| self.settings.schema.position(name).is_some()).collect();
        about
    }

    /// Whether the files were looked at when the catalog was loaded. A saved index spares that.
    pub fn has_seen_files(&self) -> bool {
        self.catalog.provenance != Provenance::Saved
    }

    /// A shard's entry, its part, and its piece's number there.
    fn locate(&self, name: &str) -> Result<(&ShardEntry, &FileGroup, usize)> {
        let number = name.split('.').nth(1).and_then(|number| number.parse::<usize>().ok());
        let is_it = |number: &usize| {
            self.index.shards.get(*number).is_some_and(|entry| *entry.raw_data.basename == *name)
        };
        let Some(number) = number.filter(is_it) else {
            let message = format!(
                "{} has no {name}: it may have changed since it was opened",
                self.source.location()
            );
            return Err(mds_store::Error::new(ErrorKind::NotFound, message).into());
        };
        let (part, piece) = self.places[number];
        Ok((&self.index.shards[number], &self.catalog.parts[part], piece))
    }

    /// Fails unless there is a shard of this name.
    pub fn check_name(&self, name: &str) -> Result<()> {
        self.locate(name).map(drop)
    }

    /// Whether a shard's name fixes its bytes. It doesn't if the store told no version of some file,
    /// which may then be rewritten under the same name and size.
    pub fn is_versioned(&self, name: &str) -> bool {
        let has_versions =
            |(_, part, _): (_, &FileGroup, _)| part.all_files().all(|file| file.version.is_some());
        self.catalog.commit.is_some() || self.locate(name).is_ok_and(has_versions)
    }

    /// Asks the store whether a shard's file is still the same. Of many files, one is asked for.
    pub fn look_at(&self, name: &str, cancel: &Cancel) -> Result<()> {
        let (_, part, _) = self.locate(name)?;
        Ok(self.root.look_at(&part.files[0], cancel)?)
    }

    /// Lists the files, and warns of those that the catalog doesn't have.
    pub fn look_for_added_files(&self, cancel: &Cancel) -> Result<()> {
        let corpus = Listing::find(&self.source, &self.catalog.options, &self.root, None, cancel)?;
        let present = Listing::parts_of(&corpus, &self.source, &self.root, cancel)?;
        warn_of_added(&self.catalog.parts, &present, &self.root);
        Ok(())
    }

    /// Fetches what a shard is made of, and converts it.
    pub fn shard(&self, name: &str, making: &Making<'_>) -> Result<ShardBytes> {
        let (entry, part, number) = self.locate(name)?;
        let piece = &part.pieces[number];
        let encoder = RecordEncoder::new(self.settings.schema.columns().into(), &self.keys);
        let expected_bytes = entry.raw_data.bytes;
        let mut sink =
            ShardSink::new(&self.settings, encoder, piece.samples, expected_bytes, making);
        let place = self.root.location.join(&part.files[0].path).to_string();
        if self.settings.schema.columns().is_empty() {
            return sink.finish_without_values();
        }
        let is_last = number + 1 == part.pieces.len();
        let read = guarded(|| place.clone(), || self.read(part, piece, is_last, &mut sink, making));
        self.root.unless_changed(part, read.and_then(|()| sink.finish(&place)), making.cancel)
    }

    fn read(
        &self,
        part: &FileGroup,
        piece: &Piece,
        is_last: bool,
        sink: &mut ShardSink<'_>,
        making: &Making<'_>,
    ) -> Result<()> {
        let input = Input {
            units: self.root.units(part, self.source.format, making.observer.clone()).into(),
            is_one_file: self.catalog.parts.len() == 1,
            options: self.read_options.clone(),
            keys: self.keys.clone(),
            is_packed: false,
            workers: None,
            cancel: making.cancel.clone(),
        };
        let Unit::File(file, _) = &input.units[0] else {
            return Reading::new(input.into()).try_for_each(|chunk| sink.take(&*chunk?.records));
        };
        if let Slice::After(before) = piece.slice {
            sink.pass_over(before, !is_last);
        }
        let nested_keys: Arc<[String]> = self.keys.nested().into();
        let mut emit = |records| sink.take(&*with_nested_keys(records, &nested_keys));
        let read = Reader::new(&input, &Arc::default(), &mut emit).read_slice(
            file,
            &piece.slice,
            part.samples(),
            making.memo,
        );
        if sink.has_stopped() { Ok(()) } else { read }
    }
}

/// An earlier release kept Arrow's JSON type as text. Only such shards get new names, so that all
/// others stay in users' caches.
fn may_hold_json_type(format: InputFormat, chosen: &[Chosen]) -> bool {
    let is_nested = |Chosen { listed, .. }: &Chosen| {
        listed.encoding == "json" || listed.keys.iter().any(|key| key.contains('.'))
    };
    matches!(format, InputFormat::Parquet | InputFormat::Arrow) && chosen.iter().any(is_nested)
}

/// Whether only a data set card puts these files in their split. An earlier release went by names.
fn is_split_by_card(part: &FileGroup, splits: &[String]) -> bool {
    let may_be_found_by_name = |file: &ListedFile| {
        let is_archive = InputFormat::of_name(&file.path) == Some(InputFormat::WebDataset);
        splits.iter().any(|split| file.path.contains(split)) || (is_archive && !file.is_of_split)
    };
    !splits.is_empty() && !part.all_files().any(may_be_found_by_name)
}

/// Whether a table has several rows for one file. An earlier release gave each file once.
fn has_repeated_media(part: &FileGroup) -> bool {
    part.is_described() && part.samples() > part.files[0].companions.len() as u64
}

/// What stays the same when a corpus is copied, or is named by another pattern. Checkpoints keep it.
fn digest_of_names_and_sizes(part: &FileGroup) -> u64 {
    let mut hasher = Xxh3Default::new();
    for file in part.all_files() {
        let name = file.path.rsplit('/').next();
        hash(&mut hasher, &(name, file.size, &file.class, &file.partition));
    }
    hasher.digest()
}

fn hash(hasher: &mut Xxh3Default, value: &impl serde::Serialize) {
    hasher.update(&serde_json::to_vec(value).unwrap_or_default());
}

fn entry_of(
    name: String,
    piece: &Piece,
    chosen: &[Chosen],
    settings: &Arc<ShardSettings>,
) -> ShardEntry {
    let samples = u64::from(piece.samples);
    // The offsets, and about what the settings take.
    let mut bytes = 4 * (samples + 2) + 200 + 40 * chosen.len() as u64;
    let mut source_bytes = if chosen.is_empty() { 0 } else { piece.stored_bytes };
    for (column, Chosen { sources, .. }) in settings.schema.columns().iter().zip(chosen) {
        let mut values = 4 * samples;
        for &ColumnBytes(own_values, stored) in
            sources.iter().map(|&source| &piece.column_bytes[source])
        {
            values = values.saturating_add(own_values);
            source_bytes = source_bytes.saturating_add(stored);
        }
        bytes =
            bytes.saturating_add(column.size().map_or(values, |size| samples * u64::from(size)));
    }
    let file = FileInfo {
        basename: name.into(),
        bytes: bytes.min(MAX_SHARD_BYTES),
        hashes: Box::default(),
    };
    let mut entry = ShardEntry::new(settings.clone(), piece.samples, file, None);
    entry.source_bytes = Some(source_bytes);
    entry
}
