//! Rewriting a JPEG with restart markers, so that a crop's decoder can jump to its blocks.

use libjpeg_turbo_rs::{TransformOptions, transform_jpeg_with_options};

use super::{Header, Scan, damaged, decode_whole, is_jpeg};
use crate::Result;
use crate::image::geometry::Rect;
use crate::image::packed::guarded;
use crate::image::picture::DEFAULT_MAX_PIXELS;

/// Each marker costs some bytes, and each pixel of a piece that lies outside a crop some time.
const PIECE_PIXELS: usize = 48;

/// For a file that narrow pieces would make a hundredth larger.
const WIDE_PIECE_PIXELS: usize = 128;

/// The same image with a restart marker about every 48 pixels, or 128 where that would add 1% of
/// bytes, and Huffman codes made to fit it. It has the same pixels, and keeps its metadata.
///
/// `None` if `file` is no JPEG.
pub fn tile_jpeg(file: &[u8]) -> Result<Option<Vec<u8>>> {
    if !is_jpeg(file) {
        return Ok(None);
    }
    let header = Header::read(file, DEFAULT_MAX_PIXELS)?;
    let whole = Rect::whole(header.size);
    let pixels_of = |file| {
        let header = Header::read(file, DEFAULT_MAX_PIXELS)?;
        match Scan::new(file, &header)? {
            Some(scan) => scan.region(whole),
            None => Ok(decode_whole(file, &header)?.region(whole)),
        }
    };
    let pixels = pixels_of(file)?;

    let unit = header.unit().width;
    let cut_into = |piece_pixels| {
        let units = units_per_piece(header.size.width.div_ceil(unit), unit, piece_pixels);
        let options = TransformOptions {
            optimize: true,
            restart_interval: units as u16,
            ..Default::default()
        };
        guarded("JPEG", || transform_jpeg_with_options(file, &options).map_err(damaged))
    };
    let mut tiled = cut_into(PIECE_PIXELS)?;
    if tiled.len() >= file.len() + file.len() / 100 {
        tiled = cut_into(WIDE_PIECE_PIXELS)?;
    }
    // A progressive file that lacks its last scans is smoothed by decoders, and its copy wouldn't be.
    if pixels_of(&tiled)? != pixels {
        return Err(damaged("its pixels would change"));
    }
    Ok(Some(tiled))
}

/// Whether this is a JPEG whose crops would decode much faster after [`tile_jpeg`].
pub fn is_untiled_jpeg(file: &[u8]) -> bool {
    let Ok(header) = Header::read(file, DEFAULT_MAX_PIXELS) else { return false };
    let piece = usize::from(header.metadata.restart_interval) * header.unit().width;
    header.metadata.frame.is_progressive || !(1..=2 * WIDE_PIECE_PIXELS).contains(&piece)
}

/// A number that divides a row if one is near enough, so that the pieces of all rows line up.
fn units_per_piece(units_across: usize, unit_pixels: usize, piece_pixels: usize) -> usize {
    let ideal = piece_pixels.div_ceil(unit_pixels);
    let near_enough = (2 * ideal).div_ceil(3)..=2 * ideal;
    let dividing = near_enough.rev().filter(|&units| units_across.is_multiple_of(units));
    dividing.min_by_key(|units| units.abs_diff(ideal)).unwrap_or(ideal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_divide_the_row_unless_they_would_be_far_off_48_pixels() {
        let pieces = [(63, 8), (32, 16), (24, 16), (47, 8), (2, 8)]
            .map(|(across, unit)| units_per_piece(across, unit, PIECE_PIXELS));
        assert_eq!(pieces, [7, 4, 3, 6, 6]);
    }
}
