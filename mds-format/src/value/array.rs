//! The `ndarray` encodings. What a column's encoding leaves open, each value states for itself.

use smallvec::SmallVec;

use super::{DType, Element};
use crate::Result;
use crate::error::{corrupt, invalid};

/// The number of axes is stored in six bits.
pub(crate) const MAX_AXES: usize = 63;

/// A borrowed array of numbers, in row-major order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Array<'a> {
    dtype: DType,
    shape: SmallVec<[usize; 4]>,
    data: &'a [u8],
}

/// Bytes in an array, unless that is more than a program could address.
pub(crate) fn byte_len(dtype: DType, shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(dtype.size(), |bytes, &axis| bytes.checked_mul(axis))
}

impl<'a> Array<'a> {
    /// An array over little-endian `data`, which must be exactly as long as the shape says.
    #[inline]
    pub fn new(dtype: DType, shape: &[usize], data: &'a [u8]) -> Result<Self> {
        // An empty axis would let the others be absurdly long, at no cost in bytes.
        let is_absurd = data.is_empty() && shape.iter().filter(|&&axis| axis > 0).count() > 0;
        if is_absurd || byte_len(dtype, shape) != Some(data.len()) {
            return Err(invalid!(
                "an array of {dtype} with shape {shape:?} can't be made of {} bytes",
                data.len()
            ));
        }
        Ok(Self { dtype, shape: shape.into(), data })
    }

    /// An array of one axis over `elements`.
    pub fn from_slice<T: Element>(elements: &'a [T]) -> Self {
        let shape = [elements.len()];
        Self { dtype: T::DTYPE, shape: shape[..].into(), data: bytemuck::cast_slice(elements) }
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements' bytes. In a shard they are not aligned, so copy them rather than cast them.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.data
    }

    /// Copies the elements out. `T` must be the array's own type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype {
            return Err(invalid!("the array holds {}, not {}", self.dtype, T::DTYPE));
        }
        Ok(bytemuck::pod_collect_to_vec(self.data))
    }

    #[inline]
    pub(crate) fn decode(
        dtype: Option<DType>,
        shape: Option<&[usize]>,
        mut bytes: &'a [u8],
    ) -> Result<Self> {
        let mut take = |count| {
            bytes.split_off(..count).ok_or_else(|| corrupt!("the array's header is cut short"))
        };
        let dtype = match dtype {
            Some(dtype) => dtype,
            None => {
                let code = take(1)?[0];
                let found = DType::ALL.iter().copied().find(|dtype| dtype.code() == code);
                found.ok_or_else(|| corrupt!("the array's dtype has the unknown code {code}"))?
            }
        };
        let shape: SmallVec<[usize; 4]> = match shape {
            Some(shape) => shape.into(),
            None => {
                let layout = usize::from(take(1)?[0]);
                let width = 1 << (layout & 3);
                let axes = take((layout >> 2) * width)?.chunks_exact(width);
                axes.map(|axis| axis.iter().rfold(0, |n, &byte| n << 8 | usize::from(byte)))
                    .collect()
            }
        };
        Self::new(dtype, &shape, bytes).map_err(|cause| corrupt!("{cause}"))
    }

    pub(crate) fn encode(
        &self,
        dtype: Option<DType>,
        shape: Option<&[usize]>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match dtype {
            None => out.push(self.dtype.code()),
            Some(dtype) if dtype == self.dtype => {}
            Some(dtype) => {
                return Err(invalid!("Wrong dtype: expected {dtype}, got {}", self.dtype));
            }
        }
        if self.data.is_empty() {
            return Err(invalid!("Attempting to encode a numpy array with 0 elements"));
        }
        match shape {
            None => self.encode_shape(out)?,
            Some(shape) if shape == self.shape() => {}
            Some(shape) => {
                return Err(invalid!("Wrong shape: expected {shape:?}, got {:?}", self.shape()));
            }
        }
        out.extend_from_slice(self.data);
        Ok(())
    }

    fn encode_shape(&self, out: &mut Vec<u8>) -> Result<()> {
        let Some(&longest) = self.shape.iter().max() else {
            return Err(invalid!(
                "Attempting to encode a scalar with NDArray encoding: use the encoding {}",
                self.dtype
            ));
        };
        if self.shape.len() > MAX_AXES {
            return Err(invalid!("the array has {} axes, and {MAX_AXES} fit", self.shape.len()));
        }
        let width = (longest.ilog2() / 8 + 1).next_power_of_two();
        out.push((self.shape.len() as u8) << 2 | width.ilog2() as u8);
        for &axis in &self.shape {
            out.extend_from_slice(&(axis as u64).to_le_bytes()[..width as usize]);
        }
        Ok(())
    }
}
