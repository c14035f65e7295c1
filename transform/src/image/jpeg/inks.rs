//! CMYK and YCCK files, from their components' samples. The library's own conversion takes black to be
//! at full size, which it isn't in Pillow's files, and interpolates from beyond an image's edge.

use libjpeg_turbo_rs::RawImage;

use super::color::{Chroma, offsets};
use super::{Header, damaged};
use crate::Result;
use crate::image::geometry::Size;
use crate::image::planes::Plane;

/// Each pixel's four inks.
pub(super) fn inks(raw: &RawImage, header: &Header) -> Result<Vec<u8>> {
    let (size, unit) = (header.size, header.unit());
    let mut pixels = vec![[0; 4]; size.height * size.width];
    for (at, component) in header.metadata.frame.components.iter().enumerate() {
        let sampled = [component.vertical_sampling, component.horizontal_sampling];
        let [down, across] = sampled.map(|own| 8 * usize::from(own));
        if !unit.height.is_multiple_of(down) || !unit.width.is_multiple_of(across) {
            return Err(damaged("its components' sizes don't divide each other"));
        }
        let factors = Size { height: unit.height / down, width: unit.width / across };
        let mut plane =
            Plane::new(Size { height: raw.plane_heights[at], width: raw.plane_widths[at] });
        for (y, row) in raw.planes[at].chunks_exact(raw.plane_widths[at]).enumerate() {
            plane.row_mut(y).copy_from_slice(row);
        }
        upsample(&plane, factors, size, |y, row| {
            let own = &mut pixels[y * size.width..][..size.width];
            own.iter_mut().zip(row).for_each(|(pixel, &sample)| pixel[at] = sample);
        });
    }
    let is_ycck = header.metadata.adobe_transform_at_first_sos.is_some_and(|own| own != 0);
    // Photoshop stores inks inverted, and Pillow takes all files to do so.
    let inks = |[first, second, third, black]: [u8; 4]| {
        let [cyan, magenta, yellow] = if is_ycck {
            offsets(i16::from(second) - 128, i16::from(third) - 128)
                .map(|offset| (i16::from(first) + offset).clamp(0, 255) as u8)
        } else {
            [!first, !second, !third]
        };
        [cyan, magenta, yellow, !black]
    };
    Ok(Vec::from_iter(pixels.into_iter().map(inks)).into_flattened())
}

/// Gives `take` each row at full size. libjpeg interpolates by a factor of two, and otherwise repeats.
fn upsample(plane: &Plane, factors: Size, size: Size, mut take: impl FnMut(usize, &[u8])) {
    let own = plane.size();
    let full = Size { height: own.height * factors.height, width: own.width * factors.width };
    let mut chroma = Chroma::new(plane, full, size);
    for y in 0..size.height {
        let near = plane.row(y / factors.height);
        match (factors.height, factors.width) {
            (1, 1) => take(y, near),
            (1 | 2, 2) if size.width > 4 => take(y, chroma.row(y)),
            (2, 1) => {
                let far =
                    if y % 2 == 0 { y.saturating_sub(1) } else { (y + 1).min(size.height - 1) };
                let blend =
                    |(&near, &far)| (3 * usize::from(near) + usize::from(far) + 1 + y % 2) >> 2;
                take(
                    y,
                    &Vec::from_iter(
                        near.iter().zip(plane.row(far / 2)).map(|own| blend(own) as u8),
                    ),
                );
            }
            (_, across) => take(y, &Vec::from_iter((0..size.width).map(|x| near[x / across]))),
        }
    }
}
