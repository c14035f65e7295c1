//! Streams whose columns are added to another's by position.
//!
//! They are streams of the cache like any other, numbered after those that are read. Only this
//! module knows which of their shards go with which of the base's.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use mds_format::{Format, Schema, ShardSettings};
use mds_store::Cancel;
use mds_store::fork::PerProcess;
use mds_transform::side_by_side;

use super::cached_shard::Shards;
use super::cached_stream::CachedStream;
use super::stream::Stream;
use crate::Result;
use crate::error::invalid;
use crate::key::Key;
use crate::order::{Use, Weight};
use crate::shard::{Joined, Layout, OpenShard, Stretch};

/// Opening a stream is mostly waiting.
pub(super) const OPENED_AT_ONCE: usize = 48;

/// Opens the streams that are read, and after them all that are joined to those. Also gives, for each
/// of the former, the numbers of its own.
pub(super) fn open_streams(
    streams: Vec<Stream>,
    columns: Option<&[String]>,
    cancel: &Cancel,
) -> Result<(Vec<CachedStream>, Vec<Range<usize>>)> {
    let mut bases = Vec::new();
    let mut sides = Vec::new();
    let mut numbers = Vec::new();
    let mut next = streams.len();
    for mut stream in streams {
        let joined = std::mem::take(&mut stream.join);
        if joined.is_empty() && stream.on.is_some() {
            return Err(invalid!("`on` is given, but no `join`"));
        }
        if joined.iter().any(|side| {
            !side.join.is_empty()
                || side.on.is_some()
                || side.weight != Weight::Natural
                || side.subset.is_some()
        }) {
            return Err(invalid!(
                "a stream in `join` has no weight, `subset`, `join` or `on` of its own: give those to its base"
            ));
        }
        let needed: Option<Vec<String>> =
            columns.map(|names| names.iter().chain(&stream.on).cloned().collect());
        numbers.push(next..next + joined.len());
        next += joined.len();
        bases.push((stream, needed.clone(), !joined.is_empty()));
        sides.extend(joined.into_iter().map(|side| (side, needed.clone(), true)));
    }
    bases.append(&mut sides);
    // Of two that share a folder, the second must find what the first has left there.
    let folders = HashSet::<_>::from_iter(bases.iter().map(|(stream, ..)| &stream.local));
    let threads = if folders.len() == bases.len() { OPENED_AT_ONCE } else { 1 };
    let opening_id = Key::unique().short();
    let open = |(stream, needed, is_joined), cancel: &Cancel| {
        CachedStream::open(stream, needed, is_joined, opening_id, cancel)
    };
    Ok((side_by_side(bases, threads, cancel, open)?, numbers))
}

/// A stream's shards, by the samples that they hold.
struct ShardStarts {
    first_shard: usize,
    /// Each shard's first sample, and then the number of samples.
    starts: Vec<u64>,
}

impl ShardStarts {
    fn of(shards: &Shards, stream: usize) -> Self {
        let mut starts = vec![0];
        for samples in shards.streams[stream].index.samples() {
            starts.push(starts[starts.len() - 1] + u64::from(samples));
        }
        Self { first_shard: shards.first_of(stream), starts }
    }

    fn samples_of(&self, shard: usize) -> Option<Range<u64>> {
        let own = shard.checked_sub(self.first_shard)?;
        Some(*self.starts.get(own)?..*self.starts.get(own + 1)?)
    }

    /// The shards that hold any of some samples, each with all of its own.
    fn holding(&self, samples: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let first = self.starts.partition_point(|&start| start <= samples.start) - 1;
        let spans = (first..).zip(self.starts[first..].windows(2));
        let spans = spans.map(|(own, pair)| (self.first_shard + own, pair[0]..pair[1]));
        let end = if samples.is_empty() { 0 } else { samples.end };
        spans.take_while(move |(_, own)| own.start < end).filter(|(_, own)| !own.is_empty())
    }
}

