//! The weights that were set during a run, as a persistent map by position.
//!
//! A run may set weights at every step, and every reader needs its own view of them. So this is a
//! [treap](https://en.wikipedia.org/wiki/Treap) whose versions share their nodes. A node's priority
//! is a hash of its position, so equal changes always make the same tree.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::permutation::derive;

/// Weights that hold from a position until the next change, or the schedule's next key.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct Change {
    pub(super) at: u64,
    pub(super) shares: Vec<u64>,
}

/// Cloning and comparing take constant time, and a look-up logarithmic time.
#[derive(Clone, Default)]
pub(crate) struct Changes(Option<Arc<Node>>);

struct Node {
    change: Arc<Change>,
    earlier: Changes,
    later: Changes,
    /// The sum of the hashes of this subtree's changes.
    digest: u128,
    /// For each member, in this subtree. Empty if its changes are for different numbers of members.
    weighted: Vec<Weighted>,
}

/// Whether some changes give a member a share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Weighted {
    Never,
    Sometimes,
    Always,
}

impl Change {
    pub fn at(&self) -> u64 {
        self.at
    }

    fn priority(&self) -> u64 {
        derive(0, self.at)
    }

    fn weighted(&self) -> Vec<Weighted> {
        let of_share = |&share| if share > 0 { Weighted::Always } else { Weighted::Never };
        self.shares.iter().map(of_share).collect()
    }
}

impl Changes {
    fn node(earlier: Self, change: Arc<Change>, later: Self) -> Self {
        let mut digest = xxh3_128_with_seed(bytemuck::cast_slice(&change.shares), change.at);
        let mut weighted = change.weighted();
        for child in earlier.0.iter().chain(&later.0) {
            digest = digest.wrapping_add(child.digest);
            if child.weighted.len() != weighted.len() {
                weighted.clear();
            }
            let pairs = weighted.iter_mut().zip(&child.weighted);
            pairs
                .filter(|(own, other)| own != other)
                .for_each(|(own, _)| *own = Weighted::Sometimes);
        }
        Self(Some(Arc::new(Node { change, earlier, later, digest, weighted })))
    }

    fn from_sorted(changes: &[Arc<Change>]) -> Self {
        let root = (0..changes.len()).max_by_key(|&index| changes[index].priority());
        root.map_or_else(Self::default, |root| {
            let [earlier, later] = [&changes[..root], &changes[root + 1..]].map(Self::from_sorted);
            Self::node(earlier, changes[root].clone(), later)
        })
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// These and `newer`, which win at the same position. What both have alike costs no time.
    pub fn union(&self, newer: &Self) -> Self {
        match (&self.0, &newer.0) {
            (_, None) => self.clone(),
            (Some(old), Some(new)) if old.digest != new.digest => {
                let is_old_root = old.change.priority() > new.change.priority();
                let root = if is_old_root { &old.change } else { &new.change };
                let (old, new) = (self.split(root.at), newer.split(root.at));
                Self::node(old.0.union(&new.0), root.clone(), old.1.union(&new.1))
            }
            _ => newer.clone(),
        }
    }

    /// Those before a position, and those after it.
    fn split(&self, position: u64) -> (Self, Self) {
        let Some(node) = &self.0 else { return Default::default() };
        if position == node.change.at {
            (node.earlier.clone(), node.later.clone())
        } else if position < node.change.at {
            let (before, after) = node.earlier.split(position);
            (before, Self::node(after, node.change.clone(), node.later.clone()))
        } else {
            let (before, after) = node.later.split(position);
            (Self::node(node.earlier.clone(), node.change.clone(), before), after)
        }
    }

    /// The last one at or before a position, and the first one after it.
    pub(super) fn around(&self, position: u64) -> (Option<&Change>, Option<&Change>) {
        let (mut last, mut next) = (None, None);
        let mut tree = self;
        while let Some(node) = &tree.0 {
            if node.change.at <= position {
                (last, tree) = (Some(&*node.change), &node.later);
            } else {
                (next, tree) = (Some(&*node.change), &node.earlier);
            }
        }
        (last, next)
    }

    /// The first one that passes a test. What a group of changes fails, each of them must fail.
    pub(super) fn find(&self, passes: &impl Fn(&[Weighted]) -> bool) -> Option<&Change> {
        let node = self.0.as_ref().filter(|node| passes(&node.weighted))?;
        node.earlier
            .find(passes)
            .or_else(|| passes(&node.change.weighted()).then_some(&*node.change))
            .or_else(|| node.later.find(passes))
    }

    fn digest(&self) -> u128 {
        self.0.as_ref().map_or(0, |node| node.digest)
    }

    pub(super) fn digest_before(&self, position: u64) -> u128 {
        self.split(position).0.digest()
    }

    /// By position.
    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        let mut ancestors = Vec::new();
        let mut tree = self;
        std::iter::from_fn(move || {
            while let Some(node) = &tree.0 {
                ancestors.push(node);
                tree = &node.earlier;
            }
            let node = ancestors.pop()?;
            tree = &node.later;
            Some(&*node.change)
        })
    }

