//! Which faults may be skipped, and the counts of what samples have lost.

use super::{Loss, Transformer};
use crate::pipeline::bad_samples::BadSamples;
use crate::pipeline::options::OnError;
use crate::pipeline::overlong::Fitting;
use crate::stats::Dropped;
use crate::{Error, Result};

impl Transformer {
    /// Gives a fault back if its sample may be skipped. Any other is an error.
    pub fn skippable(&self, fault: Error) -> Result<Box<Error>> {
        let is_skipped = match &fault {
            Error::BadSample { cause: mds_transform::Error::NothingToLearn(_), .. } => {
                self.skips_bad()
            }
            Error::BadSample { cause, .. } => {
                self.on_error == OnError::Skip && cause.is_of_one_row()
            }
            _ => false,
        };
        if is_skipped { Ok(fault.into()) } else { Err(fault) }
    }

    /// Counts what has become of a sample. See [`Self::judge`].
    pub fn count(&self, id: u64, loss: Option<Loss>) -> Result<()> {
        self.judge(loss)?.into_iter().for_each(|cause| self.count_dropped(id, cause));
        Ok(())
    }

    /// The same for a sample that has been counted as good.
    pub fn count_late(&self, id: u64, loss: Loss) -> Result<()> {
        self.bad_samples.iter().for_each(BadSamples::take_back_good);
        self.count(id, Some(loss))
    }

    /// Counts a document that was longer than a row. Losing too much with those is an error.
    pub fn count_fitting(&self, id: u64, fitting: Fitting) -> Result<()> {
        let Some(pack) = &self.recipe_of(id).pack else { return Ok(()) };
        self.lost_tokens.add(fitting);
        if !fitting.is_overlong {
            return Ok(());
        }
        self.count_dropped(id, Dropped::Overlong);
        self.lost_tokens.check(pack, self.samples)
    }

    pub fn count_dropped(&self, id: u64, cause: Dropped) {
        self.dataset.meter().count_dropped(self.dataset.stream_of(id), cause);
    }

    /// Why a sample gave no row, if it gave none. A bad one is logged, and too many are an error.
    pub fn judge(&self, loss: Option<Loss>) -> Result<Option<Dropped>> {
        Ok(match (&loss, &self.bad_samples) {
            (Some(Loss::Bad(fault)), Some(bad_samples)) => {
                bad_samples.count_bad(fault)?;
                log::warn!("skipped {fault}");
                Some(Dropped::Bad)
            }
            (Some(Loss::Where), _) => Some(Dropped::Where),
            (Some(Loss::Excluded), _) => Some(Dropped::Excluded),
            (_, bad_samples) => {
                bad_samples.iter().for_each(BadSamples::count_good);
                loss.map(|_| Dropped::Transform)
            }
        })
    }
}
