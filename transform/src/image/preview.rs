//! Images for a person to look at: of files, of transforms' results, and of bare arrays.

use std::collections::BTreeSet;

use libjpeg_turbo_rs::{PixelFormat, Subsampling};
use mds_format::{DType, Value};

use super::absent::Absent;
use super::editable::Editable;
use super::formats::{Source, is_decodable, pil};
use super::geometry::Size;
use super::mask::Mask;
use super::patches::Patches;
use super::picture::{DEFAULT_MAX_PIXELS, Picture};
use super::resample::Filter;
use super::stack::frames_of;
use crate::{Cell, Error, List, Numbers, Result};

/// No side of a preview is longer.
const LONGEST_SIDE: usize = 512;
/// A larger PNG gives way to a JPEG.
const MOST_PNG_BYTES: usize = 32 << 10;
/// The least side of a bare array that is taken for an image.
const LEAST_SIDE: usize = 8;

/// An image whose pixels haven't been looked at yet.
#[derive(Clone)]
pub struct Viewable<'a>(Kind<'a>);

#[derive(Clone)]
enum Kind<'a> {
    /// A file's bytes, or a `pil` value.
    Stored(Value<'a>),
    Picture(Picture),
    Mask(Mask),
    Array(Numbers<'static>, Layout),
}

/// Where a bare array has its channels.
#[derive(Clone, Copy)]
struct Layout {
    size: Size,
    channels: usize,
    is_channels_last: bool,
}

/// An image in RGB, shrunk if it is large.
#[derive(Clone)]
pub struct Preview {
    /// The image's own.
    pub size: Size,
    /// A mask's values, each with its colour.
    pub legend: Vec<(i64, [u8; 3])>,
    /// How numbers became colours, where that had to be guessed.
    pub guess: Option<String>,
    shown: Size,
    rgb: Vec<u8>,
}

impl<'a> Viewable<'a> {
    /// The images that a value holds, such as a list's, several views or a clip's frames.
    pub fn all_in(cell: &'a Cell<'_>) -> Result<Vec<Self>> {
        if let Some(picture) = cell.deferred::<Picture>() {
            return Ok(vec![Self(Kind::Picture(picture.clone()))]);
        }
        if let Some(mask) = Mask::of_cell(cell) {
            return Ok(vec![Self(Kind::Mask(mask.clone()))]);
        }
        if let Some(patches) = cell.deferred::<Patches>() {
            return Ok(patches.pictures()?.into_iter().map(|it| Self(Kind::Picture(it))).collect());
        }
        if Absent::of_cell(cell).is_some() {
            return Ok(Vec::new());
        }
        if let Some(list) = List::of(cell) {
            let each = list.items.iter().map(Self::all_in);
            return Ok(each.collect::<Result<Vec<_>>>()?.concat());
        }
        if let Cell::Deferred(_) = cell
            && let Some(frames) = frames_of(cell, 0)?
        {
            return Self::all_in_owned(&frames);
        }
        if let Some(numbers) = cell.numbers()? {
            return Ok(Self::of_array(&numbers));
        }
        let values = match cell.value()? {
            Some(Value::List(items)) => items,
            other => Vec::from_iter(other),
        };
        let is_image = |value: &Value<'_>| match value {
            Value::Bytes(file) => is_decodable(file),
            other => matches!(other, Value::Image(_)),
        };
        let are_images = values.iter().any(is_image);
        Ok(values.into_iter().filter(|_| are_images).map(|it| Self(Kind::Stored(it))).collect())
    }

    /// For cells that hold no file, so that nothing borrows from them.
    fn all_in_owned(cells: &[Cell<'_>]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for cell in cells {
            all.extend(Viewable::all_in(cell)?.into_iter().filter_map(|own| match own.0 {
                Kind::Stored(_) => None,
                Kind::Picture(picture) => Some(Self(Kind::Picture(picture))),
                Kind::Mask(mask) => Some(Self(Kind::Mask(mask))),
                Kind::Array(numbers, layout) => Some(Self(Kind::Array(numbers, layout))),
            }));
        }
        Ok(all)
    }

    /// Its last axes are the image's, and any others count images.
    fn of_array(numbers: &Numbers<'_>) -> Vec<Self> {
        let (height, width, channels, is_channels_last) = match numbers.shape[..] {
            [.., height, width, channels @ (1 | 3)] => (height, width, channels, true),
            [.., channels @ (1 | 3), height, width] => (height, width, channels, false),
            [height, width] | [_, height, width] => (height, width, 1, false),
            _ => return Vec::new(),
        };
        if height.min(width) < LEAST_SIDE {
            return Vec::new();
        }
        let layout = Layout { size: Size { height, width }, channels, is_channels_last };
        let each = numbers.bytes.chunks_exact(height * width * channels * numbers.dtype.size());
        let array = |bytes: &[u8]| Numbers {
            dtype: numbers.dtype,
            shape: [height, width].into(),
            bytes: bytes.to_vec().into(),
        };
        each.map(|bytes| Self(Kind::Array(array(bytes), layout))).collect()
    }

    /// Whether `Decode` has made it as a mask.
    pub fn is_mask(&self) -> bool {
        matches!(self.0, Kind::Mask(_))
    }

    /// Its size, for which a file's header is enough.
    pub fn size(&self) -> Result<Size> {
        Ok(match &self.0 {
            Kind::Stored(Value::Bytes(file)) => Source::outline(file, DEFAULT_MAX_PIXELS)?.size(),
            Kind::Stored(value) => open(value, true)?.size(),
            Kind::Picture(picture) => picture.size(),
            Kind::Mask(mask) => mask.size(),
            Kind::Array(_, layout) => layout.size,
        })
    }

    /// With `may_be_mask`, an image of one channel gets a colour for each value. `range` has the least
    /// and the most number of the whole batch, which tell a bare array's scale better than its own.
    pub fn preview(&self, may_be_mask: bool, range: Option<[f64; 2]>) -> Result<Preview> {
        match &self.0 {
            Kind::Stored(value) => {
                let as_mask = |source| Mask::of_source("", source, DEFAULT_MAX_PIXELS).ok();
                let mask = may_be_mask.then(|| open(value, true)).transpose()?.and_then(as_mask);
                match mask {
                    Some(mask) => Preview::of_mask(mask),
                    None => {
                        let source = open(value, false)?;
                        Preview::of_picture(&Picture::new(source, true, DEFAULT_MAX_PIXELS))
                    }
                }
            }
            Kind::Picture(picture) => Preview::of_picture(picture),
            Kind::Mask(mask) => Preview::of_mask(mask.clone()),
            Kind::Array(numbers, layout) => {
                if may_be_mask && layout.channels == 1 && !numbers.dtype.is_float() {
                    let cell = Cell::Numbers(numbers.clone());
                    return Preview::of_mask(Mask::of_array("", &cell, DEFAULT_MAX_PIXELS)?);
                }
                Preview::of_array(numbers, *layout, range)
            }
        }
    }
}

