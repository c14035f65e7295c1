//! How the costly parts of an order are shared. The order itself never depends on it.

use std::ops::Deref;

use mds_store::Cancel;

use crate::Result;
use crate::error::invalid;
use crate::key::Key;

/// A result, built here or by another process.
pub(crate) type SharedWords = Box<dyn Deref<Target = [u64]> + Send + Sync>;

/// How long a result is of use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    /// While readers pass through one stretch of the epoch.
    Window,
    /// All through an epoch.
    Epoch,
}

/// Something that may already have a result, or keep it for others.
pub(crate) trait Memo: Sync {
    /// The result named `key`. Building it touches about `work` samples.
    fn recall(
        &self,
        key: Key,
        lifetime: Lifetime,
        work: u64,
        cancel: &Cancel,
        build: &dyn Fn() -> Result<Vec<u64>>,
    ) -> Result<SharedWords>;
}

/// What every long computation of the order is given.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub memo: Option<&'a dyn Memo>,
    pub cancel: &'a Cancel,
}

impl Context<'_> {
    pub fn recall(
        &self,
        key: Key,
        lifetime: Lifetime,
        work: u64,
        build: impl Fn() -> Result<Vec<u64>>,
    ) -> Result<SharedWords> {
        match self.memo {
            Some(memo) => memo.recall(key, lifetime, work, self.cancel, &build),
            None => Ok(Box::new(build()?)),
        }
    }
}

/// Room for `len` words, or an error where the settings ask for more memory than there is.
pub(crate) fn reserve(len: u64, purpose: &str) -> Result<Vec<u64>> {
    let mut words = Vec::new();
    let reserved = words.try_reserve_exact(len as usize);
    reserved
        .map(|()| words)
        .map_err(|_| invalid!("{purpose} needs {} MB of memory, which can't be had", len / 125_000))
}
