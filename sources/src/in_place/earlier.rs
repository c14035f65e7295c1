//! A saved index that was counted by earlier rules. It holds unless today's give other samples.

use std::collections::HashMap;

use mds_store::ErrorKind;

use super::catalog::{Catalog, ListedColumn, ListedFile};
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
        let root = Root::at(self, saved.commit.clone())?;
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
        if let Some(name) = self.json_taken_for_text(saved, &root, counting)? {
            return outdated(format!("takes the JSON in {name:?} for text"));
        }
        let mut corpus = match Listing::find(
            self,
            &saved.options,
            &root,
            counting.cache.clone(),
            counting.cancel,
        ) {
            Ok(corpus) => corpus,
            // An index is also for those who can't list the files.
            Err(_) if matches!(root.location.scheme(), Some("http" | "https")) => return Ok(()),
            Err(Error::Store(error))
                if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Invalid) =>
            {
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let parts = Listing::parts_of(&corpus, self, &root, counting.cancel)?;
        let present = parts.iter().flat_map(|part| &part.files);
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
        if let (Some(names), None) = (saved.about.classes.get("label"), &saved.options.classes)
            && !names.starts_with(corpus.training_classes()?)
        {
            return outdated("has other labels than the training split".into());
        }
        Ok(())
    }

    /// A column of Arrow's JSON type that was counted as `str`. Looking at all files would cost as
    /// much as having no index, so the first and the last stand for them.
    fn json_taken_for_text(
        &self,
        saved: &Catalog,
        root: &Root,
        counting: &Counting<'_>,
    ) -> Result<Option<String>> {
        let options = self.options.over(&saved.options)?;
        let (_, keys) = options.given()?;
        let is_text = |column: &&ListedColumn| {
            column.encoding == "str" && !keys.fixed.contains_key(keys.column_of(&column.name))
        };
        let of_text = Vec::from_iter(saved.columns.iter().filter(is_text).map(|own| &own.name));
        let mut filled =
            saved.parts.iter().filter(|part| part.samples() > 0 && !of_text.is_empty());
        for part in filled.next().into_iter().chain(filled.next_back()) {
            let columns = match self.format {
                #[cfg(feature = "arrow")]
                InputFormat::Parquet => {
                    super::footers::count(&mut [part.clone()], root, counting)?.columns
                }
                InputFormat::Arrow => {
                    let scan =
                        Scan { root, format: self.format, options: &saved.options, counting };
                    let inferred = scan.infer(std::slice::from_ref(part))?;
                    ListedColumn::all_of(&inferred.columns, &inferred.keys)
                }
                _ => break,
            };
            let is_it = |own: &ListedColumn| own.encoding == "json" && of_text.contains(&&own.name);
            if let Some(column) = columns.into_iter().find(is_it) {
                return Ok(Some(column.name));
            }
        }
        Ok(None)
    }
}
