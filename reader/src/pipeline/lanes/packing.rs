//! Feeding a packer with samples, some of which may be bad or empty.

use mds_transform::{Document, Pack, PackedRow, Packer};

use crate::Result;
use crate::error::invalid;
use crate::pipeline::fetch::Seeded;
use crate::pipeline::transformer::{MOST_SKIPPED_IN_A_ROW, Transformer};

/// A packer's next row. `read` gives the sample with a number, of which an epoch has `per_epoch`.
pub(super) fn pack_row(
    packer: &mut Packer,
    pack: &Pack,
    transformer: &Transformer,
    per_epoch: u64,
    read: impl Fn(u64) -> Result<Option<Seeded>>,
) -> Result<Option<PackedRow>> {
    let mut skipped_in_a_row = 0;
    let mut empty_in_a_row = 0;
    packer.next_row(&mut |number| {
        let Some(seeded) = read(number)? else { return Ok(None) };
        let document = match transformer.document(&seeded, pack)? {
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
        if empty_in_a_row > 2 * per_epoch.max(MOST_SKIPPED_IN_A_ROW as u64) {
            return Err(invalid!(
                "a lane's documents have had no token for two epochs, so no row can be filled"
            ));
        }
        Ok(Some(document))
    })
}
