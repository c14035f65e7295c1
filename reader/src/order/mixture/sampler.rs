//! Which stream a position falls to.
//!
//! Each stream has an interval of `0..POINTS`, as long as its weight. A position's point is its term
//! of a [Weyl sequence](https://en.wikipedia.org/wiki/Weyl_sequence): the position times a stride,
//! modulo `POINTS`. That sequence has low discrepancy, so it spreads each stream evenly, and the
//! points in an interval can be counted without a walk.

/// A prime, so that every `n`th position still reaches all points.
pub(super) const POINTS: u64 = 4_294_967_291;

/// With each of these, any 100 consecutive positions hit any interval within two of its share.
const STRIDES: [u64; 7] = [
    1_589_009_607,
    1_760_743_821,
    1_674_842_717,
    1_159_857_232,
    1_159_297_027,
    1_675_276_948,
    1_761_178_975,
];

/// A Weyl sequence that several readers take in turns: canonical nodes, or lanes.
#[derive(Debug, Clone, Copy)]
pub(super) struct StreamSampler {
    stride: u64,
    ways: u64,
    /// From one point of a reader to its next.
    reader_stride: u64,
}

impl StreamSampler {
    /// Takes the stride with which every `ways`th point is spread most evenly too.
    pub fn interleaved(ways: u64) -> Self {
        let samplers =
            STRIDES.map(|stride| Self { stride, ways, reader_stride: stride * ways % POINTS });
        samplers
            .into_iter()
            .min_by_key(|sampler| unevenness(sampler.reader_stride))
            .unwrap_or(samplers[0])
    }

    pub fn ways(self) -> u64 {
        self.ways
    }

    pub fn point_at(self, position: u64) -> u64 {
        position % POINTS * self.stride % POINTS
    }

    /// A reader's point after this one.
    #[inline]
    pub fn next(self, point: u64) -> u64 {
        let moved = point + self.reader_stride;
        moved.min(moved.wrapping_sub(POINTS))
    }

    /// How many of a reader's `turns` points, from `first` on, lie at or above `bound`, plus a number
    /// that doesn't depend on `bound`. So a difference of two of these counts an interval's hits.
    pub fn count_above(self, first: u64, turns: u64, bound: u64) -> u64 {
        let in_whole_rounds = turns / POINTS * (POINTS - bound);
        in_whole_rounds + floor_sum(turns % POINTS, self.reader_stride, first + POINTS - bound)
    }

    /// About the most by which a reader's hits of an interval stray from its share.
    pub fn slack(self) -> u64 {
        unevenness(self.reader_stride) / 4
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

/// Where each stream's interval ends.
#[derive(Debug, Clone, Default)]
pub(super) struct CumulativeShares(Vec<u32>);

impl CumulativeShares {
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

    /// Each interval's start and end.
    pub fn intervals(&self) -> impl Iterator<Item = (u64, u64)> {
        let ends = self.0.iter().map(|&end| u64::from(end));
        [0].into_iter().chain(ends.clone()).zip(ends)
    }
}

/// What [`CumulativeShares::stream_at`] gives, but quicker for a single point.
pub(super) fn stream_at(shares: &[u64], point: u64) -> Option<usize> {
    let threshold = u128::from(point + 1) * u128::from(shares.iter().sum::<u64>());
    let mut so_far = 0;
    shares.iter().position(|&share| {
        so_far += u128::from(share);
        share > 0 && so_far * u128::from(POINTS) >= threshold
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_point_falls_to_the_same_stream_as_among_many() {
        let shares = [0, 7, POINTS, 0, 1, POINTS / 3, 0];
        let cumulative = CumulativeShares::of(&shares).unwrap();
        for (start, end) in cumulative.intervals().filter(|(start, end)| start < end) {
            for point in [start, end - 1] {
                assert_eq!(stream_at(&shares, point), Some(cumulative.stream_at(point)));
            }
        }
        assert_eq!(stream_at(&[0, 0], 5), None);
    }

    #[test]
    fn counting_agrees_with_walking() {
        for ways in [1, 2, 7, 100, 1 << 24] {
            let sampler = StreamSampler::interleaved(ways);
            let first = sampler.point_at(POINTS - 3);
            let points = std::iter::successors(Some(first), |&point| Some(sampler.next(point)));
            for (low, high) in [(0, POINTS), (0, 1 << 30), (POINTS / 3, POINTS / 2), (5, 5)] {
                let hits = |turns| {
                    sampler.count_above(first, turns, low) - sampler.count_above(first, turns, high)
                };
                let walked = points.clone().take(5000).filter(|point| (low..high).contains(point));
                let walked = walked.count() as u64;
                assert_eq!(hits(5000), walked);
                assert_eq!(hits(3 * POINTS + 5000), 3 * (high - low) + walked);
                assert!(hits(POINTS - 1).abs_diff(high - low) <= 1);
            }
        }
    }

    /// Each further position moves all points alike, so the worst interval of one window is that of all.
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
