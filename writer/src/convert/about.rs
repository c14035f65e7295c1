//! What a conversion records beside its index, and whether that suits the data set it appends to.

use std::collections::BTreeMap;

use mds_format::{About, Schema, Shard};
use mds_sources::stored::{HashCheck, RawShard, read_shard};
use mds_sources::{Corpus, Keys};

use super::journal::Journal;
use super::options::Conversion;
use super::tokens::{TOKENS, TokenColumns};
use crate::{Error, Result};

/// The keys that media in folders get.
const LABEL: &str = "label";
const CLASS: &str = "class";

/// What the input records by key, under the names of the columns that are kept.
pub fn by_column(about: &About, keys: &Keys, is_kept: impl Fn(&str) -> bool) -> About {
    let classes =
        about.classes.iter().map(|(key, names)| (keys.column_of(key).to_owned(), names.clone()));
    About {
        classes: classes.filter(|(name, _)| is_kept(name)).collect(),
        tokens: about.tokens.clone(),
        derived_from: Vec::new(),
        is_from_derived: about.is_from_derived,
    }
}

/// Labels any media in folders, so that the classes of the data set that is appended to keep theirs.
pub fn label_media(
    conversion: &Conversion,
    corpus: &mut Corpus,
    keys: &Keys,
    journal: &mut Journal,
) -> Result<()> {
    if !corpus.has_classes() {
        return match conversion.classes {
            Some(_) => Err(Error::Input(
                "--classes is for images, sounds or videos in a folder for each class".into(),
            )),
            None => Ok(()),
        };
    }
    let column = keys.column_of(LABEL);
    if conversion.append && !journal.base_about.classes.contains_key(column) {
        let found = classes_in_shards(conversion, journal, column, keys.column_of(CLASS))?;
        journal.base_about.classes.extend(found.map(|names| (column.into(), names)));
    }
    let known = conversion.classes.as_ref().or(journal.base_about.classes.get(column));
    let names = corpus.label(known.cloned().unwrap_or_default(), conversion.classes.is_some())?;
    let about = About { classes: [(LABEL.into(), names)].into(), ..About::default() };
    corpus.about.join(&about).map_err(|cause| Error::Input(cause.to_string()))
}

/// The classes of a data set that has no record of them, but each sample's label and class.
fn classes_in_shards(
    conversion: &Conversion,
    journal: &Journal,
    label: &str,
    class: &str,
) -> Result<Option<Vec<String>>> {
    let place = journal.store().location();
    let unknown = |cause: &str| match conversion.classes {
        Some(_) => Ok(None),
        None => Err(Error::Input(format!(
            "{place} {cause}, so new labels might mean other classes: give them all with --classes"
        ))),
    };
    let mut names = BTreeMap::new();
    for entry in &journal.base.shards {
        let schema = &entry.settings.schema;
        let Some(label) = schema.position(label) else { return Ok(None) };
        let Some(class) = schema.position(class) else {
            return unknown("has no record of its classes");
        };
        let RawShard { data, meta, .. } =
            read_shard(journal.store(), entry, HashCheck::One, &conversion.output.cancel)?;
        let shard = Shard::for_entry(data, meta, entry)?;
        for sample in (0..shard.len()).filter_map(|at| shard.sample(at)) {
            let values = schema.decode(sample)?;
            let Some((label, class)) = values[label].as_int().zip(values[class].as_str()) else {
                return unknown("has labels of another type");
            };
            if names.entry(label).or_insert_with(|| class.to_owned()) != class {
                return unknown("has one label for two classes");
            }
        }
    }
    if names.keys().copied().eq(0..names.len() as i64) {
        Ok(Some(names.into_values().collect()))
    } else {
        unknown("lacks some labels")
    }
}

/// What the data set will record. `of_input` is by key.
pub fn of_result(
    of_input: &About,
    keys: &Keys,
    schema: &Schema,
    tokens: Option<&TokenColumns>,
    journal: &Journal,
) -> Result<About> {
    let mut own = by_column(of_input, keys, |name| schema.position(name).is_some());
    own.tokens = match tokens {
        Some(tokens) => Some(tokens.about(own.tokens)),
        None => own
            .tokens
            .filter(|_| schema.position(TOKENS).is_some() && keys.key_of(TOKENS) == TOKENS),
    };
    let place = journal.store().location();
    let mut about = journal.base_about.clone();
    if !journal.base.shards.is_empty() && about.tokens.is_none() && own.tokens.take().is_some() {
        log::warn!(
            "{place} has no record of its tokenizer, so the new tokens can't be checked against it"
        );
    }
    about.join(&own).map_err(|cause| {
        Error::Input(format!("the input can't be appended to {place}: {cause}"))
    })?;
    Ok(about)
}
