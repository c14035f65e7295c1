//! Giving hashes to a data set that was written without them.

use std::collections::HashMap;

use mds_format::{HashAlgorithm, INDEX_NAME, Index};
use mds_store::{Cancel, Store};
use serde_json::Value;

use crate::{Error, Result};

/// Adds `xxh3_64` hashes, by file name, to the index in `store`, which must still be `hashed`.
pub fn add_hashes(
    store: &Store,
    hashed: &Index,
    digests: &HashMap<Box<str>, String>,
    cancel: &Cancel,
) -> Result<()> {
    let place = store.location().join(INDEX_NAME);
    let json = store.read(INDEX_NAME, cancel)?;
    if Index::from_json(&json).map_err(|cause| cause.at(&place))? != *hashed {
        return Err(Error::Input(format!(
            "{place} was changed during the run, so it got no hashes"
        )));
    }
    // Edited as JSON, since another program's writer may have put keys of its own there.
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json);
    let mut index: Value =
        serde_json::from_slice(json).map_err(|cause| Error::Input(format!("{place}: {cause}")))?;
    let entries = index.get_mut("shards").and_then(Value::as_array_mut).into_iter().flatten();
    let fields = entries.filter_map(Value::as_object_mut).flatten();
    let is_file = |key: &str| ["raw_data", "zip_data", "raw_meta", "zip_meta"].contains(&key);
    for (_, file) in fields.filter(|(key, _)| is_file(key)) {
        if let Some(digest) = file["basename"].as_str().and_then(|name| digests.get(name)) {
            file["hashes"][HashAlgorithm::DEFAULT.name()] = digest.as_str().into();
        }
    }
    Ok(store.write(INDEX_NAME, &mds_format::json::to_vec(&index), cancel)?)
}
