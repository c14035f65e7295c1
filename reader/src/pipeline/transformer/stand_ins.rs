//! Where each sample must give one row, another stands in for one that is bad or excluded.

use mds_transform::Row;

use super::{Begun, Item, Loss, RowOfBatch, Rows, Transformer};
use crate::error::invalid;
use crate::pipeline::bad_samples::stand_ins;
use crate::pipeline::fetch::Seeded;
use crate::pipeline::lanes::{Content, LaneRow};
use crate::pipeline::overlong::Fitting;
use crate::{Error, Result};

impl Transformer {
    /// The row of a sample that gives exactly one. The caller [counts](Self::count) its loss.
    pub(in crate::pipeline) fn row_or_stand_in<'a>(
        &self,
        seeded: &'a Seeded,
        head: Begun<'a>,
    ) -> Result<RowOfBatch<'a>> {
        let id = seeded.sample.id();
        let loss = if self.is_excluded(id) {
            Loss::Excluded
        } else {
            match self.rows(&seeded.sample, seeded.seed, head) {
                Ok(mut rows) => return Ok(RowOfBatch { id, row: rows.swap_remove(0), loss: None }),
                Err(fault) => Loss::Bad(self.skippable(fault)?),
            }
        };
        match (self.stand_in(seeded)?, loss) {
            (Some((id, row)), loss) => Ok(RowOfBatch { id, row, loss: Some(loss) }),
            (None, Loss::Bad(fault)) => Err(invalid!(
                "{fault}. It can't be skipped, since the data is mostly bad: no sample could stand in"
            )),
            (None, _) => Err(self.mostly_excluded(id)),
        }
    }

    fn stand_in<'a>(&self, seeded: &Seeded) -> Result<Option<(u64, Row<'a>)>> {
        self.first_stand_in(seeded, |id, row| Ok(Some((id, row.into_owned()))))
    }

    /// What `accept` makes of the first stand-in of which it makes anything.
    fn first_stand_in<T>(
        &self,
        seeded: &Seeded,
        accept: impl Fn(u64, Row<'_>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for other in stand_ins(&self.dataset, seeded) {
            let other = other?;
            let kept = self.is_kept(&other);
            let rows = kept.and_then(|it| {
                if it { self.rows(&other, seeded.seed, None) } else { Ok(Rows::new()) }
            });
            let first = rows.map(|rows| rows.into_iter().next());
            match first.and_then(|row| row.map_or(Ok(None), |row| accept(other.id(), row))) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                // It is counted in its own turn.
                Err(fault) => drop(self.skippable(fault)?),
            }
        }
        Ok(None)
    }

    /// A row in the place of one that was made before its sample was excluded.
    pub fn row_in_place_of(&self, id: u64, seed: u64) -> Result<Item> {
        let seeded = Seeded::with_seed(self.dataset.get(id)?, seed);
        let (other, row) = self.stand_in(&seeded)?.ok_or_else(|| self.mostly_excluded(id))?;
        self.item(other, row, true, &mut Fitting::default())
    }

    /// A prepared row in the place of one that has turned out to be damaged. If it `must_fit`, it has
    /// the same shape, and keeps its batch within any budget.
    pub fn row_like(&self, bad: &LaneRow, seed: u64, must_fit: bool) -> Result<Option<Item>> {
        let Content::Sample { id, .. } = bad.content else { return Ok(None) };
        let seeded = Seeded::with_seed(self.dataset.get(id)?, seed);
        self.first_stand_in(&seeded, |other, row| {
            let mut item = self.item(other, row, true, &mut Fitting::default())?;
            let Item::Row { row, length, shape, .. } = &mut item else { return Ok(None) };
            if must_fit && (*shape != bad.shape || self.budget.is_some() && *length > bad.size) {
                return Ok(None);
            }
            self.prepare(other, row).map(|()| Some(item))
        })
    }

    pub fn mostly_bad(&self, id: u64) -> Error {
        let sample = self.dataset.describe_sample(id);
        invalid!("no sample could stand in for {sample}, which is damaged: the data is mostly bad")
    }

    fn mostly_excluded(&self, id: u64) -> Error {
        let sample = self.dataset.describe_sample(id);
        invalid!("no sample could stand in for {sample}, since most of its stream is excluded")
    }
}
