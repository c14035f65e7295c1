//! From a catalog's columns to those of the shards, by the user's options.

use mds_format::Column;

use super::catalog::ListedColumn;
use super::options::FormatOptions;
use crate::keys::{Keys, path_below};
use crate::widening::widest;
use crate::{Error, Result};

/// The columns that a reader wants.
#[derive(Debug, Clone, Default, PartialEq, Hash)]
pub struct Wanted {
    /// Without a list, all.
    pub names: Option<Vec<String>>,
    /// Whether other data sets are joined to this one, and may have some of them.
    pub may_lack_some: bool,
}

/// A column of the shards.
pub(super) struct Chosen {
    pub listed: ListedColumn,
    /// The catalog's columns that it is made of.
    pub sources: Vec<usize>,
}

fn is_within(whole: &str, key: &str) -> bool {
    key == whole || path_below(whole, key).is_some()
}

impl Chosen {
    /// Whether it holds a key's value, or a part that it came apart into.
    fn is_of(&self, whole: &str) -> bool {
        self.listed.keys.iter().any(|key| is_within(whole, key))
    }
}

/// The columns, sorted by name. Options that the catalog was made with change nothing a second time.
pub(super) fn choose(
    all: &[ListedColumn],
    options: &FormatOptions,
    wanted: &Wanted,
) -> Result<Vec<Chosen>> {
    let listed = all
        .iter()
        .zip(0..)
        .map(|(listed, number)| Chosen { listed: listed.clone(), sources: vec![number] });
    let mut columns = Vec::from_iter(listed);
    let (_, keys) = options.given()?;
    for key in keys.named() {
        add_named_key(&mut columns, key, &keys)?;
    }
    if let Some(selected) = &options.select {
        columns.retain(|column| selected.iter().any(|key| column.is_of(key)));
    }
    for (whole, name) in &options.rename {
        for Chosen { listed, .. } in columns.iter_mut().filter(|column| column.is_of(whole)) {
            let below = listed.keys.iter().find_map(|key| path_below(whole, key));
            listed.name = below.map_or(name.clone(), |below| format!("{name}.{below}"));
        }
    }
    columns.sort_by(|one, other| one.listed.name.cmp(&other.listed.name));
    columns.dedup_by(|next, kept| {
        let is_same = next.listed.name == kept.listed.name;
        if is_same {
            kept.listed.encoding = widest(&kept.listed.encoding, &next.listed.encoding).into();
            kept.listed.keys.append(&mut next.listed.keys);
            kept.sources.append(&mut next.sources);
        }
        is_same
    });
    for (name, encoding) in &options.column {
        let Some(Chosen { listed, .. }) =
            columns.iter_mut().find(|column| column.listed.name == *name)
        else {
            return Err(Error::Input(format!(
                "the column {name:?} is given an encoding, but is not kept"
            )));
        };
        listed.encoding = encoding.clone();
        listed.is_given = true;
    }
    let Some(names) = &wanted.names else { return Ok(columns) };
    let known = Vec::from_iter(columns.iter().map(|column| column.listed.name.clone()));
    if let Some(name) = names.iter().find(|name| !wanted.may_lack_some && !known.contains(name)) {
        return Err(Error::Input(format!("there is no column {name:?}, but {known:?}")));
    }
    columns.retain(|column| names.contains(&column.listed.name));
    Ok(columns)
}

/// Makes sure that a key which the user has named has a column.
fn add_named_key(columns: &mut Vec<Chosen>, key: &str, keys: &Keys) -> Result<()> {
    let encoding = keys.fixed.get(keys.column_of(key));
    let has_key = |column: &Chosen| column.listed.keys.iter().any(|own| own == key);
    // `image` may be the name that a count gave to `jpg` and `png` together.
    if columns.iter().any(|column| has_key(column) || column.listed.name == key) {
        return Ok(());
    }
    let has_parts = columns.iter().any(|column| column.is_of(key));
    let outer =
        columns.iter().find(|column| column.listed.keys.iter().any(|outer| is_within(outer, key)));
    let sources = match (encoding.map(String::as_str), outer) {
        (None, _) if has_parts => return Ok(()),
        // With an encoding, a value doesn't come apart.
        _ if has_parts => columns
            .extract_if(.., |column| column.is_of(key))
            .flat_map(|part| part.sources)
            .collect(),
        (_, Some(outer)) => outer.sources.clone(),
        (Some("json" | "bytes"), None) => Vec::new(),
        _ => {
            let known = Vec::from_iter(columns.iter().flat_map(|column| &column.listed.keys));
            return Err(Error::Input(format!("the input has no key {key:?}, but {known:?}")));
        }
    };
    columns.push(Chosen { listed: ListedColumn::of_key(key, "json"), sources });
    Ok(())
}

/// What reads just these columns.
pub(super) fn keys_of(columns: &[Chosen], options: &FormatOptions) -> (Vec<Column>, Keys) {
    let listed = || columns.iter().map(|column| &column.listed);
    let pairs = || {
        listed().flat_map(|column| column.keys.iter().map(|key| (key.clone(), column.name.clone())))
    };
    let keys = Keys {
        selected: Some(pairs().map(|(key, _)| key).collect()),
        renamed: pairs().filter(|(key, name)| key != name).collect(),
        given: listed()
            .filter(|column| column.is_given)
            .map(|column| column.name.clone())
            .collect(),
        fixed: options.column.clone(),
        ..Keys::default()
    };
    (listed().map(ListedColumn::column).collect(), keys)
}
