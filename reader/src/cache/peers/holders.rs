//! Asking each peer once, for the whole node, what it already holds.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use mds_store::{Cancel, ErrorKind};
use mds_transform::side_by_side;

use super::protocol::{Holdings, key_of};
use super::roster::{BRIEFLY, Roster, until};
use crate::Result;
use crate::cache::cached_shard::Shards;
use crate::key::Key;
use crate::node::Lock;

/// How long the nodes of a job may take to open a data set, after one has begun to read.
const LONGEST_START: Duration = Duration::from_secs(10);

const ASKED_AT_ONCE: usize = 64;

const FILE: &str = "holders";

/// For each shard that some peer held at the start, one such peer.
pub(super) type Holders = HashMap<usize, usize>;

pub(super) fn find(
    roster: &Roster,
    own_node: usize,
    shards: &Shards,
    patience: Duration,
    cancel: &Cancel,
) -> Result<Holders> {
    let stored = || serde_json::from_slice(&roster.state.read(FILE)?).ok();
    let is_stored = || roster.state.path(FILE).is_some_and(|path| path.exists());
    let patience = patience.min(LONGEST_START);
    let _lock = Lock::wait_unless(roster.state.lock_key(FILE), 2 * patience, cancel, is_stored)?;
    if let Some(holders) = stored() {
        return Ok(holders);
    }
    let deadline = Instant::now() + patience;
    let others = Vec::from_iter((0..roster.len()).filter(|&peer| peer != own_node));
    let answers = side_by_side(others.clone(), ASKED_AT_ONCE, cancel, |peer, cancel| {
        ask(roster, peer, deadline, cancel)
    })?;
    let mut holders = Holders::new();
    for (peer, holdings) in others.into_iter().zip(answers) {
        for (stream, first) in shards.by_stream() {
            let held = key_of(stream).and_then(|key| holdings.get(&key)).into_iter().flatten();
            for shard in held.filter(|&&own| own < stream.index.len()).map(|own| first + own) {
                // Each node prefers another of a shard's holders, which spreads the load.
                let rank_of = |holder: &usize| Key::of((shard, holder, own_node)).short();
                let holder = holders.entry(shard).or_insert(peer);
                *holder = std::cmp::min_by_key(*holder, peer, rank_of);
            }
        }
    }
    roster.state.write(FILE, &serde_json::to_vec(&holders).unwrap_or_default());
    Ok(holders)
}

/// Until the deadline, a peer that doesn't answer may still be starting.
fn ask(roster: &Roster, peer: usize, deadline: Instant, cancel: &Cancel) -> Result<Holdings> {
    loop {
        match roster.holdings(peer, &until(deadline + Duration::from_secs(1), cancel)) {
            Ok(holdings) => return Ok(holdings),
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error.into()),
            Err(error) if error.kind() == ErrorKind::Denied || Instant::now() > deadline => {
                roster.pass_by(peer, BRIEFLY, error);
                return Ok(Holdings::new());
            }
            Err(_) => cancel.sleep(Cancel::PATIENCE)?,
        }
    }
}
