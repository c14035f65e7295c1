//! An inventory, weighted: what each stream gives to an epoch.

use std::ops::Range;
use std::sync::Arc;

use mds_format::ShardIdentity;

use super::footprint::Footprint;
use super::inventory::Inventory;
use super::listed::Listed;
use super::mixture::{MixedPass, Mixture, Schedule, StreamLabel};
use super::subset::Subset;
use super::weights::{Weight, Weighting, weigh};
use crate::Result;
use crate::error::invalid;

/// A stream's part in each epoch.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// The stream's shards, among all.
    pub shards: Range<usize>,
    /// The samples that it has.
    pub samples: u64,
    /// The samples that it gives to an epoch.
    pub choose: u64,
    /// Its share of an epoch.
    pub proportion: f64,
}

/// All that an order needs to know of the data: shard sizes, and streams' shares.
#[derive(Debug, Clone, PartialEq)]
pub struct Mix {
    pub(super) inventory: Arc<Inventory>,
    pub(crate) weighting: Weighting,
    pub(crate) shares: Vec<Share>,
    /// Shards that were added after the epoch began, and take no part in it. Each run of them lies
    /// within one stream.
    added: Vec<Range<usize>>,
    seed: u64,
    /// A program's own order, in place of any shuffle.
    pub(crate) listed: Option<Arc<Listed>>,
    /// A mixture, in place of the streams' weights.
    pub(super) schedule: Option<Arc<Schedule>>,
    /// Where this is the mix of one pass through that mixture.
    pub(super) pass: Option<Arc<MixedPass>>,
    /// The shards' bytes, if the cache has a limit.
    pub(crate) footprint: Option<Arc<Footprint>>,
}

impl Mix {
    /// Weighs `streams`, each given as the sizes of its shards. `seed` decides which streams get
    /// the samples that rounding leaves over.
    pub fn new(streams: &[(Vec<u32>, Weight)], epoch_size: Option<u64>, seed: u64) -> Result<Self> {
        Self::of_subsets(streams, (Vec::new(), None), epoch_size, seed)
    }

    /// Like [`Self::new`], for the samples that each stream's subset and then the data set's choose.
    /// The weights apply to those.
    pub fn of_subsets(
        streams: &[(Vec<u32>, Weight)],
        (of_streams, overall): (Vec<Option<Subset>>, Option<Subset>),
        epoch_size: Option<u64>,
        seed: u64,
    ) -> Result<Self> {
        let is_empty = |sizes: &[u32]| sizes.iter().all(|&size| size == 0);
        if streams.is_empty() || streams.iter().any(|(sizes, _)| is_empty(sizes)) {
            return Err(invalid!(
                "a data set needs at least one stream, and each stream at least one sample"
            ));
        }
        let inventory = inventory_of(streams).narrowed_to(of_streams, overall)?;
        Self::weighed(inventory.into(), weighting_of(streams, epoch_size), Vec::new(), seed)
    }

    fn weighed(
        inventory: Arc<Inventory>,
        weighting: Weighting,
        added: Vec<Range<usize>>,
        seed: u64,
    ) -> Result<Self> {
        let mut shares = Vec::from_iter(inventory.streams.iter().map(|shards| {
            let own_added = added.iter().filter(|run| shards.contains(&run.start));
            let added_samples: u64 = own_added.map(|run| inventory.samples_in(run)).sum();
            let samples = inventory.samples_in(shards) - added_samples;
            Share { shards: shards.clone(), samples, choose: 0, proportion: 0.0 }
        }));
        let mut weights = Vec::new();
        let mut samples = Vec::new();
        for (stream, (share, &weight)) in shares.iter().zip(&weighting.weights).enumerate() {
            if share.samples > 0 {
                weights.push(weight);
                samples.push(share.samples);
            } else if weight.asks_for_samples() {
                return Err(invalid!(
                    "the subset has no sample of stream {stream}, whose weight asks for some"
                ));
            }
        }
        if samples.is_empty() {
            return Err(invalid!("the subset has no samples"));
        }
        let epoch_size = weighting.epoch_size.filter(|&size| size > 0);
        let (counts, proportions) = weigh(&weights, &samples, epoch_size, seed)?;
        let filled = shares.iter_mut().filter(|share| share.samples > 0);
        for ((share, choose), proportion) in filled.zip(counts).zip(proportions) {
            share.choose = choose;
            share.proportion = proportion;
        }
        Ok(Self {
            inventory,
            weighting,
            shares,
            added,
            seed,
            listed: None,
            schedule: None,
            pass: None,
            footprint: None,
        })
    }

    /// The same data, of which each epoch is these ids in this order.
    pub fn in_order(&self, ids: &[u64]) -> Result<Self> {
        Ok(Self { listed: Some(Listed::new(&self.inventory, ids)?.into()), ..self.clone() })
    }

    /// The same data, in the order of a mixture, whose streams go by their numbers.
    pub fn with_mixture(&self, mixture: &Mixture) -> Result<Self> {
        let numbers = 0..self.shares.len() as u64;
        self.with_mixture_of(
            mixture,
            numbers.map(|source| StreamLabel { name: None, source }).collect(),
        )
    }

