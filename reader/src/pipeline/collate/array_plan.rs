//! Filling one array of a batch, wherever its memory is.

use std::borrow::Cow;

use mds_format::{DType, Scalar};
use mds_transform::{ArrayType, Cell, Deferred, Pack, PackedArray, PackedRow};

use crate::error::invalid;
use crate::{Error, Result};

/// Makes an error that names the sample in one of a batch's rows.
pub(crate) type Blame<'a> = &'a dyn Fn(usize, mds_format::Error) -> Error;

/// One array of a batch, before there is memory for it.
pub(crate) struct ArrayPlan<'a> {
    pub name: String,
    pub kind: ArrayType,
    pub shape: Vec<usize>,
    pub(crate) content: Content<'a>,
}

pub(crate) enum Content<'a> {
    /// Each sample's numbers in turn.
    Rows {
        rows: Vec<Stretch<'a>>,
        padding: Option<Filling>,
        blame: Blame<'a>,
    },
    /// Each sample's array, which writes itself.
    Deferred(Vec<&'a dyn Deferred>),
    /// Arrays along their first axis, each with its row's number.
    Joined {
        parts: Vec<(usize, &'a Cell<'a>)>,
        blame: Blame<'a>,
    },
    /// The elements themselves.
    Bytes(&'a [u8]),
    /// Rows of so many ones, padded with zeros.
    Mask {
        lengths: Vec<usize>,
        is_left: bool,
    },
    Offsets(Vec<u64>),
    Ids(Vec<i64>),
    Packed {
        array: PackedArray,
        rows: &'a [PackedRow],
        pack: &'a Pack,
    },
}

/// How each row is padded to `stride` bytes.
#[derive(Clone, Copy)]
pub(crate) struct Filling {
    pub stride: usize,
    pub value: Scalar,
    pub is_left: bool,
}

/// One sample's value in one column.
pub(crate) struct Stretch<'a> {
    pub dtype: DType,
    pub bytes: Cow<'a, [u8]>,
}

impl ArrayPlan<'_> {
    pub fn byte_len(&self) -> usize {
        self.shape.iter().fold(self.kind.size(), |bytes, &axis| bytes.saturating_mul(axis))
    }

    /// Writes every one of the array's [`Self::byte_len`] bytes, and reads none.
    pub fn fill(&self, mut target: &mut [u8]) -> Result<()> {
        let size = self.kind.size();
        let named = |cause: mds_format::Error| cause.at(format_args!("array {:?}", self.name));
        let one_number = |number: Scalar| {
            let mut bytes = vec![0; size];
            let cast = self.kind.cast_from(number.dtype(), number.as_bytes(), &mut bytes);
            cast.map(|()| bytes).map_err(|cause| invalid!("padding {}", named(cause)))
        };
        match &self.content {
            Content::Rows { rows, padding, blame } => {
                let pad = padding.map(|own| one_number(own.value)).transpose()?.unwrap_or_default();
                for (number, row) in rows.iter().enumerate() {
                    let len = row.bytes.len() / row.dtype.size() * size;
                    let (place, rest) = target.split_at_mut(padding.map_or(len, |own| own.stride));
                    let (values, filling) =
                        split(place, len, padding.is_some_and(|own| own.is_left));
                    self.kind
                        .cast_from(row.dtype, &row.bytes, values)
                        .map_err(|cause| blame(number, named(cause)))?;
                    repeat(&pad, filling);
                    target = rest;
                }
            }
            Content::Joined { parts, blame } => {
                for &(number, cell) in parts {
                    target = super::joining::write_part(cell, self.kind, &self.shape[1..], target)
                        .map_err(|cause| blame(number, named(cause)))?;
                }
            }
            Content::Bytes(bytes) => target.copy_from_slice(bytes),
            Content::Deferred(arrays) => {
                let places = target.chunks_exact_mut((target.len() / arrays.len()).max(1));
                for (array, place) in arrays.iter().zip(places) {
                    array.write(self.kind, place).map_err(|cause| invalid!("{}", named(cause)))?;
                }
            }
            Content::Mask { lengths, is_left } => {
                let one = one_number(Scalar::U8(1))?;
                for (row, length) in
                    target.chunks_exact_mut((self.shape[1] * size).max(1)).zip(lengths)
                {
                    let (ones, zeros) = split(row, length * size, *is_left);
                    repeat(&one, ones);
                    zeros.fill(0);
                }
            }
            Content::Packed { array, rows, pack } => {
                let mut uncast = Vec::new();
                for (row, place) in rows.iter().zip(target.chunks_exact_mut(pack.length * size)) {
                    let filled = if self.kind == ArrayType::Stored(DType::I64) {
                        array.fill(row, pack, bytemuck::cast_slice_mut(place))
                    } else {
                        uncast.resize(pack.length, 0);
                        let filled = array.fill(row, pack, &mut uncast);
                        filled.and_then(|()| {
                            self.kind.cast_from(DType::I64, bytemuck::cast_slice(&uncast), place)
                        })
                    };
                    let ids = || Vec::from_iter(row.ids());
                    filled.map_err(|cause| {
                        invalid!("the row of the samples {:?}: {}", ids(), named(cause))
                    })?;
                }
            }
            Content::Ids(ids) => {
                let cast = self.kind.cast_from(DType::I64, bytemuck::cast_slice(ids), target);
                cast.map_err(|cause| invalid!("{}", named(cause)))?;
            }
            Content::Offsets(offsets) => {
                let cast = self.kind.cast_from(DType::U64, bytemuck::cast_slice(offsets), target);
                cast.map_err(|cause| invalid!("{}", named(cause)))?;
            }
        }
        Ok(())
    }
}

/// The place of a row's `len` bytes, and that of its padding.
fn split(row: &mut [u8], len: usize, is_left: bool) -> (&mut [u8], &mut [u8]) {
    if !is_left {
        return row.split_at_mut(len);
    }
    let (padding, values) = row.split_at_mut(row.len() - len);
    (values, padding)
}

fn repeat(number: &[u8], target: &mut [u8]) {
    fn with_size<const N: usize>(number: &[u8], target: &mut [u8]) {
        number
            .first_chunk()
            .into_iter()
            .for_each(|number| target.as_chunks_mut::<N>().0.fill(*number));
    }
    match number.len() {
        1 => with_size::<1>(number, target),
        2 => with_size::<2>(number, target),
        4 => with_size::<4>(number, target),
        _ => with_size::<8>(number, target),
    }
}
