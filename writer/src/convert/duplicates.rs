//! Telling whether a value of `--dedupe` has come before, in the input or in what is appended to.

use std::path::Path;

use mds_format::{Format, Schema, Shard};
use mds_sources::stored::{HashCheck, RawShard, read_shard};
use mds_sources::{Chosen, Keys, stored_identity};
use mds_store::Cancel;

use super::encoder::SampleEncoder;
use super::journal::Journal;
use super::options::Conversion;
use super::seen::Seen;
use super::sink::Destination;
use crate::{Error, Result};

pub struct Duplicates {
    seen: Seen,
    /// For an append, with the new samples' schema. Their values are then compared as they are
    /// stored, since the input may have `1` where the data set has `1.0`.
    stored: Option<(StoredKey, Schema)>,
}

/// Where samples have the key's value.
struct StoredKey {
    column: String,
    within: Option<String>,
}

impl Duplicates {
    /// `None` unless the conversion deduplicates. It reads all samples that are appended to.
    pub fn new(
        conversion: &Conversion,
        destinations: &[Destination],
        encoder: &SampleEncoder,
        keys: &Keys,
        scratch: &Path,
    ) -> Result<Option<Self>> {
        let Some(name) = &conversion.preparing.dedupe else { return Ok(None) };
        let mut seen = Seen::new(scratch);
        if !conversion.append {
            return Ok(Some(Self { seen, stored: None }));
        }
        let key = StoredKey::find(keys.key_of(name), encoder, keys).ok_or_else(|| {
            Error::Input(format!(
                "the data set doesn't keep {name:?}, so --dedupe can't tell which values it has: dedupe by a column that it keeps, or convert all inputs anew"
            ))
        })?;
        for Destination { journal, .. } in destinations {
            key.read_base(journal, &mut seen, &conversion.output.cancel)?;
        }
        Ok(Some(Self { seen, stored: Some((key, encoder.schema().clone())) }))
    }

    /// Notes a sample, and tells whether an earlier one had its value.
    pub fn is_repeat(&mut self, sample: &[u8], chosen: &Chosen) -> Result<bool> {
        let identity = match &self.stored {
            Some((key, schema)) if chosen.identity.is_some() => key.identity(schema, sample)?,
            _ => chosen.identity,
        };
        identity.map_or(Ok(false), |identity| Ok(!self.seen.insert(identity)?))
    }
}

impl StoredKey {
    fn find(key: &str, encoder: &SampleEncoder, keys: &Keys) -> Option<Self> {
        let kept = || encoder.kept_columns();
        if let Some(column) = kept().find(|column| column.name() == keys.column_of(key)) {
            return Some(Self { column: column.name().into(), within: None });
        }
        kept().filter(|column| column.encoding_name() == "json").find_map(|column| {
            let within = key.strip_prefix(keys.key_of(column.name()))?.strip_prefix('.')?;
            Some(Self { column: column.name().into(), within: Some(within.into()) })
        })
    }

    fn identity(&self, schema: &Schema, sample: &[u8]) -> Result<Option<u128>> {
        let mut fields = schema.columns().iter().zip(schema.fields(sample)?);
        let Some((column, bytes)) = fields.find(|(column, _)| column.name() == self.column) else {
            return Ok(None);
        };
        stored_identity(column, bytes, self.within.as_deref())
            .map_err(|bad| Error::Input(format!("column {:?}: {bad}", self.column)))
    }

    fn read_base(&self, journal: &Journal, seen: &mut Seen, cancel: &Cancel) -> Result<()> {
        for entry in &journal.base.shards {
            cancel.check()?;
            let RawShard { data, meta, place, .. } =
                read_shard(journal.store(), entry, HashCheck::One, cancel)?;
            if entry.settings.format != Format::Mds {
                return Err(Error::Input(format!(
                    "{place} is not in the format mds, so --dedupe can't read it: convert the data set first"
                )));
            }
            let shard = Shard::for_entry(data, meta, entry).map_err(|cause| cause.at(&place))?;
            for sample in (0..shard.len()).filter_map(|at| shard.sample(at)) {
                if let Some(identity) = self.identity(&entry.settings.schema, sample)? {
                    seen.insert(identity)?;
                }
            }
        }
        Ok(())
    }
}
