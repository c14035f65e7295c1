//! Pixels in memory, as a plane each of red, green and blue.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16};

use super::geometry::{Rect, Size};

/// Rows are padded to the widest vector, so that no loop needs a scalar tail.
const ROW_ALIGNMENT: usize = 64;

/// The side of the squares that are transposed in registers.
const TILE: usize = 16;

#[derive(Clone)]
pub(super) struct Plane {
    size: Size,
    stride: usize,
    bytes: Vec<u8>,
}

/// Red, green and blue, of one size.
pub(super) type Planes = [Plane; 3];

impl PartialEq for Plane {
    fn eq(&self, other: &Self) -> bool {
        self.size == other.size && (0..self.size.height).all(|row| self.row(row) == other.row(row))
    }
}

impl Plane {
    pub fn new(size: Size) -> Self {
        let stride = size.width.next_multiple_of(ROW_ALIGNMENT);
        Self { size, stride, bytes: vec![0; stride * size.height] }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[u8] {
        &self.bytes[row * self.stride..][..self.size.width]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [u8] {
        &mut self.bytes[row * self.stride..][..self.size.width]
    }

    /// This row and all below it, each with its padding.
    #[inline(always)]
    pub fn rows_from(&self, row: usize) -> &[u8] {
        &self.bytes[row * self.stride..]
    }

    #[inline(always)]
    pub fn rows_from_mut(&mut self, row: usize) -> &mut [u8] {
        &mut self.bytes[row * self.stride..]
    }

    pub fn crop(&self, rect: Rect) -> Self {
        let mut cropped = Self::new(rect.size);
        for (row, own_row) in rect.rows().enumerate() {
            cropped.row_mut(row).copy_from_slice(&self.row(own_row)[rect.columns()]);
        }
        cropped
    }

    pub fn flip_horizontally(&mut self) {
        dispatch!(Level::new(), _simd => {
            for row in 0..self.size.height {
                self.row_mut(row).reverse();
            }
        });
    }

    pub fn flip_vertically(&mut self) {
        self.bytes = self.bytes.rchunks_exact(self.stride).flatten().copied().collect();
    }

    pub fn transposed(&self) -> Self {
        let size = self.size.transposed();
        // With rows to spare, so that all squares are whole.
        let mut transposed = Self::new(Size { height: size.height.next_multiple_of(TILE), ..size });
        dispatch!(Level::new(), simd => self.transpose_into(simd, &mut transposed));
        transposed.size = size;
        transposed.bytes.truncate(transposed.stride * size.height);
        transposed
    }

    #[inline(always)]
    fn transpose_into<S: Simd>(&self, simd: S, target: &mut Self) {
        let Size { height, width } = self.size;
        let (squares, stride) = (width.div_ceil(TILE), target.stride / TILE);
        let pieces = target.bytes.as_chunks_mut::<TILE>().0;
        for top in 0..height.div_ceil(TILE) {
            // Past the last row, anything will do: it lands in the target's padding.
            let mut rows = [&[][..]; TILE];
            for (at, row) in rows.iter_mut().enumerate() {
                *row = &self.rows_from((top * TILE + at).min(height - 1)).as_chunks::<TILE>().0
                    [..squares];
            }
            for left in 0..squares {
                let mut tile = [u8x16::splat(simd, 0); TILE];
                for (vector, row) in tile.iter_mut().zip(rows) {
                    *vector = u8x16::from_slice(simd, &row[left]);
                }
                // Four perfect shuffles swap the four bits of a row's number with a column's.
                let tile = shuffled(shuffled(shuffled(shuffled(tile))));
                let places = &mut pieces[left * TILE * stride + top..];
                for (column, vector) in tile.iter().enumerate() {
                    vector.store_slice(&mut places[column * stride]);
                }
            }
        }
    }
}

#[inline(always)]
fn shuffled<S: Simd>(tile: [u8x16<S>; TILE]) -> [u8x16<S>; TILE] {
    let mut result = tile;
    for row in 0..TILE / 2 {
        (result[2 * row], result[2 * row + 1]) = tile[row].interleave(tile[row + TILE / 2]);
    }
    result
}
