//! An image with transforms that are noted, and not yet done.

use std::borrow::Cow;
use std::sync::Arc;

use mds_format::DType;
use smallvec::SmallVec;

use super::editable::Editable;
use super::formats::Source;
use super::geometry::{Rect, Size, Turn};
use super::output::{Levels, Output, Patch};
use super::packed::{Layout, Packed};
use super::padding::{Margins, PaddingMode};
use super::pixels::affine::Affine;
use super::planes::{Plane, Planes};
use super::resample::{Filter, Resampling};
use crate::{ArrayType, Cell, Deferred, Error, Result};

/// Pillow refuses an image with more, as a decompression bomb.
pub(super) const DEFAULT_MAX_PIXELS: u64 = 178_956_970;

/// A crop of the source, resized, cropped again and flipped. A transform that doesn't fit into that
/// order first has the earlier ones done.
#[derive(Clone)]
pub(super) struct Picture {
    source: Arc<Source>,
    crop: Rect,
    resized: Size,
    filter: Filter,
    window: Rect,
    is_flipped: bool,
    output: Output,
    stored_size: Option<Size>,
    max_pixels: u64,
}

impl Picture {
    pub fn new(source: Source, is_channels_last: bool, max_pixels: u64) -> Self {
        let whole = Rect::whole(source.size());
        Self {
            source: Arc::new(source),
            crop: whole,
            resized: whole.size,
            filter: Filter::default(),
            window: whole,
            is_flipped: false,
            output: Output { is_channels_last, ..Output::default() },
            stored_size: None,
            max_pixels,
        }
    }

    /// What an earlier transform gave: a picture, or an array of bytes with three channels. Its
    /// shape tells where they are, unless it is 3 x N x 3.
    pub fn of_cell(cell: &Cell<'_>, prefers_channels_last: bool) -> Result<Option<Self>> {
        if let Cell::Deferred(_) = cell {
            return Ok(cell.deferred().cloned());
        }
        let Some(numbers) = cell.numbers()?.filter(|numbers| numbers.dtype == DType::U8) else {
            return Ok(None);
        };
        let (is_channels_last, size) = match numbers.shape[..] {
            [height, width, 3] if prefers_channels_last => (true, Size { height, width }),
            [3, height, width] => (false, Size { height, width }),
            [height, width, 3] => (true, Size { height, width }),
            _ => return Ok(None),
        };
        size.check(DEFAULT_MAX_PIXELS)?;
        let source = match is_channels_last {
            true => Source::Packed(Packed::new(size, Layout::Rgb, numbers.bytes.into())?),
            false => Source::Planes(std::array::from_fn(|channel| {
                let mut plane = Plane::new(size);
                let rows = numbers.bytes.chunks_exact(size.width).skip(channel * size.height);
                for (y, row) in rows.take(size.height).enumerate() {
                    plane.row_mut(y).copy_from_slice(row);
                }
                plane
            })),
        };
        Ok(Some(Self::new(source, is_channels_last, DEFAULT_MAX_PIXELS)))
    }

    /// For an array that `Decode` gets, which comes out as a file would.
    pub fn arranged(mut self, is_channels_last: bool, max_pixels: u64) -> Result<Self> {
        self.size().check(max_pixels)?;
        self.output.is_channels_last = is_channels_last;
        Ok(Self { max_pixels, ..self })
    }

    pub fn is_normalized(&self) -> bool {
        self.output.levels.is_some()
    }

    /// The same in bytes. What was erased after `Normalize` gets the nearest ones.
    pub fn unnormalized(&self) -> Result<Self> {
        let plain = Self { output: Output::default(), ..self.clone() };
        if self.output.patches.is_empty() {
            return Ok(plain);
        }
        plain.recolored(|planes| self.output.paint_patches(planes))
    }

    /// As `Decode` gives it.
    pub fn upright(self, turn: Turn) -> Result<Self> {
        let upright = if turn == Turn::default() { self } else { self.turned(turn)? };
        Ok(Self { stored_size: Some(upright.size()), ..upright })
    }

    fn turned(&self, turn: Turn) -> Result<Self> {
        let size = if turn.transposes { self.size().transposed() } else { self.size() };
        if let Some(outline) = self.outline(size)? {
            return Ok(outline);
        }
        let turned = self.planes()?.into_owned().map(|mut plane| {
            if turn.transposes {
                plane = plane.transposed();
            }
            if turn.flips_horizontally {
                plane.flip_horizontally();
            }
            if turn.flips_vertically {
                plane.flip_vertically();
            }
            plane
        });
        Ok(self.showing(turned))
    }

