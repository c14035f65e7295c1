//! One mapping of a job file, whose keys are taken one by one. Errors name the key.

use std::fmt::Display;
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_norway::{Mapping, Value};

use super::references::as_text;
use crate::error::invalid;
use crate::{Error, Result};

pub(super) struct Section {
    /// The keys that lead here, each with a dot.
    path: String,
    left: Mapping,
    /// What was taken, in the form that Python's classes want.
    pub arguments: serde_json::Map<String, serde_json::Value>,
}

impl Section {
    pub fn new(path: &str, value: Value) -> Result<Self> {
        let Value::Mapping(left) = value else {
            return Err(match path {
                "" => invalid!("a job file must have keys with values, such as `remote: s3://...`"),
                _ => invalid!("`{path}` must have keys with values"),
            });
        };
        let path = if path.is_empty() { String::new() } else { format!("{path}.") };
        // Within braces, YAML reads `a:b` as a key with no value. The rest of it may be a secret.
        let bare = left.iter().filter(|(_, value)| value.is_null());
        if let Some((key, _)) =
            bare.filter_map(|(key, _)| key.as_str()?.split_once([':', '='])).next()
        {
            return Err(invalid!("`{path}{key}`: write a colon and a space before its value"));
        }
        Ok(Self { path, left, arguments: serde_json::Map::new() })
    }

    pub fn blame(&self, key: &str, cause: impl Display) -> Error {
        invalid!("`{}{key}`: {cause}", self.path)
    }

    /// A value that is no argument as it stands.
    pub fn raw(&mut self, key: &str) -> Option<Value> {
        self.left.shift_remove(key).filter(|value| !value.is_null())
    }

    /// The first key that is left, where keys are names of the user's.
    pub fn next_key(&self) -> Option<String> {
        self.left.keys().find_map(|key| Some(key.as_str()?.to_owned()))
    }

    pub fn section(&mut self, key: &str) -> Result<Option<Self>> {
        self.raw(key).map(|value| self.child(key, value)).transpose()
    }

    pub fn child(&self, key: &str, value: Value) -> Result<Self> {
        Self::new(&format!("{}{key}", self.path), value)
    }

    pub fn take<T: DeserializeOwned + Serialize>(&mut self, key: &str) -> Result<Option<T>> {
        self.take_with(key, |value| {
            serde_norway::from_value(value).map_err(|cause| invalid!("{cause}"))
        })
    }

    /// Also as text, which is what the environment gives, and in the words of YAML 1.1, which
    /// llm-foundry's files are in.
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.take_with(key, |value| match &*as_text(&value).unwrap_or_default().to_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(invalid!("it must be true or false")),
        })
    }

    pub fn number(&mut self, key: &str) -> Result<Option<f64>> {
        self.take_with(key, |value| {
            let number = as_text(&value).and_then(|text| text.parse().ok());
            number.filter(|it: &f64| it.is_finite()).ok_or_else(|| invalid!("it must be a number"))
        })
    }

    /// Keys of any name, whose values no error may show.
    pub fn secrets(&mut self, key: &str) -> Result<Mapping> {
        let Some(Self { mut left, .. }) = self.section(key)? else { return Ok(Mapping::new()) };
        left.retain(|_, value| !value.is_null());
        self.note(key, &left).map(|()| left)
    }

    /// A whole number, which may be like `50m` or `50_000_000`.
    pub fn count(&mut self, key: &str) -> Result<Option<u64>> {
        self.take_with(key, |value| whole(&value, mds_format::parse_count))
    }

    pub fn bytes(&mut self, key: &str) -> Result<Option<u64>> {
        self.take_with(key, |value| whole(&value, mds_format::parse_bytes))
    }

    /// One of some names.
    pub fn choice<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>> {
        let name: Option<String> = self.take(key)?;
        name.map(|name| name.parse().map_err(|cause| self.blame(key, cause))).transpose()
    }

    pub fn take_with<T: Serialize>(
        &mut self,
        key: &str,
        read: impl FnOnce(Value) -> Result<T>,
    ) -> Result<Option<T>> {
        let value = self.raw(key).map(read).transpose().map_err(|cause| self.blame(key, cause))?;
        value.iter().try_for_each(|value| self.note(key, value))?;
        Ok(value)
    }

    pub fn note(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        let value = serde_json::to_value(value).map_err(|cause| self.blame(key, cause))?;
        self.arguments.insert(key.into(), value);
        Ok(())
    }

    /// Refuses a key that nobody took, since a misspelt one would change the job in silence.
    pub fn check_all_taken(&self) -> Result<()> {
        match self.left.keys().next() {
            Some(key) => {
                Err(self.blame(&as_text(key).unwrap_or_default(), "there is no such setting"))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn whole(value: &Value, parse: fn(&str) -> mds_format::Result<u128>) -> Result<u64> {
    if let Some(number) = value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0) {
        return whole(&Value::String(format!("{number:.0}")), parse);
    }
    let text = as_text(value).ok_or_else(|| invalid!("it must be a number"))?;
    let number = parse(&text.replace('_', "")).map_err(|cause| invalid!("{cause}"))?;
    number.try_into().map_err(|_| invalid!("{text} is too large"))
}
