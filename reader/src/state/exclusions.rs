//! Which samples a run has left out, and from when on.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The changes, by epoch and position. A *version* is the number of those that hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exclusions(Vec<Arc<Change>>);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Change {
    /// As a period has them.
    at: (u64, u64),
    /// The stream, by its place in the order of joining.
    member: usize,
    /// The ids that are left out from here on, or no longer are.
    toggled: Vec<u64>,
}

impl Exclusions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn latest(&self) -> usize {
        self.0.len()
    }

    pub fn version_at(&self, epoch: u64, position: u64) -> usize {
        self.0.partition_point(|change| change.at <= (epoch, position))
    }

    /// The positions in an epoch at which they change.
    pub fn positions_in(&self, epoch: u64) -> impl Iterator<Item = u64> {
        self.0.iter().filter(move |change| change.at.0 == epoch).map(|change| change.at.1)
    }

    /// One member's ids, sorted.
    pub fn ids(&self, version: usize, member: usize) -> Vec<u64> {
        let changes = self.0.iter().take(version).filter(|change| change.member == member);
        changes.fold(Vec::new(), |ids, change| difference(&ids, &change.toggled))
    }

    /// Has these members' ids hold from a position on, and forgets all that lay beyond it.
    pub fn note<'a>(&mut self, at: (u64, u64), given: impl Iterator<Item = (usize, &'a [u64])>) {
        self.0.truncate(self.version_at(at.0, at.1));
        for (member, ids) in given {
            let toggled = difference(&self.ids(self.latest(), member), ids);
            self.0.extend((!toggled.is_empty()).then(|| Change { at, member, toggled }.into()));
        }
    }

    pub(super) fn are_sound(&self) -> bool {
        self.0.is_sorted_by_key(|change| change.at)
            && self.0.iter().all(|change| change.at.1 <= crate::order::UNREACHED)
    }
}

/// The ids that are in just one of the two.
fn difference(one: &[u64], other: &[u64]) -> Vec<u64> {
    let [one, other] = [one, other].map(|ids| BTreeSet::from_iter(ids.iter().copied()));
    one.symmetric_difference(&other).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_has_the_ids_that_were_given_then() {
        let mut all = Exclusions::default();
        all.note((0, 0), [(0, &[1, 5][..]), (1, &[][..])].into_iter());
        all.note((0, 40), [(0, &[5, 9][..]), (1, &[2][..])].into_iter());
        all.note((1, 0), [(0, &[5, 9][..])].into_iter());
        assert_eq!(all.latest(), 3);
        let at = |all: &Exclusions, position, member| all.ids(all.version_at(0, position), member);
        assert_eq!(
            [at(&all, 39, 0), at(&all, 40, 0), at(&all, 40, 1)],
            [&[1, 5][..], &[5, 9], &[2]]
        );
        all.note((0, 8), [(0, &[1, 5][..])].into_iter());
        assert_eq!(at(&all, 40, 0), [1, 5]);
    }
}
