//! Which stream a position falls to.
//!
//! A wheel has a sector for each stream, as wide as its weight, and turns by a fixed stride for each
//! position. That spreads each stream evenly, and the hits of a sector can be counted without a walk.

/// The points on the wheel. A prime, so that every `n`th position still reaches all of them.
pub(super) const POINTS: u64 = 4_294_967_291;

/// With each of these, any 100 consecutive positions hit any sector within two of its share.
const STRIDES: [u64; 7] = [
    1_589_009_607,
    1_760_743_821,
    1_674_842_717,
    1_159_857_232,
    1_159_297_027,
    1_675_276_948,
    1_761_178_975,
];

/// A wheel whose positions are dealt to some hands in turn: canonical nodes, or lanes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StreamSampler {
    stride: u64,
    /// From one position of a hand to its next.
    hand_stride: u64,
}

impl StreamSampler {
    /// Takes the stride that serves each hand most evenly too.
    pub fn dealing_to(hands: u64) -> Self {
        let samplers = STRIDES.map(|stride| Self { stride, hand_stride: stride * hands % POINTS });
        samplers
            .into_iter()
            .min_by_key(|sampler| unevenness(sampler.hand_stride))
            .unwrap_or(samplers[0])
    }

    pub fn point_at(self, position: u64) -> u64 {
        position % POINTS * self.stride % POINTS
    }

    /// A hand's point after this one.
    #[inline]
    pub(super) fn next(self, point: u64) -> u64 {
        let moved = point + self.hand_stride;
        moved.min(moved.wrapping_sub(POINTS))
    }

    /// How many of a hand's `turns` points, from `first` on, lie at or above `bound`, plus a number
    /// that doesn't depend on `bound`. So a difference of two of these counts a sector's hits.
    pub(super) fn tally(self, first: u64, turns: u64, bound: u64) -> u64 {
        let in_whole_rounds = turns / POINTS * (POINTS - bound);
        in_whole_rounds + floor_sum(turns % POINTS, self.hand_stride, first + POINTS - bound)
    }

    /// About the most by which a hand's hits of a sector stray from its share.
    pub(super) fn slack(self) -> u64 {
        unevenness(self.hand_stride) / 4
    }
}

/// The sum of the terms of the continued fraction of `stride / POINTS`.
fn unevenness(stride: u64) -> u64 {
    let mut sum = 0;
    let mut pair = (POINTS, stride);
    while let (larger, smaller @ 1..) = pair {
        sum += larger / smaller;
        pair = (smaller, larger % smaller);
    }
    sum
}

/// The sum of `(slope * i + offset) / POINTS` for each `i` below `terms`, by Euclid's reduction.
fn floor_sum(mut terms: u64, mut slope: u64, mut offset: u64) -> u64 {
    let mut divisor = POINTS;
    let mut sum = 0;
    while terms > 0 {
        sum += terms * (terms - 1) / 2 * (slope / divisor) + terms * (offset / divisor);
        slope %= divisor;
        let top = slope * terms + offset % divisor;
        terms = top / divisor;
        offset = top % divisor;
        std::mem::swap(&mut slope, &mut divisor);
    }
    sum
}

/// Where each stream's sector ends.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sectors(Vec<u32>);

impl Sectors {
    /// `None` if no stream has a share.
    pub fn of(shares: &[u64]) -> Option<Self> {
        let total = u128::from(shares.iter().sum::<u64>());
        let mut so_far = 0;
        let ends = shares.iter().map(|&share| {
            so_far += u128::from(share);
            (so_far * u128::from(POINTS) / total) as u32
        });
        (total > 0).then(|| Self(ends.collect()))
    }

    #[inline]
    pub fn stream_at(&self, point: u64) -> usize {
        self.0.partition_point(|&end| end <= point as u32)
    }

    /// Each sector's start and end.
    pub(super) fn bounds(&self) -> impl Iterator<Item = (u64, u64)> {
        let ends = self.0.iter().map(|&end| u64::from(end));
        [0].into_iter().chain(ends.clone()).zip(ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_agrees_with_walking() {
        for hands in [1, 2, 7, 100, 1 << 24] {
            let sampler = StreamSampler::dealing_to(hands);
            let first = sampler.point_at(POINTS - 3);
            let points = std::iter::successors(Some(first), |&point| Some(sampler.next(point)));
            for (low, high) in [(0, POINTS), (0, 1 << 30), (POINTS / 3, POINTS / 2), (5, 5)] {
                let hits =
                    |turns| sampler.tally(first, turns, low) - sampler.tally(first, turns, high);
                let walked = points.clone().take(5000).filter(|point| (low..high).contains(point));
                let walked = walked.count() as u64;
                assert_eq!(hits(5000), walked);
                assert_eq!(hits(3 * POINTS + 5000), 3 * (high - low) + walked);
                assert!(hits(POINTS - 1).abs_diff(high - low) <= 1);
            }
        }
    }

    /// Turning the wheel moves all points alike, so the worst arc of one window is that of all.
    #[test]
    fn any_100_positions_are_within_two_of_any_weight() {
        for stride in STRIDES {
            let mut points = Vec::from_iter((0..100).map(|position| position * stride % POINTS));
            points.sort_unstable();
            let ahead = (0..).zip(points).map(|(count, point): (u32, u64)| {
                100.0 * point as f64 / POINTS as f64 - f64::from(count)
            });
            let spread = ahead.clone().fold(f64::MIN, f64::max) - ahead.fold(f64::MAX, f64::min);
            assert!(1.0 + spread < 1.8, "{stride}");
        }
    }
}
