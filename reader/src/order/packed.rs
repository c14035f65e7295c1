//! Long lists of small numbers, at just the bits that they need.

use mds_store::Cancel;

use super::memo::reserve;
use super::rng::Rng;
use crate::Result;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Packing {
    bits: u64,
}

impl Packing {
    /// For numbers below `bound`.
    pub fn below(bound: usize) -> Self {
        Self { bits: bound.next_power_of_two().ilog2().max(1).into() }
    }

    #[inline]
    pub fn get(self, words: &[u64], at: u64) -> u64 {
        let (byte, shift) = self.locate(at);
        let bytes = &bytemuck::cast_slice(words)[byte..byte + 8];
        bytemuck::pod_read_unaligned::<u64>(bytes) >> shift & ((1 << self.bits) - 1)
    }

    #[inline]
    fn flip(self, words: &mut [u64], at: u64, bits: u64) {
        let (byte, shift) = self.locate(at);
        let bytes = &mut bytemuck::cast_slice_mut(words)[byte..byte + 8];
        let flipped = bytemuck::pod_read_unaligned::<u64>(bytes) ^ bits << shift;
        bytes.copy_from_slice(&flipped.to_le_bytes());
    }

    fn locate(self, at: u64) -> (usize, u64) {
        ((at * self.bits / 8) as usize, at * self.bits % 8)
    }

    /// Packs `runs`, each a number and how often it comes, and shuffles them. Places before
    /// `unordered` get the right numbers, but in no particular order, which saves their draws.
    pub fn shuffled(
        self,
        runs: &[(u64, u64)],
        unordered: u64,
        rng: &mut Rng,
        cancel: &Cancel,
    ) -> Result<Vec<u64>> {
        let len: u64 = runs.iter().map(|&(_, count)| count).sum();
        let mut words =
            reserve(len.saturating_mul(self.bits) / 64 + 2, "sampling or mixing the streams")?;
        let mut pending = 0u128;
        let mut filled = 0;
        for &(number, count) in runs {
            cancel.check()?;
            for _ in 0..count {
                pending |= u128::from(number) << filled;
                filled += self.bits;
                if filled >= 64 {
                    words.push(pending as u64);
                    pending >>= 64;
                    filled -= 64;
                }
            }
        }
        // The second word lets the last number be read as eight whole bytes.
        words.extend([pending as u64, 0]);

        rng.swaps_long(len, unordered, cancel, |a, b| {
            let difference = self.get(&words, a) ^ self.get(&words, b);
            self.flip(&mut words, a, difference);
            self.flip(&mut words, b, difference);
        })?;
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_numbers_are_shuffled_like_plain_ones() {
        for bound in [1, 2, 5, 300, 70_000] {
            let runs: Vec<(u64, u64)> =
                (0..bound).rev().take(40).map(|number| (number, number % 7)).collect();
            let mut plain: Vec<u64> =
                runs.iter().flat_map(|&(number, count)| vec![number; count as usize]).collect();
            Rng::new(3).shuffle(&mut plain);

            let packing = Packing::below(bound as usize);
            let words = packing.shuffled(&runs, 0, &mut Rng::new(3), &Cancel::never()).unwrap();
            assert_eq!(
                Vec::from_iter((0..plain.len() as u64).map(|at| packing.get(&words, at))),
                plain
            );
        }
    }
}
