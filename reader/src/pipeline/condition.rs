//! `where`: a condition on a sample's stored columns.

use crate::Result;
use crate::error::invalid;
use crate::shard::Sample;

#[cfg(feature = "in-place")]
pub(super) struct Condition(mds_sources::Filter);

#[cfg(feature = "in-place")]
impl Condition {
    pub fn new(expression: &str, has_column: &dyn Fn(&str) -> bool) -> Result<Self> {
        let filter = mds_sources::Filter::new(expression)
            .map_err(|cause| invalid!("{}", reworded(cause)))?;
        // A typo would otherwise be none in each sample, and keep all or none of them.
        if let Some(name) = filter.variables.iter().find(|name| !has_column(name)) {
            return Err(invalid!("`where` names {name:?}, but the data set has no such column"));
        }
        Ok(Self(filter))
    }

    pub fn keeps(&self, sample: &Sample) -> Result<Result<bool, String>> {
        let has = |name: &String| sample.schema().position(name).is_some();
        let fields =
            self.0.variables.iter().map(|name| has(name).then(|| sample.field(name)).transpose());
        Ok(self.0.keeps_stored(fields.collect::<Result<_>>()?).map_err(reworded))
    }
}

/// The language is that of `mds convert`, whose messages name its flag.
#[cfg(feature = "in-place")]
fn reworded(cause: impl std::fmt::Display) -> String {
    cause.to_string().replacen("--where", "`where`", 1)
}

#[cfg(not(feature = "in-place"))]
pub(super) enum Condition {}

#[cfg(not(feature = "in-place"))]
impl Condition {
    pub fn new(_: &str, _: &dyn Fn(&str) -> bool) -> Result<Self> {
        Err(invalid!("`where` needs mds-reader's feature `in-place`, which has its language"))
    }

    pub fn keeps(&self, _: &Sample) -> Result<Result<bool, String>> {
        match *self {}
    }
}
