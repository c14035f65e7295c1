//! A note in an output folder of what its files are made from. A later run that would keep those
//! files can then tell whether they are its own.

use mds_format::{Identity, ORIGIN_NAME};
use mds_store::{Cancel, ErrorKind, Store};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// What results are made from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    /// Each data set that is read.
    pub data: Vec<Identity>,
    /// The reader's `spot_digest`. It counts only where shards have no hashes.
    pub spot_digest: u64,
    /// What is made, such as its columns and their format.
    pub output: String,
    /// The version of the function that makes it, if one does.
    pub function: Option<String>,
}

impl Origin {
    /// Notes this in a folder. Any results that are there must be of the same origin.
    pub fn claim(&self, out: &Store, has_results: bool, cancel: &Cancel) -> Result<()> {
        let note = mds_format::json::to_vec(self);
        if has_results {
            let noted = match out.read(ORIGIN_NAME, cancel) {
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                noted => noted?,
            };
            if noted == note {
                return Ok(());
            }
            if let Some(difference) = self.difference(&noted) {
                return Err(Error::Input(format!(
                    "{} has files that were made {difference}",
                    out.location()
                )));
            }
        }
        Ok(out.write(ORIGIN_NAME, &note, cancel)?)
    }

    fn difference(&self, noted: &[u8]) -> Option<String> {
        let way_on = "write to an empty folder";
        let Ok(then) = serde_json::from_slice::<Self>(noted) else {
            let of_format_2 = format!("data set {:016x}, {}", self.spot_digest, self.output);
            return (noted != of_format_2.as_bytes())
                .then(|| format!("from other data or with other columns: {way_on}"));
        };
        let pairs = || then.data.iter().zip(&self.data);
        let is_same_data = then.data.len() == self.data.len()
            && pairs().all(|(then, now)| then.matches(*now))
            && then.spot_digest == self.spot_digest;
        if !is_same_data {
            Some(format!("from other data: {way_on}"))
        } else if then.output != self.output {
            Some(format!("with other columns, {:?}: {way_on}", then.output))
        } else {
            then.function.filter(|version| Some(version) != self.function.as_ref()).map(|version| {
                format!("by another function: {way_on}. If this one gives the same results, pass version={version:?}")
            })
        }
    }
}
