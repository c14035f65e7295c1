//! Reading Parquet, JSON Lines, tars and other corpora where they lie. See [`Stream::in_place`](crate::Stream::in_place).
//!
//! A corpus is made to look like a remote MDS data set, whose shards are converted as they are
//! fetched. Everything else then needs no second path.

use mds_sources::in_place::{Converter, Counting, Wanted};
pub use mds_sources::in_place::{FormatOptions, InPlace, pattern_of};
pub use mds_sources::{InputFormat, format_by_names};
use mds_store::{Cancel, Location, Store};

use crate::cache::Converting;
use crate::{Result, Scan};

/// A corpus as a store that holds an MDS data set. Nothing is written anywhere, so it suits tools
/// such as [`Scan`]. With `columns`, it has only those of them that the corpus has.
pub fn open(source: &InPlace, columns: Option<&[String]>, cancel: &Cancel) -> Result<Store> {
    let counting = Counting { memo: &(), progress: &|_, _| (), cache: None, cancel };
    let wanted = Wanted { names: columns.map(Vec::from), may_lack_some: true };
    let converter = Converter::new(source, source.catalog(None, &counting)?, &wanted)?;
    Ok(Converting::without_cache(source, converter))
}

/// A saved index.
#[derive(Debug)]
#[non_exhaustive]
pub struct SavedIndex {
    /// Where it is.
    pub location: Location,
    /// The corpus's files.
    pub files: usize,
    /// The corpus, as it reads now.
    pub scan: Scan,
}

/// Counts a corpus, and saves the result so that a job opens with one request: beside the data, or
/// at `source.index`. `open_for_writing` opens that place's folder. `progress` hears of so many
/// more stored bytes, and of how many there are in all.
pub fn save_index(
    source: &InPlace,
    open_for_writing: impl FnOnce(&Location) -> mds_store::Result<Store>,
    progress: impl Fn(u64, u64) + Sync,
    cancel: &Cancel,
) -> Result<SavedIndex> {
    let location = source.index_location();
    let (folder, name) = location.split();
    if name.is_empty() || name == mds_format::INDEX_NAME {
        return Err(crate::error::invalid!(
            "{location}: name a file, and not index.json, which would be taken for an MDS data set's"
        ));
    }
    let store = open_for_writing(&folder)?;
    // Before hours of work.
    store.check_writable(cancel)?;
    let is_saved_index = |start: &[u8]| start.starts_with(br#"{"mds_index":"#);
    store.check_replaceable(&name, "a file of `mds index`", is_saved_index, cancel)?;
    let catalog =
        source.count(&Counting { memo: &(), progress: &progress, cache: None, cancel })?;
    let json = catalog.to_saved_json();
    let files = catalog.file_count();
    let converter = Converter::new(source, catalog, &Wanted::default())?;
    store.write(&name, &json, cancel)?;
    let scan = Scan::open(Converting::without_cache(source, converter), cancel.clone())?;
    Ok(SavedIndex { location, files, scan })
}
