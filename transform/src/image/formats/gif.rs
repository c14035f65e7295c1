//! A GIF's first frame.

use gif::DecodeOptions;

use crate::image::geometry::{Rect, Size};
use crate::image::packed::Packed;
use crate::{Error, Result};

pub(super) fn decode(file: &[u8], max_pixels: u64) -> Result<Packed> {
    let damaged = |cause| Error::undecodable("GIF", cause);
    let mut options = DecodeOptions::new();
    options.allow_unknown_blocks(true);
    let mut decoder = options.read_info(file).map_err(damaged)?;
    let screen = Size { height: decoder.height().into(), width: decoder.width().into() };
    let frame = decoder.next_frame_info().map_err(damaged)?;
    let frame = frame.ok_or_else(|| Error::undecodable("GIF", "it has no frame"))?;
    let size = Size { height: frame.height.into(), width: frame.width.into() };
    let rect = Rect { top: frame.top.into(), left: frame.left.into(), size };
    // As in Pillow, the screen grows to hold the frame, and the background colour isn't used.
    let margin = frame.transparent.unwrap_or(0);
    let height = screen.height.max(rect.rows().end);
    let screen = Size { height, width: screen.width.max(rect.columns().end) }.check(max_pixels)?;
    size.check(max_pixels)?;
    let palette = decoder.palette().map_err(damaged)?.to_vec();

    let mut shown = vec![0; size.height * size.width];
    decoder.read_into_buffer(&mut shown).map_err(damaged)?;
    let mut indexes = vec![margin; screen.height * screen.width];
    for (y, row) in rect.rows().zip(shown.chunks_exact(size.width)) {
        indexes[y * screen.width..][rect.columns()].copy_from_slice(row);
    }
    Packed::indexed(screen, 8, &indexes, palette.as_chunks().0)
}
