//! Writing pixels into a batch: in which order, and as which numbers.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use mds_format::DType;
use smallvec::{SmallVec, smallvec};

use super::geometry::Size;
use super::planes::Planes;
use crate::ArrayType;

/// For each channel, the number that each byte becomes.
pub(super) type Levels = [[f32; 256]; 3];

#[derive(Clone, Default)]
pub(super) struct Output {
    pub is_channels_last: bool,
    pub levels: Option<Arc<Levels>>,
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
