//! Parquet files.

mod fetched;
mod file;
mod groups;
mod int96;
mod json;
mod pages;
mod ranged;
mod text;

use std::sync::Arc;

use self::file::SharedFile;
use self::groups::Groups;
use self::pages::Pages;
pub use self::ranged::RangedFile;
use super::Reader;
use super::arrow::progress;
use crate::Result;
use crate::input::{Body, InputFile, seekable};

pub fn read(reader: &mut Reader<'_>, input: &InputFile, body: Body<'_>) -> Result<()> {
    let place = input.place();
    let file = Arc::new(SharedFile::new(seekable(input, body)?));
    let footer = file.footer(&place)?;
    let metadata = footer.metadata().clone();
    let rows = metadata.file_metadata().num_rows().max(1);
    let mut roots = groups::roots_read(&footer, &reader.input.keys);
    // A table of media needs its files' names, and with no column at all, a mistyped key couldn't be
    // told from an empty file.
    if !input.companions.is_empty() || roots.is_empty() {
        roots = (0..footer.schema().fields().len()).collect();
    }
    let groups = 0..metadata.num_row_groups();
    let threads = reader.input.workers.unwrap_or_else(mds_store::cores);
    let pages = Pages { file, metadata, groups, locations: Arc::default(), threads };
    let progress = progress(reader, input);
    Groups { place: &place, footer: &footer, roots, pages, rows: None }
        .emit(reader, |done| progress(done as f64 / rows as f64))
}
