//! Groups of samples in the plain order: those of one epoch, or of as many as `steps` needs.

use super::group::{Group, Groups, Members};
use super::options::BatchOptions;
use crate::Result;
use crate::error::invalid;
use crate::order::{Job, Position, Start, Worker};
use crate::pipeline::fetch::Samples;

struct Epochs {
    samples: Samples,
    /// Whether only some columns are read.
    is_narrow: bool,
    drop_last: bool,
    /// The batches so far, and in all.
    steps: Option<(u64, u64)>,
}

pub(super) fn groups(
    mut samples: Samples,
    options: &BatchOptions,
    is_narrow: bool,
) -> Result<Groups> {
    samples.serve_batches(is_narrow);
    let notices = samples.notices().into();
    let reached = samples.reached();
    let mut steps = None;
    if let Some(all) = options.steps {
        check_level(reached.job(), reached.start(), options.drop_last)?;
        steps = Some((reached.job().steps_before(reached.start())?, all));
    }
    let count = steps.map(|(done, all)| all.saturating_sub(done));
    let mut epochs = Epochs { samples, is_narrow, drop_last: options.drop_last, steps };
    let position = epochs.position();
    let each = Box::new(std::iter::from_fn(move || epochs.next_group().transpose()));
    Ok(Groups { each, count, position, notices })
}

/// Ranks that end an epoch at different steps would have no position in common.
fn check_level(job: &Job, start: &Start, drop_last: bool) -> Result<()> {
    let whole_epoch = start.moved_to(start.epoch());
    if !job.is_even(start, drop_last)? || !job.is_even(&whole_epoch, drop_last)? {
        return Err(invalid!(
            "`steps` needs epochs that give all ranks equally many batches: leave out `evaluation` and `device_per_stream`, or pass `drop_last`"
        ));
    }
    if job.batches(&whole_epoch, drop_last)? == 0 {
        return Err(invalid!("`steps` can't be reached, since an epoch has no whole batch"));
    }
    Ok(())
}

impl Epochs {
    fn position(&self) -> Position {
        let mut position = self.samples.reached().clone();
        position.step = self.steps.map(|(done, _)| done);
        position
    }

    fn next_group(&mut self) -> Result<Option<Group>> {
        let size = self.samples.reached().job().batch_size() as usize;
        let fewest = if self.drop_last { size } else { 1 };
        while self.steps.is_none_or(|(done, all)| done < all) {
            let samples = std::iter::from_fn(|| self.samples.next_seeded().transpose());
            let samples: Vec<_> = samples.take(size).collect::<Result<_>>()?;
            match &mut self.steps {
                steps if samples.len() >= fewest => {
                    *steps = steps.map(|(done, all)| (done + 1, all));
                    return Ok(Some(Group {
                        members: Members::Samples(samples),
                        position: self.position(),
                    }));
                }
                Some(_) => self.begin_next_epoch()?,
                None => break,
            }
        }
        Ok(None)
    }

    fn begin_next_epoch(&mut self) -> Result<()> {
        let ended = self.samples.reached();
        let start = ended.start().moved_to(ended.start().epoch().saturating_add(1));
        let stopper = self.samples.stopper().clone();
        self.samples =
            self.samples.dataset().samples_until(stopper, ended.job(), &start, Worker::ONLY, 0)?;
        self.samples.serve_batches(self.is_narrow);
        Ok(())
    }
}
