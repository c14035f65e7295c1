//! An index in a form that one process on a node makes, and the others map.
//!
//! It is columns of words, with a row for each shard. Whatever goes over all shards uses those, and an
//! entry is spelled out only when its shard is read.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use mds_format::{FileInfo, Identity, Index, ShardEntry, ShardIdentity, ShardSettings};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::key::Key;
use crate::order::memo::SharedWords;

#[derive(Clone, Copy)]
enum Column {
    /// The samples, and above them the number of the shard's settings.
    SamplesAndSettings,
    RawBytes,
    ZipBytes,
    FetchedBytes,
    /// A hash of the shard's subfolder.
    Folder,
    /// The two words of its identity.
    Shape,
    Content,
    /// Where the shard's files end in the text.
    TextEnd,
}

const COLUMNS: usize = 8;

/// The numbers of shards, of names, and of the summary's bytes.
const HEADER: usize = 3;

/// A shard's numbers.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub samples: u32,
    /// Of all its files in each form.
    pub raw: u64,
    pub zip: u64,
    pub fetched: u64,
}

/// What holds of all shards together.
#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub samples: u64,
    /// The folders that the files are in, each empty or with a slash at its end.
    pub subfolders: BTreeSet<Box<str>>,
    /// The hashes that every stored file has.
    pub common_hashes: Vec<Box<str>>,
    /// Whether every raw file has some hash that we know.
    pub has_hashes: bool,
    pub identity: Identity,
    /// See [`digest_of_files`].
    pub files: u64,
    /// For each of the different settings, an entry that has them, as JSON.
    examples: Vec<String>,
}

/// A file as the text has it: its name, its size and its hashes.
type Spelled<Text> = (Text, u64, Vec<(Text, Text)>);

pub(crate) struct ShardTable {
    /// The header, the columns, the names, the summary, and the text.
    words: SharedWords,
    pub summary: Summary,
    /// Each of the different ones.
    pub settings: Vec<Arc<ShardSettings>>,
    entries: Vec<OnceLock<Box<ShardEntry>>>,
    /// There from the start, unless the words are mapped.
    whole: OnceLock<Index>,
}

/// A hash of the files' names and sizes, within one release. Unlike the identity, it tells apart all
/// shards that may be converted from one corpus.
fn digest_of_files(shards: &[ShardEntry]) -> u64 {
    let files = shards.iter().map(|entry| &entry.raw_data);
    files.fold(0, |digest, file| Key::of((digest, &file.basename, file.bytes)).short())
}

fn subfolder_of(name: &str) -> &str {
    &name[..name.rfind('/').map_or(0, |slash| slash + 1)]
}

fn files_of(entry: &ShardEntry) -> impl Iterator<Item = &FileInfo> {
    entry.parts().flat_map(|part| part.files())
}

/// A file's name, for looking it up: half of its hash, and then its shard.
fn name_word(name: &str, shard: usize) -> u64 {
    xxh3_64(name.as_bytes()) << 32 | shard as u64
}

impl ShardTable {
    /// Keeps the index as it is.
    pub fn new(index: Index) -> Self {
        let (words, summary, settings) = Self::lay_out(&index, false);
        Self { words: Box::new(words), summary, settings, entries: Vec::new(), whole: index.into() }
    }

    /// What [`Self::of_words`] takes.
    pub fn words_of(index: &Index) -> Vec<u64> {
        Self::lay_out(index, true).0
    }

