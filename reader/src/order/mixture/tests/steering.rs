use std::sync::Arc;

use super::*;
use crate::node::record::RankRecord;
use crate::state::Progress;

fn weights_of(number: u64) -> [f64; 3] {
    [1 + number % 3, number % 5, u64::from(number > 20) * (number % 2)].map(|own| own as f64)
}

/// Counts that one epoch saved must not outlive a change to the positions before them.
#[test]
fn weights_that_are_set_in_any_order_give_the_order_of_a_schedule() {
    let steady = Run::of(Mixture::new([1.0, 0.0, 0.0]));
    for mut run in [steady.clone().per_stream(), steady] {
        let record = Arc::new(RankRecord::new(Progress::default()).unwrap());
        let job = run.job().steered_by(record.clone());
        for number in 0..40 {
            let at = 1 + number * 577 % 31 * 100;
            record.set_weights(&job, &weights_of(number).into(), at).unwrap();
            run.mixture = run.mixture.then(at, weights_of(number));
            let steered = job.mixture_order_at(&EpochStart::default()).unwrap();
            let planned = run.job().mixture_order_at(&EpochStart::default()).unwrap();
            for position in [3500, 900, 2000] {
                let [steered, planned] = [&steered, &planned].map(|order| {
                    let mut walk = MixtureWalk::new(order.clone());
                    let read =
                        (position..position + 30).map(|at| walk.sample_at(at).unwrap().sample);
                    Vec::from_iter(read)
                });
                assert_eq!(steered, planned);
            }
        }
    }
}

#[test]
fn weights_that_are_set_can_end_a_run() {
    let run =
        Run::of(Mixture { max_epochs: Some([("c", 1.0)].into()), ..Mixture::new([1.0, 1.0, 0.0]) });
    let record = Arc::new(RankRecord::new(Progress::default()).unwrap());
    let job = Run { canonical_nodes: 1, ..run }.job().steered_by(record.clone());
    record.set_weights(&job, &[1.0, 3.0, 0.0].into(), 50).unwrap();
    assert_eq!(job.mixture_end(&EpochStart::default()).unwrap(), None);
    record.set_weights(&job, &[0.0, 0.0, 1.0].into(), 100).unwrap();
    assert_eq!(job.mixture_end(&EpochStart::default()).unwrap(), Some(137));
}

#[test]
fn a_call_adds_the_same_to_the_record_and_a_copy_has_all_calls() {
    let record = RankRecord::new(Progress::default()).unwrap();
    let job = Run::of(wild()).job();
    let size = || record.file().metadata().unwrap().len();
    let growth = Vec::from_iter((1000..1300).map(|at| {
        let before = size();
        record.set_weights(&job, &[1.0; 3].into(), at).unwrap();
        size() - before
    }));
    assert!(growth[1..].iter().all(|&bytes| bytes < 100), "{growth:?}");
    let snapshot = serde_json::to_string(&record.progress().unwrap()).unwrap();
    let copy = RankRecord::new(serde_json::from_str(&snapshot).unwrap()).unwrap();
    assert_eq!(copy.progress().unwrap().changes.iter().count(), 300);
}
