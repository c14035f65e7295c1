//! The options of `mds convert` that apply to reading in place.

use std::collections::BTreeMap;

use mds_format::Column;
use serde::{Deserialize, Serialize};

use crate::input_format::InputFormat;
use crate::keys::Keys;
use crate::options::ReadOptions;
use crate::{Error, Result};

/// How records become samples. Each field is the flag of `mds convert` that has its name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FormatOptions {
    /// The keys to keep.
    pub select: Option<Vec<String>>,
    /// Each key's column.
    pub rename: BTreeMap<String, String>,
    /// Each column's encoding, in place of the inferred one.
    pub column: BTreeMap<String, String>,
    /// The splits to read, of a folder that has several.
    pub input_split: Vec<String>,
    /// The config to read, of a folder whose data set card has several.
    // Left out unless set, since the names of cached shards are hashes of these options.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// The classes of media in folders, in the order of their labels.
    pub classes: Option<Vec<String>>,
    /// The key under which a JSON file has its records.
    pub records: Option<String>,
    /// Whether the members of a tar's samples are not all together.
    pub unsorted: bool,
    /// What stands between a table's cells.
    pub delimiter: Option<char>,
    /// The line that has a table's column names.
    pub header_line: Option<u64>,
    /// Whether a table has no header.
    pub no_header: bool,
    /// Whether quotes in a table are ordinary text.
    pub no_quotes: bool,
    /// Whether a table's quoted cell may span lines that each look like a row.
    pub trust_quotes: bool,
    /// Whether `1,5` in a table is a number.
    pub decimal_comma: bool,
}

impl FormatOptions {
    /// Those that say how files are read.
    pub fn read_options(&self, format: Option<InputFormat>) -> Result<ReadOptions> {
        if self
            .delimiter
            .is_some_and(|delimiter| !delimiter.is_ascii() || "\"\r\n".contains(delimiter))
        {
            return Err(Error::Input(
                "`delimiter` must be one ASCII character, and no quote or line break".into(),
            ));
        }
        Ok(ReadOptions {
            format,
            delimiter: self.delimiter.map(|delimiter| delimiter as u8),
            header_line: self.header_line.or(self.no_header.then_some(0)),
            no_quotes: self.no_quotes,
            decimal_comma: self.decimal_comma,
            trusts_quotes: self.trust_quotes,
            records_key: self.records.clone(),
            is_unsorted: self.unsorted,
            splits: self.input_split.clone(),
            config: self.config.clone(),
            ..ReadOptions::default()
        })
    }

    /// The columns that aren't inferred, and the keys.
    pub(super) fn given(&self) -> Result<(Vec<Column>, Keys)> {
        let columns = self.column.iter().map(|(name, encoding)| Column::new(name, encoding));
        let keys = Keys {
            selected: self.select.clone(),
            renamed: self.rename.clone().into_iter().collect(),
            given: self.column.keys().cloned().collect(),
            fixed: self.column.clone(),
            ..Keys::default()
        };
        Ok((columns.collect::<Result<_, _>>()?, keys))
    }

    /// Those that decide which records there are, apart from the splits and the config.
    fn of_counting(&self) -> Self {
        let Self { select, rename, column, input_split, config, .. } = Self::default();
        Self { select, rename, column, input_split, config, ..self.clone() }
    }

    /// These options, on top of those that an index was made with.
    pub(super) fn over(&self, recorded: &Self) -> Result<Self> {
        let counting = self.of_counting();
        let has_other_splits =
            !self.input_split.is_empty() && self.input_split != recorded.input_split;
        let has_other_config = self.config.is_some() && self.config != recorded.config;
        if has_other_splits
            || has_other_config
            || (counting != Self::default() && counting != recorded.of_counting())
        {
            return Err(Error::Input(
                "the index was made for other splits, or with other options for reading: run `mds index` with these".into(),
            ));
        }
        let mut all = recorded.clone();
        all.select = self.select.clone().or(all.select);
        all.rename.extend(self.rename.clone());
        all.column.extend(self.column.clone());
        Ok(all)
    }
}
