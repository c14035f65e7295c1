//! A saved index that was counted by earlier rules. It holds unless today's give other samples.

use std::collections::HashMap;

use mds_store::ErrorKind;

use super::catalog::{Catalog, ListedFile};
use super::counting::Counting;
use super::listing::Listing;
use super::root::Root;
use super::scanning::Scan;
use super::source::InPlace;
use crate::input::InputFormat;
use crate::{Error, Result};

impl InPlace {
    pub(super) fn check_earlier_count(
        &self,
        saved: &Catalog,
        counting: &Counting<'_>,
    ) -> Result<()> {
        let is_same_root = Root::at(self, None)?.name() == saved.root;
        let root = Root::at(self, saved.commit.clone().filter(|_| is_same_root))?;
        let outdated = |cause: String| {
            Err(Error::Input(format!(
                "{} is from an earlier release, and {cause}: run `mds index` again",
                self.index_location()
            )))
        };
        if self.format == InputFormat::Csv {
            let scan = Scan { root: &root, format: self.format, options: &saved.options, counting };
            let columns = scan.infer(&saved.parts)?.columns;
            let mut of_text = columns.iter().filter(|column| column.encoding_name() == "str");
            let was_numbers = |name: &str| {
                saved.columns.iter().any(|own| own.name == name && own.encoding != "str")
            };
            if let Some(column) = of_text.find(|column| was_numbers(column.name())) {
                return outdated(format!("takes the text in {:?} for numbers", column.name()));
            }
        }
        let listing =
            match Listing::of(self, &saved.options, &root, counting.cache.clone(), counting.cancel)
            {
                Ok(listing) => listing,
                // An index is also for those who can't list the files.
                Err(_) if matches!(root.location.scheme(), Some("http" | "https")) => return Ok(()),
                Err(Error::Store(error))
                    if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Invalid) =>
                {
                    return Ok(());
                }
                Err(error) => return Err(error),
            };
        let present = listing.parts.iter().flat_map(|part| &part.files);
        let present: HashMap<_, _> = present.map(|file| (&file.path, file)).collect();
        let meaning =
            |file: &ListedFile| (file.class.clone().map(|(name, _)| name), file.companions.len());
        for file in saved.parts.iter().flat_map(|part| &part.files) {
            let place = root.location.join(&file.path);
            match present.get(&file.path) {
                None => {
                    return outdated(format!(
                        "{place} is gone, or no longer one of the files that are read"
                    ));
                }
                Some(now) if self.format.is_media() && meaning(now) != meaning(file) => {
                    return outdated(format!(
                        "has another class for {place}, or lacks its captions"
                    ));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}
