//! What records are chosen by: an expression, a key that must be unique, and a hash for splitting.

use std::sync::{Arc, LazyLock};

use jiter::{Jiter, JiterError, Peek};
use minijinja::{Environment, Expression, UndefinedBehavior, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::bad_record::BadRecord;
use crate::field::{Plain, parser_of};
use crate::formats::{Records, Scratch};
use crate::keys::{Keys, path_below};
use crate::number::Number;
use crate::{Error, Result};

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    // `meta.lang` of a record without `meta` is then absent too, and no error.
    jinja.set_undefined_behavior(UndefinedBehavior::Chainable);
    jinja
});

#[derive(Clone, Default)]
pub struct Choosing {
    filter: Option<Arc<Expression<'static, 'static>>>,
    /// The keys that it names.
    variables: Vec<String>,
    unique_key: Option<String>,
    split_by: Option<SplitBy>,
    scratch: Scratch,
}

#[derive(Clone)]
enum SplitBy {
    Key(String),
    /// All of the input's keys, so that the flags on columns move no record to another side.
    Record,
}

/// A record that the expression lets through.
#[derive(Debug, Clone, Copy, Default)]
pub struct Chosen {
    /// A hash of its unique key's value, unless it has none.
    pub identity: Option<u128>,
    /// A hash that decides its side of a split.
    pub lot: u64,
}

impl Choosing {
    pub fn set_filter(&mut self, source: &str) -> Result<()> {
        let filter = JINJA.compile_expression_owned(source.to_owned());
        let filter =
            filter.map_err(|cause| Error::Input(format!("--where can't be read: {cause}")))?;
        self.variables = filter.undeclared_variables(false).into_iter().collect();
        self.variables.sort();
        self.filter = Some(filter.into());
        Ok(())
    }

    pub fn set_unique_key(&mut self, key: &str) {
        self.unique_key = Some(key.into());
    }

    /// Without a key, the whole record decides.
    pub fn set_split_key(&mut self, key: Option<&str>) {
        self.split_by = Some(key.map_or(SplitBy::Record, |key| SplitBy::Key(key.into())));
    }

    /// Makes sure that the keys which this looks at are read.
    pub fn add_to(&self, keys: &mut Keys) {
        keys.consulted.extend(self.variables.iter().chain(&self.unique_key).cloned());
        match &self.split_by {
            Some(SplitBy::Key(key)) => keys.consulted.push(key.clone()),
            Some(SplitBy::Record) => keys.reads_all = true,
            None => {}
        }
    }

    /// `None` for a record that is filtered out.
    #[inline]
    pub fn judge(&mut self, records: &dyn Records, at: usize) -> Result<Option<Chosen>, BadRecord> {
        if self.filter.is_none() && self.unique_key.is_none() && self.split_by.is_none() {
            return Ok(Some(Chosen::default()));
        }
        let mut variables = Vec::new();
        let mut identity = None;
        let mut lot = None;
        let mut outer: Option<String> = None;
        records.fields(at, &mut self.scratch, &mut |key, field| {
            let variable = self.variables.iter().find(|&name| name == key);
            let is_nested =
                |key| outer.as_deref().is_some_and(|outer| path_below(outer, key).is_some());
            let is_unique = self.unique_key.as_deref() == Some(key);
            let splits = match &self.split_by {
                Some(SplitBy::Key(own)) => own == key,
                // A nested key is there only when it is named, and its value counts in the outer one.
                Some(SplitBy::Record) => !is_nested(key),
                None => false,
            };
            if splits {
                key.clone_into(outer.get_or_insert_default());
            }
            if !(variable.is_some() || is_unique || splits) {
                return field.skip();
            }
            field.with_plain(&mut |value| {
                variables.extend(variable.map(|name| (name.as_str(), to_jinja(value))));
                let hash = (is_unique || splits).then(|| hash_of(key, value)).flatten();
                identity = if is_unique { hash } else { identity };
                if let Some(hash) = hash.filter(|_| splits) {
                    lot = Some((hash as u64).wrapping_add(lot.unwrap_or(0)));
                }
            })
        })?;
        if let Some(filter) = &self.filter {
            let absent =
                self.variables.iter().filter(|&name| variables.iter().all(|(own, _)| own != name));
            let absent = Vec::from_iter(absent.map(|name| (name.as_str(), Value::from(()))));
            let result = filter.eval(Value::from_pairs(variables.into_iter().chain(absent)));
            if !result
                .map_err(|cause| BadRecord::new(format!("--where failed: {cause}")))?
                .is_true()
            {
                return Ok(None);
            }
        }
        if let (Some(SplitBy::Key(key)), None) = (&self.split_by, lot) {
            return Err(BadRecord::new(format!(
                "the record has no {key:?} to choose its split by"
            )));
        }
        Ok(Some(Chosen { identity, lot: lot.unwrap_or(0) }))
    }
}

/// `None` for null. Which side a record is on follows from this, so it must never change.
fn hash_of(key: &str, value: Plain<'_>) -> Option<u128> {
    let (kind, bytes) = match value {
        Plain::Json(b"null") => return None,
        Plain::Text(text) => (0, text.as_bytes()),
        Plain::Bytes(bytes) => (0, bytes),
        Plain::Json(json) => (1, json),
    };
    Some(xxh3_128_with_seed(bytes, xxh3_64(key.as_bytes()) ^ kind))
}

fn to_jinja(value: Plain<'_>) -> Value {
    match value {
        Plain::Text(text) => text.into(),
        Plain::Bytes(bytes) => Value::from_bytes(bytes.into()),
        Plain::Json(json) => json_to_jinja(&mut parser_of(json)).unwrap_or_default(),
    }
}

fn json_to_jinja(parser: &mut Jiter<'_>) -> Result<Value, JiterError> {
    Ok(match parser.peek()? {
        Peek::Null => parser.known_null()?.into(),
        peek @ (Peek::True | Peek::False) => parser.known_bool(peek)?.into(),
        Peek::String => parser.known_str()?.into(),
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = parser.known_array()?;
            while next.is_some() {
                items.push(json_to_jinja(parser)?);
                next = parser.array_step()?;
            }
            items.into_iter().collect()
        }
        Peek::Object => {
            let mut members = Vec::new();
            let mut next = parser.known_object()?.map(Value::from);
            while let Some(key) = next {
                members.push((key, json_to_jinja(parser)?));
                next = parser.next_key()?.map(Value::from);
            }
            Value::from_pairs(members)
        }
        number => match Number::parse(parser.known_number_bytes(number)?) {
            Number::Integer(integer) => integer.into(),
            Number::Float(float) => float.into(),
            Number::Huge => Value::UNDEFINED,
        },
    })
}
