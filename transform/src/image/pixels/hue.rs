//! Turning the hue by way of Pillow's 8-bit HSV.
//!
//! Which steps have 32 bits and which 64 shows in the result, so each follows Pillow. Choices are
//! made between floats, so that the loop vectorises.

use fearless_simd::{Level, dispatch};

use super::{map_pixels, to_byte};
use crate::image::planes::Planes;

/// `turn` is a share of the colour circle, from -0.5 to 0.5.
pub fn shift(planes: &mut Planes, turn: f64) {
    let steps = (turn * 255.0) as i32 as u8;
    dispatch!(Level::new(), _simd => map_pixels(planes, #[inline(always)] |pixel| {
        let [hue, saturation, value] = to_hsv(pixel);
        to_rgb([hue.wrapping_add(steps), saturation, value])
    }));
}

#[inline(always)]
fn to_hsv([red, green, blue]: [u8; 3]) -> [u8; 3] {
    let value = red.max(green).max(blue);
    let chroma = value - red.min(green).min(blue);
    let (sixths, plus, minus) = if red == value {
        (0.0, blue, green)
    } else if green == value {
        (2.0, red, blue)
    } else {
        (4.0, green, red)
    };
    // For a grey the dividends are 0, so any divisor will do.
    let lack = |channel: u8| f64::from(f32::from(value - channel) / f32::from(chroma.max(1)));
    let turn = f64::from((sixths + lack(plus) - lack(minus)) as f32) / 6.0 + 1.0;
    let hue = (turn - turn.floor()) as f32;
    let saturation = f32::from(chroma) / f32::from(value.max(1));
    let byte = |share: f32| to_byte((f64::from(share) * 255.0).floor() as f32);
    [byte(hue), byte(saturation), value]
}

#[inline(always)]
fn to_rgb([hue, saturation, value]: [u8; 3]) -> [u8; 3] {
    let sixths = 6 * u16::from(hue);
    let sector = sixths / 255;
    let within = f32::from(sixths % 255) / 255.0;
    let saturation = f32::from(saturation) / 255.0;
    let dimmed = |loss: f64| to_byte((f64::from(value) * (1.0 - loss) + 0.5).floor() as f32);
    let least = dimmed(f64::from(saturation));
    // The middle channel rises through even sectors, and falls through odd ones.
    let middle = dimmed(if sector.is_multiple_of(2) {
        f64::from(saturation) * (1.0 - f64::from(within))
    } else {
        f64::from(saturation * within)
    });
    // Green does what red did two sectors before, and blue what red did four before.
    let channel = |sector: u16| {
        let sector = sector % 6;
        let other = if (sector == 1) | (sector == 4) { middle } else { least };
        if (sector == 0) | (sector == 5) { value } else { other }
    };
    [channel(sector), channel(sector + 4), channel(sector + 2)]
}
