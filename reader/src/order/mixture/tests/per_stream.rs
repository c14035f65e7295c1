use super::*;
use crate::order::{ByStream, Checkpoint, OnMismatch, Worker};
use crate::state::{Progress, Start};

fn steady() -> Run {
    Run::of(Mixture::new([3.0, 1.0, 1.0])).per_stream()
}

fn stream_of_each(samples: &[Named], size: usize) -> Vec<char> {
    let stream_of = |step: &[Named]| {
        assert!(step.iter().all(|(name, _)| *name == step[0].0), "{step:?}");
        step[0].0
    };
    samples.chunks(size).map(stream_of).collect()
}

/// A checkpoint so many samples after a start, as it comes back from JSON.
fn saved(run: &Run, start: &Start, samples: u64) -> Checkpoint {
    let json = serde_json::to_string(&run.job().checkpoint(start, samples)).unwrap();
    serde_json::from_str(&json).unwrap()
}

#[test]
fn any_100_steps_are_within_two_of_the_weights() {
    for window in stream_of_each(&steady().first(24 * 500), 24).windows(100) {
        for (name, expected) in [('a', 60), ('b', 20), ('c', 20)] {
            assert!(window.iter().filter(|&&own| own == name).count().abs_diff(expected) < 2);
        }
    }
}

#[test]
fn a_cap_is_never_passed_and_the_run_ends_between_steps() {
    let mixture = Mixture { max_epochs: Some(ByStream::All(1.0)), ..steady().mixture };
    let run = Run { epoch_size: Some(10_000), ..Run::of(mixture) }.per_stream();
    let plan = run.job().plan(&Start::default()).unwrap();
    let ids = Vec::from_iter(plan.ids(Worker::ONLY).map(Result::unwrap));
    assert_eq!(distinct(&ids), ids.len() as u64);
    let samples = Vec::from_iter(ids.iter().map(|&id| run.name_of(id)));
    stream_of_each(&samples, 24);
    for name in ['a', 'b', 'c'] {
        assert_eq!(of_stream(&samples, name).len() as u64, run.size_of(name) / 24 * 24);
    }
}

#[test]
fn other_global_batch_sizes_go_on_where_each_stream_is() {
    let mut run = steady();
    let mut start = Start::default();
    let mut read = run.first(0);
    for (layout, steps) in [([1, 1, 24], 11), ([1, 7, 5], 70), ([2, 1, 5], 3), ([4, 2, 8], 100)] {
        let checkpoint = saved(&run, &start, 0);
        run.layout = layout;
        let size: u64 = layout.iter().product();
        let mut progress = Progress::default();
        progress.load_with(&run.job(), &checkpoint, OnMismatch::Raise).unwrap();
        progress.skip_steps(&run.job(), steps).unwrap();
        start = progress.begin(&run.job());
        let first = read.len() as u64;
        assert_eq!(run.job().mixture_position(&start).unwrap(), first + steps * size);
        let samples = run.read(&start, first..first + steps * size);
        stream_of_each(&samples, size as usize);
        read.extend(samples);
    }
    assert_eq!(run.read(&start, 0..read.len() as u64), read);
    // Each stream has given the first draws of its sequence, which batches of one go through.
    let one_by_one = Run { layout: [1, 1, 1], ..steady() }.first(20_000);
    for name in ['a', 'b', 'c'] {
        let mut own = of_stream(&read, name);
        let mut expected = of_stream(&one_by_one, name)[..own.len()].to_vec();
        own.sort_unstable();
        expected.sort_unstable();
        assert_eq!(own, expected);
    }
    let earlier = run.job().plan(&start.moved_to(0)).unwrap();
    let refusal = earlier.ids(Worker::ONLY).next().unwrap().unwrap_err().to_string();
    assert!(refusal.contains("have 24 samples at position 0"), "{refusal}");
}

#[test]
fn a_grown_stream_finishes_its_epoch_and_a_new_one_joins() {
    let before = steady();
    let mut after = before.clone();
    after.streams[1].1.extend([20, 25]);
    after.streams.push(('n', vec![480]));
    after.mixture = Mixture::default().then(1200, [1.0; 4]);
    let start = after.job().resume_point(&saved(&before, &Start::default(), 1200)).unwrap();
    let samples = after.read(&start, 0..24 * 300);
    assert_eq!(samples[..1200], before.first(1200));
    assert_eq!(distinct(&of_stream(&samples, 'n')[..480]), 480);
    let grown = of_stream(&samples, 'b');
    let size = before.size_of('b');
    assert!(grown[..size as usize / 24 * 24].iter().all(|&number| number < size));
    assert_eq!(distinct(&grown), after.size_of('b'));
}

#[test]
fn a_state_inside_a_step_or_of_other_batching_is_refused() {
    let random = Run::of(steady().mixture);
    for (before, samples, after, cause) in [
        (steady(), 30, steady(), "as at 24 or 48"),
        (steady(), 48, random.clone(), "has `per_stream` batching"),
        (random, 48, steady(), "has `random` batching"),
    ] {
        let refusal = after.job().resume_point(&saved(&before, &Start::default(), samples));
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn all_packed_rows_of_a_step_have_its_stream() {
    let run = Run::of(Mixture { ramp: true, ..wild() }).per_stream();
    let order = run.job().mixture_order_at(&Start::default()).unwrap();
    for (row, (name, _)) in (0..).zip(run.first(3000)) {
        assert_eq!(run.streams[order.stream_of_row(row, 48, |_| false).unwrap()].0, name);
    }
}
