//! The first tier: a shard's compressed form, on this node.

use mds_format::ShardPart;

use super::request::{Incoming, Open, Request, Tier};
use crate::Result;
use crate::stats::Counter;

pub(super) struct CompressedTier<Below> {
    /// Missing for a stream without a remote.
    pub below: Option<Below>,
}

impl<Below: Tier> Tier for CompressedTier<Below> {
    fn fetch<T>(&self, request: Request<'_>, open: Open<'_, T>) -> Result<T> {
        let Some(below) = &self.below else { return decompress(request, open) };
        if request.part.zip.is_none() {
            return below.fetch(request, open);
        }
        match decompress(request, open) {
            Err(error) if error.is_curable() => below.fetch(request, open),
            opened => opened,
        }
    }
}

fn decompress<T>(request: Request<'_>, open: Open<'_, T>) -> Result<T> {
    let shard = request.shard;
    let zip = shard.open_verified(request.part, request.stored(), request.cancel)?;
    let unpacked =
        match shard.settings().decompressor.as_ref().filter(|_| request.part.zip.is_some()) {
            Some(store) => {
                let raw = request.part.raw;
                let get = || store.get(&raw.basename, None, request.cancel);
                let body = request.meter.time(Counter::Decompress, get)?.body;
                let mut incoming = Incoming::from_disk(body, &zip.path, Counter::Disk);
                incoming.hash = raw.fast_hash();
                Request { part: ShardPart { raw, zip: None }, ..request }.unpack(incoming, open)?
            }
            None => {
                let mut incoming = Incoming::from_disk(&*zip.file, &zip.path, Counter::Disk);
                incoming.hash = request.stored().fast_hash();
                request.unpack(incoming, open)?
            }
        };
    request.meter.add(Counter::CompressedHits, 1);
    let opened = request.publish(unpacked, zip.confirmation)?;
    // The raw form holds all that the compressed one did, so nothing is lost.
    if !shard.settings().keep_zip && shard.stream.is_remote_known() {
        shard.remove_file(request.stored()).unwrap_or_else(|error| log::debug!("{error}"));
    }
    Ok(opened)
}
