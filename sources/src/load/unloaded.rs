//! Noticing a key that names media files, and that the user hasn't asked to load.

use std::collections::BTreeMap;

use super::{Names, root_of};
use crate::bad_record::{flag, quoted_flag};
use crate::formats::{Input, Scratch};
use crate::input_format::InputFormat;
use crate::reading::Chunk;

/// How many of a key's names are looked for on disk.
const MOST_TRIES: usize = 16;

/// Looks at the input's first chunks.
pub fn warn_of_unloaded(input: &Input, chunks: &[Chunk]) {
    let keys = &input.keys;
    let is_unloaded = |key: &str| {
        let encoding = keys.fixed.get(keys.column_of(key)).map(String::as_str);
        keys.is_kept(key) && !keys.is_loaded(key) && !matches!(encoding, Some("str" | "json"))
    };
    let is_media = |name: &&String| InputFormat::of_name(name).is_some_and(InputFormat::is_media);
    let mut tries = BTreeMap::<String, usize>::new();
    let mut scratch = Scratch::default();
    for Chunk { position, records, .. } in chunks {
        let unit = &input.units[position.unit()];
        // A table such as `metadata.csv` has its media already.
        let is_bare = unit.files().count() == 1;
        let root = root_of(unit, input.options.root.as_deref());
        let Some(root) = root.ok().filter(|_| is_bare) else { continue };
        for at in 0..records.len() {
            // A bad record is reported in its turn.
            let _ = records.fields(at, &mut scratch, &mut |key, field| {
                if !is_unloaded(key) || tries.get(key) == Some(&MOST_TRIES) {
                    return field.skip();
                }
                let names = Names::of(key, field).unwrap_or_default();
                let Some(name) = names.all.first().filter(is_media) else { return Ok(()) };
                let tries = tries.entry(key.into()).or_default();
                *tries += 1;
                if root.finds(name) {
                    *tries = MOST_TRIES;
                    let encoding = if names.is_list { "json" } else { "str" };
                    log::warn!(
                        "the key {key:?} names files such as {name:?}, and only their names are stored. To store the files, pass {}, and to keep the names, {}",
                        quoted_flag("--load", key),
                        flag(keys.column_of(key), encoding)
                    );
                }
                Ok(())
            });
        }
    }
}
