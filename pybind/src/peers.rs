use mds_reader::PeerCache;
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::error::Result;

/// Python keeps the object, and no dictionary, whose `repr` would show the token.
pub fn read(given: &Bound<'_, PyAny>) -> Result<PeerCache> {
    let fields = given.getattr("__dict__")?;
    let fields = Arguments(&fields);
    let mut peers =
        PeerCache::new(fields.get("hosts")?, fields.get("node")?, &fields.get::<String>("token")?);
    peers.servers = fields.get("servers")?;
    Ok(peers)
}

/// The hosts of a SLURM job, this node's number, and the token: the one given, or the environment's.
#[pyfunction]
pub fn slurm_peers(port: u16, token: Option<String>) -> Result<(Vec<String>, usize, String)> {
    let token = token.map_or_else(PeerCache::token_from_environment, Ok)?;
    let peers = PeerCache::from_slurm(port, &token)?;
    Ok((peers.hosts, peers.node, token))
}
