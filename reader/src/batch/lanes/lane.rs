//! One lane, which makes a row at a time.

use mds_transform::{Document, Pack, PackedRow, Packer, PackerState};

use super::bucket::Bucket;
use super::documents::Documents;
use crate::Result;
use crate::batch::group::BucketedRow;
use crate::batch::options::BatchOptions;
use crate::batch::transformer::MOST_SKIPPED_IN_A_ROW;
use crate::error::invalid;
use crate::order::LanePlace;

pub(super) struct Lane {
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

impl Lane {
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

    /// The global row with this number, unless the lane has ended.
    pub fn make(&mut self, number: u64) -> Result<Option<LaneRow>> {
        Ok(match &mut self.maker {
            Maker::Packer(packer, pack) => {
                pack_row(packer, pack, &self.documents)?.map(LaneRow::Packed)
            }
            Maker::Bucket(bucket) => Some(LaneRow::Bucketed(bucket.take(number, &self.documents)?)),
        })
    }
}

fn pack_row(packer: &mut Packer, pack: &Pack, documents: &Documents) -> Result<Option<PackedRow>> {
    let mut skipped_in_a_row = 0;
    let mut empty_in_a_row = 0;
    packer.next_row(&mut |number| {
        let Some(seeded) = documents.read(number)? else { return Ok(None) };
        let document = match documents.transformer().document(&seeded, pack)? {
            Ok(document) => {
                skipped_in_a_row = 0;
                document
            }
            Err(fault) if skipped_in_a_row == MOST_SKIPPED_IN_A_ROW => {
                return Err(invalid!(
                    "{fault}. The {skipped_in_a_row} samples before it in its lane were bad too"
                ));
            }
            Err(_) => {
                skipped_in_a_row += 1;
                Document::empty(seeded.sample.id())
            }
        };
        empty_in_a_row = if document.is_empty() { empty_in_a_row + 1 } else { 0 };
        // With `steps`, such a lane would read on for ever.
        if empty_in_a_row > 2 * documents.per_epoch.max(MOST_SKIPPED_IN_A_ROW as u64) {
            return Err(invalid!(
                "a lane's documents have had no token for two epochs, so no row can be filled"
            ));
        }
        Ok(Some(document))
    })
}
