//! Choosing the documents that fill the rest of a row.

/// Finds the subset of some lengths with the largest sum up to a limit, in the order in which they
/// are added. So once it [is full](Self::is_full), it has used no later one than it had to.
#[derive(Default)]
pub(super) struct SubsetSum {
    room: usize,
    lengths: Vec<usize>,
    /// After none of the lengths, and after each: a bit for each sum that can be made.
    sums: Vec<u64>,
}

impl SubsetSum {
    pub fn reset(&mut self, room: usize) {
        self.room = room;
        self.lengths.clear();
        self.sums.clear();
        self.sums.resize(self.words(), 0);
        self.sums[0] = 1;
    }

    fn words(&self) -> usize {
        self.room / 64 + 1
    }

    fn can_make(&self, sum: usize, lengths_used: usize) -> bool {
        self.sums[lengths_used * self.words() + sum / 64] >> (sum % 64) & 1 == 1
    }

    pub fn add(&mut self, length: usize) {
        let words = self.words();
        let start = self.lengths.len() * words;
        self.sums.extend_from_within(start..);
        self.lengths.push(length);
        let (before, after) = self.sums[start..].split_at_mut(words);
        let mut carried = 0;
        for (sum, &earlier) in after.iter_mut().skip(length / 64).zip(&*before) {
            let shifted = u128::from(earlier) << (length % 64);
            *sum |= shifted as u64 | carried;
            carried = (shifted >> 64) as u64;
        }
    }

    pub fn is_full(&self) -> bool {
        self.can_make(self.room, self.lengths.len())
    }

    /// For each length, whether it is in the best subset. Among equal ones, earlier lengths win.
    pub fn best(&self) -> Vec<bool> {
        let count = self.lengths.len();
        let mut sum = (0..=self.room).rfind(|&sum| self.can_make(sum, count)).unwrap_or(0);
        let mut is_chosen = vec![false; count];
        for at in (0..count).rev() {
            if !self.can_make(sum, at) {
                is_chosen[at] = true;
                sum -= self.lengths[at];
            }
        }
        is_chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_subset_is_better() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut search = SubsetSum::default();
        for _ in 0..300 {
            let room = dice.usize(0..400);
            let lengths = Vec::from_iter((0..dice.usize(0..8)).map(|_| dice.usize(1..200)));
            let sum_of = |is_chosen: &dyn Fn(usize) -> bool| -> usize {
                (0..lengths.len()).filter(|&at| is_chosen(at)).map(|at| lengths[at]).sum()
            };
            let all = (0..1 << lengths.len()).map(|mask| sum_of(&|at| mask >> at & 1 == 1));
            let best = all.filter(|&sum| sum <= room).max().unwrap();

            search.reset(room);
            lengths.iter().for_each(|&length| search.add(length));
            let is_chosen = search.best();
            assert_eq!((sum_of(&|at| is_chosen[at]), search.is_full()), (best, best == room));
        }
    }
}
