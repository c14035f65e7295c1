//! Whether data sets' columns suit one another, so that they may be merged.

use std::collections::BTreeMap;

use mds_format::Schema;

use crate::{Error, Part, Result};

/// Each different schema, with the folders that have it.
#[derive(Default)]
pub(crate) struct Layouts(Vec<(Schema, Vec<String>)>);

impl Layouts {
    pub fn add(&mut self, folder: &str, schema: &Schema) {
        let at = self.0.iter().position(|(known, _)| known == schema).unwrap_or_else(|| {
            self.0.push((schema.clone(), Vec::new()));
            self.0.len() - 1
        });
        let (_, folders) = &mut self.0[at];
        if folders.last().is_none_or(|last| last != folder) {
            folders.push(folder.into());
        }
    }

    pub fn check(&self) -> Result<()> {
        for (at, (schema, folders)) in self.0.iter().enumerate() {
            let is_apart = |other: &Schema| {
                schema.columns().iter().all(|column| other.position(column.name()).is_none())
            };
            let mut earlier = self.0[..at].iter().filter(|(_, others)| others[0] != folders[0]);
            if let Some((_, others)) = earlier.find(|(other, _)| is_apart(other)) {
                return Err(Error::Input(format!(
                    "{} and {} have no column in common, so they are no parts of one data set",
                    others[0], folders[0]
                )));
            }
        }
        self.check_jobs_agree()
    }

    /// Each job of an array widens its columns by its own records.
    fn check_jobs_agree(&self) -> Result<()> {
        let mut by_parent = BTreeMap::<&str, Vec<(&Schema, &str)>>::new();
        for (schema, folders) in &self.0 {
            for folder in folders {
                let (parent, name) = folder.rsplit_once('/').unwrap_or(("", folder));
                if Part::of_folder(name).is_some() {
                    by_parent.entry(parent).or_default().push((schema, folder));
                }
            }
        }
        match by_parent.values().find(|jobs| jobs.iter().any(|(schema, _)| *schema != jobs[0].0)) {
            Some(jobs) => {
                Err(Error::Input(format!("the parts have different columns{}", cure_for(jobs)?)))
            }
            None => Ok(()),
        }
    }
}

#[cfg(feature = "convert")]
fn cure_for(jobs: &[(&Schema, &str)]) -> Result<String> {
    let widening =
        mds_sources::Widening::between(&Vec::from_iter(jobs.iter().map(|(schema, _)| *schema)));
    let (columns, _) = widening.apply(jobs[0].0.columns(), &Default::default())?;
    let wanted = Schema::from_columns(columns)?;
    let narrow = Vec::from_iter(
        jobs.iter().filter(|(schema, _)| **schema != wanted).map(|(_, folder)| *folder),
    );
    Ok(format!(
        ", since their records are uneven. Delete {}, and convert those again with {}",
        narrow.join(", "),
        widening.flags()
    ))
}

#[cfg(not(feature = "convert"))]
fn cure_for(_: &[(&Schema, &str)]) -> Result<String> {
    Ok(String::new())
}
