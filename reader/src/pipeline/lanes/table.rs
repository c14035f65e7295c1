//! Where a rank's lanes lie while no thread has them. Each lane makes its rows in order, but any
//! thread may make any lane's next.

use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use mds_store::Cancel;

use super::lane::{Lane, LaneRow, Reached};
use crate::Result;
use crate::order::LaneShare;

pub(super) struct Table {
    share: LaneShare,
    seats: Mutex<Seats>,
    returned: Condvar,
    cancel: Cancel,
}

struct Seats {
    /// Each lane that is free, with the global row that it makes next.
    lanes: Vec<Option<(u64, Box<Lane>)>>,
    waiting_threads: usize,
}

/// One global row.
pub(super) struct Made {
    pub number: u64,
    /// `None` once its lane has ended.
    pub row: Result<Option<LaneRow>>,
    pub reached: Reached,
}

impl Table {
    /// `rows` is the number of global rows so far.
    pub fn new(lanes: Vec<Lane>, share: LaneShare, rows: u64, cancel: Cancel) -> Self {
        let seated = share.lanes().zip(lanes).map(|(number, lane)| {
            let next_row = share.documents_among(number, rows) * share.count + number;
            Some((next_row, Box::new(lane)))
        });
        let seats = Seats { lanes: seated.collect(), waiting_threads: 0 };
        Self { share, seats: seats.into(), returned: Condvar::new(), cancel }
    }

    /// Those of some global rows that these lanes make, in order. Every earlier row must be in the
    /// hands of some thread.
    pub fn make_rows(&self, stretch: Range<u64>) -> Result<Vec<Made>> {
        let own = self.share.next_row(stretch.start)..stretch.end;
        let mut wanted = Vec::from_iter(own.step_by(self.share.stride as usize));
        let mut made = Vec::with_capacity(wanted.len());
        while !wanted.is_empty() {
            let (at, mut lane) = self.take_any(&wanted)?;
            let number = wanted.remove(at);
            let (row, reached) = lane.make(number);
            made.push(Made { number, row, reached });
            self.put_back(number + self.share.count, lane);
        }
        made.sort_unstable_by_key(|row| row.number);
        Ok(made)
    }

    /// Waits until the lane of one of some rows is ready to make it, and tells which.
    fn take_any(&self, wanted: &[u64]) -> Result<(usize, Box<Lane>)> {
        loop {
            // Without the lock, since this may wait for Python.
            self.cancel.check()?;
            let mut seats = self.lock();
            for (at, &number) in wanted.iter().enumerate() {
                let seat = &mut seats.lanes[self.share.index_of(number)];
                if let Some((_, lane)) = seat.take_if(|(next_row, _)| *next_row == number) {
                    return Ok((at, lane));
                }
            }
            seats.waiting_threads += 1;
            let waited = self.returned.wait_timeout(seats, Cancel::PATIENCE);
            waited.unwrap_or_else(PoisonError::into_inner).0.waiting_threads -= 1;
        }
    }

    fn put_back(&self, next_row: u64, lane: Box<Lane>) {
        let mut seats = self.lock();
        seats.lanes[self.share.index_of(next_row)] = Some((next_row, lane));
        if seats.waiting_threads > 0 {
            self.returned.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Seats> {
        self.seats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
