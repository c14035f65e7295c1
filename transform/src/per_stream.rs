//! A transform for each stream.

use std::sync::Arc;

use crate::{Context, Error, Named, Result, Transform};

/// Shorthand for streams whose own transforms differ in one link. They are in the streams' order.
///
/// [`Transforms::for_stream`](crate::Transforms::for_stream) puts each in its place.
pub struct PerStream(pub Vec<Arc<dyn Transform>>);

impl Transform for PerStream {
    fn apply<'a>(&self, _: Named<'a>, _: &Context<'_, '_>) -> Result<Named<'a>> {
        Err(Error::Invalid("`PerStream` is for the transforms of `batches`".into()))
    }

    fn identity(&self) -> String {
        format!("per stream {:?}", Vec::from_iter(self.0.iter().map(|own| own.identity())))
    }

    fn for_stream(&self, stream: usize, streams: usize) -> Result<Option<Arc<dyn Transform>>> {
        if self.0.len() != streams {
            let count = self.0.len();
            return Err(Error::Invalid(format!(
                "`PerStream` has {count} transforms, but there are {streams} streams"
            )));
        }
        Ok(Some(self.0[stream].clone()))
    }
}