/// For each stream that has joins, where its shards start, and where those of the needed joined streams do.
#[derive(Default)]
pub(super) struct Overlaps(Vec<(ShardStarts, Vec<ShardStarts>)>);

impl Overlaps {
    /// The last stream with joins that begins at or before a shard.
    fn of(&self, shard: usize) -> Option<&(ShardStarts, Vec<ShardStarts>)> {
        self.0[..self.0.partition_point(|(base, _)| base.first_shard <= shard)].last()
    }

    /// The shards that are read together with this one.
    pub fn joined_to(&self, shard: usize) -> impl Iterator<Item = usize> {
        let own =
            self.of(shard).and_then(|(base, sides)| Some((base.samples_of(shard)?, &sides[..])));
        let (samples, sides) = own.unwrap_or_default();
        sides.iter().flat_map(move |side| side.holding(samples.clone())).map(|(shard, _)| shard)
    }

    /// The part of a shard's samples that `member` holds, which is that shard or is joined to it.
    pub fn share_in(&self, shard: usize, member: usize) -> f64 {
        let share = self.of(shard).and_then(|(base, sides)| {
            let own = base.samples_of(shard)?;
            let theirs = sides.iter().find_map(|side| side.samples_of(member))?;
            let both = own.end.min(theirs.end) - own.start.max(theirs.start);
            Some(both as f64 / (own.end - own.start) as f64)
        });
        share.unwrap_or(1.0)
    }

    /// The uses that follow from those of the bases' shards, sorted like those.
    pub fn uses_of_joined(&self, uses: &[Use]) -> Vec<Use> {
        let follow = |&span: &Use| {
            self.joined_to(span.shard as usize)
                .map(move |shard| Use { shard: shard as u64, ..span })
        };
        let mut joined = Vec::from_iter(uses.iter().flat_map(follow));
        joined.sort_unstable();
        joined.dedup_by(|next, kept| {
            next.shard == kept.shard && next.first <= kept.last && kept.absorb(next)
        });
        joined
    }
}

#[derive(Default)]
pub(super) struct Joins {
    pub overlaps: Arc<Overlaps>,
    /// By a base's first shard, and the address of a shard's own settings.
    layouts: HashMap<(usize, usize), Arc<Layout>>,
    /// One joined shard may serve many of the base's, and is mapped once for them all.
    open: PerProcess<Mutex<HashMap<usize, Weak<OpenShard>>>>,
}

impl Joins {
    /// `numbers` are from [`open_streams`].
    pub fn new(
        shards: &Shards,
        numbers: &[Range<usize>],
        columns: Option<&[String]>,
    ) -> Result<Self> {
        let is_chosen =
            |name: &str| columns.is_none_or(|names| names.iter().any(|chosen| chosen == name));
        let mut overlaps = Overlaps::default();
        let mut layouts = HashMap::new();
        for (number, sides) in numbers.iter().enumerate().filter(|(_, sides)| !sides.is_empty()) {
            let base = &shards.streams[number];
            let key = base.settings.on.as_deref();
            let mut needed = Vec::new();
            let mut joined_streams = Vec::new();
            for side in sides.clone() {
                let schema = schema_of_side(base, &shards.streams[side])?;
                if schema
                    .columns()
                    .iter()
                    .any(|column| Some(column.name()) != key && is_chosen(column.name()))
                {
                    needed.push((shards.streams[side].settings.place(), schema));
                    joined_streams.push(ShardStarts::of(shards, side));
                }
            }
            for settings in &base.index.settings {
                let id = (shards.first_of(number), Arc::as_ptr(settings).addr());
                if !needed.is_empty() && !layouts.contains_key(&id) {
                    check_is_readable(base, settings)?;
                    let layout =
                        Layout::new((base.settings.place(), settings), &needed, key, &is_chosen)?;
                    layouts.insert(id, Arc::new(layout));
                }
            }
            overlaps.0.push((ShardStarts::of(shards, number), joined_streams));
        }
        Ok(Self { overlaps: overlaps.into(), layouts, open: PerProcess::new() })
    }