fn open(value: &Value<'_>, is_mask: bool) -> Result<Source> {
    match value {
        Value::Image(raw) => pil::decode(raw, is_mask, DEFAULT_MAX_PIXELS).map(Source::Packed),
        other => Source::open(other.as_bytes().unwrap_or_default(), DEFAULT_MAX_PIXELS),
    }
}

fn shrunk(size: Size) -> Size {
    let longest = size.height.max(size.width).max(LONGEST_SIDE);
    let [height, width] = [size.height, size.width].map(|it| (it * LONGEST_SIDE / longest).max(1));
    Size { height, width }
}

/// Neighbouring values get hues that are far apart.
fn color_of(value: i64) -> [u8; 3] {
    match value {
        0 => [0; 3],
        255 | ..0 => [255; 3],
        _ => {
            let hue = (value as f64 * 0.618_034).fract() * std::f64::consts::TAU;
            [0.0, 2.094, 4.189].map(|turn: f64| (150.0 + 105.0 * (hue - turn).cos()) as u8)
        }
    }
}

/// Each channel's black and white, by the first usual scale that holds the numbers, and its name.
fn guess_levels([least, most]: [f64; 2], channels: usize) -> ([[f64; 2]; 3], Option<String>) {
    let [black, white] = match (least, most, channels) {
        (0.0.., ..=1.0, _) => [0.0, 1.0],
        (-1.0.., ..=1.0, _) => [-1.0, 1.0],
        (-2.2.., ..=2.7, 3) => {
            let imagenet = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];
            let levels = imagenet.map(|(mean, std)| [-mean / std, (1.0 - mean) / std]);
            return (levels, Some("taken to be normalised as for ImageNet".into()));
        }
        (0.0.., ..=255.0, 3) => [0.0, 255.0],
        _ => [least, most],
    };
    ([[black, white]; 3], Some(format!("black is taken to be {black:.3}, and white {white:.3}")))
}

fn elements<T: mds_format::Element + bytemuck::Pod>(numbers: &Numbers<'_>) -> Result<Vec<T>> {
    Ok(bytemuck::pod_collect_to_vec(&numbers.cast(T::DTYPE)?.bytes))
}

