//! What batches do to one stream's samples alone.

use std::sync::Arc;

use mds_transform::Transforms;

use crate::error::invalid;
use crate::{Result, Stream};

/// Every state has them.
const MOST_EXCLUDED: usize = 1_000_000;

#[derive(Debug, Clone, Default)]
pub(crate) struct StreamOptions {
    pub filter: Option<String>,
    /// Sorted.
    pub exclude: Option<Arc<[u64]>>,
    pub transforms: Transforms,
}

impl StreamOptions {
    /// Takes them out of a stream.
    pub fn take_from(stream: &mut Stream) -> Result<Self> {
        if stream.join.iter_mut().any(|side| Self::take_from(side).map_or(true, |it| it.is_set())) {
            return Err(invalid!(
                "give `where`, `exclude` and `transforms` to the stream that has the `join`, and not to a joined one"
            ));
        }
        let mut exclude = stream.exclude.take();
        if let Some(ids) = &mut exclude {
            ids.sort_unstable();
            ids.dedup();
            if ids.len() > MOST_EXCLUDED {
                return Err(invalid!(
                    "`exclude` takes at most {MOST_EXCLUDED} ids, since states keep them: for more, use `subset` or `where`"
                ));
            }
        }
        let (filter, transforms) = (stream.filter.take(), std::mem::take(&mut stream.transforms));
        Ok(Self { filter, exclude: exclude.map(Arc::from), transforms })
    }

    pub fn is_set(&self) -> bool {
        self.shapes_rows() || self.exclude.is_some()
    }

    /// Whether it has any that may not change at a resume.
    pub fn shapes_rows(&self) -> bool {
        self.filter.is_some() || !self.transforms.is_empty()
    }

    pub fn excluded(&self) -> &[u64] {
        self.exclude.as_deref().unwrap_or_default()
    }

    /// Refuses ids that a stream of so many stored samples lacks.
    pub fn check(&self, place: &str, samples: u64) -> Result<()> {
        match self.excluded().last().filter(|&&id| id >= samples) {
            Some(id) => Err(invalid!(
                "`exclude` has the id {id}, but {place} has {samples} samples. Its ids count within the stream, as `id_in_stream` gives them"
            )),
            None => Ok(()),
        }
    }
}
