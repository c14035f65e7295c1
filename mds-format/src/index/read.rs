//! Reading and checking an index. It can list a million shards, so entries are converted one at
//! a time, and settings are parsed only when their text is new.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Component, Path};
use std::sync::Arc;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, SeqAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;

use super::{FileInfo, INDEX_NAME, Index, ShardEntry, ShardSettings, VERSION};
use crate::error::corrupt;
use crate::{Column, Error, Format, MAX_SHARD_BYTES, Result, Schema, parse_bytes};

impl Index {
    /// Parses and checks the contents of `index.json`.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        #[derive(serde::Deserialize)]
        #[serde(expecting = "an object with `version` and `shards`")]
        struct File {
            version: u64,
            shards: Entries,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let file: File = serde_json::from_slice(json).map_err(|cause| match cause.classify() {
            Category::Data => corrupt!("{cause}"),
            _ => Error::IndexSyntax(cause.to_string()),
        })?;
        check_version(file.version)?;
        Ok(Self { shards: file.shards.0 })
    }

    /// Whether bytes are an index, or the start of one, and not another program's `index.json`.
    pub fn is_start_of_one(json: &[u8]) -> bool {
        let start = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json).iter().copied();
        // A crash may leave zeros where the text should be.
        let start = start.filter(|byte| !byte.is_ascii_whitespace() && *byte != 0);
        let begins = |text: &str| start.clone().zip(text.bytes()).all(|(own, other)| own == other);
        match Self::from_json(json) {
            Err(Error::IndexSyntax(_)) => {
                begins(r#"{"shards":["#) || begins(r#"{"version":2,"shards":["#)
            }
            parsed => parsed.is_ok(),
        }
    }
}

impl ShardEntry {
    /// Parses and checks one entry of an index.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let entry: RawEntry<'_> =
            serde_json::from_slice(json).map_err(|cause| corrupt!("{cause}"))?;
        entry.check(&mut HashMap::new())
    }
}

fn check_version(version: u64) -> Result<()> {
    match version {
        VERSION => Ok(()),
        _ => {
            Err(corrupt!("Unsupported streaming data version: {version}, where {VERSION} is known"))
        }
    }
}

struct Entries(Vec<ShardEntry>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of shards")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        let mut known = HashMap::new();
        while let Some(entry) = list.next_element::<RawEntry<'de>>()? {
            let entry = entry.check(&mut known).map_err(|cause| {
                de::Error::custom(format_args!("shard {}: {cause},", self.0.len()))
            })?;
            self.0.push(entry);
        }
        self.0.shrink_to_fit();
        Ok(self)
    }
}

#[derive(serde::Deserialize)]
#[serde(expecting = "a shard's entry")]
struct RawEntry<'a> {
    version: u64,
    samples: u64,
    raw_data: RawFile,
    zip_data: Option<RawFile>,
    raw_meta: Option<RawFile>,
    zip_meta: Option<RawFile>,
    source_bytes: Option<u64>,
    source_digest: Option<u64>,
    source_hash: Option<u64>,
    #[serde(borrow)]
    format: Option<&'a RawValue>,
    column_names: Option<&'a RawValue>,
    column_encodings: Option<&'a RawValue>,
    column_sizes: Option<&'a RawValue>,
    compression: Option<&'a RawValue>,
    hashes: Option<&'a RawValue>,
    size_limit: Option<&'a RawValue>,
    columns: Option<&'a RawValue>,
    newline: Option<&'a RawValue>,
    separator: Option<&'a RawValue>,
}

type SettingsText<'a> = [&'a str; 10];

