//! Finding the shards that were added since a checkpoint, from its fingerprint alone.

use std::ops::Range;

use super::Mix;
use super::fingerprint::{DATA, Fingerprint, PARTS, SHARDS, data_word, parts_word};

/// The shards without which the data is what `saved` describes, if just one choice does that.
pub(crate) fn added_shards(mix: &Mix, saved: &Fingerprint) -> Option<Vec<Range<usize>>> {
    let added_samples = mix.samples().checked_sub(saved.count(DATA)?)?;
    let choices = match grown_ends(mix, saved) {
        Some(ends) if ends.len() > 1 => vec![ends],
        _ => {
            let streams = mix.inventory.streams.iter();
            let runs = streams.flat_map(|shards| runs_of(mix, shards, added_samples));
            runs.map(|run| vec![run]).collect()
        }
    };
    let mut fitting = choices.into_iter().filter(|added| {
        mix.before_adding(added.clone()).is_ok_and(|before| {
            let has_same_parts = |parts| parts_word(&before).as_deref() == Some(parts);
            saved.get(DATA) == Some(&data_word(&before))
                && saved.get(PARTS).is_none_or(has_same_parts)
                && saved.may_have_content_of(&before)
        })
    });
    // Shards of equal size can make two choices look alike, and a wrong one would lose samples.
    fitting.next().filter(|_| fitting.next().is_none())
}

/// The shards beyond those that each stream had, where the fingerprint tells how many that was.
fn grown_ends(mix: &Mix, saved: &Fingerprint) -> Option<Vec<Range<usize>>> {
    let mut ends = Vec::new();
    for (shards, count) in mix.inventory.streams.iter().zip(saved.get(SHARDS)?.split(',')) {
        let first_added = shards.start.checked_add(count.parse().ok()?)?;
        ends.extend((first_added < shards.end).then_some(first_added..shards.end));
    }
    Some(ends)
}

