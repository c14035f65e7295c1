//! A segmentation mask: a number for each pixel, which transforms may move but never change.

use std::sync::Arc;

use mds_format::DType;
use smallvec::{SmallVec, smallvec};

use super::editable::Editable;
use super::formats::Source;
use super::geometry::{Rect, Size, Turn};
use super::output::{Levels, Patch};
use super::padding::{Margins, PaddingMode};
use super::pixels::affine::Affine;
use super::planes::Planes;
use super::resample::{Filter, nearest_sources};
use crate::{ArrayType, Cell, Deferred, Error, Result};

/// Most transforms only pick rows and columns, so the values are gathered as late as possible.
#[derive(Clone)]
pub(super) struct Mask {
    dtype: DType,
    values: Arc<Vec<u8>>,
    /// A pixel's place in `values` is its row's number plus its column's. `None` is a margin of 0.
    rows: Vec<Option<usize>>,
    columns: Vec<Option<usize>>,
    stored_size: Option<Size>,
    max_pixels: u64,
}

impl Mask {
    fn new(size: Size, dtype: DType, values: Vec<u8>, max_pixels: u64) -> Self {
        Self {
            dtype,
            values: Arc::new(values),
            rows: (0..size.height).map(|y| Some(y * size.width)).collect(),
            columns: (0..size.width).map(Some).collect(),
            stored_size: None,
            max_pixels,
        }
    }

    pub fn of_source(name: &str, source: Source, max_pixels: u64) -> Result<Self> {
        let size = source.size();
        let refuse = |fault| {
            Error::BadRow(format!(
                "the mask {name:?} has {fault}, and not one value for each pixel: store it in grey or with a palette"
            ))
        };
        let source = match source {
            Source::Packed(packed) if packed.is_narrowed() => {
                return Err(refuse("several channels of 16 bits"));
            }
            Source::Packed(packed) => match packed.into_one_channel() {
                Ok((dtype, values)) => return Ok(Self::new(size, dtype, values, max_pixels)),
                Err(packed) => Source::Packed(packed),
            },
            other => other,
        };
        let [red, green, blue] = source.region(Rect::whole(size))?;
        if red != green || red != blue {
            return Err(refuse("colours"));
        }
        let values = (0..size.height).flat_map(|y| red.row(y)).copied().collect();
        Ok(Self::new(size, DType::U8, values, max_pixels))
    }

    /// From an array of height x width, of any type.
    pub fn of_array(name: &str, cell: &Cell<'_>, max_pixels: u64) -> Result<Self> {
        match cell.numbers()? {
            Some(numbers) if numbers.shape.len() == 2 => {
                let size = Size { height: numbers.shape[0], width: numbers.shape[1] };
                let size = size.check(max_pixels)?;
                Ok(Self::new(size, numbers.dtype, numbers.bytes.into(), max_pixels))
            }
            _ => Err(Error::Invalid(format!(
                "the mask {name:?} must be an image or an array of height x width"
            ))),
        }
    }

    /// What an earlier image transform gave, if that is a mask.
    pub fn of_cell<'a>(cell: &'a Cell<'_>) -> Option<&'a Self> {
        cell.deferred()
    }

    /// As `Decode` gives it.
    pub fn upright(mut self, turn: Turn) -> Self {
        if turn.transposes {
            std::mem::swap(&mut self.rows, &mut self.columns);
        }
        if turn.flips_horizontally {
            self.columns.reverse();
        }
        if turn.flips_vertically {
            self.rows.reverse();
        }
        Self { stored_size: Some(self.size()), ..self }
    }

    fn gathered<const N: usize>(&self) -> Vec<u8> {
        let values = self.values.as_chunks::<N>().0;
        let mut gathered = Vec::with_capacity(self.rows.len() * self.columns.len());
        for &row in &self.rows {
            let places = self.columns.iter().map(|&column| row.zip(column));
            gathered
                .extend(places.map(|at| at.map_or([0; N], |(row, column)| values[row + column])));
        }
        gathered.into_flattened()
    }

