//! Memory for the samples that wait for their shard to be stored.
//!
//! It comes in slabs of huge pages, and a slab is used again once all its pieces are dropped. Small
//! allocations that live so long would cost a page fault for each 4 KiB.

use bytes::{Bytes, BytesMut};

const MIN_SLAB_BYTES: u64 = 64 << 10;
const MAX_SLAB_BYTES: u64 = 16 << 20;

pub struct Slabs {
    slab_bytes: usize,
    /// What is left of each earlier slab.
    used: Vec<BytesMut>,
    /// The unused end of the latest one.
    rest: BytesMut,
}

impl Slabs {
    /// For shards with this size limit.
    pub fn new(size_limit: Option<u64>) -> Self {
        let slab_bytes = size_limit.unwrap_or(u64::MAX).clamp(MIN_SLAB_BYTES, MAX_SLAB_BYTES);
        Self { slab_bytes: slab_bytes as usize, used: Vec::new(), rest: BytesMut::new() }
    }

    /// An empty buffer with room for `len` bytes, unless that is too much for a slab.
    pub fn room_for(&mut self, len: usize) -> Option<BytesMut> {
        if len > self.slab_bytes / 4 {
            return None;
        }
        if len > self.rest.capacity() {
            let next = self.whole_slab();
            let rest = std::mem::replace(&mut self.rest, next);
            self.used.push(rest);
        }
        let rest = self.rest.split_off(len);
        Some(std::mem::replace(&mut self.rest, rest))
    }

    fn whole_slab(&mut self) -> BytesMut {
        match self.used.iter_mut().position(|slab| slab.try_reclaim(self.slab_bytes)) {
            Some(free) => self.used.swap_remove(free),
            None => {
                let mut slab = BytesMut::with_capacity(self.slab_bytes);
                mds_store::advise_huge_pages(slab.spare_capacity_mut());
                slab
            }
        }
    }
}

/// One shard's samples, in pieces. Some are copies, and others are shared with whoever made them.
pub struct Body {
    slabs: Slabs,
    pieces: Vec<Bytes>,
    /// The last piece, which copies are added to.
    open: BytesMut,
}

impl Body {
    pub fn new(size_limit: Option<u64>) -> Self {
        Self { slabs: Slabs::new(size_limit), pieces: Vec::new(), open: BytesMut::new() }
    }

    #[inline]
    pub fn add_copy(&mut self, mut bytes: &[u8]) {
        loop {
            let (now, later) =
                bytes.split_at(bytes.len().min(self.open.capacity() - self.open.len()));
            self.open.extend_from_slice(now);
            if later.is_empty() {
                return;
            }
            bytes = later;
            self.end_piece();
            self.open = self.slabs.room_for(self.slabs.slab_bytes / 4).unwrap_or_default();
        }
    }

    #[cfg(any(test, feature = "convert"))]
    pub fn add_shared(&mut self, bytes: Bytes) {
        self.end_piece();
        self.pieces.push(bytes);
    }

    /// Hands over the pieces so far, and starts the next shard.
    pub fn take(&mut self) -> Vec<Bytes> {
        self.end_piece();
        std::mem::take(&mut self.pieces)
    }

    fn end_piece(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push(self.open.split().freeze());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_and_shared_pieces_keep_their_order() {
        let mut body = Body::new(Some(0));
        for shard in 0..3 {
            let mut expected = Vec::<u8>::new();
            for (number, len) in [5, 0, 200_000, 16_384, 1, 70_000, 3].into_iter().enumerate() {
                let bytes = Vec::from_iter((0..len).map(|at| (at % 251 + number) as u8));
                expected.extend(&bytes);
                if (number + shard) % 3 == 0 {
                    body.add_shared(bytes.into())
                } else {
                    body.add_copy(&bytes)
                }
            }
            assert!(body.take().concat() == expected);
        }
    }

    #[test]
    fn a_slab_is_used_again_only_once_its_pieces_are_dropped() {
        let mut slabs = Slabs::new(Some(0));
        let mut piece = |byte: u8| {
            let mut room = slabs.room_for(10_000).unwrap();
            room.resize(10_000, byte);
            room.freeze()
        };
        let kept = piece(0);
        (1..200).for_each(|byte| drop(piece(byte)));
        assert!(kept == [0; 10_000][..]);
        assert!(slabs.used.len() <= 3);
    }
}
