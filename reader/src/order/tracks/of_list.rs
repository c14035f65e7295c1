//! One track with the samples of a list, for a reader whose rows were planned ahead.

use std::collections::HashMap;

use super::{Order, Prepared, Steps};
use crate::Result;
use crate::order::memo::Context;
use crate::order::{Due, SampleRef, Use, merged};

/// So many samples are worked out at a time.
const STRETCH: usize = 1024;

pub(crate) struct ListTrack {
    rest: Box<dyn Iterator<Item = Due> + Send>,
    due: Vec<Due>,
    next: usize,
    len: u64,
}

impl ListTrack {
    /// The list's steps must not fall. Also gives the uses of shards.
    pub fn new(list: impl Iterator<Item = Due> + Clone + Send + 'static) -> (Self, Vec<Use>) {
        let mut uses = HashMap::new();
        let mut len = 0;
        for Due { sample, step, .. } in list.clone() {
            let shard = sample.shard() as u64;
            uses.entry(shard).or_insert(Use { shard, first: step, last: step }).last = step;
            len += 1;
        }
        let track = Self { rest: Box::new(list), due: Vec::new(), next: 0, len };
        (track, merged(uses.into_values().collect()))
    }
}

impl Order for ListTrack {
    fn peek(&mut self, _: usize) -> Option<(Due, Steps)> {
        self.due.get(self.next).map(|&due| (due, Steps::at(due.step)))
    }

    fn prepare(&mut self, _: usize, _: Context<'_>) -> Result<Prepared> {
        self.due.drain(..std::mem::take(&mut self.next));
        self.due.extend(self.rest.by_ref().take(STRETCH));
        Ok(Prepared { is_refilled: true, uses: None })
    }

    fn advance(&mut self, _: usize) {
        self.next += 1;
    }

    fn upcoming(&self, _: usize) -> &[Due] {
        &self.due[self.next..]
    }

    fn coming_soon(&mut self, _: usize, count: usize, _: Context<'_>) -> Vec<SampleRef> {
        self.upcoming(0).iter().skip(1).take(count).map(|due| due.sample).collect()
    }

    fn len_of(&self, _: usize) -> u64 {
        self.len
    }
}
