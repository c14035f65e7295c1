//! Coming by a catalog: from a saved index, from an earlier count, or by counting.

use std::collections::HashMap;

use mds_store::{Cancel, ErrorKind};

use super::catalog::{Catalog, FileGroup, Provenance, RULES, VERSION};
use super::counting::{Counting, Found};
use super::listing::{Listing, look_up, warn_of_added};
use super::root::Root;
use super::scanning::Scan;
use super::source::InPlace;
use crate::input::InputFormat;
use crate::{Error, Result};

/// A corpus on this machine is scanned unasked, up to so many bytes.
const SCANNED_UNASKED: u64 = 1 << 30;

impl InPlace {
    /// The saved index, or else a count. `kept` is what an earlier call gave, which spares the count
    /// if no file has changed.
    pub fn catalog(&self, kept: Option<Catalog>, counting: &Counting<'_>) -> Result<Catalog> {
        if let Some(saved) = self.saved_catalog(counting.cancel)? {
            let saved = self.confirm(saved, counting)?;
            if saved.rules < RULES {
                self.check_earlier_count(&saved, counting)?;
            }
            return Ok(saved);
        }
        let root = Root::pin(self, counting.cancel)?;
        let listing =
            Listing::of(self, &self.options, &root, counting.cache.clone(), counting.cancel)?;
        if let Some(kept) = kept.filter(|kept| kept.listing == Some(listing.digest())) {
            return Ok(Catalog { commit: root.commit, ..kept });
        }
        let has_counts = self.format == InputFormat::Parquet || self.format.is_whole_file();
        let is_small = || Scan::bytes_to_read(self.format, &listing.parts) <= SCANNED_UNASKED;
        if !(has_counts || (root.location.as_path().is_some() && is_small())) {
            return Err(Error::Input(format!(
                "{} has no index, and counting it would read all of it. Run `mds index` on it once, with --format {}",
                self.location(),
                self.format
            )));
        }
        self.count_listed(listing, root, counting)
    }

    /// Counts all files, whatever their size, and passes over any saved index.
    pub fn count(&self, counting: &Counting<'_>) -> Result<Catalog> {
        let root = Root::pin(self, counting.cancel)?;
        let listing =
            Listing::of(self, &self.options, &root, counting.cache.clone(), counting.cancel)?;
        self.count_listed(listing, root, counting)
    }

    fn count_listed(
        &self,
        listing: Listing,
        root: Root,
        counting: &Counting<'_>,
    ) -> Result<Catalog> {
        let digest = listing.digest();
        let Listing { mut parts, about } = listing;
        let Found { columns, about: mut found } = match self.format {
            #[cfg(feature = "arrow")]
            InputFormat::Parquet => super::footers::count(&mut parts, &root, counting)?,
            InputFormat::Bin => {
                return Err(Error::Input(format!(
                    "{} is one long row of tokens, with no samples to read in place: use `mds convert --concat-tokens`",
                    self.location()
                )));
            }
            format => {
                Scan { root: &root, format, options: &self.options, counting }.count(&mut parts)?
            }
        };
        found.join(&about)?;
        if parts.iter().all(|part| part.pieces.is_empty()) {
            return Err(Error::Input(format!("{} holds no records", self.location())));
        }
        Ok(Catalog {
            version: VERSION,
            rules: RULES,
            format: self.format.to_string(),
            root: root.name(),
            commit: root.commit,
            options: self.options.clone(),
            about: found,
            columns,
            parts,
            provenance: Provenance::Counted,
            listing: Some(digest),
        })
    }

    fn saved_catalog(&self, cancel: &Cancel) -> Result<Option<Catalog>> {
        let place = self.index_location();
        let (folder, name) = place.split();
        let json = match self.open(&folder)?.read(&name, cancel) {
            // S3 denies what isn't there, to those who may not list.
            Err(error)
                if self.index.is_none()
                    && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) =>
            {
                return Ok(None);
            }
            json => json?,
        };
        let saved = Catalog::from_json(&json, &place.to_string())?;
        if saved.format == self.format.to_string() {
            Ok(Some(Catalog { provenance: Provenance::Saved, listing: None, ..saved }))
        } else {
            Err(Error::Input(format!(
                "{place} is an index of {:?} files, and not of {}",
                saved.format, self.format
            )))
        }
    }

    /// A saved index is taken as it is where it was made, so that opening costs one request. A copy
    /// of the corpus has other versions, and so may each node's folder of one name.
    fn confirm(&self, mut saved: Catalog, counting: &Counting<'_>) -> Result<Catalog> {
        let unpinned = Root::at(self, None)?;
        if unpinned.location.as_path().is_none() && saved.root == unpinned.name() {
            return Ok(saved);
        }
        let root = Root::pin(self, counting.cancel)?;
        let present = self.present_parts(&saved, &root, counting)?;
        let by_path: HashMap<_, _> =
            present.iter().flat_map(FileGroup::all_files).map(|file| (&file.path, file)).collect();
        for file in saved.parts.iter().flat_map(FileGroup::all_files) {
            let news = match by_path.get(&file.path) {
                None => "is gone",
                Some(now) if now.size.zip(file.size).is_some_and(|(now, then)| now != then) => {
                    "has changed"
                }
                Some(_) => continue,
            };
            return Err(Error::Input(format!(
                "{} {news} since {} was made: run `mds index` again",
                root.location.join(&file.path),
                self.index_location()
            )));
        }
        warn_of_added(&saved.parts, &present, &root);
        for part in &mut saved.parts {
            part.for_each_file(|file| {
                file.version = by_path.get(&file.path).and_then(|now| now.version.clone())
            });
        }
        Ok(Catalog {
            root: root.name(),
            commit: root.commit,
            provenance: Provenance::Confirmed,
            ..saved
        })
    }

    fn present_parts(
        &self,
        saved: &Catalog,
        root: &Root,
        counting: &Counting<'_>,
    ) -> Result<Vec<FileGroup>> {
        if !matches!(root.location.scheme(), Some("http" | "https")) {
            let Counting { cache, cancel, .. } = counting;
            let corpus = Listing::find(self, &saved.options, root, cache.clone(), cancel)?;
            return Listing::parts_of(&corpus, self, root, cancel);
        }
        // The web has no listings.
        let mut parts = saved.parts.clone();
        parts.iter_mut().for_each(|part| part.for_each_file(|file| file.version = None));
        look_up(&mut parts, root, counting.cancel).map(|()| parts)
    }
}