    fn warped_values<const N: usize>(&self, affine: Affine) -> Vec<u8> {
        let gathered = self.gathered::<N>();
        let values = gathered.as_chunks::<N>().0;
        let mut warped = Vec::with_capacity(values.len());
        affine.nearest_rows(self.size(), self.columns.len(), |_, sources| {
            warped.extend(sources.iter().map(|&at| values.get(at).copied().unwrap_or([0; N])));
        });
        warped.into_flattened()
    }
}

impl Editable for Mask {
    fn size(&self) -> Size {
        Size { height: self.rows.len(), width: self.columns.len() }
    }

    fn stored_size(&self) -> Option<Size> {
        self.stored_size
    }

    fn cropped(self, rect: Rect) -> Self {
        let (rows, columns) = (self.rows[rect.rows()].into(), self.columns[rect.columns()].into());
        Self { rows, columns, ..self }
    }

    fn resized(self, size: Size, _: Filter) -> Result<Self> {
        size.check(self.max_pixels)?;
        let along = |axis: &[Option<usize>], to: usize| -> Vec<_> {
            if self.dtype != DType::U16 {
                return nearest_sources(axis.len(), to).map(|source| axis[source]).collect();
            }
            // For 16 bits Pillow multiplies where it otherwise adds up, which rounds differently.
            let scale = axis.len() as f64 / to as f64;
            (0..to).map(|pixel| axis[(scale * (pixel as f64 + 0.5)) as usize]).collect()
        };
        let (rows, columns) = (along(&self.rows, size.height), along(&self.columns, size.width));
        Ok(Self { rows, columns, ..self })
    }

    fn flipped(mut self) -> Self {
        self.columns.reverse();
        self
    }

    fn flipped_vertically(mut self) -> Result<Self> {
        self.rows.reverse();
        Ok(self)
    }

    /// What is uncovered is 0, as margins are.
    fn warped(self, affine: Affine, _: Filter, _: [u8; 3]) -> Result<Self> {
        let values = match self.dtype.size() {
            1 => self.warped_values::<1>(affine),
            2 => self.warped_values::<2>(affine),
            4 => self.warped_values::<4>(affine),
            _ => self.warped_values::<8>(affine),
        };
        let warped = Self::new(self.size(), self.dtype, values, self.max_pixels);
        Ok(Self { stored_size: self.stored_size, ..warped })
    }

    fn recolored(self, _: impl FnOnce(&mut Planes)) -> Result<Self> {
        Ok(self)
    }

    fn has_color_bytes(&self) -> bool {
        false
    }

    fn patched(self, _: impl FnOnce() -> Patch) -> Result<Self> {
        Ok(self)
    }

    /// The image's colour would be a class that nobody drew, so constant margins are 0.
    fn padded(self, margins: Margins, mode: PaddingMode, _: [u8; 3]) -> Result<Self> {
        let size = margins.around(self.size()).check(self.max_pixels)?;
        let along = |axis: &[Option<usize>], margin: usize, to: usize| -> Vec<_> {
            (0..to).map(|place| axis[mode.source(place, margin, axis.len())?]).collect()
        };
        let rows = along(&self.rows, margins.top, size.height);
        let columns = along(&self.columns, margins.left, size.width);
        Ok(Self { rows, columns, ..self })
    }

    fn normalized(self, _: Arc<Levels>) -> Self {
        self
    }
}

impl Deferred for Mask {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        smallvec![self.rows.len(), self.columns.len()]
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        Ok(Arc::new(self.clone()))
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        let values = match self.dtype.size() {
            1 => self.gathered::<1>(),
            2 => self.gathered::<2>(),
            4 => self.gathered::<4>(),
            _ => self.gathered::<8>(),
        };
        kind.cast_from(self.dtype, &values, target)
    }
}