impl<'a> RawEntry<'a> {
    fn check(
        self,
        known: &mut HashMap<SettingsText<'a>, Arc<ShardSettings>>,
    ) -> Result<ShardEntry> {
        check_version(self.version)?;
        let text = [
            self.format,
            self.column_names,
            self.column_encodings,
            self.column_sizes,
            self.compression,
            self.hashes,
            self.size_limit,
            self.columns,
            self.newline,
            self.separator,
        ]
        .map(|raw| raw.map_or("null", RawValue::get));
        let settings = match known.get(&text) {
            Some(settings) => settings.clone(),
            None => known.entry(text).or_insert(Arc::new(parse_settings(text)?)).clone(),
        };

        let check_part = |raw: RawFile, zip: Option<RawFile>| {
            let raw = raw.check()?;
            let zip = zip.map(RawFile::check).transpose()?;
            if zip.is_some() != settings.compression.is_some() {
                return Err(corrupt!(
                    "`compression` and `zip_data` must both be given, or neither"
                ));
            }
            if zip.as_ref().is_some_and(|zip| zip.basename == raw.basename) {
                return Err(corrupt!("its raw and compressed files have the same name"));
            }
            if raw.bytes > MAX_SHARD_BYTES {
                return Err(corrupt!("it claims {} bytes, but a shard is under 4 GiB", raw.bytes));
            }
            Ok((raw, zip))
        };
        let (raw_data, zip_data) = check_part(self.raw_data, self.zip_data)?;
        let meta =
            self.raw_meta.map(|raw| check_part(raw, self.zip_meta).map(Box::new)).transpose()?;
        if meta.is_some() != settings.format.has_meta() {
            return Err(corrupt!("the text formats need `raw_meta`, and no other has it"));
        }
        let samples = self.samples;
        let bytes = meta.as_ref().map_or(&raw_data, |meta| &meta.0).bytes;
        let most_samples = if settings.format.is_foreign() { u32::MAX.into() } else { bytes / 4 };
        if samples.saturating_add(2) > most_samples {
            return Err(corrupt!("it claims {samples} samples, which {bytes} bytes can't hold"));
        }
        let Self { source_bytes, source_digest, source_hash, .. } = self;
        let samples = samples as u32;
        Ok(ShardEntry {
            settings,
            samples,
            raw_data,
            zip_data,
            meta,
            source_bytes,
            source_digest,
            source_hash,
        })
    }
}

fn parse_settings(text: SettingsText<'_>) -> Result<ShardSettings> {
    #[derive(serde::Deserialize)]
    #[serde(untagged, expecting = "a number of bytes")]
    enum Size {
        Bytes(u64),
        Text(String),
    }
    fn field<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
        serde_json::from_str(text).map_err(|_| {
            let start: String = text.chars().take(80).collect();
            corrupt!("`{name}` can't be {}", start.escape_debug())
        })
    }

    let [
        format,
        names,
        encodings,
        sizes,
        compression,
        hashes,
        size_limit,
        columns,
        newline,
        separator,
    ] = text;
    let format = Format::new(
        &field::<String>("format", format)?,
        field("newline", newline)?,
        field("separator", separator)?,
    )?;
    let (names, encodings): (Vec<String>, Vec<String>) = match format {
        Format::Json { .. } => {
            field::<BTreeMap<String, String>>("columns", columns)?.into_iter().unzip()
        }
        _ => (field("column_names", names)?, field("column_encodings", encodings)?),
    };
    let sizes: Vec<Option<u32>> = match format {
        Format::Mds => field("column_sizes", sizes)?,
        _ => vec![None; names.len()],
    };
    if names.len() != encodings.len() || names.len() != sizes.len() {
        return Err(corrupt!("its lists of column names, encodings and sizes differ in length"));
    }
    let columns = names.iter().zip(&encodings).zip(sizes);
    let columns = columns.map(|((name, encoding), size)| match format {
        Format::Mds => Column::with_size(name, encoding, size),
        _ => Column::in_text(name, encoding),
    });
    let compression: Option<String> = field("compression", compression)?;
    Ok(ShardSettings {
        schema: Schema::in_stored_order(columns.collect())?,
        format,
        compression: compression.filter(|name| !name.is_empty()).map(|n| n.parse()).transpose()?,
        hashes: field::<Option<_>>("hashes", hashes)?.unwrap_or_default(),
        size_limit: match field("size_limit", size_limit)? {
            None => None,
            Some(Size::Bytes(bytes)) => Some(bytes),
            Some(Size::Text(text)) => u64::try_from(parse_bytes(&text)?).ok(),
        },
    })
}

#[derive(serde::Deserialize)]
#[serde(expecting = "a file's name, size and hashes")]
struct RawFile {
    basename: Box<str>,
    bytes: u64,
    #[serde(default)]
    hashes: BTreeMap<Box<str>, Box<str>>,
}

impl RawFile {
    fn check(self) -> Result<FileInfo> {
        check_name(&self.basename)?;
        let hashes = self.hashes.into_iter().collect();
        Ok(FileInfo { basename: self.basename, bytes: self.bytes, hashes })
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    if !Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(corrupt!("the file name {name:?} leaves the data set's folder"));
    }
    let last = name.rsplit('/').next().unwrap_or(name);
    if matches!(last, "" | "." | INDEX_NAME) || name.contains(char::is_control) {
        return Err(corrupt!("{name:?} can't be the name of a shard"));
    }
    Ok(())
}