    fn lay_out(index: &Index, with_text: bool) -> (Vec<u64>, Summary, Vec<Arc<ShardSettings>>) {
        let shards = &index.shards;
        let mut columns = [(); COLUMNS].map(|()| Vec::with_capacity(shards.len()));
        let mut numbers = HashMap::new();
        let mut examples = Vec::new();
        let mut names = Vec::new();
        let mut text = Vec::new();
        for (shard, entry) in shards.iter().enumerate() {
            let number = *numbers.entry(Arc::as_ptr(&entry.settings)).or_insert_with(|| {
                examples.push(entry);
                examples.len() as u64 - 1
            });
            names.extend(files_of(entry).map(|file| name_word(&file.basename, shard)));
            if with_text {
                spell(entry, &mut text);
            }
            let total = |bytes: &dyn Fn(mds_format::ShardPart<'_>) -> u64| {
                entry.parts().map(bytes).fold(0, u64::saturating_add)
            };
            let ShardIdentity { shape, content } = entry.identity();
            let row = [
                number << 32 | u64::from(entry.samples),
                total(&|part| part.raw.bytes),
                total(&|part| part.zip.map_or(0, |zip| zip.bytes)),
                entry.fetched_bytes(),
                folder_hash(&entry.raw_data.basename),
                shape,
                content,
                text.len() as u64,
            ];
            columns.iter_mut().zip(row).for_each(|(column, word)| column.push(word));
        }
        names.sort_unstable();
        let subfolders = BTreeSet::from_iter(
            shards.iter().flat_map(files_of).map(|file| subfolder_of(&file.basename)),
        );
        let first_hashes = shards
            .first()
            .into_iter()
            .flat_map(|entry| &entry.stored().hashes)
            .map(|(name, _)| name.clone());
        let as_json = |entry: &&ShardEntry| String::from_utf8_lossy(&entry.to_json()).into_owned();
        let summary = Summary {
            samples: index.samples(),
            subfolders: subfolders.into_iter().map(Box::from).collect(),
            common_hashes: first_hashes
                .filter(|name| shards.iter().all(|entry| entry.stored().hash(name).is_some()))
                .collect(),
            has_hashes: shards.iter().all(|entry| entry.raw_data.cheapest_hash().is_some()),
            identity: index.identity(),
            files: digest_of_files(shards),
            examples: examples.iter().filter(|_| with_text).map(as_json).collect(),
        };
        let mut bytes = serde_json::to_vec(&summary).unwrap_or_default();
        let mut words = vec![shards.len() as u64, names.len() as u64, bytes.len() as u64];
        words.extend(columns.into_iter().flatten().chain(names));
        bytes.append(&mut text);
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        words.extend(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)));
        (words, summary, examples.iter().map(|entry| entry.settings.clone()).collect())
    }

    /// `None` unless they are from [`Self::words_of`].
    pub fn of_words(words: SharedWords) -> Option<Self> {
        let [shards, names, summary_bytes] = words.first_chunk()?.map(|word| word as usize);
        let bytes: &[u8] = bytemuck::cast_slice(
            words.get(HEADER + shards.checked_mul(COLUMNS)?.checked_add(names)?..)?,
        );
        let summary: Summary = serde_json::from_slice(bytes.get(..summary_bytes)?).ok()?;
        let settings = summary
            .examples
            .iter()
            .map(|json| Some(ShardEntry::from_json(json.as_bytes()).ok()?.settings));
        let settings = settings.collect::<Option<_>>()?;
        let entries = std::iter::repeat_with(OnceLock::new).take(shards).collect();
        Some(Self { words, summary, settings, entries, whole: OnceLock::new() })
    }

    pub fn len(&self) -> usize {
        self.words[0] as usize
    }

    fn column(&self, column: Column) -> &[u64] {
        &self.words[HEADER + column as usize * self.len()..][..self.len()]
    }

    fn names(&self) -> &[u64] {
        &self.words[HEADER + COLUMNS * self.len()..][..self.words[1] as usize]
    }

    pub fn samples(&self) -> impl Iterator<Item = u32> {
        self.column(Column::SamplesAndSettings).iter().map(|&word| word as u32)
    }

    pub fn sizes(&self, shard: usize) -> Sizes {
        let word = |column| self.column(column)[shard];
        Sizes {
            samples: word(Column::SamplesAndSettings) as u32,
            raw: word(Column::RawBytes),
            zip: word(Column::ZipBytes),
            fetched: word(Column::FetchedBytes),
        }
    }

    /// For each shard, a hash of its subfolder that checkpoints keep.
    pub fn folders(&self) -> &[u64] {
        self.column(Column::Folder)
    }

    pub fn identities(&self) -> impl Iterator<Item = ShardIdentity> {
        let words = self.column(Column::Shape).iter().zip(self.column(Column::Content));
        words.map(|(&shape, &content)| ShardIdentity { shape, content })
    }

    pub fn settings_of(&self, shard: usize) -> &Arc<ShardSettings> {
        &self.settings[(self.column(Column::SamplesAndSettings)[shard] >> 32) as usize]
    }

    /// The file of this name, and the last shard that has it.
    pub fn find(&self, name: &str) -> Option<(usize, &FileInfo)> {
        let names = self.names();
        let lowest = name_word(name, 0);
        let alike = names[names.partition_point(|&word| word < lowest)..]
            .iter()
            .take_while(|&&word| word >> 32 == lowest >> 32);
        let shards = alike.map(|&word| word as u32 as usize);
        shards
            .filter_map(|shard| {
                Some((shard, files_of(self.entry(shard)).find(|file| *file.basename == *name)?))
            })
            .last()
    }

    pub fn entry(&self, shard: usize) -> &ShardEntry {
        match self.entries.get(shard) {
            Some(entry) => fill(entry, || Box::new(self.spelled_out(shard))).as_ref(),
            None => &self.whole().shards[shard],
        }
    }

    /// All entries, which for a large index takes time and memory.
    pub fn whole(&self) -> &Index {
        fill(&self.whole, || Index {
            shards: (0..self.len()).map(|shard| self.spelled_out(shard)).collect(),
        })
    }

    fn spelled_out(&self, shard: usize) -> ShardEntry {
        let after_names = HEADER + COLUMNS * self.len() + self.names().len();
        let text =
            &bytemuck::cast_slice::<_, u8>(&self.words[after_names..])[self.words[2] as usize..];
        let ends = self.column(Column::TextEnd);
        let own = &text
            [shard.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[shard] as usize];
        let (files, source_bytes, source_digest, source_hash): (
            [Option<Spelled<Box<str>>>; 4],
            _,
            _,
            _,
        ) = serde_json::from_slice(own)
            .expect("the table was written by `spell`, in a private folder");
        let as_file = |(basename, bytes, hashes): Spelled<_>| FileInfo {
            basename,
            bytes,
            hashes: hashes.into(),
        };
        let [raw, zip, raw_meta, zip_meta] = files.map(|file| file.map(as_file));
        let raw = raw.expect("every shard has a raw file");
        let mut entry =
            ShardEntry::new(self.settings_of(shard).clone(), self.sizes(shard).samples, raw, zip);
        entry.meta = raw_meta.map(|raw| Box::new((raw, zip_meta)));
        entry.source_bytes = source_bytes;
        entry.source_digest = source_digest;
        entry.source_hash = source_hash;
        entry
    }
}

