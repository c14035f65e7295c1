//! Running chains of transforms on one row, each with its own seeds.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::{SmallVec, smallvec};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::postponed::{Postponed, Tail};
use crate::row::{Cell, Row};
use crate::transform::{Context, Lock, Named, Transform};
use crate::{Error, Result};

/// Where a row stands in a run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Origin {
    /// The sample's id in its data set.
    pub id: u64,
    /// The sample's own seed.
    pub seed: u64,
    /// See [`Context::date`].
    pub date: Option<i64>,
}

/// Transforms that run in turn. The first gets the values of `columns`.
#[derive(Clone)]
pub(crate) struct Chain {
    pub columns: Vec<String>,
    pub transforms: Vec<Arc<dyn Transform>>,
    /// Whether it passes over a row that has none of its columns.
    pub is_optional: bool,
}

/// When a chain's images are decoded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Pixels {
    #[default]
    Now,
    /// When their row is [prepared](Row::prepare).
    Later,
    /// The transforms run in outline.
    Never,
}

/// A sample's values after the first chain's transforms that [need a lock](Transform::lock).
#[doc(hidden)]
pub struct Head<'a>(Flow<'a>);

/// The row that a transform makes from a sample's id alone.
pub(crate) fn run_source<'a>(
    source: &Arc<dyn Transform>,
    origin: Origin,
    decoding: &mut Duration,
) -> Result<Row<'a>> {
    let mut run = ChainRun { row: &Row::default(), origin, decoding, pixels: Pixels::Now };
    let flow = Flow::new(mix(origin.seed, b"source"));
    let mut row = Row::default();
    for (name, cell) in run.one_row(std::slice::from_ref(source), flow)? {
        row.set(name, cell);
    }
    Ok(row)
}

/// The results of a chain's last transforms, which aren't prepared.
pub(crate) fn run_tail(tail: &Tail, is_outline: bool) -> Result<Named<'static>> {
    let mut flow = Flow { values: tail.values.clone(), ..Flow::new(tail.origin.seed) };
    let pixels = if is_outline { Pixels::Never } else { Pixels::Now };
    let (row, decoding) = (&Row::default(), &mut Duration::default());
    ChainRun { row, origin: tail.origin, decoding, pixels }.advance(&tail.transforms, &mut flow)?;
    Ok(flow.values)
}

pub(crate) fn check_generators(chains: &[Chain]) -> Result<()> {
    let mut changing = chains.iter().filter(|chain| chain.changes_row_count());
    let (Some(first), Some(second)) = (changing.next(), changing.next()) else { return Ok(()) };
    Err(Error::Invalid(format!(
        "the transforms of {:?} and those of {:?} both have a generator, so it isn't clear which of their rows belong together: give one generator a tuple of all these columns",
        first.columns, second.columns
    )))
}

pub(crate) fn run_chains<'a>(
    chains: &[Chain],
    mut row: Row<'a>,
    (origin, pixels): (Origin, Pixels),
    mut head: Option<Head<'a>>,
    decoding: &mut Duration,
) -> Result<SmallVec<[Row<'a>; 1]>> {
    let has_any = |chain: &Chain| chain.columns.iter().any(|name| row.get(name).is_some());
    let applying: SmallVec<[&Chain; 4]> =
        chains.iter().filter(|chain| !chain.is_optional || has_any(chain)).collect();
    let mut run = ChainRun { row: &row, origin, decoding, pixels };
    let mut shared = Named::new();
    let mut varying = None;
    for (at, chain) in applying.iter().enumerate() {
        let (mut flow, transforms) = match head.take() {
            Some(Head(flow)) => (flow, &chain.transforms[chain.head().len()..]),
            None => (chain.begin(&row, origin)?, &chain.transforms[..]),
        };
        // Chains on the same columns would draw alike. The first draws as it does alone.
        let earlier = applying[..at].iter().filter(|other| other.columns == chain.columns).count();
        if earlier > 0 {
            flow.seed = mix(mix(flow.seed, b"same columns"), &(earlier as u64).to_le_bytes());
        }
        if chain.changes_row_count() {
            check_generators(chains)?;
            run.any_rows(transforms, flow, varying.insert(Vec::new()))?;
        } else {
            shared.extend(run.one_row(transforms, flow)?);
        }
    }
    for name in applying.into_iter().flat_map(Chain::reads) {
        row.remove(name);
    }
    add_results(&mut row, shared)?;
    let Some(varying) = varying else { return Ok(smallvec![row]) };
    let mut rows = smallvec![row; varying.len()];
    rows.iter_mut().zip(varying).try_for_each(|(row, own)| add_results(row, own))?;
    Ok(rows)
}

