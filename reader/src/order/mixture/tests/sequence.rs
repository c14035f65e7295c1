use std::collections::{BTreeSet, HashSet};

use mds_store::Cancel;

use super::*;
use crate::order::RankWalks;
use crate::order::{ByStream, Worker};

fn ramped() -> Mixture {
    Mixture { ramp: true, ..wild() }
}

/// Checkpoints depend on these. They must never change.
#[test]
fn the_order_is_pinned() {
    let hash = |samples: Vec<Named>| {
        crate::order::fingerprint::digest(
            samples.into_iter().flat_map(|(name, number)| [name as u64, number]),
        )
    };
    let capped = Mixture { max_epochs: Some([("c", 2.5)].into()), ..wild() };
    let found = [wild(), ramped(), capped].map(|mixture| hash(Run::of(mixture).first(20_000)));
    assert_eq!(found, ["1173164606615ac2", "13e5eded57a4b6ac", "ddd924e1d2d78bb2"]);
    assert_eq!(
        Run::of(wild()).first(6),
        [('a', 712), ('a', 771), ('a', 66), ('a', 1583), ('a', 1714), ('b', 152),]
    );
    assert_eq!(
        Run::of(wild()).read(&EpochStart::default(), 1 << 40..(1 << 40) + 4),
        [('a', 1288), ('b', 41), ('c', 21), ('b', 144)]
    );
}

#[test]
fn with_one_canonical_node_no_sample_comes_again_before_all_have() {
    for mixture in [wild(), ramped()] {
        let run = Run { canonical_nodes: 1, ..Run::of(mixture) };
        let samples = run.first(30_000);
        for name in ['a', 'b', 'c'] {
            let own = of_stream(&samples, name);
            let epochs = Vec::from_iter(own.chunks_exact(run.size_of(name) as usize));
            assert!(epochs.iter().all(|epoch| distinct(epoch) == run.size_of(name)));
            assert_ne!(epochs[0], epochs[1]);
        }
    }
}

/// The bound is the one that the manual states.
#[test]
fn canonical_nodes_blur_an_epochs_edge_by_a_few_samples_each() {
    for canonical_nodes in [2, 3, 4, 8, 16, 64] {
        for mixture in [wild(), ramped(), Mixture::new([2.0, 1.0, 0.0])] {
            let mut run = Run { canonical_nodes, ..Run::of(mixture) };
            run.streams[1].1 = uneven_shards(50, 60);
            let samples = run.first(40_000);
            for name in ['a', 'b'] {
                let own = of_stream(&samples, name);
                let size = run.size_of(name);
                let slack = 8 * canonical_nodes;
                assert_eq!(
                    distinct(&own[..(size - slack) as usize]),
                    size - slack,
                    "{canonical_nodes}"
                );
                assert_eq!(distinct(&own[..(size + slack) as usize]), size, "{canonical_nodes}");
            }
        }
    }
}

#[test]
fn any_100_samples_are_within_two_of_the_weights_of_many_streams() {
    let weights = Vec::from_iter((1..=26).map(|number| f64::from(number * number)));
    let total: f64 = weights.iter().sum();
    for canonical_nodes in [1, 6, 64] {
        let streams = ('a'..='z').map(|name| (name, vec![500])).collect();
        let run = Run { streams, canonical_nodes, ..Run::of(Mixture::new(weights.clone())) };
        for window in run.first(1500).windows(100) {
            for (name, weight) in ('a'..).zip(&weights) {
                assert!(
                    (of_stream(window, name).len() as f64 - 100.0 * weight / total).abs() < 2.0
                );
            }
        }
    }
}

#[test]
fn a_ramp_moves_in_a_line() {
    let mixture =
        Mixture { ramp: true, ..Mixture::new([1.0, 0.0, 0.0]).then(10_000, [0.0, 1.0, 0.0]) };
    let samples = Run::of(mixture).first(12_000);
    let counts = samples.chunks(2000).map(|chunk| of_stream(chunk, 'b').len());
    for (count, expected) in counts.zip([200, 600, 1000, 1400, 1800, 2000]) {
        assert!(count.abs_diff(expected) <= 8, "{count}");
    }
}

