use super::*;
use crate::Result;
use crate::order::{Checkpoint, OnMismatch};
use crate::state::{Progress, Start};

const SAVED_AT: u64 = 1200;

fn steady() -> Run {
    Run { canonical_nodes: 1, ..Run::of(Mixture::new([("a", 3.0), ("b", 1.0), ("c", 1.0)])) }
}

fn saved(run: &Run) -> Checkpoint {
    let json = serde_json::to_string(&run.job().checkpoint(&Start::default(), SAVED_AT)).unwrap();
    serde_json::from_str(&json).unwrap()
}

/// All that a run has given, after `before` was stopped and `after` went on.
fn across(before: &Run, after: &Run) -> Result<Vec<Named>> {
    let start = after.job().resume_point(&saved(before))?;
    Ok([before.first(SAVED_AT), after.read(&start, SAVED_AT..20_000)].concat())
}

fn assert_goes_on(before: &Run, samples: &[Named], names: &[char]) {
    let unbroken = before.first(20_000);
    for &name in names {
        let [own, expected] = [samples, &unbroken].map(|all| of_stream(all, name));
        let common = own.len().min(expected.len());
        assert!(common as u64 > before.size_of(name));
        assert_eq!(own[..common], expected[..common]);
    }
}

#[test]
fn another_future_is_as_if_it_had_been_planned() {
    for canonical_nodes in [1, 4] {
        let before = Run { canonical_nodes, ..steady() };
        let after = Run {
            mixture: before.mixture.clone().then(SAVED_AT, [1.0, 4.0, 0.0]),
            ..before.clone()
        };
        assert_eq!(across(&before, &after).unwrap(), after.first(20_000));
        let only_the_future =
            Run { mixture: Mixture::default().then(SAVED_AT, [1.0, 4.0, 0.0]), ..before.clone() };
        assert_eq!(across(&before, &only_the_future).unwrap(), after.first(20_000));
    }
}

#[test]
fn a_new_stream_joins_and_the_others_go_on() {
    let before = steady();
    let mut after = before.clone();
    after.streams.insert(0, ('n', uneven_shards(5, 40)));
    after.mixture = after.mixture.then(2000, [1.0; 4]);
    let samples = across(&before, &after).unwrap();
    assert_goes_on(&before, &samples, &['a', 'b', 'c']);
    assert!(of_stream(&samples[..2000], 'n').is_empty());
    assert_eq!(
        distinct(&of_stream(&samples, 'n')[..after.size_of('n') as usize]),
        after.size_of('n')
    );
}

#[test]
fn a_stream_is_dropped_and_the_others_go_on() {
    let before = steady();
    let mut after = Run { mixture: Mixture::new([("a", 3.0), ("c", 1.0)]), ..before.clone() };
    after.streams.remove(1);
    let samples = across(&before, &after).unwrap();
    assert_goes_on(&before, &samples, &['a', 'c']);
    assert!(of_stream(&samples[SAVED_AT as usize..][..4000], 'c').len().abs_diff(1000) <= 3);
}

#[test]
fn a_grown_stream_finishes_its_epoch_and_then_has_all() {
    let before = steady();
    let mut after = before.clone();
    after.streams[1].1.extend([20, 25]);
    let samples = across(&before, &after).unwrap();
    assert_goes_on(&before, &samples, &['a', 'c']);
    let own = of_stream(&samples, 'b');
    let (first, later) = own.split_at(before.size_of('b') as usize);
    assert_eq!(first, &of_stream(&before.first(20_000), 'b')[..first.len()]);
    assert_eq!(distinct(&later[..after.size_of('b') as usize]), after.size_of('b'));
}

#[test]
fn a_change_to_the_past_is_refused_with_its_cause() {
    let before = steady();
    let reweighed = Run { mixture: before.mixture.clone().then(500, [1.0; 3]), ..before.clone() };
    let mut rewritten = before.clone();
    rewritten.streams[1].1[3] += 1;
    for (after, cause) in [(reweighed, "at position 500"), (rewritten, "don't begin with those")] {
        let refusal = across(&before, &after).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
        let notice = Progress::default().load_with(&after.job(), &saved(&before), OnMismatch::Warn);
        assert!(notice.unwrap().unwrap().contains(cause));
    }
}

#[test]
fn another_global_batch_goes_on_with_the_same_samples() {
    let before = Run::of(wild());
    let after = Run { layout: [1, 1, 70], ..before.clone() };
    let job = after.job();
    let mut progress = Progress::default();
    progress.load_with(&job, &saved(&before), OnMismatch::Raise).unwrap();
    let mut read = before.first(SAVED_AT);
    for _ in 0..3 {
        let ids = job.plan(&progress.begin(&job)).unwrap().ids(crate::order::Worker::ONLY);
        read.extend(ids.map(|id| after.name_of(id.unwrap())));
    }
    assert_eq!(read, before.first(read.len() as u64));
}

#[test]
fn no_damaged_number_in_a_state_panics() {
    let run = Run::of(Mixture { ramp: true, max_epochs: Some([("b", 2.0)].into()), ..wild() });
    check_damage(&run);
    check_damage(&run.per_stream());
}

fn check_damage(run: &Run) {
    let json = serde_json::to_string(&saved(run)).unwrap();
    let mut refused = 0;
    for (at, _) in json.match_indices([':', '[', ',']) {
        let digits = json[at + 1..].bytes().take_while(u8::is_ascii_digit).count();
        for number in [0, 1, 7, 1 << 32, 1 << 52, u64::MAX].into_iter().filter(|_| digits > 0) {
            let damaged = format!("{}{number}{}", &json[..=at], &json[at + 1 + digits..]);
            let Ok(checkpoint) = serde_json::from_str(&damaged) else { continue };
            let job = run.job();
            let first = job.resume_point(&checkpoint).and_then(|start| {
                job.plan(&start)?.ids(crate::order::Worker::ONLY).next().transpose()
            });
            refused += u32::from(first.is_err());
        }
    }
    assert!(refused > 50, "{refused}");
}
