//! One epoch of one counted stream, and those of its rows that are left.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use mds_transform::{PackMethod, Piece, PlannedRow, RowShape};

use super::runs::Runs;
use crate::Result;
use crate::order::MixtureOrder;
use crate::pipeline::counted::count::{Count, EpochOrder};
use crate::pipeline::counted::counting::{self, Subject};
use crate::pipeline::counted::dealing::RowDealer;
use crate::pipeline::source::Source;
use crate::state::{CarriedPiece, Start};
use crate::stats::Dropped;

/// What a stream's rows are planned from, as of one global row.
pub(super) struct Basis<'a> {
    /// With the exclusions and the shape of that row.
    pub source: &'a Source,
    pub start: &'a Start,
    pub order: &'a MixtureOrder,
    pub member: usize,
    pub stream: usize,
    pub lanes: usize,
    /// The draw at which `max_epochs` ends the stream.
    pub quota: u64,
}

/// Those parts of a [`Basis`] that may change.
#[derive(PartialEq)]
struct Terms {
    shape: Option<RowShape>,
    excluded: Arc<[u64]>,
    quota: u64,
}

impl Basis<'_> {
    fn terms(&self) -> Terms {
        let recipe = &self.source.transformer.recipes[self.stream];
        let shape = recipe.pack.as_ref().map(|pack| pack.shape());
        Terms { shape, excluded: recipe.excluded.clone(), quota: self.quota }
    }
}

/// A piece's `sample` counts through `carried`, and then through `draws`.
pub(super) struct StreamEpoch {
    pub draws: Range<u64>,
    /// What the last epoch had left of a row. This one's first row begins with it.
    pub carried: Vec<CarriedPiece>,
    order: EpochOrder,
    /// The id of each draw's sample, and that of the stream's first.
    ids: Vec<u64>,
    first_id: u64,
    count: Arc<Count>,
    terms: Terms,
    rows: Vec<PlannedRow>,
    runs: Runs,
    /// A last row that isn't full, and so waits for the next epoch.
    unfinished: PlannedRow,
    /// The rows of samples of which an earlier plan has handed out some or all.
    begun: HashSet<(u32, u32)>,
    /// The stream's epochs before these rows and after them, and how many of them have been taken.
    epochs: Range<f64>,
    taken: usize,
}

/// A planned row, as a rank needs it.
#[derive(Default)]
pub(super) struct DealtRow {
    pub pieces: Vec<DealtPiece>,
    /// Its share of the samples that `stats` counts as dropped, which are never read.
    pub dropped: Vec<(u64, Dropped)>,
    /// How far the stream has come with it.
    pub epochs: f64,
}

pub(super) struct DealtPiece {
    pub draw: u64,
    pub piece: Piece,
    /// The count, and where that has the sample. A carried piece has none.
    pub counted: Option<(Arc<Count>, usize)>,
}

impl StreamEpoch {
    /// The epoch that begins at a draw. `before` may lend its count.
    pub fn plan(
        basis: &Basis<'_>,
        (draw, carried): (u64, Vec<CarriedPiece>),
        before: Option<&Self>,
    ) -> Result<Self> {
        let draws = basis.order.draws_of_epoch_at(basis.member, draw);
        let order = Arc::new(basis.order.samples_of_draws(basis.member, draws.clone())?);
        let (inventory, terms) = (basis.source.dataset().inventory(), basis.terms());
        let count = match before.filter(|own| own.count.is_by_id && own.counts_alike(&terms)) {
            Some(before) => before.count.clone(),
            None => count(basis, &order)?,
        };
        let before = basis.order.epoch_of_draw(basis.member, draw) as f64;
        let mut own = Self {
            epochs: before..before,
            taken: 0,
            ids: order.iter().map(|&(_, sample)| inventory.id_of(sample)).collect(),
            first_id: inventory.ids_of(basis.stream).start,
            runs: Runs::new(0, false, 1, 1),
            rows: Vec::new(),
            unfinished: PlannedRow::new(),
            begun: HashSet::new(),
            draws,
            carried,
            order,
            count,
            terms,
        };
        let carried = (0..).zip(&own.carried).map(|(sample, it)| it.piece(sample)).collect();
        own.pack(basis, carried)?;
        Ok(own)
    }

    fn counts_alike(&self, terms: &Terms) -> bool {
        let length = |terms: &Terms| terms.shape.map(|shape| shape.length);
        (length(&self.terms), &self.terms.excluded) == (length(terms), &terms.excluded)
    }

    /// Plans what is left anew, if the shape, the exclusions or the cap have changed.
    pub fn follow(&mut self, basis: &Basis<'_>) -> Result<()> {
        let terms = basis.terms();
        if terms == self.terms {
            return Ok(());
        }
        if !self.counts_alike(&terms) {
            self.count = count(basis, &self.order)?;
        }
        self.terms = terms;
        let mut left = Vec::from_iter(std::mem::take(&mut self.unfinished));
        for row in self.runs.left() {
            left.extend(std::mem::take(&mut self.rows[row]));
        }
        self.begun.extend(self.rows.iter().flatten().map(|piece| (piece.sample, piece.row)));
        left.retain(|it| {
            self.own(it.sample).is_none() || self.begun.contains(&(it.sample, it.row))
        });
        self.pack(basis, left)
    }

