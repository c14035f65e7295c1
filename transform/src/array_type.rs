//! The types that a batch's arrays can have.

use half::bf16;
use mds_format::{DType, Error, Result};

/// A type that MDS stores, or one that only batches have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ArrayType {
    /// One that MDS stores.
    Stored(DType),
    /// The upper half of a `float32`.
    BFloat16,
    /// A byte that is 0 or 1.
    Bool,
}

impl From<DType> for ArrayType {
    fn from(dtype: DType) -> Self {
        Self::Stored(dtype)
    }
}

impl ArrayType {
    /// The type whose elements hold its bits: `uint16` for `bfloat16`, and `uint8` for `bool`.
    pub fn storage(self) -> DType {
        match self {
            Self::Stored(dtype) => dtype,
            Self::BFloat16 => DType::U16,
            Self::Bool => DType::U8,
        }
    }

    /// As torch names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stored(dtype) => dtype.name(),
            Self::BFloat16 => "bfloat16",
            Self::Bool => "bool",
        }
    }

    /// Bytes in one number.
    #[inline]
    pub fn size(self) -> usize {
        self.storage().size()
    }

    /// Copies numbers of the type `from` into `target`, in this type. See [`DType::cast`].
    #[inline]
    pub fn cast_from(self, from: DType, source: &[u8], target: &mut [u8]) -> Result<()> {
        match self {
            Self::Stored(to) => from.cast(source, to, target),
            Self::BFloat16 => cast_to_bfloat16(from, source, target),
            Self::Bool => Err(Error::Invalid(format!("{from} can't be cast to bool"))),
        }
    }
}

fn cast_to_bfloat16(from: DType, source: &[u8], target: &mut [u8]) -> Result<()> {
    let mut floats = vec![0f32; target.len() / 2];
    from.cast(source, DType::F32, bytemuck::cast_slice_mut(&mut floats))?;
    for (float, place) in floats.into_iter().zip(target.as_chunks_mut().0) {
        // Rounding would change the bits of a NaN that was a `bfloat16` before.
        let rounded = match float.to_bits() {
            bits if bits & 0xffff == 0 => bf16::from_bits((bits >> 16) as u16),
            _ => bf16::from_f32(float),
        };
        if rounded.is_infinite() && float.is_finite() {
            return Err(Error::Invalid(format!("bfloat16 can't hold the number {float:e}")));
        }
        *place = rounded.to_le_bytes();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bits_of(floats: &[f32]) -> Result<Vec<u16>> {
        let mut bits = vec![0; floats.len()];
        let source = bytemuck::cast_slice(floats);
        ArrayType::BFloat16.cast_from(DType::F32, source, bytemuck::cast_slice_mut(&mut bits))?;
        Ok(bits)
    }

    #[test]
    fn bfloat16_rounds_ties_to_even_and_refuses_what_it_cannot_hold() {
        let ties = [1.0 + 1.0 / 256.0, 1.0 + 3.0 / 256.0, f32::NEG_INFINITY];
        assert_eq!(bits_of(&ties).unwrap(), [0x3f80, 0x3f82, 0xff80]);
        assert!(bits_of(&[f32::MAX]).unwrap_err().to_string().contains("can't hold"));
    }
}
