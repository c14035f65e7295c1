//! Each fast path against a plain one. The Python tests hold the whole against torchvision.

use std::sync::Arc;

use fastrand::Rng;
use libjpeg_turbo_rs::{Encoder, PixelFormat, Subsampling, decompress_to};

use super::editable::Editable;
use super::formats::Source;
use super::geometry::Rect;
use super::packed::{Layout, Packed};
use super::picture::{DEFAULT_MAX_PIXELS, Picture};
use super::*;
use crate::{Cell, Deferred, Origin, Row, Transform, Transforms};

fn any_size(rng: &mut Rng) -> Size {
    Size { height: rng.usize(1..70), width: rng.usize(5..150) }
}

fn any_rect(rng: &mut Rng, within: Size) -> Rect {
    let top = rng.usize(..within.height);
    let left = rng.usize(..within.width);
    Rect::spanning(
        top..rng.usize(top + 1..=within.height),
        left..rng.usize(left + 1..=within.width),
    )
}

/// Noise of any strength, so that blocks have few coefficients or all.
fn any_pixels(rng: &mut Rng, size: Size) -> Vec<u8> {
    let noise = rng.u8(..);
    Vec::from_iter(
        (0..size.height * size.width * 3).map(|at| ((at / 7) as u8).wrapping_add(rng.u8(..=noise))),
    )
}

fn any_jpeg(rng: &mut Rng) -> Vec<u8> {
    let size = any_size(rng);
    let pixels = any_pixels(rng, size);
    let (format, pixels) = match rng.u8(..5) {
        0 => (PixelFormat::Grayscale, &pixels[..pixels.len() / 3]),
        _ => (PixelFormat::Rgb, &pixels[..]),
    };
    Encoder::new(pixels, size.width, size.height, format)
        .quality(rng.u8(20..=100))
        .subsampling(rng.choice([Subsampling::S444, Subsampling::S422, Subsampling::S420]).unwrap())
        .optimize_huffman(rng.bool())
        .restart_blocks(if rng.bool() { rng.u16(1..9) } else { 0 })
        .encode()
        .unwrap()
}

fn source_of(file: &[u8]) -> crate::Result<Source> {
    Source::open(file, DEFAULT_MAX_PIXELS)
}

fn bytes_of(picture: Picture) -> Vec<u8> {
    Cell::Deferred(Arc::new(picture)).numbers().unwrap().unwrap().bytes.into()
}

#[test]
fn any_region_of_a_jpeg_is_that_of_the_whole_image_tiled_or_not() {
    let mut rng = Rng::with_seed(0);
    for round in 0..300 {
        let file = any_jpeg(&mut rng);
        let image = decompress_to(&file, PixelFormat::Rgb).unwrap();
        let size = Size { height: image.height, width: image.width };
        let whole = Packed::new(size, Layout::Rgb, image.into_vec()).unwrap();
        let tiled = tile_jpeg(&file).unwrap().unwrap();
        assert!(!is_untiled_jpeg(&tiled));
        for file in [file, tiled] {
            let source = source_of(&file).unwrap();
            assert!(matches!(source, Source::Scan(_)));
            for rect in [Rect::whole(size), any_rect(&mut rng, size), any_rect(&mut rng, size)] {
                assert!(source.region(rect).unwrap() == whole.region(rect), "{round}: {rect:?}");
            }
        }
    }
}

#[test]
fn a_jpeg_that_is_cut_short_is_refused_before_any_region_is_asked_for() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let file = any_jpeg(&mut rng);
        let refusal = source_of(&file[..rng.usize(..file.len())]).err().unwrap();
        assert!(refusal.is_of_one_row());
    }
}

#[test]
fn a_garbled_jpeg_gives_pixels_or_is_a_bad_row() {
    let mut rng = Rng::with_seed(2);
    let mut refused = 0;
    for _ in 0..200 {
        let clean = any_jpeg(&mut rng);
        for _ in 0..10 {
            let mut file = clean.clone();
            let within = if rng.bool() { file.len().min(400) } else { file.len() };
            file[rng.usize(..within)] = rng.u8(..);
            let opened = Source::open(&file, 100_000);
            let pixels = opened.and_then(|source| source.region(Rect::whole(source.size())));
            if let Err(refusal) = pixels {
                assert!(refusal.is_of_one_row(), "{refusal}");
                refused += 1;
            }
        }
    }
    assert!(refused > 200, "{refused}");
}

#[test]
fn transforms_that_are_put_off_give_what_they_would_one_by_one() {
    let mut rng = Rng::with_seed(3);
    for round in 0..300 {
        let size = any_size(&mut rng);
        let source =
            Source::Packed(Packed::new(size, Layout::Rgb, any_pixels(&mut rng, size)).unwrap());
        let mut put_off = Picture::new(source, rng.bool(), DEFAULT_MAX_PIXELS);
        let mut one_by_one = put_off.clone();
        for _ in 0..5 {
            let kind = rng.u8(..3);
            let rect = any_rect(&mut rng, put_off.size());
            let size = any_size(&mut rng);
            let filter = rng
                .choice([Filter::Nearest, Filter::Bilinear, Filter::Bicubic, Filter::Lanczos])
                .unwrap();
            let transform = |picture: Picture| match kind {
                0 => picture.cropped(rect),
                1 => picture.resized(size, filter).unwrap(),
                _ => picture.flipped(),
            };
            put_off = transform(put_off);
            let done = Cell::Deferred(transform(one_by_one).prepared().unwrap());
            one_by_one = Picture::of_cell(&done, false).unwrap().unwrap();
        }
        assert!(bytes_of(put_off) == bytes_of(one_by_one), "{round}");
    }
}

/// A resumed run must draw the boxes that an earlier release drew.
#[test]
fn draws_never_change() {
    let mut crop = RandomResizedCrop::new(Size::square(8)).unwrap();
    crop.report = true;
    let chain: [Arc<dyn Transform>; 2] = [Arc::new(Decode::default()), Arc::new(crop)];
    let mut transforms = Transforms::default();
    transforms.add(["image"], chain);
    let file = Encoder::new(&[0; 500 * 375], 500, 375, PixelFormat::Grayscale).encode().unwrap();
    let boxes = [0, 1].map(|seed| {
        let mut row = Row::default();
        row.set("image", Cell::Bytes(file.clone()));
        let row =
            transforms.apply(row, Origin { seed, ..Origin::default() }).unwrap().rows.remove(0);
        let numbers = row.get("image_box").unwrap().numbers().unwrap().unwrap();
        bytemuck::pod_read_unaligned::<[i64; 4]>(&numbers.bytes)
    });
    assert_eq!(boxes, [[9, 38, 342, 419], [120, 56, 247, 202]]);
}

/// Saved states have a hash of it.
#[test]
fn the_identity_of_decode_without_masks_never_changes() {
    let released =
        "Decode { channels_last: false, apply_exif_orientation: false, max_pixels: 178956970 }";
    assert_eq!(Decode::default().identity(), released);
    assert_ne!(Decode { masks: vec!["classes".into()], ..Decode::default() }.identity(), released);
}