/// The runs of a stream's shards that hold so many samples, and could have been added together.
/// An append adds at the end of a folder's shards, and a merge adds whole folders.
fn runs_of(mix: &Mix, stream: &Range<usize>, samples: u64) -> Vec<Range<usize>> {
    let inventory = &mix.inventory;
    let ends_a_folder = |&end: &usize| {
        end == stream.end || inventory.folders.get(end - 1) != inventory.folders.get(end)
    };
    let starts = Vec::from_iter(stream.clone());
    let mut runs = Vec::new();
    for end in (stream.start + 1..=stream.end).filter(ends_a_folder) {
        let samples_from = |start: usize| inventory.samples_in(&(start..end));
        let starts = &starts[..end - stream.start];
        let too_early = starts.partition_point(|&start| samples_from(start) > samples);
        // There are several where shards are empty, or have no sample of the subset.
        let exact = starts[too_early..].iter().take_while(|&&start| samples_from(start) == samples);
        runs.extend(exact.map(|&start| start..end));
    }
    runs
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use crate::order::{
        BatchingMethod, Job, Mix, OrderSettings, ShuffleAlgo, Weight, Worker, World,
    };

    use crate::state::Start;

    /// Each shard is its folder and its size.
    type Shards = Vec<(u64, u32)>;

    fn job_over(streams: &[Shards], weight: Weight, settings: &OrderSettings) -> Job {
        let sizes = |shards: &Shards| (shards.iter().map(|&(_, size)| size).collect(), weight);
        let mut mix = Mix::new(&Vec::from_iter(streams.iter().map(sizes)), None, 0).unwrap();
        let folders = Vec::from_iter(streams.iter().flatten().map(|&(folder, _)| folder));
        if folders.iter().any(|&folder| folder != 0) {
            mix.set_folders(folders);
        }
        Job::new(Arc::new(mix), settings.clone(), World::ALONE).unwrap()
    }

    fn ids(job: &Job, start: &Start) -> Vec<u64> {
        job.plan(start).unwrap().ids(Worker::ONLY).map(Result::unwrap).collect()
    }

    fn shuffled() -> OrderSettings {
        OrderSettings { shuffle: true, shuffle_block_size: Some(30), ..OrderSettings::default() }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_epoch_ends_as_it_would_have_without_the_new_shards(
            old in prop::collection::vec(prop::collection::vec(5u32..20, 1..5), 1..4),
            added in prop::collection::vec(prop::collection::vec(1u32..20, 0..3), 3),
            repeat in prop::sample::select(vec![1.0, 0.7, 1.5]),
            shuffle_algo in prop::sample::select(vec![ShuffleAlgo::Py1e, ShuffleAlgo::Py1br, ShuffleAlgo::Py2s, ShuffleAlgo::Naive]),
            batching_method in prop::sample::select(vec![BatchingMethod::Random, BatchingMethod::PerStream]),
            sampling_granularity in 1u64..5,
        ) {
            let settings = OrderSettings {
                shuffle_algo,
                batching_method,
                sampling_granularity,
                num_canonical_nodes: Some(1),
                ..shuffled()
            };
            let in_root = |sizes: &[u32]| Shards::from_iter(sizes.iter().map(|&size| (0, size)));
            let grown = old.iter().zip(&added).map(|(old, added)| in_root(&[&old[..], added].concat()));
            let weight = Weight::Repeat(repeat);
            let before = job_over(&Vec::from_iter(old.iter().map(|sizes| in_root(sizes))), weight, &settings);
            let after = job_over(&Vec::from_iter(grown), weight, &settings);

            let checkpoint = before.checkpoint(&Start::of_epoch(3), 2);
            let start = after.resume_point(&checkpoint).unwrap();
            let id_now = |id: u64| {
                let shares = before.mix.shares.iter().scan(0, |end, share| {
                    *end += share.samples;
                    Some(*end)
                });
                let earlier_streams = shares.take_while(|&end| end <= id).count();
                id + added[..earlier_streams].iter().flatten().map(|&size| u64::from(size)).sum::<u64>()
            };
            let expected = ids(&before, &before.resume_point(&checkpoint).unwrap());
            prop_assert_eq!(ids(&after, &start), Vec::from_iter(expected.into_iter().map(id_now)));
            // A state from that epoch resumes on the old data too, and the next has all shards.
            prop_assert_eq!(after.checkpoint(&start, 1), before.checkpoint(&Start::of_epoch(3), 3));
            prop_assert!(!start.moved_to(4).leaves_out_shards());
        }
    }

    #[test]
    fn a_part_that_is_merged_in_between_is_told_from_its_look_alikes() {
        let part = |folder| vec![(folder, 10), (folder, 4)];
        let job = |parts: &[u64]| {
            let shards = parts.iter().flat_map(|&folder| part(folder)).collect();
            job_over(&[shards], Weight::Natural, &shuffled())
        };
        let checkpoint = job(&[1, 2]).checkpoint(&Start::of_epoch(0), 5);
        let after = job(&[1, 10, 2]);
        let rest = ids(&after, &after.resume_point(&checkpoint).unwrap());
        assert!(rest.len() == 23 && !rest.iter().any(|id| (14..28).contains(id)));

        // Without the word on parts, three choices fit.
        let (fingerprint, _) =
            checkpoint.fingerprint.as_ref().unwrap().split_once(" parts=").unwrap();
        let mut released = checkpoint.clone();
        released.fingerprint = Some(fingerprint.into());
        assert!(after.resume_point(&released).is_err());
    }

    #[test]
    fn data_that_has_changed_as_well_as_grown_is_refused() {
        let job = |sizes: &[u32]| {
            job_over(&[sizes.iter().map(|&size| (0, size)).collect()], Weight::Natural, &shuffled())
        };
        let checkpoint = job(&[10, 10]).checkpoint(&Start::of_epoch(0), 5);
        assert!(job(&[10, 10, 3]).resume_point(&checkpoint).is_ok());
        assert!(job(&[11, 9, 3]).resume_point(&checkpoint).is_err());
        assert!(job(&[10]).resume_point(&checkpoint).is_err());
    }
}
