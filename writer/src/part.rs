//! One of several jobs that share a conversion.

use std::str::FromStr;

use crate::{Error, Result};

/// Job `I` of `N`, counted from 0, and written `I/N`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub(crate) count: u32,
    pub(crate) index: u32,
}

impl Part {
    /// The only job.
    pub const WHOLE: Self = Self { count: 1, index: 0 };

    /// The name of its folder, by which a merge knows what parts to expect.
    pub fn folder(self) -> String {
        let width = self.count.to_string().len().max(5);
        format!("part-{:0width$}-of-{:0width$}", self.index, self.count)
    }

    pub(crate) fn of_folder(name: &str) -> Option<Self> {
        let part: Self = name.strip_prefix("part-")?.replace("-of-", "/").parse().ok()?;
        (part.folder() == name).then_some(part)
    }
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
        match numbers {
            Some((index, count)) if index < count => Ok(Self { index, count }),
            _ => {
                Err(Error::Input("write it like 0/8: parts count from 0, up to one below N".into()))
            }
        }
    }
}
