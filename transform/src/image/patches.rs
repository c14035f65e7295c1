//! Images as a vision transformer's patches, which are cut and normalised as the batch is written.

use std::sync::Arc;

use mds_format::DType;
use smallvec::{SmallVec, smallvec};

use super::editable::Editable;
use super::geometry::Size;
use super::output::Levels;
use super::picture::{DEFAULT_MAX_PIXELS, Picture};
use super::planes::Planes;
use super::resample::Filter;
use super::undecoded::Undecoded;
use crate::{ArrayType, Deferred, Error, Result};

/// A patch has 3 x `frames` x `side` x `side` numbers. Each square of `merge_size` x `merge_size`
/// patches comes together, and the squares come row by row.
pub(crate) struct PatchShape {
    pub side: usize,
    pub frames: usize,
    pub merge_size: usize,
    pub filter: Filter,
    pub levels: Levels,
}

/// The patches of some images, one image after the other.
pub(crate) struct Patches {
    /// Each with the size that it is to have, which is whole squares.
    images: Vec<(Size, Image)>,
    shape: Arc<PatchShape>,
}

enum Image {
    Undecoded(Undecoded),
    Resized(Picture),
}

impl Patches {
    pub fn new(images: Vec<(Size, Undecoded)>, shape: Arc<PatchShape>) -> Result<Self> {
        let checked =
            |(size, own): (Size, _)| Ok((size.check(DEFAULT_MAX_PIXELS)?, Image::Undecoded(own)));
        Ok(Self { images: images.into_iter().map(checked).collect::<Result<_>>()?, shape })
    }

    /// Each image's patches down and across.
    pub fn grids(&self) -> Vec<[usize; 2]> {
        let grid = |size: Size| [size.height, size.width].map(|pixels| pixels / self.shape.side);
        self.images.iter().map(|&(size, _)| grid(size)).collect()
    }

    /// The images that the patches are cut from.
    pub(super) fn pictures(&self) -> Result<Vec<Picture>> {
        self.images.iter().map(|image| self.resized(image)).collect()
    }

    fn resized(&self, (size, image): &(Size, Image)) -> Result<Picture> {
        match image {
            Image::Undecoded(own) => own.picture()?.resized(*size, self.shape.filter)?.rendered(),
            Image::Resized(picture) => Ok(picture.clone()),
        }
    }

    /// A byte has only 256 values, so a table does the arithmetic and the cast at once.
    fn write_as<const N: usize>(&self, kind: ArrayType, target: &mut [u8]) -> Result<()> {
        let mut table = [[[0; N]; 256]; 3];
        let levels = bytemuck::cast_slice(&self.shape.levels);
        kind.cast_from(DType::F32, levels, table.as_flattened_mut().as_flattened_mut())?;
        let mut target = target.as_chunks_mut::<N>().0;
        for image @ (size, _) in &self.images {
            let (own, rest) = target.split_at_mut(3 * self.shape.frames * size.height * size.width);
            self.shape.cut(&*self.resized(image)?.planes()?, &table, own);
            target = rest;
        }
        Ok(())
    }
}

impl PatchShape {
    fn cut<T: Copy>(&self, planes: &Planes, table: &[[T; 256]; 3], target: &mut [T]) {
        let Self { side, frames, merge_size, .. } = *self;
        let squares_across = planes[0].size().width / (side * merge_size);
        // Frames are copied from here, since a sink's memory may be slow to read.
        let mut frame = vec![table[0][0]; side * side];
        for (number, patch) in target.chunks_exact_mut(3 * frames * frame.len()).enumerate() {
            let (square, within) = (number / merge_size.pow(2), number % merge_size.pow(2));
            let top = (square / squares_across * merge_size + within / merge_size) * side;
            let left = (square % squares_across * merge_size + within % merge_size) * side;
            let channels = patch.chunks_exact_mut(frames * frame.len());
            for ((channel, plane), numbers) in channels.zip(planes).zip(table) {
                for (y, row) in (top..).zip(frame.chunks_exact_mut(side)) {
                    for (place, &byte) in row.iter_mut().zip(&plane.row(y)[left..]) {
                        *place = numbers[usize::from(byte)];
                    }
                }
                channel.chunks_exact_mut(frame.len()).for_each(|own| own.copy_from_slice(&frame));
            }
        }
    }
}

impl Deferred for Patches {
    fn dtype(&self) -> DType {
        DType::F32
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        let patches = self.grids().iter().map(|[down, across]| down * across).sum();
        smallvec![patches, 3 * self.shape.frames * self.shape.side.pow(2)]
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        let images = self.images.iter().map(|own| Ok((own.0, Image::Resized(self.resized(own)?))));
        Ok(Arc::new(Self { images: images.collect::<Result<_>>()?, shape: self.shape.clone() }))
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        let written = match kind.size() {
            1 => self.write_as::<1>(kind, target),
            2 => self.write_as::<2>(kind, target),
            4 => self.write_as::<4>(kind, target),
            _ => self.write_as::<8>(kind, target),
        };
        written.map_err(|cause: Error| mds_format::Error::Invalid(cause.to_string()))
    }
}