    /// Those that are for so many members.
    pub(super) fn of_width(&self, members: usize) -> Self {
        if self.0.as_ref().is_none_or(|node| node.weighted.len() == members) {
            return self.clone();
        }
        self.iter().filter(|change| change.shares.len() == members).cloned().collect()
    }

    /// Gives the members that have joined since no share in any of them.
    pub(super) fn widen(&mut self, members: usize) {
        let widened = self.iter().cloned().map(|mut change| {
            change.shares.resize(members, 0);
            change
        });
        *self = widened.collect();
    }
}

/// Of two at the same position, the later one wins.
impl FromIterator<Change> for Changes {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let mut by_position = BTreeMap::new();
        by_position.extend(changes.into_iter().map(|change| (change.at, Arc::new(change))));
        Self::from_sorted(&Vec::from_iter(by_position.into_values()))
    }
}

impl PartialEq for Changes {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Changes {}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Each is written as `[at, shares]`. Releases wrote `{"at": .., "shares": ..}`, which reads too.
impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(|change| (change.at, &change.shares)))
    }
}

impl<'de> Deserialize<'de> for Changes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let changes = Vec::<Change>::deserialize(deserializer)?;
        if !changes.is_sorted_by(|one, next| one.at < next.at) {
            return Err(serde::de::Error::custom("the changes of weights are out of order"));
        }
        Ok(Self::from_iter(changes))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn drawn(number: u64, positions: u64) -> Change {
        let shares = (1..4).map(|member| derive(member, number) % (member * member + 1)).collect();
        Change { at: derive(9, number) % positions, shares }
    }

    fn nodes_of(changes: &Changes, nodes: &mut HashSet<*const Node>) {
        for node in changes.0.iter() {
            nodes.insert(Arc::as_ptr(node));
            nodes_of(&node.earlier, nodes);
            nodes_of(&node.later, nodes);
        }
    }

    #[test]
    fn it_agrees_with_a_plain_map() {
        let (mut changes, mut plain) = (Changes::default(), BTreeMap::new());
        for round in 0..200 {
            let added = Vec::from_iter((3 * round..3 * round + 3).map(|number| drawn(number, 500)));
            changes = changes.union(&added.iter().cloned().collect());
            plain.extend(added.into_iter().map(|change| (change.at, change)));
            assert!(changes.iter().eq(plain.values()));
            assert_eq!(changes, plain.values().cloned().collect());

            let position = derive(1, round) % 500;
            let last = plain.range(..=position).next_back().map(|(_, change)| change);
            let next = plain.range(position + 1..).next().map(|(_, change)| change);
            assert_eq!(changes.around(position), (last, next));
            let before = Changes::from_iter(plain.range(..position).map(|(_, own)| own.clone()));
            assert_eq!(changes.digest_before(position), before.digest());
            assert_eq!(
                changes.find(&|weighted| weighted[2] != Weighted::Always),
                plain.values().find(|change| change.shares[2] == 0)
            );
        }
    }

    #[test]
    fn a_reader_that_catches_up_copies_only_a_few_nodes() {
        let loaded = Changes::from_iter((0..10_000).map(|number| drawn(number, 1 << 30)));
        let at = |step: u64| Change { at: (1 << 30) + step, shares: vec![1, 2, 3] };
        let logged = Changes::from_iter((0..10_000).map(at));
        let known = loaded.union(&logged);
        let logged = logged.union(&Changes::from_iter([at(10_000)]));
        let mut nodes = HashSet::new();
        nodes_of(&known, &mut nodes);
        nodes_of(&logged, &mut nodes);
        let before = nodes.len();
        let caught_up = known.union(&logged);
        nodes_of(&caught_up, &mut nodes);
        assert!((1..60).contains(&(nodes.len() - before)), "{}", nodes.len() - before);
    }

    #[test]
    fn both_forms_of_json_are_read() {
        let released: Changes = serde_json::from_str(r#"[{"at":8,"shares":[1,2]}]"#).unwrap();
        assert_eq!(serde_json::to_string(&released).unwrap(), "[[8,[1,2]]]");
        assert_eq!(serde_json::from_str::<Changes>("[[8,[1,2]]]").unwrap(), released);
        assert!(serde_json::from_str::<Changes>("[[8,[1,2]],[8,[2,1]]]").is_err());
    }
}
