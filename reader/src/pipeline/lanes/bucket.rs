//! The stage that hands out another's rows in another order, so that a batch's are of like size.
//!
//! Each lane sorts a window of its rows by size. All lanes then hand them out in the same shuffled
//! order of sizes, so that a global batch has each lane's smallest, say, or its tenth largest. No
//! lane needs another's sizes, and all GPUs get about equal work in each step.

use super::input::Input;
use super::row::{Content, LaneRow};
use super::stage::{Moves, Stage};
use crate::Result;
use crate::order::Rng;
use crate::state::{Lanes, Place, Rule};

pub(super) struct Bucket {
    inner: Box<dyn Stage>,
    window: u64,
    lanes: u64,
    rule: Rule,
    seed: u64,
    /// Whether each turn keeps its stream, as batching by stream needs.
    keeps_streams: bool,
    /// The epoch of the window's first row.
    epoch: u64,
    /// How many rows the window has given, and the rest, the next one last. Empty until it is read.
    given: u64,
    rest: Vec<LaneRow>,
    /// Where the inner stage is after the window.
    places_after: Vec<Place>,
}

impl Bucket {
    /// `inner` is at the window's start, in `epoch`.
    pub fn new(
        inner: Box<dyn Stage>,
        lanes: &Lanes,
        (epoch, given): (u64, u64),
        seed: u64,
        keeps_streams: bool,
    ) -> Self {
        let Lanes { window, count, rule, .. } = *lanes;
        let (rest, places_after) = Default::default();
        Self {
            inner,
            window,
            lanes: count,
            rule,
            seed,
            keeps_streams,
            epoch,
            given,
            rest,
            places_after,
        }
    }

    /// Reads the window that `row` is in, and gives its size.
    fn read_window(&mut self, row: u64, input: &mut Input, moves: &mut Moves) -> Result<u64> {
        let first_turn = (row / self.lanes).saturating_sub(self.given);
        // After an epoch's end, a short window brings the lane back in step with the others.
        let is_aligned = self.rule == Rule::Rotating;
        let size = self.window - if is_aligned { first_turn % self.window } else { 0 };
        let mut rows = Vec::new();
        let mut inner = Moves::default();
        for turn in first_turn..first_turn + size {
            let number = turn * self.lanes + row % self.lanes;
            let Some(made) = self.inner.make(number, input, &mut inner)? else { break };
            rows.push(made);
            if is_aligned && inner.places.last().is_some_and(|place| place.epoch != self.epoch) {
                break;
            }
        }
        moves.streams_read.append(&mut inner.streams_read);
        self.places_after = inner.places;
        // Without that row's size, it isn't known in which turns the others came.
        if rows.iter().any(|row| matches!(row.content, Content::Dropped)) {
            rows.iter_mut().for_each(|row| row.content = Content::Dropped);
        }
        let size = rows.len() as u64;
        self.rest = self.sorted(rows, first_turn);
        self.rest.reverse();
        self.rest.truncate(size.saturating_sub(self.given) as usize);
        Ok(size)
    }

    /// Each turn has a rank among a whole window's sizes, the same for all lanes. In a shorter window,
    /// the turn with the lowest rank gets the smallest row, and so on.
    fn sorted(&self, mut rows: Vec<LaneRow>, first_turn: u64) -> Vec<LaneRow> {
        let mut ranks = Vec::from_iter(0..self.window as usize);
        Rng::new(u128::from(self.seed) << 64 | u128::from(first_turn / self.window))
            .shuffle(&mut ranks);
        match self.rule {
            Rule::Fixed => ranks.retain(|&rank| rank < rows.len()),
            Rule::Rotating => ranks.rotate_left((first_turn % self.window) as usize),
        }
        let group_of = |row: &LaneRow| if self.keeps_streams { row.stream } else { 0 };
        let mut turns = Vec::from_iter(
            rows.iter().enumerate().map(|(turn, row)| (group_of(row), ranks[turn], turn, row.size)),
        );
        turns.sort_unstable();
        rows.sort_by_key(|row| (group_of(row), row.size));
        let in_turn =
            |((_, _, turn, unbucketed_size), row)| (turn, LaneRow { unbucketed_size, ..row });
        let mut placed = Vec::from_iter(turns.into_iter().zip(rows).map(in_turn));
        placed.sort_unstable_by_key(|&(turn, _)| turn);
        placed.into_iter().map(|(_, row)| row).collect()
    }

    fn leave_window(&mut self, moves: &mut Moves) {
        self.epoch = self.places_after.last().map_or(self.epoch, |place| place.epoch);
        moves.places.append(&mut self.places_after);
    }
}

impl Stage for Bucket {
    fn make(&mut self, row: u64, input: &mut Input, moves: &mut Moves) -> Result<Option<LaneRow>> {
        while self.rest.is_empty() {
            let size = self.read_window(row, input, moves)?;
            // Otherwise only a state of a larger window has given so many.
            if self.rest.is_empty() {
                self.given = if size == 0 { 0 } else { self.given - size };
                self.leave_window(moves);
            }
            if size == 0 {
                return Ok(None);
            }
        }
        self.given += 1;
        if self.rest.len() == 1 {
            self.given = 0;
            self.leave_window(moves);
        }
        moves.given = self.given;
        Ok(self.rest.pop())
    }
}
