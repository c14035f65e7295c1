//! numpy's `default_rng`, draw for draw: PCG64 (XSL-RR 128/64), seeded through a `SeedSequence`.

use mds_store::{Cancel, Result};

const MULTIPLIER: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;

/// Where a generator stands, in a form that can be saved as plain words.
pub(crate) type State = [u64; 3];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Rng {
    state: u128,
    increment: u128,
    /// A 32-bit draw keeps the other half of its 64 bits for the next one.
    spare: Option<u32>,
}

impl Rng {
    pub fn new(seed: u128) -> Self {
        let [start, stream] = expand_seed(seed);
        let mut rng = Self { state: 0, increment: stream << 1 | 1, spare: None };
        rng.next_u64();
        rng.state = rng.state.wrapping_add(start);
        rng.next_u64();
        rng
    }

    pub fn save(&self) -> State {
        [self.state as u64, (self.state >> 64) as u64, self.spare.map_or(u64::MAX, u64::from)]
    }

    /// This generator, at a state that it saved.
    pub fn at(&self, [low, high, spare]: State) -> Self {
        let state = u128::from(high) << 64 | u128::from(low);
        Self { state, increment: self.increment, spare: spare.try_into().ok() }
    }

    #[inline]
    fn next_u64(&mut self) -> u64 {
        self.state = self.state.wrapping_mul(MULTIPLIER).wrapping_add(self.increment);
        ((self.state >> 64) as u64 ^ self.state as u64).rotate_right((self.state >> 122) as u32)
    }

    #[inline]
    fn next_u32(&mut self) -> u32 {
        self.spare.take().unwrap_or_else(|| {
            let both = self.next_u64();
            self.spare = Some((both >> 32) as u32);
            both as u32
        })
    }

    /// `uniform(low, low + width)`
    #[inline]
    pub fn uniform(&mut self, low: f64, width: f64) -> f64 {
        low + width * ((self.next_u64() >> 11) as i64 as f64 * (1.0 / (1u64 << 53) as f64))
    }

    /// Passes over `count` uniform draws, in logarithmic time.
    pub fn skip_uniforms(&mut self, mut count: u64) {
        let mut times = MULTIPLIER;
        let mut plus = self.increment;
        while count > 0 {
            if count & 1 == 1 {
                self.state = self.state.wrapping_mul(times).wrapping_add(plus);
            }
            plus = plus.wrapping_mul(times.wrapping_add(1));
            times = times.wrapping_mul(times);
            count >>= 1;
        }
    }

    /// `integers(0, bound)`, by Lemire's method. `bound` is at least 1.
    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        if bound == 1 {
            return 0;
        }
        let bits = if bound <= 1 << 32 { 32 } else { 64 };
        loop {
            let draw = if bits == 32 { self.next_u32().into() } else { self.next_u64() };
            let product = u128::from(draw) * u128::from(bound);
            let fraction = product & ((1 << bits) - 1);
            if fraction >= bound.into() || fraction >= (1 << bits) % u128::from(bound) {
                return (product >> bits) as u64;
            }
        }
    }

    /// `shuffle`
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.swaps(items.len() as u64, 1, |a, b| items.swap(a as usize, b as usize));
    }

    /// `shuffle`, for so many items that the caller may want to stop it.
    pub fn shuffle_long<T>(&mut self, items: &mut [T], cancel: &Cancel) -> Result<()> {
        self.swaps_long(items.len() as u64, 0, cancel, |a, b| items.swap(a as usize, b as usize))
    }

    /// The part of a long shuffle that settles the places from `end - 1` down to `start`.
    pub fn swaps_long(
        &mut self,
        mut end: u64,
        start: u64,
        cancel: &Cancel,
        mut swap: impl FnMut(u64, u64),
    ) -> Result<()> {
        while end > start {
            cancel.check()?;
            let stop = end.saturating_sub(1 << 20).max(start);
            self.swaps(end, stop, &mut swap);
            end = stop;
        }
        Ok(())
    }

    #[inline]
    fn swaps(&mut self, end: u64, start: u64, mut swap: impl FnMut(u64, u64)) {
        // Drawing ahead keeps the unpredictable rejections out of the loop that waits for memory.
        let mut partners = [0; 256];
        let mut place = end.saturating_sub(1);
        let start = start.max(1);
        while place >= start {
            let first = place;
            let wanted = (place - start + 1).min(partners.len() as u64);
            while first - place < wanted {
                let draw = if place >> 32 == 0 { self.next_u32().into() } else { self.next_u64() };
                let partner = draw & (u64::MAX >> place.leading_zeros());
                partners[(first - place) as u8 as usize] = partner;
                place -= u64::from(partner <= place);
            }
            (0..wanted).for_each(|n| swap(first - n, partners[n as usize]));
        }
    }

    /// Moves on as a shuffle of `len` items would, by counting accepted draws and swapping nothing.
    pub fn skip_shuffle(&mut self, len: u64) {
        self.swaps(len, 1 << 32, |_, _| {});
        let mut place = len.min(1 << 32).saturating_sub(1) as u32;
        while place > 0 {
            let mask = u32::MAX >> place.leading_zeros();
            let next_mask = mask >> 1;
            // Both halves of a draw at once, for as long as the mask can't change between them.
            while self.spare.is_none() && place > next_mask + 1 {
                let both = self.next_u64();
                place -= u32::from(both as u32 & mask <= place);
                place -= u32::from((both >> 32) as u32 & mask <= place);
            }
            if place > next_mask {
                place -= u32::from(self.next_u32() & mask <= place);
            }
        }
    }

    /// `choice(population, count, replace=False)`, sorted.
    pub fn choose(&mut self, population: u32, count: u32) -> Vec<u32> {
        let first = population - count;
        let mut is_chosen = vec![false; population as usize];
        if population > 10_000 && count > population / 50 {
            let mut all: Vec<u32> = (0..population).collect();
            for place in (first.max(1)..population).rev() {
                all.swap(place as usize, self.below(u64::from(place) + 1) as usize);
            }
            all[first as usize..].iter().for_each(|&item| is_chosen[item as usize] = true);
        } else {
            // Floyd's algorithm. numpy then shuffles its result, which moves the generator on.
            for last in first..population {
                let drawn = self.below(u64::from(last) + 1) as usize;
                let chosen = if is_chosen[drawn] { last as usize } else { drawn };
                is_chosen[chosen] = true;
            }
            for bound in (2..=count).rev() {
                self.below(bound.into());
            }
        }
        (0..population).filter(|&item| is_chosen[item as usize]).collect()
    }
}

