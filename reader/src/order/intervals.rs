//! Consecutive intervals, given by their starts.

/// Zero, and then the total after each item.
pub(crate) fn running_totals(sizes: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut total = 0;
    let totals = sizes.into_iter().map(|size| {
        total += size;
        total
    });
    [0].into_iter().chain(totals).collect()
}

/// The last of some rising `starts` that is at or before `position`. The first must be.
pub(crate) fn interval_of(starts: &[u64], position: u64) -> usize {
    starts.partition_point(|&start| start <= position) - 1
}
