//! Decoding the images of a batch's rows, which have waited in their lanes as files.
//!
//! The rows were chosen by the files' headers. So a sample that turns out to be damaged keeps its
//! place, and only its own row changes.

use std::sync::Arc;

use mds_transform::{Document, PackedRow, map_in_order};

use super::Collator;
use crate::pipeline::lanes::{Content, LaneRow};
use crate::pipeline::sink::Sink;
use crate::pipeline::transformer::{Item, Loss};
use crate::{Error, Result};

impl<S: Sink> Collator<S> {
    /// For rows of either kind that are looked at before they are collated.
    pub fn prepare(&self, rows: &mut [(u64, LaneRow)], seed: u64) -> Result<()> {
        for (_, row) in rows.iter_mut() {
            if let Content::Packed(packed) = &mut row.content {
                self.prepare_packed(std::slice::from_mut(packed))?;
            }
        }
        self.prepare_rows(rows, seed)
    }

    /// Under `on_error="skip"`, another row takes the place of a damaged one, and is marked as padding.
    pub(super) fn prepare_rows(&self, rows: &mut [(u64, LaneRow)], seed: u64) -> Result<()> {
        let waiting = rows.iter_mut().enumerate().filter_map(|(at, (_, own))| {
            let Content::Sample { id, row, .. } = &mut own.content else { return None };
            row.has_deferred().then_some((at, *id, row))
        });
        let waiting = Vec::from_iter(waiting);
        if waiting.is_empty() {
            return Ok(());
        }
        let transformer = &*self.transformer;
        let results = map_in_order(waiting, self.threads, |(at, id, row)| {
            (at, id, transformer.prepare(id, row))
        });
        let mut lacking = Vec::new();
        for (at, id, result) in results {
            let Err(fault) = result else { continue };
            self.skip(id, fault)?;
            let (number, row) = &mut rows[at];
            match transformer.row_like(row, seed.wrapping_add(*number ^ id << 32), true)? {
                Some(item) => row.give_way_to(item),
                None => lacking.push((at, id)),
            }
        }
        // Its shape is rare, so one of the batch's rows comes twice.
        let mut good = (0..rows.len()).find(|at| lacking.iter().all(|(own, _)| own != at));
        for (at, id) in lacking {
            let item = match good {
                Some(good) => rows[good].1.to_item(),
                None => transformer.row_like(&rows[at].1, seed.wrapping_add(rows[at].0), false)?,
            };
            rows[at].1.give_way_to(item.ok_or_else(|| transformer.mostly_bad(id))?);
            good = good.or(Some(at));
        }
        Ok(())
    }

    /// Under `on_error="skip"`, a damaged document's room is padded.
    pub(super) fn prepare_packed(&self, rows: &mut [PackedRow]) -> Result<()> {
        for row in rows.iter_mut().filter(|row| row.tokens() == 0) {
            let example = row.example().filter(|own| own.others.has_deferred());
            if let Some(whole) = example.map(Document::without_damage) {
                row.push(&whole.into(), 0..0);
            }
        }
        let pieces = rows.iter().flat_map(PackedRow::pieces).map(|(document, _)| document);
        let mut waiting = Vec::from_iter(pieces.filter(|own| own.others.has_deferred()).cloned());
        if waiting.is_empty() {
            return Ok(());
        }
        waiting.sort_by_key(|own| (own.id, Arc::as_ptr(own)));
        waiting.dedup_by(|one, other| Arc::ptr_eq(one, other));
        let transformer = &*self.transformer;
        let results = map_in_order(&waiting, self.threads, |document| {
            let mut own = Document::clone(document);
            transformer.prepare(own.id, &mut own.others).map(|()| Arc::new(own))
        });
        let mut prepared = Vec::new();
        for (document, result) in waiting.iter().zip(results) {
            prepared.push(match result {
                Ok(own) => Some(own),
                Err(fault) => self.skip(document.id, fault).map(|()| None)?,
            });
        }
        for row in rows.iter_mut().filter(|row| row.tokens() > 0) {
            for (document, tokens) in std::mem::take(row).pieces() {
                let key = (document.id, Arc::as_ptr(document));
                match waiting.binary_search_by_key(&key, |own| (own.id, Arc::as_ptr(own))) {
                    Ok(at) => match &prepared[at] {
                        Some(own) => row.push(own, tokens.clone()),
                        None => row.push(&document.without_damage().into(), 0..0),
                    },
                    Err(_) => row.push(document, tokens.clone()),
                }
            }
        }
        Ok(())
    }

    /// Counts a damaged sample, unless it is an error.
    fn skip(&self, id: u64, fault: Error) -> Result<()> {
        self.transformer.count_late(id, Loss::Bad(self.transformer.skippable(fault)?))
    }
}

impl LaneRow {
    fn to_item(&self) -> Option<Item> {
        let Content::Sample { id, row, is_padding } = &self.content else { return None };
        let Self { size: length, shape, stream, .. } = *self;
        Some(Item::Row {
            id: *id,
            row: row.clone(),
            length,
            shape,
            stream,
            is_padding: *is_padding,
        })
    }

    fn give_way_to(&mut self, item: Item) {
        if let Item::Row { id, row, length, .. } = item {
            (self.content, self.size) = (Content::Sample { id, row, is_padding: true }, length);
        }
    }
}
