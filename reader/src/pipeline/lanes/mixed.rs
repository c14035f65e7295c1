//! One lane under a mixture. The schedule picks a stream for each row, and the lane has a packer for
//! each stream.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mds_transform::{Pack, PackedRow, Packer, PackerState};

use super::packing::pack_row;
use crate::Result;
use crate::order::{LaneShare, Lanes, StreamPlace};
use crate::pipeline::fetch::MixedSamples;
use crate::pipeline::transformer::Transformer;

/// What all of a rank's lanes share.
pub(super) struct MixedSource {
    pub samples: Mutex<MixedSamples>,
    pub transformer: Arc<Transformer>,
    pub pack: Pack,
    pub share: LaneShare,
}

impl MixedSource {
    fn samples(&self) -> MutexGuard<'_, MixedSamples> {
        self.samples.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct MixedLane {
    source: Arc<MixedSource>,
    number: u64,
    /// One for each member.
    packers: Vec<Packer>,
}

impl MixedLane {
    pub fn new(source: Arc<MixedSource>, number: u64, members: usize, lanes: &Lanes) -> Self {
        let packer_of = |member: u64| {
            let found = lanes
                .in_streams
                .binary_search_by_key(&(number, member), |place| (place.lane, place.member));
            let state = found.map_or(PackerState::default(), |at| {
                let StreamPlace { document, offset, taken, .. } = lanes.in_streams[at];
                PackerState { document, offset, taken }
            });
            Packer::new(&source.pack, state)
        };
        Self { packers: (0..members as u64).map(packer_of).collect(), source, number }
    }

    /// The global row with this number. `moved` gets where the lane now is in the streams it read.
    pub fn make(&mut self, row: u64, moved: &mut Vec<StreamPlace>) -> Result<PackedRow> {
        let source = &*self.source;
        let order = source.samples().begin_row(row)?;
        let quota_of = |member| {
            let quota = order.quota_at(member, row);
            quota.map_or(u64::MAX, |quota| source.share.documents_among(self.number, quota))
        };
        loop {
            let is_used_up =
                |member: usize| self.packers[member].state().document >= quota_of(member);
            let member = order.stream_of_row(row, source.share.count, is_used_up)?;
            let quota = quota_of(member);
            let read = |document: u64| {
                let lane = source.share.index_of(self.number);
                (document < quota)
                    .then(|| source.samples().read(lane, member, document))
                    .transpose()
            };
            let packer = &mut self.packers[member];
            let per_epoch = order.samples_of(member).div_ceil(source.share.count);
            let packed = pack_row(packer, &source.pack, &source.transformer, per_epoch, read)?;
            let PackerState { document, offset, taken } = packer.state();
            moved.push(StreamPlace {
                lane: self.number,
                member: member as u64,
                document,
                offset,
                taken,
            });
            // Without one, the stream's last documents were empty, and it is at its cap now.
            if let Some(packed) = packed {
                source.samples().count_row(member);
                return Ok(packed);
            }
        }
    }
}
