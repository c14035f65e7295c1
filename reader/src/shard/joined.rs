//! The columns of a sample whose shard has others joined to it. Nothing is copied.

use std::ops::Range;
use std::sync::Arc;

use mds_format::{Column, Format, Schema, ShardSettings, json};
use smallvec::SmallVec;

use crate::error::invalid;
use crate::{Error, Result};

/// The bytes of each of a sample's columns.
pub type FieldList<'a> = SmallVec<[&'a [u8]; 8]>;

/// How the columns of a base and of those that are joined to it make one sample.
pub(crate) struct Layout {
    /// The base's columns, and then each other's.
    pub settings: Arc<ShardSettings>,
    /// The base first.
    members: Vec<Member>,
}

struct Member {
    place: String,
    schema: Schema,
    /// For each column, whether the joined sample has it.
    is_kept: Vec<bool>,
    /// The column that must agree with the base's.
    key: Option<usize>,
}

impl Layout {
    /// Each member comes with its place, for messages.
    pub fn new(
        (base_place, base): (String, &ShardSettings),
        sides: &[(String, &Schema)],
        key: Option<&str>,
        is_chosen: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut columns: Vec<(&Column, String)> = Vec::new();
        let mut members = Vec::new();
        for (place, schema) in [(base_place, &base.schema)].into_iter().chain(sides.iter().cloned())
        {
            let lacks_key = |key| invalid!("{place} has no column {key:?}, which `on` names");
            let own_key =
                key.map(|key| schema.position(key).ok_or_else(|| lacks_key(key))).transpose()?;
            let mut is_kept = Vec::new();
            for column in schema.columns() {
                let name = column.name();
                let earlier = columns.iter().find(|(known, _)| known.name() == name);
                if let Some((_, other)) = earlier.filter(|_| Some(name) != key && is_chosen(name)) {
                    return Err(invalid!(
                        "both {other} and {place} have a column {name:?}. If it must agree, pass on={name:?}, and otherwise leave it out of `columns`"
                    ));
                }
                is_kept.push(earlier.is_none());
                if earlier.is_none() {
                    columns.push((column, place.clone()));
                }
            }
            members.push(Member { place, schema: schema.clone(), is_kept, key: own_key });
        }
        let mut settings = base.clone();
        settings.format = Format::Mds;
        let columns = columns.into_iter().map(|(column, _)| column.in_mds()).collect();
        settings.schema = Schema::in_stored_order(columns).map_err(|cause| invalid!("{cause}"))?;
        Ok(Self { settings: settings.into(), members })
    }

    pub fn base_schema(&self) -> &Schema {
        &self.members[0].schema
    }

    /// From each member's sample, the joined one's columns. `number` is its place in the base.
    #[inline]
    pub fn fields<'a>(
        &self,
        number: u64,
        samples: impl Iterator<Item = &'a [u8]>,
    ) -> Result<FieldList<'a>> {
        let mut fields = FieldList::new();
        let mut base_key = None;
        for (member, sample) in self.members.iter().zip(samples) {
            let damaged = |cause: mds_format::Error| {
                Error::damaged(&member.place, cause.at(format_args!("sample {number}")))
            };
            for (column, bytes) in member.schema.fields(sample).map_err(damaged)?.enumerate() {
                if member.is_kept[column] {
                    fields.push(bytes);
                }
                if member.key == Some(column) {
                    let own = (&member.schema.columns()[column], bytes);
                    let base = *base_key.get_or_insert(own);
                    if base.1 != own.1 || base.0.encoding() != own.0.encoding() {
                        self.check_same_value(number, member, base, own)?;
                    }
                }
            }
        }
        Ok(fields)
    }

    /// One number may be stored in two widths.
    fn check_same_value(
        &self,
        number: u64,
        member: &Member,
        base: (&Column, &[u8]),
        own: (&Column, &[u8]),
    ) -> Result<()> {
        let spell = |(column, bytes): (&Column, &[u8]), place: &str| {
            let mut text = Vec::new();
            let spelled =
                column.decode(bytes).and_then(|value| json::render_value(&value, &mut text));
            spelled.map(|()| text).map_err(|cause| Error::damaged(place, cause))
        };
        let base_place = &self.members[0].place;
        let expected = spell(base, base_place)?;
        let found = spell(own, &member.place)?;
        if expected == found {
            return Ok(());
        }
        let [expected, found] = [expected, found]
            .map(|text| String::from_utf8_lossy(&text[..text.len().min(80)]).into_owned());
        Err(invalid!(
            "{} doesn't line up with {base_place}: in sample {number}, {:?} is {found} there, and {expected} here",
            member.place,
            own.0.name()
        ))
    }
}

/// One shard of a joined data set, and the samples that it holds.
pub(crate) struct Stretch<Shard> {
    pub samples: Range<u64>,
    pub shard: Arc<Shard>,
}

/// What is joined to one open shard.
pub(crate) struct Joined<Shard> {
    pub layout: Arc<Layout>,
    /// The shard's first sample, within its stream.
    pub first_sample: u64,
    /// For each joined data set, its shards that hold those samples, in order.
    pub sides: Vec<Vec<Stretch<Shard>>>,
}

impl<Shard> Joined<Shard> {
    /// Where one of the shard's samples is in each joined data set.
    #[inline]
    pub fn places(&self, index: usize) -> impl Iterator<Item = (&Shard, usize)> {
        let sample = self.first_sample + index as u64;
        self.sides.iter().filter_map(move |stretches| {
            let stretch = stretches
                .get(stretches.partition_point(|stretch| stretch.samples.end <= sample))?;
            Some((&*stretch.shard, (sample - stretch.samples.start) as usize))
        })
    }
}
