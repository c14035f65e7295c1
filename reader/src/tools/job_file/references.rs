//! References such as `${max_seq_len}` and `${oc.env:DATA}`, as OmegaConf writes them.

use serde_norway::Value;

use crate::Result;
use crate::error::invalid;

/// More than this is a circle, or a file that multiplies itself.
const MOST_REFERENCES: u32 = 100_000;
const MOST_DEPTH: u32 = 64;
const MOST_BYTES: usize = 1 << 16;

pub(super) struct References<'a> {
    root: &'a Value,
    followed: u32,
}

impl<'a> References<'a> {
    pub fn within(root: &'a Value) -> Self {
        Self { root, followed: 0 }
    }

    /// A part of the file, with each reference replaced by what it names.
    pub fn resolve(&mut self, value: &Value) -> Result<Value> {
        self.resolve_at(value, 0)
    }

    fn resolve_at(&mut self, value: &Value, depth: u32) -> Result<Value> {
        self.followed += u32::from(depth > 0);
        if depth > MOST_DEPTH || self.followed > MOST_REFERENCES {
            return Err(invalid!(
                "its `${{...}}` references go round in a circle, or are too many"
            ));
        }
        Ok(match value {
            Value::String(text) => self.fill_in(text, depth)?,
            Value::Sequence(items) => Value::Sequence(
                items.iter().map(|item| self.resolve_at(item, depth)).collect::<Result<_>>()?,
            ),
            Value::Mapping(entries) => {
                let entries = entries
                    .iter()
                    .map(|(key, item)| Ok((key.clone(), self.resolve_at(item, depth)?)));
                Value::Mapping(entries.collect::<Result<_>>()?)
            }
            other => other.clone(),
        })
    }

    fn fill_in(&mut self, text: &str, depth: u32) -> Result<Value> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, opened)) = rest.split_once("${") {
            let (name, after) =
                opened.split_once('}').ok_or_else(|| invalid!("a `${{` isn't closed"))?;
            let value = self.look_up(name.trim(), depth)?;
            if rest.len() == text.len() && before.is_empty() && after.is_empty() {
                return Ok(value);
            }
            filled += before;
            filled += &as_text(&value).ok_or_else(|| {
                invalid!("`${{{name}}}` is within a text, but is neither text nor a number")
            })?;
            if filled.len() > MOST_BYTES {
                return Err(invalid!(
                    "a text with `${{{name}}}` is longer than {MOST_BYTES} bytes"
                ));
            }
            rest = after;
        }
        Ok(Value::String(filled + rest))
    }

    fn look_up(&mut self, name: &str, depth: u32) -> Result<Value> {
        if let Some(arguments) = name.strip_prefix("oc.env:") {
            let (variable, default) = match arguments.split_once(',') {
                Some((variable, default)) => (variable, Some(default.trim().to_owned())),
                None => (arguments, None),
            };
            let value = std::env::var(variable.trim()).ok().or(default);
            return value
                .map(Value::String)
                .ok_or_else(|| invalid!("the variable {variable} isn't set"));
        }
        let found = name.split('.').try_fold(self.root, |parent, key| parent.get(key));
        self.resolve_at(found.ok_or_else(|| invalid!("`${{{name}}}` names no key"))?, depth + 1)
    }
}

pub(super) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}
