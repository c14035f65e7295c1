//! Choosing columns from the first records.

use std::collections::{BTreeMap, BTreeSet};

use mds_format::{About, Column};

use crate::bad_record::{BadRecord, excerpt, flag};
use crate::cell::{Decimals, as_number, with_point};
use crate::field::{BYTES, Field, is_binary, json_text};
use crate::formats::{Hints, Records, Scratch};
use crate::image_list::IMAGE_LIST;
use crate::keys::{Keys, path_below};
use crate::kind::Kind;
use crate::load::Names;
use crate::{Error, Result};

/// Inference stops at whichever of these comes first.
const MOST_RECORDS: usize = 10_000;
const MOST_BYTES: usize = 16 << 20;

pub struct Inference<'a> {
    keys: &'a Keys,
    skips_bad_records: bool,
    /// The first record's keys, and those that the user named.
    seen: BTreeMap<String, Seen>,
    first_keys: BTreeSet<String>,
    /// Keys whose values came apart, as `image` does into `image.bytes` and `image.path`.
    flattened: BTreeSet<String>,
    is_uneven: bool,
    about: About,
    first_fault: Option<Error>,
    records: usize,
    bytes: usize,
}

/// What the first records tell.
pub struct Inferred {
    pub columns: Vec<Column>,
    /// The keys, with the renames that follow from the user's.
    pub keys: Keys,
    /// Whether some of those records lack a key that others have.
    pub is_uneven: bool,
    /// By key.
    pub about: About,
}

/// What a column has to hold.
#[derive(Clone)]
enum Seen {
    Null,
    Typed(Column),
    Json(Kind),
    Cells(Cells),
    /// Files, or none.
    Files {
        is_list: bool,
    },
}

#[derive(Clone, Default)]
struct Cells {
    numbers: Option<Kind>,
    has_blank: bool,
    /// The first cell that is no number.
    text: Option<String>,
    /// How many more cells are numbers than text.
    numbers_lead: i32,
    /// A cell like `1,5`.
    with_comma: Option<String>,
    decimals: Option<Decimals>,
}

impl<'a> Inference<'a> {
    pub fn new(keys: &'a Keys, skips_bad_records: bool) -> Self {
        Self {
            keys,
            skips_bad_records,
            seen: BTreeMap::new(),
            first_keys: BTreeSet::new(),
            flattened: BTreeSet::new(),
            is_uneven: false,
            about: About::default(),
            first_fault: None,
            records: 0,
            bytes: 0,
        }
    }

    pub fn wants_more(&self) -> bool {
        self.records < MOST_RECORDS && self.bytes < MOST_BYTES
    }

    pub fn look_at(&mut self, records: &dyn Records) -> Result<()> {
        let mut scratch = Scratch::default();
        let no_hints = Hints::default();
        let hints = records.hints().unwrap_or(&no_hints);
        self.flattened.extend(hints.flattened.iter().cloned());
        if let Some(about) = hints.about.as_ref().filter(|_| !records.is_empty()) {
            self.about
                .join(about)
                .map_err(|cause| Error::Input(format!("{}: {cause}", records.place(0))))?;
        }
        for at in 0..records.len().min(MOST_RECORDS - self.records) {
            let mut values = Vec::new();
            let read = records.fields(at, &mut scratch, &mut |key, field| {
                let seen = if self.keys.is_loaded(key) {
                    Seen::Files { is_list: Names::of(key, field)?.is_image_list() }
                } else if hints.image_lists.iter().any(|list| list == key) {
                    field.skip().map(|()| Seen::Files { is_list: true })?
                } else {
                    Seen::of(field)?
                };
                values.push((key.to_owned(), seen));
                Ok(())
            });
            match read.map_err(|bad| Error::Input(format!("{}: {bad}", records.place(at)))) {
                Ok(()) => self.add(values),
                Err(fault) if self.skips_bad_records => drop(self.first_fault.get_or_insert(fault)),
                Err(fault) => return Err(fault),
            }
        }
        for key in &hints.with_nulls {
            if let Some(seen) = self.seen.get_mut(key) {
                seen.add(Seen::Null);
            }
        }
        self.bytes += if !records.is_empty() { records.bytes() } else { 0 };
        Ok(())
    }