/// A child that is forked while a cell is being filled would wait for it for ever.
fn fill<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        mds_store::fork::between_forks(|| cell.get_or_init(|| made))
    })
}

fn spell(entry: &ShardEntry, text: &mut Vec<u8>) {
    let meta = entry.meta();
    let files = [
        Some(&entry.raw_data),
        entry.zip_data.as_ref(),
        meta.map(|part| part.raw),
        meta.and_then(|part| part.zip),
    ];
    let files = files.map(|file| file.map(|file| (&file.basename, file.bytes, &file.hashes)));
    // Writing to memory can't fail.
    let _ = serde_json::to_writer(
        text,
        &(files, entry.source_bytes, entry.source_digest, entry.source_hash),
    );
}

fn folder_hash(name: &str) -> u64 {
    if name.ends_with(mds_format::REDEFINED_ENDING) {
        return crate::order::REDEFINED;
    }
    xxh3_64(name.rsplit_once('/').unwrap_or_default().0.as_bytes())
}

#[cfg(test)]
mod tests {
    use mds_format::Schema;

    use super::*;

    #[test]
    fn mapped_words_give_the_same_index() {
        let mut zipped = ShardSettings::new(Schema::new([("x", "int")]).unwrap());
        let plain = Arc::new(zipped.clone());
        zipped.compression = "zstd".parse().ok();
        let zipped = Arc::new(zipped);
        let file = |name: String, bytes| FileInfo {
            basename: name.into(),
            bytes,
            hashes: [("sha1".into(), "ab".into())].into(),
        };
        let entry = |number: u32| {
            let raw = file(format!("é\"{}/{number}", number % 2), 1000 + u64::from(number));
            match number % 3 {
                0 => ShardEntry::new(
                    zipped.clone(),
                    number,
                    raw,
                    Some(file(format!("{number}.zstd"), 7)),
                ),
                _ => ShardEntry::new(plain.clone(), number, raw, None),
            }
        };
        let index = Index { shards: (0..20).map(entry).collect() };
        let mapped = ShardTable::of_words(Box::new(ShardTable::words_of(&index))).unwrap();
        for table in [mapped, ShardTable::new(index.clone())] {
            assert_eq!((table.entry(9), table.settings.len()), (&index.shards[9], 2));
            assert_eq!(
                (table.sizes(9).raw, table.sizes(9).fetched, table.sizes(10).zip),
                (1009, 7, 0)
            );
            assert_eq!(table.find("6.zstd").map(|(shard, file)| (shard, file.bytes)), Some((6, 7)));
            assert!(table.find("7.zstd").is_none() && table.summary.has_hashes);
            assert_eq!((table.whole(), table.summary.subfolders.len()), (&index, 3));
        }
    }
}
