//! Choosing columns from the first records.

use std::collections::{BTreeMap, BTreeSet};

use mds_format::Column;

use crate::bad_record::{BadRecord, excerpt, flag};
use crate::field::{Field, JSON, as_number, json_text, with_point};
use crate::formats::{Records, Scratch};
use crate::keys::Keys;
use crate::kind::Kind;
use crate::{Error, Result};

/// Inference stops at whichever of these comes first.
const RECORDS: usize = 10_000;
const BYTES: usize = 16 << 20;

pub struct Inference<'a> {
    keys: &'a Keys,
    skips_bad_records: bool,
    /// The first record's keys, and those that the user named.
    seen: BTreeMap<String, Seen>,
    first_keys: BTreeSet<String>,
    first_fault: Option<Error>,
    records: usize,
    bytes: usize,
}

/// What a column has to hold.
#[derive(Clone)]
enum Seen {
    Typed(Column),
    Json(Kind),
    Cells(Cells),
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
}

impl<'a> Inference<'a> {
    pub fn new(keys: &'a Keys, skips_bad_records: bool) -> Self {
        let (seen, first_keys) = Default::default();
        Self { keys, skips_bad_records, seen, first_keys, first_fault: None, records: 0, bytes: 0 }
    }

    pub fn wants_more(&self) -> bool {
        self.records < RECORDS && self.bytes < BYTES
    }

    pub fn look_at(&mut self, records: &dyn Records) -> Result<()> {
        let mut scratch = Scratch::default();
        for at in 0..records.len().min(RECORDS - self.records) {
            let mut values = Vec::new();
            let read = records.fields(at, &mut scratch, &mut |key, field| {
                Seen::of(field).map(|seen| values.push((key.to_owned(), seen)))
            });
            match read.map_err(|bad| Error::Input(format!("{}: {bad}", records.place(at)))) {
                Ok(()) => self.add(values),
                Err(fault) if self.skips_bad_records => drop(self.first_fault.get_or_insert(fault)),
                Err(fault) => return Err(fault),
            }
        }
        for key in records.keys_with_nulls() {
            if let Some(seen) = self.seen.get_mut(key) {
                seen.add(Seen::Typed(JSON.clone()));
            }
        }
        self.bytes += if !records.is_empty() { records.bytes() } else { 0 };
        Ok(())
    }

    fn add(&mut self, values: Vec<(String, Seen)>) {
        for (key, seen) in values {
            if self.records == 0 {
                self.first_keys.insert(key.clone());
            }
            let is_new = || self.records == 0 || self.keys.named().any(|named| named == key);
            match self.seen.get_mut(&key) {
                Some(known) => known.add(seen),
                None if self.keys.is_kept(&key) && is_new() => drop(self.seen.insert(key, seen)),
                // A key that the first record lacks is reported when its own record is encoded.
                None => {}
            }
        }
        self.records += 1;
    }

    /// The columns that were `given`, and one for each other key.
    pub fn columns(self, mut given: Vec<Column>) -> Result<Vec<Column>> {
        let Self { keys, seen, first_keys, .. } = self;
        if self.records == 0 {
            return Err(self
                .first_fault
                .unwrap_or(Error::Input("the input holds no records".into())));
        }
        let may_be_absent = |key: &str| {
            given
                .iter()
                .any(|column| keys.key_of(column.name()) == key && column.encoding_name() == "json")
        };
        if let Some(key) = keys
            .named()
            .find(|key| keys.is_kept(key) && !seen.contains_key(*key) && !may_be_absent(key))
        {
            return Err(Error::Input(format!(
                "the input has no key {key:?}: its first record has {first_keys:?}"
            )));
        }
        if let Some(key) = keys.named().find(|key| !keys.is_kept(key)) {
            return Err(Error::Input(format!(
                "the key {key:?} is given a name or an encoding, but is not kept"
            )));
        }
        let is_given: BTreeSet<_> =
            given.iter().map(|column| keys.key_of(column.name()).to_owned()).collect();
        for (key, seen) in seen.iter().filter(|(key, _)| !is_given.contains(*key)) {
            given.push(seen.column(keys.column_of(key))?);
        }
        if given.is_empty() {
            return Err(Error::Input(
                "the first record has no keys: name the columns with --column".into(),
            ));
        }
        Ok(given)
    }
}

impl Seen {
    fn of(field: Field<'_, '_>) -> Result<Self, BadRecord> {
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
                let text = is_text.then(|| excerpt(text.as_bytes()));
                let numbers_lead = i32::from(numbers.is_some()) - i32::from(is_text);
                Self::Cells(Cells { numbers, has_blank, text, numbers_lead, with_comma })
            }
        })
    }

    fn add(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Typed(known), Self::Typed(new))
                if known.encoding_name() == new.encoding_name() => {}
            (Self::Cells(known), Self::Cells(new)) => {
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
        match self {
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
