//! A step for each stream.

use std::sync::Arc;

use crate::{Context, Error, Named, Result, Step};

/// Gives each sample to the step of its stream, as aspect-ratio buckets need.
pub struct PerStream(Vec<Arc<dyn Step>>);

impl PerStream {
    /// The steps are in the order of the streams.
    pub fn new(steps: Vec<Arc<dyn Step>>) -> Result<Self> {
        let Some(first) = steps.first() else {
            return Err(Error::Invalid("`PerStream` needs a step for each stream".into()));
        };
        if steps.iter().any(|step| step.also_takes() != first.also_takes()) {
            return Err(Error::Invalid(
                "the steps of `PerStream` must read the same columns".into(),
            ));
        }
        Ok(Self(steps))
    }
}

impl Step for PerStream {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let step = self.0.get(context.stream).ok_or_else(|| {
            let count = self.0.len();
            Error::Invalid(format!("`PerStream` has {count} steps, so none for this stream"))
        })?;
        step.apply(values, context)
    }

    fn identity(&self) -> String {
        format!("per stream {:?}", Vec::from_iter(self.0.iter().map(|step| step.identity())))
    }

    fn also_takes(&self) -> Option<&str> {
        self.0[0].also_takes()
    }

    fn defers(&self) -> bool {
        self.0.iter().all(|step| step.defers())
    }
}
