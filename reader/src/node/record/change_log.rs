//! The weights that were set since the latest load, as an append-only log in the record's file.
//!
//! Each entry points to the one before it, and one shared word, the *head*, points to the last. A
//! change must reach every reader or be refused, and no stopped process may hold up the others:
//!
//! - A setter points the head at its entry, marked as pending. It then reads the end of the claims,
//!   and commits the entry by clearing the mark.
//! - A reader raises the end of the claims, and then reads the head. If that is pending, it rolls
//!   the entry back, and the setter tries again with a new one.
//!
//! So either the reader sees the change, or the setter sees the claim.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::cell::SharedCell;
use crate::order::Changes;

/// Entries are at even places, so the head has a bit to spare.
const PENDING: u64 = 1;

/// The head of an empty log, and what its first entry points to.
const NONE: u64 = 0;

/// Before an entry's JSON come the place of the entry before it, and the JSON's length.
type EntryHeader = [u64; 2];

/// A committed head that this process has read, with all changes up to it.
pub(super) type Known = RwLock<(u64, Changes)>;

pub(super) struct ChangeLog<'a> {
    pub file: &'a File,
    /// It gives out the room in the file.
    pub cell: &'a SharedCell,
    pub head: &'a AtomicU64,
    /// It only saves work. Nobody waits for its lock, which a fork may have copied while it was held.
    pub known: &'a Known,
}

impl ChangeLog<'_> {
    /// The committed changes. Only the entries that are new to this process are read.
    pub fn read(&self) -> io::Result<Changes> {
        let (known_head, known) = self.known.try_read().map(|own| own.clone()).unwrap_or_default();
        let head = self.committed(self.head.load(SeqCst))?;
        let mut newest_first = Vec::new();
        let mut place = head;
        while place != known_head && place != NONE {
            let [before, len] = self.header_at(place)?;
            let mut json = vec![0; len as usize];
            self.file.read_exact_at(&mut json, place + size_of::<EntryHeader>() as u64)?;
            newest_first.push(serde_json::from_slice::<Changes>(&json)?);
            place = before;
        }
        let added = newest_first.iter().rev().flat_map(Changes::iter).cloned().collect();
        let changes = if place == known_head { known.union(&added) } else { added };
        if head != known_head
            && let Ok(mut known) = self.known.try_write()
        {
            *known = (head, changes.clone());
        }
        Ok(changes)
    }

    /// Rolls back an entry that is pending, and gives the head.
    pub fn settle(&self) -> io::Result<u64> {
        loop {
            let head = self.head.load(SeqCst);
            let committed = self.committed(head)?;
            if head == committed || self.swap(head, committed) {
                return Ok(committed);
            }
        }
    }

    /// Adds changes, unless `check` refuses. It is called while they are pending, maybe repeatedly.
    pub fn append<E>(
        &self,
        changes: &Changes,
        check: impl Fn() -> Result<(), E>,
    ) -> io::Result<Result<(), E>> {
        loop {
            let before = self.settle()?;
            let place = self.write(before, changes)?;
            if !self.swap(before, place | PENDING) {
                continue;
            }
            if let Err(refusal) = check() {
                self.swap(place | PENDING, before);
                return Ok(Err(refusal));
            }
            if self.swap(place | PENDING, place) {
                return Ok(Ok(()));
            }
        }
    }

    /// Begins the log anew, with just these changes.
    pub fn restart(&self, changes: &Changes) -> io::Result<()> {
        self.head.store(self.write(NONE, changes)?, SeqCst);
        Ok(())
    }

    fn swap(&self, old: u64, new: u64) -> bool {
        self.head.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    fn committed(&self, head: u64) -> io::Result<u64> {
        if head & PENDING == 0 { Ok(head) } else { Ok(self.header_at(head ^ PENDING)?[0]) }
    }

    fn header_at(&self, place: u64) -> io::Result<EntryHeader> {
        let mut header = EntryHeader::default();
        self.file.read_exact_at(bytemuck::bytes_of_mut(&mut header), place)?;
        Ok(header)
    }

    fn write(&self, before: u64, changes: &Changes) -> io::Result<u64> {
        let json = serde_json::to_vec(changes)?;
        let entry = [bytemuck::bytes_of(&[before, json.len() as u64]), &json].concat();
        let place = self.cell.reserve(entry.len() as u64, 2);
        self.file.write_all_at(&entry, place)?;
        Ok(place)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn with_two_processes(test: impl FnOnce(ChangeLog<'_>, ChangeLog<'_>)) {
        let file = tempfile::tempfile().unwrap();
        file.set_len(SharedCell::HEADER_LEN).unwrap();
        let cell = SharedCell::at(&file, 0).unwrap();
        let (head, [one, other]) = (AtomicU64::new(NONE), <[Known; 2]>::default());
        let log = |known| ChangeLog { file: &file, cell: &cell, head: &head, known };
        test(log(&one), log(&other));
    }

    fn changes(json: &str) -> Changes {
        serde_json::from_str(json).unwrap()
    }

    fn set(log: &ChangeLog<'_>, json: &str) {
        log.append(&changes(json), || Ok::<_, ()>(())).unwrap().unwrap();
    }

    #[test]
    fn a_reader_follows_appends_and_restarts() {
        with_two_processes(|setter, reader| {
            set(&setter, "[[9,[1]]]");
            assert_eq!(reader.read().unwrap(), changes("[[9,[1]]]"));
            ["[[5,[2]]]", "[[9,[3]]]", "[[5,[4]]]"].iter().for_each(|json| set(&setter, json));
            assert_eq!(reader.read().unwrap(), changes("[[5,[4]],[9,[3]]]"));
            setter.restart(&Changes::default()).unwrap();
            set(&setter, "[[7,[5]]]");
            assert_eq!(reader.read().unwrap(), changes("[[7,[5]]]"));
        });
    }

    #[test]
    fn a_setter_that_missed_a_claim_has_to_check_again() {
        with_two_processes(|setter, reader| {
            set(&setter, "[[1,[1]]]");
            let is_claimed = Cell::new(false);
            let outcome = setter.append(&changes("[[9,[2]]]"), || {
                let verdict = if is_claimed.replace(true) { Err("too late") } else { Ok(()) };
                // The setter is stopped here, while a reader claims the position and reads on.
                assert_eq!(reader.read().unwrap(), changes("[[1,[1]]]"));
                reader.settle().unwrap();
                verdict
            });
            assert_eq!(outcome.unwrap(), Err("too late"));
            assert_eq!(reader.read().unwrap(), changes("[[1,[1]]]"));
        });
    }
}
