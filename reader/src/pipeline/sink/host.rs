//! Arrays in ordinary memory, which is used again once they are dropped.

use crossbeam_channel::{Receiver, Sender};
use mds_format::{DType, Element};
use mds_store::fork::ForkLocal;
use mds_transform::ArrayType;

use crate::Result;
use crate::error::invalid;
use crate::pipeline::collate::array_plan::ArrayPlan;
use crate::pipeline::options::BatchOptions;
use crate::pipeline::sink::Sink;

/// One array of a batch, in row-major order. It owns its memory.
pub struct HostArray {
    kind: ArrayType,
    shape: Vec<usize>,
    len: usize,
    /// Aligned for every type, and perhaps longer than the array.
    words: Vec<u64>,
    spares: ForkLocal<Sender<Vec<u64>>>,
}

impl HostArray {
    /// The type that holds the elements. See [`ArrayType::storage`].
    pub fn dtype(&self) -> DType {
        self.kind.storage()
    }

    /// The elements' type, which may be one that shards don't have.
    pub fn kind(&self) -> ArrayType {
        self.kind
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements. `T` must be the array's own type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        check_type::<T>(self.dtype())?;
        Ok(&bytemuck::cast_slice(&self.words)[..self.len / size_of::<T>()])
    }

    /// The elements of an array that was cast to `bfloat16`.
    pub fn as_bfloat16(&self) -> Result<&[half::bf16]> {
        match self.kind {
            ArrayType::BFloat16 => self.as_slice::<u16>().map(bytemuck::cast_slice),
            other => Err(invalid!("the array holds {}, not bfloat16", other.name())),
        }
    }

    /// The elements' bytes.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}

pub(crate) fn check_type<T: Element>(dtype: DType) -> Result<()> {
    if T::DTYPE == dtype {
        Ok(())
    } else {
        Err(invalid!("the array holds {dtype}, not {}", T::DTYPE))
    }
}

impl Drop for HostArray {
    fn drop(&mut self) {
        if self.len >= POOLED_BYTES
            && let Some(spares) = self.spares.get()
        {
            let _ = spares.try_send(std::mem::take(&mut self.words));
        }
    }
}

/// The allocator is quick with less. With more, fresh pages cost more than filling them does.
const POOLED_BYTES: usize = 1 << 15;

pub(crate) struct HostSink {
    give_back: Sender<Vec<u64>>,
    spares: Receiver<Vec<u64>>,
}

impl HostSink {
    pub fn of(options: &BatchOptions) -> Self {
        let (give_back, spares) = crossbeam_channel::bounded(4 * options.prefetch + 8);
        Self { give_back, spares }
    }

    fn words(&self, count: usize) -> Result<Vec<u64>> {
        let is_pooled = count * 8 >= POOLED_BYTES;
        if let Some(spare) = is_pooled.then(|| self.spare_for(count)).flatten() {
            return Ok(spare);
        }
        // Batches vary in size, and a later one should fit too. What is never written takes no memory.
        let room = if is_pooled { count.saturating_add(count / 4) } else { count };
        bytemuck::try_zeroed_vec(room).map_err(|()| {
            invalid!("there is no memory for an array of {} bytes", count.saturating_mul(8))
        })
    }

    fn spare_for(&self, count: usize) -> Option<Vec<u64>> {
        for spare in self.spares.try_iter().take(self.spares.len()) {
            if (count..=2 * count).contains(&spare.len()) {
                return Some(spare);
            }
            // It may be another column's.
            drop(self.give_back.try_send(spare));
        }
        // Sizes that no longer come would otherwise fill the pool, and keep the others out.
        let crowd = self.spares.capacity().map_or(0, |most| most / 2).min(32);
        self.spares.try_iter().take(self.spares.len().saturating_sub(crowd)).for_each(drop);
        None
    }
}

impl Sink for HostSink {
    type Array = HostArray;

    fn place(&self, plans: &[ArrayPlan<'_>]) -> Result<Vec<HostArray>> {
        let place = |plan: &ArrayPlan<'_>| {
            let len = plan.byte_len();
            let words = self.words(len.div_ceil(8))?;
            let mut array = HostArray {
                kind: plan.kind,
                shape: plan.shape.clone(),
                len,
                words,
                spares: ForkLocal::new(self.give_back.clone()),
            };
            plan.fill(array.as_bytes_mut()).map(|()| array)
        };
        plans.iter().map(place).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_used_again_after_many_sizes_have_come_and_gone() {
        let sink = HostSink::of(&BatchOptions { prefetch: 1, ..Default::default() });
        let is_given_back = |count| sink.give_back.try_send(sink.words(count).unwrap()).is_ok();
        assert!((0..20).all(|step| is_given_back((5000.0 * 1.3f64.powi(step)) as usize)));
        let mut words = sink.words(2_000_000).unwrap();
        words[0] = 7;
        sink.give_back.try_send(words).unwrap();
        assert_eq!(sink.words(2_200_000).unwrap()[0], 7);
    }
}
