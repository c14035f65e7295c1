//! Laying an image on white, as transformers' processors do. Without that, a chart's black lines on
//! a clear background would often be black on black.

use std::io::Cursor;

use super::packed::{Layout, Packed};

/// What a file without an alpha channel says is clear.
#[derive(Default)]
pub(super) struct Transparency {
    /// The opacity of a palette's first colours.
    of_palette: Vec<u8>,
    /// The one grey or colour that is clear.
    key: Vec<u8>,
}

impl Transparency {
    pub fn of(file: &[u8]) -> Self {
        Self::of_png(file).or_else(|| Self::of_gif(file)).unwrap_or_default()
    }

    fn of_png(file: &[u8]) -> Option<Self> {
        let reader = png::Decoder::new(Cursor::new(file)).read_info().ok()?;
        let info = reader.info();
        let given = info.trns.as_deref()?.to_vec();
        Some(match (info.color_type, info.bit_depth as u8) {
            (png::ColorType::Indexed, _) => Self { of_palette: given, ..Self::default() },
            (_, 8) => Self { key: given, ..Self::default() },
            (_, ..8) => Self::of_index(*given.first()?),
            _ => Self::default(),
        })
    }

    fn of_gif(file: &[u8]) -> Option<Self> {
        let mut options = gif::DecodeOptions::new();
        options.allow_unknown_blocks(true);
        let mut decoder = options.read_info(file).ok()?;
        decoder.next_frame_info().ok()??.transparent.map(Self::of_index)
    }

    fn of_index(clear: u8) -> Self {
        let of_palette =
            (0..=clear).map(|index| if index == clear { 0 } else { u8::MAX }).collect();
        Self { of_palette, ..Self::default() }
    }
}

pub(super) fn put_on_white(image: &mut Packed, Transparency { of_palette, key }: &Transparency) {
    let (layout, bytes, palette) = image.parts_mut();
    for (color, &opacity) in palette.iter_mut().zip(of_palette) {
        *color = color.map(|level| on_white(level, opacity));
    }
    let pixels = bytes.chunks_exact_mut(layout.bytes());
    match layout {
        Layout::GreyAlpha | Layout::RgbAlpha => {
            for (opacity, levels) in pixels.filter_map(<[u8]>::split_last_mut) {
                levels.iter_mut().for_each(|level| *level = on_white(*level, *opacity));
            }
        }
        Layout::Grey | Layout::Rgb if !key.is_empty() => {
            pixels.filter(|pixel| pixel == key).for_each(|pixel| pixel.fill(u8::MAX));
        }
        _ => {}
    }
}

/// It rounds as Pillow's `alpha_composite` does.
fn on_white(level: u8, opacity: u8) -> u8 {
    let darkness = u32::from(u8::MAX - level) * u32::from(opacity);
    u8::MAX - ((darkness + 127) / 255) as u8
}
