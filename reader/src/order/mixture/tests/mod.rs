mod per_stream;
mod resume;
mod sequence;
mod steering;
mod timing;

use super::given::StreamLabel;
use super::{Mixture, MixtureWalk};
use crate::order::{BatchingMethod, EpochStart, Job, Mix, OrderSettings, Weight, World};

/// A sample as its stream's name and its number there, which stay as streams come and go.
type Named = (char, u64);

/// Streams, each with a one-letter name and its shards' sizes.
#[derive(Clone)]
struct Run {
    streams: Vec<(char, Vec<u32>)>,
    mixture: Mixture,
    canonical_nodes: u64,
    /// The nodes, the ranks on each, and the batch size.
    layout: [u64; 3],
    epoch_size: Option<u64>,
    batching_method: BatchingMethod,
}

fn uneven_shards(count: u32, mean: u32) -> Vec<u32> {
    (0..count).map(|shard| mean / 2 + shard * 7 % mean).collect()
}

impl Run {
    fn of(mixture: Mixture) -> Self {
        let streams =
            vec![('a', uneven_shards(40, 50)), ('b', uneven_shards(12, 30)), ('c', vec![37])];
        Self {
            streams,
            mixture,
            canonical_nodes: 4,
            layout: [1, 1, 24],
            epoch_size: None,
            batching_method: BatchingMethod::Random,
        }
    }

    fn per_stream(self) -> Self {
        Self { batching_method: BatchingMethod::PerStream, ..self }
    }

    fn job_of(&self, rank: u64) -> Job {
        let [nodes, ranks, batch_size] = self.layout;
        let sizes =
            Vec::from_iter(self.streams.iter().map(|(_, sizes)| (sizes.clone(), Weight::Natural)));
        let labels = StreamLabel::of_all(
            self.streams.iter().map(|(name, _)| (Some(name.to_string()), name.to_string())),
        );
        let mix = Mix::new(&sizes, self.epoch_size, 0)
            .unwrap()
            .with_mixture_of(&self.mixture, labels.unwrap());
        let settings = OrderSettings {
            batch_size,
            batching_method: self.batching_method,
            shuffle: true,
            shuffle_block_size: Some(200),
            num_canonical_nodes: Some(self.canonical_nodes),
            ..OrderSettings::default()
        };
        Job::new(mix.unwrap().into(), settings, World::new(rank, nodes * ranks, ranks).unwrap())
            .unwrap()
    }

    fn job(&self) -> Job {
        self.job_of(0)
    }

    fn size_of(&self, name: char) -> u64 {
        let (_, sizes) = self.streams.iter().find(|(own, _)| *own == name).unwrap();
        sizes.iter().copied().map(u64::from).sum()
    }

    fn name_of(&self, mut id: u64) -> Named {
        for &(name, _) in &self.streams {
            match id.checked_sub(self.size_of(name)) {
                Some(beyond) => id = beyond,
                None => return (name, id),
            }
        }
        panic!("no stream has that id")
    }

    fn read(&self, start: &EpochStart, positions: std::ops::Range<u64>) -> Vec<Named> {
        let job = self.job();
        let mut walk = MixtureWalk::new(job.mixture_order_at(start).unwrap());
        let ids = positions
            .map(|position| job.mix.inventory().id_of(walk.sample_at(position).unwrap().sample));
        ids.map(|id| self.name_of(id)).collect()
    }

    fn first(&self, count: u64) -> Vec<Named> {
        self.read(&EpochStart::default(), 0..count)
    }
}

fn of_stream(samples: &[Named], name: char) -> Vec<u64> {
    samples.iter().filter(|(own, _)| *own == name).map(|&(_, number)| number).collect()
}

fn distinct(numbers: &[u64]) -> u64 {
    std::collections::HashSet::<&u64>::from_iter(numbers).len() as u64
}

fn wild() -> Mixture {
    Mixture::new([5.0, 1.0, 0.2])
        .then(700, [0.0, 1.0, 1.0])
        .then(1001, [1.0, 0.0, 0.0])
        .then(2500, [1.0, 3.0, 0.5])
}