    /// The settings of a shard's samples, with what is joined to them.
    pub fn settings<'a>(
        &'a self,
        first_shard: usize,
        own: &'a Arc<ShardSettings>,
    ) -> &'a Arc<ShardSettings> {
        self.layouts
            .get(&(first_shard, Arc::as_ptr(own).addr()))
            .map_or(own, |layout| &layout.settings)
    }

    /// Gives an open shard what is joined to it, if anything is.
    pub fn complete(
        &self,
        number: usize,
        base: OpenShard,
        mut open: impl FnMut(usize) -> Result<OpenShard>,
    ) -> Result<OpenShard> {
        let mapped = || self.open.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        self.join(number, &base.settings().clone(), base, |shard, samples, _| {
            let known = mapped().get(&shard).and_then(Weak::upgrade);
            let opened = known.map_or_else(|| open(shard)?.into_mds().map(Arc::new), Ok)?;
            mapped().insert(shard, Arc::downgrade(&opened));
            Ok(Stretch { samples, shard: opened })
        })
    }

    /// The same for an excerpt of a shard that has these settings. `read` gives excerpts of the others.
    pub fn complete_excerpt(
        &self,
        number: usize,
        settings: &Arc<ShardSettings>,
        base: OpenShard,
        read: impl Fn(usize, Range<u32>) -> Result<OpenShard>,
    ) -> Result<OpenShard> {
        self.join(number, settings, base, |shard, held, wanted| {
            let samples = held.start.max(wanted.start)..held.end.min(wanted.end);
            let run = (samples.start - held.start) as u32..(samples.end - held.start) as u32;
            Ok(Stretch { samples, shard: read(shard, run)?.into() })
        })
    }

    /// `stretch_of` gets a joined shard, the stream's samples that it holds, and those that `base` does.
    fn join(
        &self,
        number: usize,
        settings: &Arc<ShardSettings>,
        base: OpenShard,
        mut stretch_of: impl FnMut(usize, Range<u64>, Range<u64>) -> Result<Stretch<OpenShard>>,
    ) -> Result<OpenShard> {
        let Some((own, joined_streams)) = self.overlaps.of(number) else { return Ok(base) };
        let layout = self.layouts.get(&(own.first_shard, Arc::as_ptr(settings).addr()));
        let Some((layout, samples)) = layout.zip(own.samples_of(number)) else { return Ok(base) };
        let first_sample = samples.start + base.excerpt_from().unwrap_or(0) as u64;
        let wanted = first_sample..first_sample + base.len() as u64;
        let mut sides = Vec::new();
        for side in joined_streams {
            let holders = side.holding(wanted.clone());
            let stretches = holders.map(|(shard, held)| stretch_of(shard, held, wanted.clone()));
            sides.push(stretches.collect::<Result<_>>()?);
        }
        Ok(base.into_mds()?.with_joined(Joined { layout: layout.clone(), first_sample, sides }))
    }
}

fn check_is_readable(stream: &CachedStream, settings: &ShardSettings) -> Result<()> {
    if matches!(settings.format, Format::Foreign { .. }) {
        return Err(invalid!(
            "{} has shards in the format {}, which only its own program reads, so it can't be joined",
            stream.settings.place(),
            settings.format.name()
        ));
    }
    Ok(())
}

fn schema_of_side<'a>(base: &CachedStream, side: &'a CachedStream) -> Result<&'a Schema> {
    let place = side.settings.place();
    if side.index.summary.samples != base.index.summary.samples {
        return Err(invalid!(
            "{place} has {} samples, so it can't be joined to {}, which has {}",
            side.index.summary.samples,
            base.settings.place(),
            base.index.summary.samples
        ));
    }
    // An index without samples was refused.
    let schema = &side.index.settings[0].schema;
    for settings in &side.index.settings {
        check_is_readable(side, settings)?;
        if settings.schema != *schema {
            return Err(invalid!(
                "{place} can't be joined, since its shards differ in their columns"
            ));
        }
    }
    Ok(schema)
}
