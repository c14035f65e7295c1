//! The cache among its peers: what it keeps for them, and reading single samples from them.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use mds_sources::stored::{NoRanges, RangeContext, RangedShard};
use mds_store::{Cancel, ErrorKind, Revision};

use super::cached_shard::{CachedShard, Shards};
use super::evict::{Budget, Timetable};
use super::peers::{Division, Fault, Keeping, Peers, SHORTEST_SILENCE, Source, until};
use crate::Result;
use crate::error::invalid;
use crate::node::Heartbeat;
use crate::order::{Plan, Use};
use crate::shard::OpenShard;
use crate::stats::{Counter, Meter};

/// Has the peers go by an epoch's plan. Gives a timetable of the shards that this node keeps, if any.
pub(super) fn follow(
    peers: &Peers,
    shards: &Shards,
    budget: Option<&Budget>,
    plan: &Plan,
    has_ranges: bool,
) -> Option<Timetable> {
    let owners = plan.owners(peers.node, peers.nodes, shards.len());
    let mut keeping = Keeping::Nothing;
    let mut kept = Vec::new();
    // A mixture's uses go on beyond any epoch.
    if let Some(budget) = budget.filter(|_| plan.origin().is_none()) {
        let mut uses = plan.uses_of(plan.ranks_on(peers.node, peers.nodes));
        uses.retain(|span| Peers::may_give(shards.get(span.shard as usize)));
        let division = Division::of(uses, &owners, peers.node);
        let room = budget.limit().saturating_sub(shards.index_bytes());
        let allows_samples = |span: &Use| shards.get(span.shard as usize).stream.may_use_ranges;
        keeping = match division
            .keeping(room, shards.len(), |shard| shards.get(shard).footprint().total())
        {
            Keeping::OnlyOwn if !(has_ranges && division.of_others.iter().all(allows_samples)) => {
                Keeping::Nothing
            }
            keeping => keeping,
        };
        kept = division.own;
    }
    peers.follow(owners, keeping == Keeping::OnlyOwn);
    let uses = kept.into_iter().map(|shard| Use {
        shard: shard as u64,
        first: 0,
        last: u64::from(u32::MAX),
    });
    (keeping != Keeping::Nothing).then(|| Timetable { uses: uses.collect(), samples_per_step: 1 })
}

/// A shard's raw file at its owner, for reading by range.
pub(super) fn ranged_at(source: &Source, shard: CachedShard<'_>) -> RangedShard {
    let mut entry = shard.entry().clone();
    entry.zip_data = None;
    entry.raw_data.basename = source.name.as_str().into();
    RangedShard::new(source.store.clone(), entry, true)
}

/// Some consecutive samples from a shard's owner. After `None`, the shard is for fetching whole.
pub(super) fn read_samples(
    peers: &Peers,
    (source, ranged): (&Source, &RangedShard),
    shard: CachedShard<'_>,
    run: Range<u32>,
    meter: &Meter,
    cancel: &Cancel,
) -> Result<Option<OpenShard>> {
    let refusal = Mutex::new(None);
    let refusal = || refusal.lock().unwrap_or_else(PoisonError::into_inner);
    let check = |revision: &Revision| {
        let checked = source.check(shard, revision.version.as_deref(), cancel);
        checked.map(drop).map_err(|fault| {
            *refusal() = Some(fault);
            NoRanges::Unsupported
        })
    };
    let count = |bytes| meter.add(Counter::PeerBytes, bytes);
    let read = |deadline| {
        let cancel = &until(deadline, cancel);
        let context =
            RangeContext { observer: &(Arc::new(()) as _), check: &check, count: &count, cancel };
        let began = Instant::now();
        match ranged.read(run.clone(), context) {
            Ok(bytes) => OpenShard::excerpt(bytes, run.clone(), &ranged.place(), shard.entry())
                .map_err(Fault::Unfit),
            Err(NoRanges::Cancelled(error)) => Err(Fault::Unreachable(error.into())),
            Err(NoRanges::Failed(cause)) => {
                let kind = if began.elapsed() < SHORTEST_SILENCE {
                    ErrorKind::Other
                } else {
                    ErrorKind::TimedOut
                };
                Err(Fault::of(mds_store::Error::new(kind, cause), deadline))
            }
            Err(NoRanges::Unsupported) => {
                Err(refusal().take().unwrap_or_else(|| Fault::Unfit(invalid!("it has no ranges"))))
            }
        }
    };
    peers.ask(source, cancel, |deadline| {
        // Only before the first range is the shard likely to be missing.
        match ranged.version().map(|_| read(deadline)) {
            Some(Err(Fault::Unreachable(error))) if error.is_store(ErrorKind::Other) => {}
            Some(outcome) => return outcome,
            None => {}
        }
        source.await_shard(deadline, &Heartbeat::default(), cancel)?;
        read(deadline.max(Instant::now() + shard.patience()))
    })
}
