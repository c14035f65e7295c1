//! A shuffle that is worked out for one place at a time, and takes no memory.

/// A key that follows from another and a number: SplitMix64's output function.
#[inline]
pub(super) fn derive(key: u64, number: u64) -> u64 {
    let mut word = key.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// A Feistel network over a rectangle that just covers `0..len`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Permutation {
    len: u64,
    /// The width is a power of two, which saves a division.
    width_bits: u32,
    height: u64,
    /// `None` leaves every place where it is.
    key: Option<u64>,
}

impl Permutation {
    pub fn new(len: u64, key: Option<u64>) -> Self {
        let width_bits = len.max(1).ilog2().div_ceil(2);
        Self { len, width_bits, height: len.div_ceil(1 << width_bits), key }
    }

    #[inline]
    pub fn get(&self, mut place: u64) -> u64 {
        let Some(key) = self.key else { return place };
        let mask = (1 << self.width_bits) - 1;
        loop {
            let mut row = place >> self.width_bits;
            let mut column = place & mask;
            for round in 0..2 {
                row += ((derive(key, 4 * column + 2 * round) >> 32) * self.height) >> 32;
                row = row.min(row.wrapping_sub(self.height));
                column = column.wrapping_add(derive(key, 4 * row + 2 * round + 1)) & mask;
            }
            place = row << self.width_bits | column;
            if place < self.len {
                return place;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffled(len: u64, key: u64) -> Vec<u64> {
        let permutation = Permutation::new(len, Some(key));
        (0..len).map(|place| permutation.get(place)).collect()
    }

    #[test]
    fn each_place_comes_once() {
        for len in (0..70).chain([1000, 4096, 4097]) {
            let mut places = shuffled(len, len);
            places.sort_unstable();
            assert_eq!(places, Vec::from_iter(0..len));
        }
    }

    #[test]
    fn neighbours_are_parted_as_by_chance() {
        let len = 10_000;
        let places = shuffled(len, 1);
        let gaps = || places.windows(2).map(|pair| pair[0].abs_diff(pair[1]));
        assert!((gaps().sum::<u64>() as f64 / (len * len) as f64 - 1.0 / 3.0).abs() < 0.01);
        assert!((150..250).contains(&gaps().filter(|&gap| gap <= 100).count()));
    }
}
