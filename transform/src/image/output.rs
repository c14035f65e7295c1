//! Writing pixels into a batch: in which order, and as which numbers.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use mds_format::DType;
use smallvec::{SmallVec, smallvec};

use super::geometry::{Rect, Size};
use super::planes::Planes;
use crate::ArrayType;

/// For each channel, the number that each byte becomes.
pub(super) type Levels = [[f32; 256]; 3];

/// Numbers that take the place of a box's pixels.
pub(super) struct Patch {
    /// It isn't empty.
    pub rect: Rect,
    /// 3 x height x width.
    pub numbers: Vec<f32>,
}

impl Patch {
    /// The channel and the image's row of each row of `numbers`.
    fn rows(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..3).flat_map(|channel| self.rect.rows().map(move |y| (channel, y)))
    }

    /// For numbers that are bytes.
    pub fn paint(&self, planes: &mut Planes) {
        for ((channel, y), row) in self.rows().zip(self.numbers.chunks(self.rect.size.width)) {
            for (byte, &number) in
                planes[channel].row_mut(y)[self.rect.columns()].iter_mut().zip(row)
            {
                *byte = number as u8;
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Output {
    pub is_channels_last: bool,
    pub levels: Option<Arc<Levels>>,
    /// They follow `levels`, since no byte may stand for their numbers.
    pub patches: Vec<Arc<Patch>>,
}

impl Output {
    pub fn dtype(&self) -> DType {
        if self.levels.is_some() { DType::F32 } else { DType::U8 }
    }

    pub fn shape(&self, Size { height, width }: Size) -> SmallVec<[usize; 2]> {
        match self.is_channels_last {
            true => smallvec![height, width, 3],
            false => smallvec![3, height, width],
        }
    }

    /// Paints the bytes that `levels` would make into the patches' numbers, or the nearest ones.
    pub fn paint_patches(&self, planes: &mut Planes) {
        let Some(levels) = &self.levels else { return };
        for patch in &self.patches {
            let channels = patch.numbers.chunks(patch.numbers.len() / 3).zip(&**levels);
            let bytes = channels.flat_map(|(numbers, &[black, .., white])| {
                numbers.iter().map(move |own| (255.0 * (own - black) / (white - black)).round())
            });
            Patch { rect: patch.rect, numbers: bytes.collect() }.paint(planes);
        }
    }

    pub fn write(
        &self,
        planes: &Planes,
        kind: ArrayType,
        target: &mut [u8],
    ) -> mds_format::Result<()> {
        if self.levels.is_none() && kind == ArrayType::Stored(DType::U8) {
            dispatch!(Level::new(), _simd => self.map(planes, target, |_, byte| byte));
            return Ok(());
        }
        match kind.size() {
            1 => self.look_up::<1>(planes, kind, target),
            2 => self.look_up::<2>(planes, kind, target),
            4 => self.look_up::<4>(planes, kind, target),
            _ => self.look_up::<8>(planes, kind, target),
        }
    }

    /// A byte has only 256 values, so a table does the arithmetic and the cast at once.
    fn look_up<const N: usize>(
        &self,
        planes: &Planes,
        kind: ArrayType,
        target: &mut [u8],
    ) -> mds_format::Result<()> {
        let plain: Levels = [std::array::from_fn(|byte| byte as f32); 3];
        let levels = bytemuck::cast_slice(self.levels.as_deref().unwrap_or(&plain));
        let mut table = [[[0; N]; 256]; 3];
        kind.cast_from(DType::F32, levels, table.as_flattened_mut().as_flattened_mut())?;
        self.map(planes, target.as_chunks_mut().0, |channel, byte| {
            table[channel][usize::from(byte)]
        });
        let (size, target) = (planes[0].size(), target.as_chunks_mut::<N>().0);
        self.patches.iter().try_for_each(|patch| self.overwrite(patch, size, kind, target))
    }

    fn overwrite<const N: usize>(
        &self,
        patch: &Patch,
        Size { height, width }: Size,
        kind: ArrayType,
        target: &mut [[u8; N]],
    ) -> mds_format::Result<()> {
        let mut numbers = vec![[0; N]; patch.numbers.len()];
        kind.cast_from(
            DType::F32,
            bytemuck::cast_slice(&patch.numbers),
            numbers.as_flattened_mut(),
        )?;
        let (channel_step, step) = if self.is_channels_last { (1, 3) } else { (height * width, 1) };
        for ((channel, y), row) in patch.rows().zip(numbers.chunks(patch.rect.size.width)) {
            let first = channel * channel_step + (y * width + patch.rect.left) * step;
            for (place, &number) in target[first..].iter_mut().step_by(step).zip(row) {
                *place = number;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn map<T>(&self, planes: &Planes, target: &mut [T], number: impl Fn(usize, u8) -> T) {
        let [red, green, blue] = planes;
        let Size { height, width } = red.size();
        if self.is_channels_last {
            for (y, row) in target.as_chunks_mut().0.chunks_exact_mut(width).enumerate() {
                let pixels = red.row(y).iter().zip(green.row(y)).zip(blue.row(y));
                for (place, ((&red, &green), &blue)) in row.iter_mut().zip(pixels) {
                    *place = [number(0, red), number(1, green), number(2, blue)];
                }
            }
            return;
        }
        for (channel, rows) in target.chunks_exact_mut(height * width).take(3).enumerate() {
            for (y, row) in rows.chunks_exact_mut(width).enumerate() {
                for (place, &byte) in row.iter_mut().zip(planes[channel].row(y)) {
                    *place = number(channel, byte);
                }
            }
        }
    }
}
