//! Checkpoints.

use std::sync::Arc;

use mds_reader::internal::{Job, Mix, Start};
use mds_reader::order::{Checkpoint, OrderSettings, Weight, World};

const SAMPLES: u64 = 60;

fn job() -> Job {
    let mix = Mix::new(&[(vec![SAMPLES as u32 / 3; 3], Weight::Natural)], None, 0).unwrap();
    let settings = OrderSettings::default().shuffle(true).batch_size(2);
    Job::new(Arc::new(mix), settings, World::new(1, 2, 1).unwrap()).unwrap()
}

/// A state that is accepted can be written again, and leaves a number of batches that can be told.
pub fn resume(data: &[u8]) {
    let Ok(state) = serde_json::from_slice::<Checkpoint>(data) else { return };
    let again: Checkpoint = serde_json::from_slice(&serde_json::to_vec(&state).unwrap()).unwrap();
    let job = job();
    let batches = |state| job.resume_point(state).and_then(|start| job.batches(&start, false)).ok();
    assert_eq!(batches(&state), batches(&again));
    let _ = Checkpoint::merge(&[state.clone(), again.clone()]);
}

pub fn states() -> Vec<Vec<u8>> {
    let job = job();
    let state =
        |samples| serde_json::to_vec(&job.checkpoint(&Start::of_epoch(3), samples)).unwrap();
    [0, 8, SAMPLES / 2].map(state).into()
}
