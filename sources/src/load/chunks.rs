//! A manifest's chunks, cut small: thousands of its lines are few bytes, but their files are not.

use std::ops::Range;
use std::sync::Arc;

use super::Root;
use crate::bad_record::BadRecord;
use crate::formats::{Hints, Place, Records, Scratch, Visit};

/// Journals count chunks, so this doesn't go by the files' sizes, and never changes.
const RECORDS_IN_CHUNK: usize = 4;

struct SmallChunk {
    records: Arc<dyn Records>,
    range: Range<usize>,
    root: Arc<Root>,
}

pub fn in_small_chunks(
    records: Box<dyn Records>,
    root: Arc<Root>,
) -> impl Iterator<Item = Box<dyn Records>> {
    let records = Arc::<dyn Records>::from(records);
    (0..records.len()).step_by(RECORDS_IN_CHUNK).map(move |start| -> Box<dyn Records> {
        let range = start..records.len().min(start + RECORDS_IN_CHUNK);
        Box::new(SmallChunk { records: records.clone(), range, root: root.clone() })
    })
}

impl Records for SmallChunk {
    fn len(&self) -> usize {
        self.range.len()
    }

    fn bytes(&self) -> usize {
        self.records.bytes() * self.len() / self.records.len()
    }

    fn place(&self, at: usize) -> Place {
        self.records.place(self.range.start + at)
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        self.records.fields(self.range.start + at, scratch, visit)
    }

    fn text(&self, at: usize) -> Option<&[u8]> {
        self.records.text(self.range.start + at)
    }

    fn hints(&self) -> Option<&Hints> {
        self.records.hints()
    }

    fn root(&self) -> Option<&Root> {
        Some(&self.root)
    }
}
