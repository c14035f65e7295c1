//! One lane, which makes a row at a time.

use mds_transform::{Pack, PackedRow, Packer, PackerState};

use super::bucket::Bucket;
use super::documents::Documents;
use super::mixed::MixedLane;
use super::packing::pack_row;
use crate::Result;
use crate::order::{LanePlace, StreamPlace};
use crate::pipeline::group::BucketedRow;
use crate::pipeline::options::BatchOptions;

pub(super) enum Lane {
    Strided(StridedLane),
    Mixed(MixedLane),
}

/// Where a lane is after a row.
pub(super) enum Reached {
    InOrder(LanePlace),
    InStreams(Vec<StreamPlace>),
}

impl Lane {
    /// The global row with this number, unless the lane has ended.
    pub fn make(&mut self, number: u64) -> (Result<Option<LaneRow>>, Reached) {
        match self {
            Self::Strided(lane) => {
                let row = lane.make(number);
                (row, Reached::InOrder(lane.place()))
            }
            Self::Mixed(lane) => {
                let mut moved = Vec::new();
                let row = lane.make(number, &mut moved);
                (row.map(|row| Some(LaneRow::Packed(row))), Reached::InStreams(moved))
            }
        }
    }
}

/// A lane that reads its stride of each epoch's order.
pub(super) struct StridedLane {
    documents: Documents,
    maker: Maker,
}

enum Maker {
    Packer(Packer, Pack),
    Bucket(Bucket),
}

pub(super) enum LaneRow {
    Packed(PackedRow),
    Bucketed(BucketedRow),
}

impl StridedLane {
    /// One of `lanes`, which goes on from `place`.
    pub fn new(
        documents: Documents,
        place: LanePlace,
        options: &BatchOptions,
        seed: u64,
        lanes: u64,
    ) -> Self {
        let LanePlace { document, offset, taken, .. } = place;
        let maker = match &options.pack {
            Some(pack) => Maker::Packer(
                Packer::new(pack, PackerState { document, offset, taken }),
                pack.clone(),
            ),
            None => Maker::Bucket(Bucket::new(options, document, offset, seed, lanes)),
        };
        Self { documents, maker }
    }

    /// Where its next row starts.
    pub fn place(&self) -> LanePlace {
        let PackerState { document, offset, taken } = match &self.maker {
            Maker::Packer(packer, _) => packer.state(),
            Maker::Bucket(bucket) => bucket.state(),
        };
        LanePlace { offset, taken, ..self.documents.place_at(document) }
    }

    fn make(&mut self, number: u64) -> Result<Option<LaneRow>> {
        let documents = &self.documents;
        Ok(match &mut self.maker {
            Maker::Packer(packer, pack) => {
                let read = |number| documents.read(number);
                pack_row(packer, pack, documents.transformer(), documents.per_epoch, read)?
                    .map(LaneRow::Packed)
            }
            Maker::Bucket(bucket) => Some(LaneRow::Bucketed(bucket.take(number, documents)?)),
        })
    }
}