#[test]
fn a_jump_lands_where_a_walk_does() {
    let run = Run::of(Mixture { max_epochs: Some([("b", 3.3)].into()), ..ramped() });
    check_jumps(&run);
    check_jumps(&run.per_stream());
}

fn check_jumps(run: &Run) {
    let walked = run.first(20_000);
    for position in (0..19_990).step_by(331) {
        assert_eq!(
            run.read(&EpochStart::default(), position..position + 10),
            walked[position as usize..][..10]
        );
    }
}

#[test]
fn a_capped_stream_gives_just_so_much_and_the_others_share_its_weight() {
    let run =
        Run::of(Mixture { max_epochs: Some([("b", 2.0)].into()), ..Mixture::new([3.0, 4.0, 1.0]) });
    let samples = run.first(8000);
    let mut own = of_stream(&samples, 'b');
    own.sort_unstable();
    assert_eq!(own, Vec::from_iter((0..run.size_of('b')).flat_map(|number| [number; 2])));
    assert!(of_stream(&samples[4000..], 'c').len().abs_diff(1000) <= 3);
}

#[test]
fn the_run_ends_when_all_are_capped() {
    let mixture = Mixture { max_epochs: Some(ByStream::All(1.0)), ..Mixture::new([1.0; 3]) };
    let run = Run { epoch_size: Some(10_000), ..Run::of(mixture) };
    let job = run.job();
    let ids = job.plan(&EpochStart::default()).unwrap().sequence(&Cancel::never()).unwrap();
    assert_eq!(distinct(&ids), ids.len() as u64);
    assert!(ids.len() as u64 + 3 * run.canonical_nodes >= job.mix.samples());
    let refusal = job.plan(&EpochStart::of_epoch(1)).err().unwrap();
    assert!(refusal.to_string().contains("max_epochs"), "{refusal}");
}

fn ids_of_ranks(run: &Run, epoch: u64) -> Vec<Vec<u64>> {
    let ids_of = |rank| {
        run.job_of(rank)
            .plan(&EpochStart::of_epoch(epoch))
            .unwrap()
            .ids(Worker::ONLY)
            .map(Result::unwrap)
            .collect()
    };
    (0..run.layout[0] * run.layout[1]).map(ids_of).collect()
}

#[test]
fn global_batches_are_the_same_on_any_layout_and_samples_at_knows_them() {
    check_layouts(&Run::of(wild()));
    check_layouts(&Run::of(wild()).per_stream());
}

fn ids_at(walks: &mut RankWalks, step: u64) -> Vec<Vec<u64>> {
    let by_rank = walks.at(step, &Cancel::never()).unwrap().into_iter();
    by_rank
        .map(|own| own.iter().map(|due| walks.job.mix.inventory().id_of(due.sample)).collect())
        .collect()
}

fn check_layouts(alone: &Run) {
    let steps = alone.job().batches(&EpochStart::default(), false).unwrap();
    for layout in [[1, 1, 24], [1, 8, 3], [2, 2, 6], [4, 1, 6], [3, 2, 4], [8, 3, 1]] {
        let run = Run { layout, ..alone.clone() };
        let by_rank = ids_of_ranks(&run, 1);
        let mut walks =
            RankWalks::new(run.job(), EpochStart::of_epoch(1), &Cancel::never()).unwrap();
        for step in 0..steps {
            let batch_of =
                |ids: &Vec<u64>| ids[(step * layout[2]) as usize..][..layout[2] as usize].to_vec();
            let batches = Vec::from_iter(by_rank.iter().map(batch_of));
            assert_eq!(ids_at(&mut walks, step), batches);
            let first = (steps + step) * 24;
            let expected =
                BTreeSet::from_iter(alone.read(&EpochStart::default(), first..first + 24));
            assert_eq!(
                BTreeSet::from_iter(batches.concat().into_iter().map(|id| run.name_of(id))),
                expected
            );
        }
    }
}