    pub(crate) fn with_mixture_of(
        &self,
        mixture: &Mixture,
        labels: Vec<StreamLabel>,
    ) -> Result<Self> {
        if self.has_weights() || self.listed.is_some() {
            return Err(invalid!(
                "a `mixture` has the weights, so it can't be combined with `order`, or with a stream's `proportion`, `repeat` or `choose`"
            ));
        }
        let schedule = Schedule::new(mixture, labels, &self.inventory)?;
        Ok(Self { schedule: Some(schedule.into()), ..self.clone() })
    }

    /// Whether any stream has a weight of its own.
    pub(crate) fn has_weights(&self) -> bool {
        self.weighting.weights.iter().any(|&weight| weight != Weight::Natural)
    }

    /// The argument that gives the order, where that isn't upstream's.
    pub(super) fn own_order(&self) -> Option<&'static str> {
        self.listed.as_ref().map(|_| "order").or(self.schedule.as_ref().map(|_| "mixture"))
    }

    /// A mix with these shares of an epoch, whose streams have shards of other sizes.
    pub(super) fn with_shards(&self, sizes_by_stream: Vec<Vec<u32>>) -> Result<Self> {
        let streams =
            Vec::from_iter(sizes_by_stream.into_iter().map(|sizes| (sizes, Weight::Natural)));
        let mut mix = Self::new(&streams, None, self.seed)?;
        for (share, own) in mix.shares.iter_mut().zip(&self.shares) {
            share.proportion = own.proportion;
        }
        Ok(mix)
    }

    /// The same shards, under other weights.
    pub(super) fn reweighed(&self, weighting: Weighting) -> Result<Self> {
        Self::weighed(self.inventory.clone(), weighting, self.added.clone(), self.seed)
    }

    /// The mix as it was before some shards were added. Samples keep the ids that they have now.
    pub(super) fn before_adding(&self, added: Vec<Range<usize>>) -> Result<Self> {
        let is_in_a_stream = |run: &Range<usize>| {
            let mut streams = self.inventory.streams.iter();
            streams.any(|shards| shards.start <= run.start && run.end <= shards.end)
        };
        if !added.iter().all(is_in_a_stream) {
            return Err(invalid!("the position was found for another data set"));
        }
        Self::weighed(self.inventory.clone(), self.weighting.clone(), added, self.seed)
    }

    /// Tells what each shard holds.
    pub(crate) fn set_identities(&mut self, identities: Vec<ShardIdentity>) {
        Arc::make_mut(&mut self.inventory).identities = identities;
    }

    /// Tells the cache's limit, and the bytes of each stream's decompressed shards.
    pub(crate) fn set_cache_limit(&mut self, limit: u64, bytes: impl Iterator<Item = u64>) {
        self.footprint = Some(Footprint::new(limit, &self.inventory, bytes).into());
    }

    /// Tells which subfolder each shard is in, by a hash.
    pub(crate) fn set_folders(&mut self, folders: Vec<u64>) {
        Arc::make_mut(&mut self.inventory).folders = folders;
    }

    #[inline]
    pub(crate) fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Each stream's part.
    pub fn shares(&self) -> &[Share] {
        &self.shares
    }

    /// The samples in each shard.
    pub fn shard_sizes(&self) -> &[u32] {
        &self.inventory.shard_sizes
    }

    /// The shards of a stream that take part in the epoch.
    pub(super) fn shards_of(&self, share: &Share) -> impl Iterator<Item = usize> {
        let own_added = self.added.iter().filter(|run| share.shards.contains(&run.start));
        let own_added = Vec::from_iter(own_added);
        share.shards.clone().filter(move |shard| !own_added.iter().any(|run| run.contains(shard)))
    }

    /// The samples in an epoch, over all ranks and before padding.
    pub fn epoch_size(&self) -> u64 {
        match (&self.listed, &self.pass) {
            (Some(listed), _) => listed.samples.len() as u64,
            (_, Some(pass)) => pass.positions.end - pass.positions.start,
            _ => self.weighed_size(),
        }
    }

    /// What the streams' weights, or a given epoch size, come to.
    pub(super) fn weighed_size(&self) -> u64 {
        self.shares.iter().map(|share| share.choose).sum()
    }

    /// The samples that the streams have.
    pub fn samples(&self) -> u64 {
        self.inventory.samples()
    }

    /// The id that a sample would have without any subset.
    pub fn original_id(&self, id: u64) -> Option<u64> {
        self.inventory.original_id(id)
    }
}

fn inventory_of(streams: &[(Vec<u32>, Weight)]) -> Inventory {
    Inventory::new(streams.iter().map(|(sizes, _)| sizes.as_slice()))
}

fn weighting_of(streams: &[(Vec<u32>, Weight)], epoch_size: Option<u64>) -> Weighting {
    Weighting { weights: streams.iter().map(|(_, weight)| *weight).collect(), epoch_size }
}