/// `SeedSequence(seed).generate_state(4, uint64)`, as PCG64's start and stream.
fn expand_seed(seed: u128) -> [u128; 2] {
    fn scrambler(mut constant: u32, step: u32) -> impl FnMut(u32) -> u32 {
        move |word| {
            let masked = word ^ constant;
            constant = constant.wrapping_mul(step);
            fold(masked.wrapping_mul(constant))
        }
    }
    fn fold(word: u32) -> u32 {
        word ^ word >> 16
    }

    let mut scramble = scrambler(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [0, 32, 64, 96].map(|shift| scramble((seed >> shift) as u32));
    for from in 0..4 {
        for to in (0..4).filter(|&to| to != from) {
            let other = scramble(pool[from]).wrapping_mul(0x4973_f715);
            pool[to] = fold(pool[to].wrapping_mul(0xca01_f9dd).wrapping_sub(other));
        }
    }
    let mut scramble = scrambler(0x8b51_f9dd, 0x58f3_8ded);
    [(); 2].map(|()| {
        let [a, b, c, d] = pool.map(|word| u128::from(scramble(word)));
        b << 96 | a << 64 | d << 32 | c
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    // Expected values are numpy 2.1's, from `default_rng(2**40 + 9176)` and the same calls in turn.
    #[test]
    fn draws_are_numpys() {
        let mut rng = Rng::new((1 << 40) + 9176);
        let mut items: Vec<u32> = (0..8).collect();
        rng.shuffle(&mut items);
        assert_eq!(items, [4, 6, 3, 2, 1, 5, 7, 0]);
        assert_eq!(
            [1, 10, 3 << 30, 1 << 32, 3 << 61].map(|bound| rng.below(bound)),
            [0, 7, 2378335007, 2288236951, 6627875201189624911]
        );
        assert_eq!(rng.uniform(-2.5, 10.0), 4.338867469472442);
        assert_eq!(rng.choose(20, 4), [0, 2, 4, 17]);
        assert_eq!(rng.choose(20_000, 500)[..4], [27, 55, 136, 140]);
        assert_eq!(rng.below(1000), 765);
    }

    #[test]
    fn skipping_ends_where_doing_would() {
        let mut done = Rng::new(1);
        let mut skipped = Rng::new(1);
        for len in (0..70).chain([255, 256, 257, 8192, 100_001]) {
            done.shuffle(&mut vec![0u8; len]);
            skipped.skip_shuffle(len as u64);
            for _ in 0..len {
                done.uniform(0.0, 1.0);
            }
            skipped.skip_uniforms(len as u64);
            assert_eq!(done, skipped, "{len}");
            assert_eq!(Rng::new(1).at(done.save()), done);
        }
    }
}
