//! JPEGs, as they are decoded in regions and cut into tiles.

use std::sync::Arc;

use libjpeg_turbo_rs::{Encoder, PixelFormat, Subsampling};
use mds_reader::transform::image::{CenterCrop, Decode, Size, is_untiled_jpeg, tile_jpeg};
use mds_reader::transform::{Cell, Origin, Row, Transform, Transforms};

/// The side of the crop.
const SIDE: usize = 4;

/// An image's height and width, and its pixels row by row. `None` if it is refused.
fn decode(file: &[u8], crop: Option<Size>) -> Option<(usize, usize, Vec<u8>)> {
    let mut decode = Decode::default();
    decode.channels_last = true;
    // Larger ones would only slow the search down.
    decode.max_pixels = 20_000;
    let mut chain: Vec<Arc<dyn Transform>> = vec![Arc::new(decode)];
    if let Some(size) = crop {
        chain.push(Arc::new(CenterCrop::new(size).unwrap()));
    }
    let mut transforms = Transforms::default();
    transforms.add(["image"], chain);
    let mut row = Row::default();
    row.set("image", Cell::Bytes(file.into()));
    let row = transforms.apply(row, Origin::default()).ok()?.rows.pop()?;
    let pixels = row.get("image")?.numbers().ok()??;
    Some((pixels.shape[0], pixels.shape[1], pixels.bytes.into()))
}

/// A tiled file has the pixels of the original, both whole and where only a crop is decoded.
pub fn tile(data: &[u8]) {
    let _ = is_untiled_jpeg(data);
    let _ = decode(data, Some(Size::square(SIDE)));
    let Some(whole) = decode(data, None) else { return };
    let Ok(Some(tiled)) = tile_jpeg(data) else { return };
    assert!(decode(&tiled, None).as_ref() == Some(&whole));

    let (height, width, pixels) = whole;
    // With even margins, there is nothing to round.
    let crop = Size { height: SIDE + height % 2, width: SIDE + width % 2 };
    if height < crop.height || width < crop.width {
        return;
    }
    let top = (height - crop.height) / 2;
    let left = (width - crop.width) / 2;
    let rows = pixels.chunks(3 * width).skip(top).take(crop.height);
    let middle = Vec::from_iter(rows.flat_map(|row| &row[3 * left..][..3 * crop.width]).copied());
    assert_eq!(decode(&tiled, Some(crop)), Some((crop.height, crop.width, middle)));
}

pub fn jpegs() -> Vec<Vec<u8>> {
    const WIDTH: usize = 111;
    const HEIGHT: usize = 20;
    let pixels = Vec::from_iter((0..3 * WIDTH * HEIGHT).map(|at| (at * at / 700) as u8));
    let colour = || Encoder::new(&pixels, WIDTH, HEIGHT, PixelFormat::Rgb).quality(30);
    let encoders = [
        colour().subsampling(Subsampling::S420),
        colour().subsampling(Subsampling::S422).restart_blocks(2),
        colour().subsampling(Subsampling::S444).optimize_huffman(true),
        colour().progressive(true),
        Encoder::new(&pixels[..WIDTH * HEIGHT], WIDTH, HEIGHT, PixelFormat::Grayscale).quality(30),
    ];
    encoders.map(|encoder| encoder.encode().unwrap()).into()
}