    fn is_kept(&self, key: &str) -> bool {
        let is_part_of =
            |whole: &String| path_below(whole, key).is_some() && self.keys.is_kept(whole);
        self.keys.is_kept(key) || self.flattened.iter().any(is_part_of)
    }

    fn add(&mut self, values: Vec<(String, Seen)>) {
        let mut kept = 0;
        for (key, seen) in values {
            if self.records == 0 {
                self.first_keys.insert(key.clone());
            }
            if let Some(known) = self.seen.get_mut(&key) {
                known.add(seen);
            } else if self.is_kept(&key) {
                self.is_uneven |= self.records > 0;
                // Any other key that the first record lacks is for a survey to find.
                if self.records == 0 || self.keys.named().any(|named| named == key) {
                    self.seen.insert(key, seen);
                }
            } else {
                continue;
            }
            kept += 1;
        }
        self.is_uneven |= kept < self.seen.len();
        self.records += 1;
    }

    /// Refuses a key that the user has named, and that can't be what was meant.
    fn check_names(&self, given: &[Column]) -> Result<()> {
        let Self { keys, seen, first_keys, .. } = self;
        let is_found = |key: &str| {
            let column = keys.column_of(key);
            let is_optional = |own: &Column| {
                own.name() == column && ["json", "bytes", IMAGE_LIST].contains(&own.encoding_name())
            };
            self.flattened.contains(key)
                || seen.contains_key(key)
                || keys
                    .renamed
                    .iter()
                    .any(|(alias, name)| name == column && seen.contains_key(alias))
                || given.iter().any(is_optional)
        };
        if let Some(key) = keys.named().find(|key| self.is_kept(key) && !is_found(key)) {
            return Err(Error::Input(format!(
                "the input has no key {key:?}: its first record has {first_keys:?}"
            )));
        }
        match keys.named().find(|key| !self.is_kept(key)) {
            Some(key) => Err(Error::Input(format!(
                "the key {key:?} is given a name or an encoding, but is not kept"
            ))),
            None => Ok(()),
        }
    }

    /// The columns that were `given`, and one for each other key.
    pub fn finish(self, mut given: Vec<Column>) -> Result<Inferred> {
        if self.records == 0 {
            return Err(self
                .first_fault
                .unwrap_or(Error::Input("the input holds no records".into())));
        }
        self.check_names(&given)?;
        let mut keys = self.keys.clone();
        for (whole, name) in
            self.keys.renamed.iter().filter(|(key, _)| self.flattened.contains(key))
        {
            let parts = self.seen.keys().filter_map(|key| {
                Some((key.clone(), format!("{name}.{}", path_below(whole, key)?)))
            });
            keys.renamed.extend(parts);
        }
        let mut by_column = BTreeMap::<&str, Seen>::new();
        for (key, seen) in &self.seen {
            let known = by_column.entry(keys.column_of(key));
            known.and_modify(|known| known.add(seen.clone())).or_insert_with(|| seen.clone());
        }
        by_column.retain(|name, _| given.iter().all(|column| column.name() != *name));
        let mut decimals = BTreeMap::new();
        for (name, seen) in by_column {
            given.push(seen.column(name)?);
            if let Seen::Cells(Cells { decimals: Some(first), .. }) = seen {
                decimals.insert(name.to_owned(), first);
            }
        }
        keys.decimals = decimals;
        if given.is_empty() {
            return Err(Error::Input(
                "the first record has no keys: name the columns with --column".into(),
            ));
        }
        Ok(Inferred { columns: given, keys, is_uneven: self.is_uneven, about: self.about })
    }
}