impl Preview {
    fn of_picture(picture: &Picture) -> Result<Self> {
        let (size, shown) = (picture.size(), shrunk(picture.size()));
        let small = picture.unnormalized()?.resized(shown, Filter::Bilinear)?;
        let [red, green, blue] = &*small.planes()?;
        let mut rgb = Vec::with_capacity(3 * shown.height * shown.width);
        for y in 0..shown.height {
            let pixels = red.row(y).iter().zip(green.row(y)).zip(blue.row(y));
            rgb.extend(pixels.flat_map(|((&red, &green), &blue)| [red, green, blue]));
        }
        Ok(Self { size, legend: Vec::new(), guess: None, shown, rgb })
    }

    fn of_mask(mask: Mask) -> Result<Self> {
        let (size, shown) = (mask.size(), shrunk(mask.size()));
        let small = Cell::Deferred(std::sync::Arc::new(mask.resized(shown, Filter::Nearest)?));
        let values = small.numbers()?.map(|own| elements::<f64>(&own)).transpose()?;
        let values = Vec::from_iter(values.into_iter().flatten().map(|value| value as i64));
        let rgb = values.iter().flat_map(|&value| color_of(value)).collect();
        let legend = BTreeSet::from_iter(values).into_iter().map(|it| (it, color_of(it))).collect();
        Ok(Self { size, legend, guess: None, shown, rgb })
    }

    fn of_array(numbers: &Numbers<'_>, layout: Layout, range: Option<[f64; 2]>) -> Result<Self> {
        let Layout { size, channels, is_channels_last } = layout;
        let values = elements::<f64>(numbers)?;
        let finite = || values.iter().copied().filter(|value| value.is_finite());
        let own = finite().reduce(f64::min).zip(finite().reduce(f64::max)).unwrap_or_default();
        let (levels, guess) = match numbers.dtype {
            DType::U8 => ([[0.0, 255.0]; 3], None),
            _ => guess_levels(range.unwrap_or(own.into()), channels),
        };
        let pixels = size.height * size.width;
        let byte = |at: usize| {
            let (pixel, channel) = (at / 3, at % 3 % channels);
            let at = if is_channels_last {
                pixel * channels + channel
            } else {
                channel * pixels + pixel
            };
            let [black, white] = levels[channel];
            (255.0 * (values[at] - black) / (white - black)).round() as u8
        };
        let shape = smallvec::smallvec![size.height, size.width, 3];
        let bytes = Vec::from_iter((0..3 * pixels).map(byte)).into();
        let cell = Cell::Numbers(Numbers { dtype: DType::U8, shape, bytes });
        let picture = Picture::of_cell(&cell, true)?.expect("it has three channels of bytes");
        Ok(Self { guess, ..Self::of_picture(&picture)? })
    }

    /// Whether it has fewer pixels than the image.
    pub fn is_shrunk(&self) -> bool {
        self.shown != self.size
    }

    /// Whether it is grey, and too dark to make out, as an image of class numbers is.
    pub fn is_nearly_black(&self) -> bool {
        let is_dark = |&[red, green, blue]: &[u8; 3]| red == green && red == blue && red < 32;
        self.rgb.as_chunks().0.iter().all(is_dark) && self.rgb.iter().any(|&byte| byte > 0)
    }

    /// The same with a mask's colours over it. `None` if their sizes differ.
    pub fn under(&self, mask: &Self) -> Option<Self> {
        let blend = |(&own, &over): (&u8, &u8)| own.midpoint(over);
        let rgb = self.rgb.iter().zip(&mask.rgb).map(blend).collect();
        (self.size == mask.size).then(|| Self { rgb, ..mask.clone() })
    }

    /// A file that any browser shows, after its media type.
    pub fn encode(&self) -> Result<(&'static str, Vec<u8>)> {
        let Size { height, width } = self.shown;
        let failed = |cause: &dyn std::fmt::Display| {
            Error::BadRow(format!("the image can't be encoded: {cause}"))
        };
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        let written = encoder.write_header().and_then(|mut it| it.write_image_data(&self.rgb));
        written.map_err(|cause| failed(&cause))?;
        if file.len() <= MOST_PNG_BYTES {
            return Ok(("image/png", file));
        }
        libjpeg_turbo_rs::compress(
            &self.rgb,
            width,
            height,
            PixelFormat::Rgb,
            90,
            Subsampling::S444,
        )
        .map(|file| ("image/jpeg", file))
        .map_err(|cause| failed(&cause))
    }
}