    pub fn rendered(&self) -> Result<Self> {
        if let Some(outline) = self.outline(self.size())? {
            return Ok(outline);
        }
        Ok(match self.planes()? {
            Cow::Borrowed(_) => self.clone(),
            Cow::Owned(planes) => self.showing(planes),
        })
    }

    fn showing(&self, planes: Planes) -> Self {
        self.with_source(Source::Planes(planes))
    }

    /// If it has no pixels: what any work on them leaves of it, which has this size.
    fn outline(&self, size: Size) -> Result<Option<Self>> {
        let Source::Outline(_) = *self.source else { return Ok(None) };
        Ok(Some(self.with_source(Source::Outline(size.check(self.max_pixels)?))))
    }

    fn with_source(&self, source: Source) -> Self {
        let plain = Self::new(source, false, self.max_pixels);
        Self { output: self.output.clone(), stored_size: self.stored_size, ..plain }
    }

    pub fn planes(&self) -> Result<Cow<'_, Planes>> {
        if let Source::Planes(planes) = &*self.source
            && [self.crop.size, self.resized, self.size()] == [self.source.size(); 3]
            && !self.is_flipped
        {
            return Ok(Cow::Borrowed(planes));
        }
        self.size().check(self.max_pixels)?;
        let resampling = Resampling::new(self.filter, self.crop.size, self.resized, self.window);
        let needed = self.source.region(self.crop.part(resampling.needed()))?;
        Ok(Cow::Owned(needed.map(|plane| resampling.apply(plane, self.is_flipped))))
    }
}

impl Editable for Picture {
    fn size(&self) -> Size {
        self.window.size
    }

    fn stored_size(&self) -> Option<Size> {
        self.stored_size
    }

    fn cropped(mut self, mut rect: Rect) -> Self {
        if self.is_flipped {
            rect.left = self.size().width - rect.columns().end;
        }
        self.window = self.window.part(rect);
        self
    }

    fn resized(mut self, size: Size, filter: Filter) -> Result<Self> {
        if size == self.size() {
            return Ok(self);
        }
        // Rounded weights aren't quite symmetric, so even a flip can't be put off past this.
        if self.is_flipped || self.resized != self.crop.size {
            self = self.rendered()?;
        }
        self.crop = self.crop.part(self.window);
        Ok(Self { resized: size, filter, window: Rect::whole(size), ..self })
    }

    fn flipped(self) -> Self {
        Self { is_flipped: !self.is_flipped, ..self }
    }

    fn flipped_vertically(self) -> Result<Self> {
        self.turned(Turn { flips_vertically: true, ..Turn::default() })
    }

    fn warped(self, affine: Affine, filter: Filter, fill: [u8; 3]) -> Result<Self> {
        if let Some(outline) = self.outline(self.size())? {
            return Ok(outline);
        }
        Ok(self.showing(affine.warp(&*self.planes()?, filter, fill)))
    }

    fn recolored(self, change: impl FnOnce(&mut Planes)) -> Result<Self> {
        if let Some(outline) = self.outline(self.size())? {
            return Ok(outline);
        }
        let mut planes = self.planes()?.into_owned();
        change(&mut planes);
        Ok(self.showing(planes))
    }

    fn has_color_bytes(&self) -> bool {
        !self.is_normalized()
    }

    fn patched(mut self, patch: impl FnOnce() -> Patch) -> Result<Self> {
        self.size().check(self.max_pixels)?;
        if !self.is_normalized() || matches!(*self.source, Source::Outline(_)) {
            return self.recolored(|planes| patch().paint(planes));
        }
        self.output.patches.push(Arc::new(patch()));
        Ok(self)
    }

    fn padded(self, margins: Margins, mode: PaddingMode, fill: [u8; 3]) -> Result<Self> {
        if margins == Margins::default() {
            return Ok(self);
        }
        let size = margins.around(self.size()).check(self.max_pixels)?;
        if let Some(outline) = self.outline(size)? {
            return Ok(outline);
        }
        let planes = self.planes()?;
        let padded =
            std::array::from_fn(|channel| mode.pad(&planes[channel], margins, fill[channel]));
        Ok(self.showing(padded))
    }

    fn normalized(mut self, levels: Arc<Levels>) -> Self {
        self.output.levels = Some(levels);
        self
    }
}

impl Deferred for Picture {
    fn dtype(&self) -> DType {
        self.output.dtype()
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        self.output.shape(self.size())
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        Ok(Arc::new(self.rendered()?))
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        let corrupt = |cause: Error| mds_format::Error::Corrupt(cause.to_string());
        let planes = self.planes().map_err(corrupt)?;
        self.output.write(&planes, kind, target)
    }
}