    /// Makes rows of what is left of begun documents, and of all that haven't begun.
    fn pack(&mut self, basis: &Basis<'_>, left: Vec<Piece>) -> Result<()> {
        let mut documents = Vec::new();
        for piece in left {
            let end = match self.own(piece.sample) {
                Some(own) => self.lengths(own).get(piece.row as usize).copied(),
                None => {
                    let draw = self.carried[piece.sample as usize].draw;
                    let drawn = basis.order.samples_of_draws(basis.member, draw..draw + 1)?;
                    let id = basis.source.dataset().inventory().id_of(drawn[0].1);
                    (!basis.source.transformer.is_excluded(id)).then_some(piece.end)
                }
            };
            documents
                .extend(end.map(|end| Piece { end: piece.end.min(end).max(piece.start), ..piece }));
        }
        let allowed = basis.quota.clamp(self.draws.start, self.draws.end) - self.draws.start;
        let number = basis.order.epoch_of_draw(basis.member, self.draws.start) as f64;
        self.epochs =
            self.epochs_so_far()..number + allowed as f64 / self.order.len().max(1) as f64;
        self.taken = 0;
        for (own, sample) in (0..allowed as usize).zip(self.carried.len() as u32..) {
            let rows = (0..).zip(self.lengths(own));
            let rows = rows.filter(|&(row, _)| !self.begun.contains(&(sample, row)));
            documents.extend(rows.map(|(row, &end)| Piece { sample, row, start: 0, end }));
        }
        let method = basis.source.transformer.pack_of(basis.stream).map(|pack| pack.method());
        let dealer =
            RowDealer { lanes: basis.lanes, parts: 1, packing: self.terms.shape.zip(method) };
        self.rows = dealer.planned(dealer.joined(documents)?);

        if let Some((shape, PackMethod::Concat)) = dealer.packing
            && shape.max_pieces.is_none()
            && self.draws.end < basis.quota
        {
            let room =
                |row: &PlannedRow| row.iter().map(|it| shape.room_for(it.tokens())).sum::<usize>();
            self.unfinished = self.rows.pop_if(|row| room(row) < shape.length).unwrap_or_default();
        }
        let has_carried = self.rows.first().is_some_and(|row| self.own(row[0].sample).is_none());
        self.runs =
            Runs::new(self.rows.len(), has_carried, basis.lanes, dealer.run_for(&self.rows));
        Ok(())
    }

    /// A sample's place among the epoch's own.
    fn own(&self, sample: u32) -> Option<usize> {
        (sample as usize).checked_sub(self.carried.len())
    }

    fn in_count(&self, own: usize) -> usize {
        if self.count.is_by_id { (self.ids[own] - self.first_id) as usize } else { own }
    }

    fn lengths(&self, own: usize) -> &[u32] {
        self.count.lengths(self.in_count(own))
    }

    fn draw_of(&self, sample: u32) -> u64 {
        match self.own(sample) {
            Some(own) => self.draws.start + own as u64,
            None => self.carried[sample as usize].draw,
        }
    }

    /// Whether its samples give nothing at all.
    pub fn is_barren(&self) -> bool {
        self.rows.is_empty() && self.unfinished.iter().all(|it| self.own(it.sample).is_none())
    }

    /// Where the next epoch begins.
    pub fn next(&self) -> (u64, Vec<CarriedPiece>) {
        let carried =
            self.unfinished.iter().map(|it| CarriedPiece::of(self.draw_of(it.sample), it));
        (self.draws.end, carried.collect())
    }

    /// The number of a lane's next row. `None` at the epoch's end.
    pub fn take(&mut self, lane: usize) -> Option<usize> {
        self.runs.take(lane).inspect(|_| self.taken += 1)
    }

    fn epochs_so_far(&self) -> f64 {
        let Range { start, end } = self.epochs;
        start + (end - start) * self.taken as f64 / self.rows.len().max(1) as f64
    }

    pub fn peek(&self, lane: usize) -> Option<usize> {
        self.runs.peek(lane)
    }

    pub fn row(&self, number: usize) -> DealtRow {
        let piece = |&piece: &Piece| DealtPiece {
            draw: self.draw_of(piece.sample),
            counted: self.own(piece.sample).map(|own| (self.count.clone(), self.in_count(own))),
            piece,
        };
        let all =
            (self.terms.quota.clamp(self.draws.start, self.draws.end) - self.draws.start) as usize;
        let share = number * all / self.rows.len()..(number + 1) * all / self.rows.len();
        let causes = |own| self.count.causes(self.in_count(own)).map(move |it| (self.ids[own], it));
        DealtRow {
            pieces: self.rows[number].iter().map(piece).collect(),
            epochs: self.epochs_so_far(),
            dropped: share.flat_map(causes).collect(),
        }
    }

    pub fn digest(&self) -> u64 {
        let samples = (0..self.order.len()).map(|own| self.in_count(own));
        self.count.digest(samples, self.terms.shape.is_some())
    }
}

fn count(basis: &Basis<'_>, order: &EpochOrder) -> Result<Arc<Count>> {
    let (source, start) = basis.source.aside(basis.start)?;
    let streams = basis.stream..basis.stream + 1;
    let subject = Subject { start: &start, round: basis.member as u64, order, streams };
    counting::count(&source, &subject).map(Arc::new)
}
