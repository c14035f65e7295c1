//! A row's length and shape, as a bucket needs them.

use mds_transform::{Cell, Row};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Transformer;
use crate::pipeline::grouping::Size;

impl Transformer {
    /// What a bucket goes by.
    pub(super) fn size_of(&self, row: &Row<'_>) -> mds_transform::Result<Size> {
        let mut size = (1, self.length_of(row)? as u64);
        let shaped = self.shaped.as_ref().and_then(|name| row.get(name));
        if let Some((_, axes)) = shaped.map(Cell::type_and_shape).transpose()?.flatten() {
            let hash = |seed, &axis: &usize| xxh3_64_with_seed(&(axis as u64).to_le_bytes(), seed);
            size =
                ((axes.iter().fold(0, hash) as u32).max(1), axes.iter().product::<usize>() as u64);
        }
        match self.budget.map(|(budget, multiple)| (budget, size.1.next_multiple_of(multiple))) {
            Some((budget, needed)) if needed > budget => {
                Err(mds_transform::Error::BadRow(format!(
                    "it alone needs {needed}, and the bucket's `budget` is {budget}: raise that, cut the sample with `Pad(max_length=...)` or a transform, or leave it out with `where`"
                )))
            }
            _ => Ok(size),
        }
    }

    /// That of its longest measured column. What can't be padded is refused when it is collated.
    fn length_of(&self, row: &Row<'_>) -> mds_transform::Result<usize> {
        let mut longest = 0;
        for (name, most) in &self.measured {
            match row.get(name).and_then(Cell::length) {
                Some(length) => longest = longest.max(length.min(*most)),
                None if self.must_measure => {
                    let kind = row.require(name)?.kind();
                    return Err(mds_transform::Error::Invalid(format!(
                        "`bucket` goes by the length of {name:?}, which holds {kind} and has none"
                    )));
                }
                None => {}
            }
        }
        Ok(longest)
    }
}
