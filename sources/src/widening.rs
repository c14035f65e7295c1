//! Columns that had to become wider than the first records suggested, as the flags that would say so.

use std::collections::BTreeMap;

use mds_format::{Column, Encoding, Schema};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::bad_record::{flag, quoted_flag};
use crate::field::holding_none;
use crate::image_list::IMAGE_LIST;
use crate::keys::Keys;
use crate::kind::Kind;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Widening {
    /// Each column's encoding.
    pub columns: BTreeMap<String, String>,
    /// Each key's column.
    pub renames: BTreeMap<String, String>,
}

impl Widening {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Takes in what was found under this one's columns.
    pub fn extend(&mut self, more: Self) {
        self.columns.extend(more.columns);
        self.renames.extend(more.renames);
        self.columns.retain(|name, _| !self.renames.contains_key(name));
    }

    pub fn apply(&self, columns: &[Column], keys: &Keys) -> Result<(Vec<Column>, Keys)> {
        let is_replaced =
            |name: &str| self.columns.contains_key(name) || self.renames.contains_key(name);
        let mut columns =
            Vec::from_iter(columns.iter().filter(|column| !is_replaced(column.name())).cloned());
        for (name, encoding) in &self.columns {
            columns.push(Column::new(name, encoding)?);
        }
        let mut keys = keys.clone();
        keys.given.extend(self.columns.keys().cloned());
        keys.renamed.extend(self.renames.clone());
        Ok((columns, keys))
    }

    /// Tells the user, unless nothing was widened.
    pub fn warn(&self) {
        if !self.is_empty() {
            log::warn!("the records are uneven, so columns were widened, as by {}", self.flags());
        }
    }

    pub fn flags(&self) -> String {
        let renames = self
            .renames
            .iter()
            .map(|(key, name)| quoted_flag("--rename", &format!("{key}={name}")));
        let columns = self.columns.iter().map(|(name, encoding)| flag(name, encoding));
        Vec::from_iter(renames.chain(columns)).join(" ")
    }

    /// What gives data sets with these columns the same ones.
    pub fn between(schemas: &[&Schema]) -> Self {
        let mut widening = Self::default();
        for column in schemas.iter().flat_map(|schema| schema.columns()) {
            let absent = holding_none(column);
            let encodings = schemas.iter().map(|schema| match schema.position(column.name()) {
                Some(at) => schema.columns()[at].encoding_name(),
                None => absent,
            });
            let is_in_all = schemas.iter().all(|schema| schema.columns().contains(column));
            if let Some(widest) = encodings.reduce(widest).filter(|_| !is_in_all) {
                widening.columns.insert(column.name().into(), widest.into());
            }
        }
        widening
    }
}

/// The encoding that holds the values of both.
pub(crate) fn widest<'a>(one: &'a str, other: &'a str) -> &'a str {
    let kind_of = |name: &str| {
        name.parse::<Encoding>().map_or(Kind::Other, |encoding| Kind::held_by(&encoding))
    };
    match (one, other) {
        _ if one == other => one,
        (IMAGE_LIST, "bytes") | ("bytes", IMAGE_LIST) => IMAGE_LIST,
        ("bytes", _) | (_, "bytes") => "bytes",
        _ => kind_of(one).and(kind_of(other)).encoding(),
    }
}