#[test]
fn a_sample_is_found_in_just_the_steps_that_have_it() {
    let run = Run { layout: [2, 2, 6], ..Run::of(ramped()) };
    check_appearances(&run);
    check_appearances(&Run { canonical_nodes: 5, ..run.per_stream() });
}

fn check_appearances(run: &Run) {
    let job = run.job();
    let cancel = Cancel::never();
    for start in [0, 1, 2].map(EpochStart::of_epoch) {
        let steps = job.steps(&start, false).unwrap();
        let mut walks = RankWalks::new(job.clone(), start, &cancel).unwrap();
        let batches = Vec::from_iter((0..steps).map(|step| ids_at(&mut walks, step)));
        for id in (0..job.mix.samples()).step_by(29).chain([job.mix.samples() - 1]) {
            let mut expected = Vec::new();
            for (step, batch) in (0..).zip(&batches) {
                for (rank, ids) in (0..).zip(batch) {
                    expected.extend(ids.iter().filter(|&&own| own == id).map(|_| (step, rank)));
                }
            }
            let mut found =
                walks.appearances_of(job.mix.inventory().locate(id).unwrap(), &cancel).unwrap();
            found.sort_unstable();
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn nodes_keep_to_their_own_shards_in_every_epoch() {
    let streams = vec![('a', uneven_shards(300, 20)), ('b', uneven_shards(150, 20))];
    let run =
        Run { streams, canonical_nodes: 8, layout: [8, 1, 3], ..Run::of(Mixture::new([1.0, 1.0])) };
    check_own_shards(&run);
    check_own_shards(&run.per_stream());
}

fn check_own_shards(run: &Run) {
    let job = run.job();
    let mut read = HashSet::new();
    for epoch in 0..3 {
        for (node, ids) in ids_of_ranks(run, epoch).into_iter().enumerate() {
            read.extend(
                ids.into_iter().map(|id| (node, job.mix.inventory().locate(id).unwrap().shard())),
            );
        }
    }
    assert!((450..450 * 11 / 10).contains(&read.len()), "{}", read.len());
}

#[test]
fn a_thin_stream_is_read_a_few_shards_at_a_time() {
    let streams = vec![('a', vec![100; 500]), ('b', vec![100; 500])];
    let run = Run { streams, canonical_nodes: 1, ..Run::of(Mixture::new([99.0, 1.0])) };
    let own = of_stream(&run.first(100_000), 'b');
    let shards = distinct(&Vec::from_iter(own.iter().map(|number| number / 100)));
    assert!(shards as usize <= own.len() / 100 + 2, "{shards}");
}

#[test]
fn each_read_falls_in_a_use_that_was_expected() {
    let capped = Mixture { max_epochs: Some([("b", 1.5)].into()), ..wild() };
    let runs = [wild(), ramped(), capped].map(Run::of);
    for run in runs.into_iter().flat_map(|run| [run.clone().per_stream(), run]) {
        let run = Run { layout: [2, 2, 6], epoch_size: Some(6000), ..run };
        for (rank, epoch) in [(0, 0), (3, 0), (2, 1)] {
            let job = run.job_of(rank);
            let plan = job.plan(&EpochStart::of_epoch(epoch)).unwrap();
            let uses = plan.uses_of(rank..rank + 1);
            for (place, id) in (0..).zip(plan.ids(Worker::ONLY)) {
                let shard = job.mix.inventory().locate(id.unwrap()).unwrap().shard() as u64;
                let step = place / 6;
                let is_expected = uses
                    .iter()
                    .any(|span| span.shard == shard && (span.first..=span.last).contains(&step));
                assert!(is_expected, "shard {shard} at step {step}");
            }
        }
    }
}
