//! Which of the input's keys are kept, and under what names.

use std::collections::BTreeMap;

use crate::cell::Decimals;

#[derive(Debug, Clone, Default)]
pub struct Keys {
    /// Without a list, all are kept.
    pub selected: Option<Vec<String>>,
    /// Keys, each with its column's name. Keys that no record has together may share one.
    pub renamed: Vec<(String, String)>,
    /// Columns whose encodings weren't inferred: they were chosen, or have been widened.
    pub given: Vec<String>,
    /// The columns that may not be widened, each with its encoding.
    pub fixed: BTreeMap<String, String>,
    /// Keys whose values name files, which are stored in their place.
    pub loaded: Vec<String>,
    /// Keys that records are chosen by, whether they are kept or not.
    pub consulted: Vec<String>,
    /// Whether all keys are.
    pub reads_all: bool,
    /// Whether a record must have the key of each column of bytes.
    pub is_strict: bool,
    /// How the first records write the fractions in each of a table's inferred columns.
    pub decimals: BTreeMap<String, Decimals>,
}

impl Keys {
    pub fn is_kept(&self, key: &str) -> bool {
        self.selected.as_ref().is_none_or(|all| all.iter().any(|selected| selected == key))
    }

    pub fn is_loaded(&self, key: &str) -> bool {
        self.loaded.iter().any(|loaded| loaded == key)
    }

    /// Whether a key's value is needed, whole or in part.
    pub fn is_read(&self, key: &str) -> bool {
        let mut wanted = self.selected.iter().flatten().chain(&self.consulted);
        self.selected.is_none()
            || self.reads_all
            || wanted.any(|wanted| wanted == key || path_below(key, wanted).is_some())
    }

    pub fn column_of<'a>(&'a self, key: &'a str) -> &'a str {
        self.renamed.iter().find(|(old, _)| old == key).map_or(key, |(_, column)| column)
    }

    pub fn key_of<'a>(&'a self, column: &'a str) -> &'a str {
        self.renamed.iter().find(|(_, new)| new == column).map_or(column, |(key, _)| key)
    }

    /// All keys that fill a column.
    pub fn keys_of<'a>(&'a self, column: &'a str) -> Vec<&'a str> {
        let renamed = self.renamed.iter().filter(|(_, new)| new == column);
        let mut keys = Vec::from_iter(renamed.map(|(key, _)| key.as_str()));
        if self.column_of(column) == column
            && !keys.contains(&column)
            && (keys.is_empty() || self.is_kept(column))
        {
            keys.push(column);
        }
        keys
    }

    /// The keys that the user has named in any way.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        let chosen = self.selected.iter().flatten().chain(self.renamed.iter().map(|(key, _)| key));
        let chosen = chosen.chain(&self.loaded);
        chosen.map(String::as_str).chain(self.given.iter().map(|column| self.key_of(column)))
    }

    /// Those that may lie within another key's value, such as `meta.source`.
    pub fn nested(&self) -> Vec<String> {
        let nested =
            std::collections::BTreeSet::from_iter(self.named().filter(|key| key.contains('.')));
        nested.into_iter().map(String::from).collect()
    }
}

/// `source`, of `meta` and `meta.source`.
pub fn path_below<'a>(outer: &str, key: &'a str) -> Option<&'a str> {
    key.strip_prefix(outer)?.strip_prefix('.')
}