impl Seen {
    fn of(mut field: Field<'_, '_>) -> Result<Self, BadRecord> {
        if field.is_null() {
            return field.skip().map(|()| Self::Null);
        }
        Ok(match field {
            Field::Json(parser, record) => Self::Json(Kind::of(json_text(parser, record)?)),
            Field::Typed(column, _) => Self::Typed(column.clone()),
            Field::Cell(text, has_comma) => {
                let kind =
                    |has_comma| as_number(with_point(text, has_comma).as_bytes()).map(Kind::of);
                let numbers = kind(has_comma);
                let has_blank = text.trim().is_empty();
                let with_comma = (numbers.is_none() && kind(true).is_some()).then(|| text.into());
                let is_text = numbers.is_none() && !has_blank && with_comma.is_none();
                let decimals = numbers.and_then(|_| Decimals::of(&with_point(text, has_comma)));
                let text = is_text.then(|| excerpt(text.as_bytes()));
                let numbers_lead = i32::from(numbers.is_some()) - i32::from(is_text);
                Self::Cells(Cells { numbers, has_blank, text, numbers_lead, with_comma, decimals })
            }
        })
    }

    fn add(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Typed(known), Self::Typed(new))
                if known.encoding_name() == new.encoding_name() => {}
            (Self::Null, Self::Null) => {}
            (Self::Files { is_list }, Self::Files { is_list: is_new_list }) => {
                *is_list |= is_new_list
            }
            (Self::Files { .. }, _) => {}
            (_, files @ Self::Files { .. }) => *self = files,
            // In JSON, these would become Base64.
            (Self::Typed(known), Self::Typed(new)) if is_binary(known) && is_binary(&new) => {
                *known = BYTES.clone()
            }
            (Self::Typed(known), Self::Null) if is_binary(known) => *known = BYTES.clone(),
            (Self::Null, Self::Typed(new)) if is_binary(&new) => *self = Self::Typed(BYTES.clone()),
            (Self::Cells(known), Self::Cells(new)) => {
                known.decimals =
                    known.decimals.take().into_iter().chain(new.decimals).reduce(Decimals::and);
                known.numbers = known.numbers.into_iter().chain(new.numbers).reduce(Kind::and);
                known.has_blank |= new.has_blank;
                known.text = known.text.take().or(new.text);
                known.numbers_lead += new.numbers_lead;
                known.with_comma = known.with_comma.take().or(new.with_comma);
            }
            (_, other) => *self = Self::Json(self.kind().and(other.kind())),
        }
    }

    fn kind(&self) -> Kind {
        match self {
            Self::Typed(column) => column.encoding().map_or(Kind::Other, Kind::held_by),
            Self::Null | Self::Files { .. } => Kind::Other,
            Self::Json(kind) => *kind,
            Self::Cells(Cells {
                numbers: Some(numbers),
                text: None,
                with_comma: None,
                has_blank,
                ..
            }) => {
                if *has_blank {
                    Kind::Other
                } else {
                    *numbers
                }
            }
            Self::Cells(_) => Kind::Text,
        }
    }

    fn column(&self, name: &str) -> Result<Column> {
        if let Self::Cells(Cells { text: Some(cell), numbers_lead: 1.., .. }) = self {
            let flag = flag(name, "str");
            log::warn!(
                "column {name:?} is mostly numbers, but is kept as text because of {cell:?}. To say so, pass {flag}"
            );
        }
        if let Self::Cells(Cells { text: None, decimals: Some(decimals), .. }) = self
            && let Some(cell) = decimals.with_telling_zero(name)
        {
            let flag = flag(name, "float64");
            log::warn!(
                "column {name:?} is kept as text, since {cell:?} would lose its last zero. For numbers, pass {flag}"
            );
            return Ok(Column::new(name, "str")?);
        }
        match self {
            Self::Files { is_list: true } => Ok(Column::new(name, IMAGE_LIST)?),
            Self::Files { is_list: false } => Ok(Column::new(name, "bytes")?),
            Self::Typed(column) => {
                Ok(Column::with_size(name, column.encoding_name(), column.size()))
            }
            Self::Cells(Cells { with_comma: Some(cell), text: None, .. }) => {
                Err(Error::Input(format!(
                    "column {name:?} has cells like {cell:?}. If that is a decimal comma, pass --decimal-comma, and to keep them as text, {}",
                    flag(name, "str")
                )))
            }
            _ => Ok(Column::new(name, self.kind().encoding())?),
        }
    }
}
