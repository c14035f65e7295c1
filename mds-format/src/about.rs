//! What a data set's numbers mean: its tokenizer, its classes' names, and the data that it was derived
//! from. It is a file of its own beside the index.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{corrupt, invalid};
use crate::{Identity, Result};

/// The file's name.
pub const ABOUT_NAME: &str = "mds-about.json";

/// The note in a folder of exported or derived files that says what they are made from.
pub const ORIGIN_NAME: &str = ".mds-origin";

/// The file's contents.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    /// For each column of labels, the name of each label from 0 on.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub classes: BTreeMap<String, Vec<String>>,
    /// How the column `tokens` was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<AboutTokens>,
    /// The data that it lines up with: what it was derived from, and what that was derived from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub derived_from: Vec<Identity>,
    /// Whether it was converted from derived data, and so may line up with nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_from_derived: bool,
}

/// How tokens were made.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AboutTokens {
    /// The tokenizer, as it was named. `None` for ids that were already made.
    pub tokenizer: Option<String>,
    /// A hash of its tokens and their ids.
    pub vocabulary: Option<String>,
    /// The tokens in each sample, if documents were joined and cut.
    pub length: Option<u64>,
    /// All tokens, as of so many samples. With any other number of samples, this is out of date.
    pub count: Option<TokenCount>,
}

/// So many tokens, in so many samples.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct TokenCount {
    pub tokens: u64,
    pub samples: u64,
}

impl About {
    /// Reads the file.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).map_err(|cause| corrupt!("{cause}"))
    }

    /// The file's bytes.
    pub fn to_json(&self) -> Vec<u8> {
        crate::json::to_vec(self)
    }

    /// Whether there is nothing to record.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The tokens of a data set that has so many samples, if they are known.
    pub fn tokens_in(&self, samples: u64) -> Option<u64> {
        let count = self.tokens.as_ref()?.count?;
        (count.samples == samples).then_some(count.tokens)
    }

    /// Takes in what is known of more samples, or refuses them if their numbers mean something
    /// else. The count of tokens is left as it is, and `derived_from` is not taken in.
    pub fn join(&mut self, more: &Self) -> Result<()> {
        self.is_from_derived |= more.is_from_derived;
        for (column, names) in &more.classes {
            let known = self.classes.entry(column.clone()).or_default();
            if let Some(label) = known.iter().zip(names).position(|(one, other)| one != other) {
                return Err(invalid!(
                    "{label} in the column {column:?} is {:?} here, but {:?} in the samples before. Convert both with the same --classes",
                    names[label],
                    known[label]
                ));
            }
            known.extend_from_slice(names.get(known.len()..).unwrap_or_default());
        }
        match (&self.tokens, &more.tokens) {
            (Some(known), Some(new)) => known.check_alike(new)?,
            (None, new) => self.tokens.clone_from(new),
            (Some(_), None) => {}
        }
        Ok(())
    }
}

impl AboutTokens {
    fn check_alike(&self, new: &Self) -> Result<()> {
        if self
            .vocabulary
            .as_ref()
            .zip(new.vocabulary.as_ref())
            .is_some_and(|(old, new)| old != new)
        {
            return Err(invalid!(
                "its tokenizer, {:?}, has another vocabulary than that of the samples before, {:?}",
                new.tokenizer.as_deref().unwrap_or_default(),
                self.tokenizer.as_deref().unwrap_or_default()
            ));
        }
        let describe = |length: Option<u64>| {
            length.map_or("whole documents".into(), |length| format!("{length} tokens long"))
        };
        if self.length != new.length {
            return Err(invalid!(
                "its samples are {}, but those before are {}",
                describe(new.length),
                describe(self.length)
            ));
        }
        Ok(())
    }
}