fn add_results<'a>(row: &mut Row<'a>, results: Named<'a>) -> Result<()> {
    for (name, cell) in results {
        if row.get(&name).is_some() {
            return Err(Error::Invalid(format!(
                "a sample would have two values named {name:?}: give a transform another `output`, or leave the stored one out with `columns`"
            )));
        }
        row.set(name, cell);
    }
    Ok(())
}

impl Chain {
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        let others = self.transforms.iter().filter_map(|transform| transform.also_takes());
        self.columns.iter().map(String::as_str).chain(others)
    }

    pub fn makes_conversations(&self) -> bool {
        self.transforms.iter().any(|own| own.makes_conversations(self.columns.len()))
    }

    pub fn changes_row_count(&self) -> bool {
        self.transforms.iter().any(|transform| transform.changes_row_count())
    }

    /// Its first transforms, as far as they need a lock and give one row.
    fn head(&self) -> &[Arc<dyn Transform>] {
        let is_locked =
            |own: &&Arc<dyn Transform>| own.lock().is_some() && !own.changes_row_count();
        &self.transforms[..self.transforms.iter().take_while(is_locked).count()]
    }

    pub fn lock_of_head(&self) -> Option<Lock> {
        self.head().first()?.lock()
    }

    pub fn run_head<'a>(&self, row: &Row<'a>, origin: Origin) -> Result<Head<'a>> {
        let (mut flow, decoding) = (self.begin(row, origin)?, &mut Duration::default());
        ChainRun { row, origin, decoding, pixels: Pixels::Now }.advance(self.head(), &mut flow)?;
        Ok(Head(flow))
    }

    fn begin<'a>(&self, row: &Row<'a>, origin: Origin) -> Result<Flow<'a>> {
        let named = |name: &String| Ok((name.clone(), row.require(name)?.clone()));
        let values = self.columns.iter().map(named).collect::<Result<_>>()?;
        // By name, so that adding a chain changes no other's draws.
        let seed = self.columns.iter().fold(origin.seed, |seed, name| mix(seed, name.as_bytes()));
        Ok(Flow { values, ..Flow::new(seed) })
    }
}

/// One row's values, part of the way through a chain.
struct Flow<'a> {
    values: Named<'a>,
    /// That of the latest transform.
    seed: u64,
    reports: RefCell<Named<'static>>,
}

impl Flow<'_> {
    fn new(seed: u64) -> Self {
        Self { values: Named::new(), seed, reports: RefCell::default() }
    }
}

/// What the chains of one sample share.
struct ChainRun<'run, 'shard> {
    row: &'run Row<'shard>,
    origin: Origin,
    decoding: &'run mut Duration,
    pixels: Pixels,
}

