//! Advice for one who opens a corpus as if it were an MDS data set.

use std::time::{Duration, Instant};

use mds_store::{Cancel, Store};

use crate::input_format::InputFormat::{self, Arrow, Csv, Json, Megatron, Parquet, WebDataset};

const NAMES_LOOKED_AT: usize = 100;

/// An error should not wait long for advice.
const PATIENCE: Duration = Duration::from_secs(2);

/// What to add to the error of a missing index, which may be nothing. The store is asked for some
/// names only if it `has_answered`.
pub fn suggest_format(store: &Store, has_answered: bool) -> String {
    let advice = |(name, format)| {
        format!(
            ". To read files like {name:?} where they lie, pass format=\"{format}\", or to a command --format {format}"
        )
    };
    telling_name(store, has_answered).map(advice).unwrap_or_default()
}

/// The format of a corpus, going by its own name, or by those of its first files.
pub fn format_by_names(store: &Store) -> Option<InputFormat> {
    telling_name(store, true).map(|(_, format)| format)
}

fn telling_name(store: &Store, may_list: bool) -> Option<(String, InputFormat)> {
    let mut names = vec![store.location().split().1];
    if may_list && format_of(&names[0]).is_none() {
        let began = Instant::now();
        let cancel = Cancel::when(move || began.elapsed() > PATIENCE);
        names = store.list_first(NAMES_LOOKED_AT, &cancel).unwrap_or_default();
        names.sort();
    }
    let is_shard =
        |name: &String| name.rsplit('/').next().is_some_and(|base| base.starts_with("shard."));
    if names.iter().any(is_shard) {
        return None;
    }
    names.into_iter().find_map(|name| format_of(&name).map(|format| (name, format)))
}

/// A plain `.json` is more often about data than data itself.
fn format_of(name: &str) -> Option<InputFormat> {
    let is_corpus = |format: &InputFormat| {
        matches!(format, Arrow | Csv | Json | Megatron | Parquet | WebDataset)
    };
    InputFormat::of_name(name).filter(|format| is_corpus(format) && !name.ends_with(".json"))
}
