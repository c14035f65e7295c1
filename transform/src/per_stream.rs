//! A transform for each stream.

use std::sync::Arc;

use crate::{Context, Error, Named, Result, Transform};

/// Gives each sample to the transform of its stream, as aspect-ratio buckets need.
pub struct PerStream(Vec<Arc<dyn Transform>>);

impl PerStream {
    /// The transforms are in the order of the streams.
    pub fn new(transforms: Vec<Arc<dyn Transform>>) -> Result<Self> {
        let Some(first) = transforms.first() else {
            return Err(Error::Invalid("`PerStream` needs a transform for each stream".into()));
        };
        if transforms.iter().any(|transform| transform.also_takes() != first.also_takes()) {
            return Err(Error::Invalid(
                "the transforms of `PerStream` must read the same columns".into(),
            ));
        }
        Ok(Self(transforms))
    }

    fn of_stream(&self, stream: usize) -> Result<&Arc<dyn Transform>> {
        self.0.get(stream).ok_or_else(|| {
            let count = self.0.len();
            Error::Invalid(format!("`PerStream` has {count} transforms, so none for this stream"))
        })
    }
}

impl Transform for PerStream {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        self.of_stream(context.stream)?.apply(values, context)
    }

    fn changes_row_count(&self) -> bool {
        self.0.iter().any(|transform| transform.changes_row_count())
    }

    fn flat_map<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Vec<Named<'a>>> {
        self.of_stream(context.stream)?.flat_map(values, context)
    }

    fn identity(&self) -> String {
        format!(
            "per stream {:?}",
            Vec::from_iter(self.0.iter().map(|transform| transform.identity()))
        )
    }

    fn also_takes(&self) -> Option<&str> {
        self.0[0].also_takes()
    }

    fn defers(&self) -> bool {
        self.0.iter().all(|transform| transform.defers())
    }

    fn identity_of_lengths(&self) -> Option<String> {
        let each: Option<Vec<_>> = self.0.iter().map(|own| own.identity_of_lengths()).collect();
        each.map(|each| format!("per stream {each:?}"))
    }

    fn makes_conversations(&self, columns: usize) -> bool {
        self.0.iter().any(|transform| transform.makes_conversations(columns))
    }

    fn date(&self) -> Option<i64> {
        self.0.iter().find_map(|transform| transform.date())
    }
}