impl ChainRun<'_, '_> {
    /// For transforms that each give one row.
    fn one_row<'a>(
        &mut self,
        chain: &[Arc<dyn Transform>],
        mut flow: Flow<'a>,
    ) -> Result<Named<'a>> {
        let may_wait = |own: &&Arc<dyn Transform>| own.defers() && own.also_takes().is_none();
        let (head, tail) =
            chain.split_at(chain.len() - chain.iter().rev().take_while(may_wait).count());
        self.advance(head, &mut flow)?;
        if self.pixels == Pixels::Now || !(tail.is_empty() || self.postpone(tail, &mut flow)) {
            self.advance(tail, &mut flow)?;
            prepare(&mut flow.values, self.decoding)?;
        }
        flow.values.extend(flow.reports.into_inner());
        Ok(flow.values)
    }

    /// Runs transforms in outline, and tells whether it did. If they fail so, they may need pixels.
    fn postpone(&mut self, transforms: &[Arc<dyn Transform>], flow: &mut Flow<'_>) -> bool {
        if !Tail::is_worth_keeping(&flow.values) {
            return false;
        }
        let mut outline =
            Flow { values: flow.values.clone(), seed: flow.seed, reports: flow.reports.clone() };
        let Self { row, origin, .. } = *self;
        let mut run = ChainRun { row, origin, decoding: self.decoding, pixels: Pixels::Never };
        if run.advance(transforms, &mut outline).is_err() {
            return false;
        }
        let files = std::mem::replace(flow, Flow::new(0));
        let values = files.values.into_iter().map(|(name, cell)| (name, cell.into_owned()));
        let origin = Origin { seed: files.seed, ..origin };
        Tail { transforms: transforms.into(), values: values.collect(), origin }
            .postpone(&mut outline.values);
        *flow = outline;
        true
    }

    /// For any transforms. It adds each row's results to `rows`.
    fn any_rows<'a>(
        &mut self,
        chain: &[Arc<dyn Transform>],
        mut flow: Flow<'a>,
        rows: &mut Vec<Named<'a>>,
    ) -> Result<()> {
        let Some(at) = chain.iter().position(|transform| transform.changes_row_count()) else {
            rows.push(self.one_row(chain, flow)?);
            return Ok(());
        };
        self.advance(&chain[..at], &mut flow)?;
        let given = self.call(&*chain[at], &mut flow, Transform::flat_map)?;
        for (number, values) in (0u64..).zip(given) {
            // The first row draws as it would after a plain function.
            let seed = if number == 0 { flow.seed } else { mix(flow.seed, &number.to_le_bytes()) };
            let own = Flow { values, seed, reports: flow.reports.clone() };
            self.any_rows(&chain[at + 1..], own, rows)?;
        }
        Ok(())
    }

    fn advance(&mut self, chain: &[Arc<dyn Transform>], flow: &mut Flow<'_>) -> Result<()> {
        for transform in chain {
            flow.values = self.call(&**transform, flow, Transform::apply)?;
        }
        Ok(())
    }

    fn call<'a, T>(
        &mut self,
        transform: &(dyn Transform + 'static),
        flow: &mut Flow<'a>,
        method: impl FnOnce(&(dyn Transform + 'static), Named<'a>, &Context<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        // Released runs drew from these bytes, so they stay.
        flow.seed = mix(flow.seed, b"next step");
        let Origin { id, date, .. } = self.origin;
        let (seed, is_outline) = (flow.seed, self.pixels == Pixels::Never);
        let context = Context { row: self.row, seed, id, date, reports: &flow.reports, is_outline };
        let mut values = std::mem::take(&mut flow.values);
        if transform.defers() {
            // A stream's own chain may have postponed them.
            for (_, cell) in &mut values {
                if let Some(postponed) = Postponed::of(cell) {
                    *cell = Cell::Deferred(postponed.resumed(is_outline)?);
                }
            }
            return timed(self.decoding, || method(transform, values, &context));
        }
        prepare(&mut values, self.decoding)?;
        method(transform, values, &context)
    }
}

fn prepare(values: &mut Named<'_>, decoding: &mut Duration) -> Result<()> {
    for (_, cell) in values {
        if let Cell::Deferred(array) = cell {
            *array = timed(decoding, || array.prepared())?;
        }
    }
    Ok(())
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    *total += began.elapsed();
    result
}

pub(crate) fn mix(seed: u64, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, seed)
}
