//! A template's values from JSON, and as Python's `json.dumps` spells them.

use std::fmt::Write;

use jiter::{Jiter, JiterError, JsonValue};
use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{Error, ErrorKind};

/// The wanted members of an object. The others may hold what jiter refuses: a tokenizer's
/// `model_max_length` is often 10^30.
pub fn members(
    json: &str,
    is_wanted: fn(&str) -> bool,
) -> Result<Vec<(String, Value)>, JiterError> {
    let mut parser = Jiter::new(json.as_bytes()).with_allow_inf_nan();
    let mut members = Vec::new();
    let mut next = parser.next_object()?.map(String::from);
    while let Some(name) = next {
        match is_wanted(&name) {
            true => members.push((name, from_json(&parser.next_value()?))),
            false => parser.next_skip()?,
        }
        next = parser.next_key()?.map(String::from);
    }
    parser.finish().map(|()| members)
}

/// Objects keep the order of their keys, as they do in Python.
pub fn from_json(json: &JsonValue<'_>) -> Value {
    match json {
        JsonValue::Null => Value::from(()),
        JsonValue::Bool(value) => Value::from(*value),
        JsonValue::Int(number) => Value::from(*number),
        JsonValue::Float(number) => Value::from(*number),
        JsonValue::Str(text) => Value::from(&**text),
        JsonValue::Array(items) => items.iter().map(from_json).collect(),
        JsonValue::Object(pairs) => {
            Value::from_pairs(pairs.iter().map(|(key, value)| (&**key, from_json(value))))
        }
    }
}

/// A float as Python prints it. `None` for any other value.
pub fn float_repr(value: &Value) -> Option<String> {
    let is_float = value.kind() == ValueKind::Number && !value.is_integer();
    let number = is_float.then(|| f64::try_from(value.clone()).ok())??;
    let mut text = Vec::new();
    mds_format::json::write_float_repr(number, &mut text);
    String::from_utf8(text).ok()
}

/// transformers' `tojson`, which unlike Jinja's own escapes no HTML and sorts no keys.
pub fn tojson(value: &Value, arguments: Kwargs) -> Result<String, Error> {
    let indent = arguments.get::<Option<Value>>("indent")?.filter(|indent| !indent.is_none());
    let indent = indent
        .map(|indent| indent.as_usize().map_or(indent.to_string(), |count| " ".repeat(count)));
    let usual = [if indent.is_some() { "," } else { ", " }, ": "].map(String::from);
    let separators = arguments.get::<Option<Vec<String>>>("separators")?;
    let [between_items, after_key] =
        separators.and_then(|given| given.try_into().ok()).unwrap_or(usual);
    let style = Style {
        indent,
        between_items,
        after_key,
        ensures_ascii: arguments.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false),
        sorts_keys: arguments.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
    };
    arguments.assert_all_used()?;
    let mut json = String::new();
    style.write(value, 0, &mut json)?;
    Ok(json)
}

struct Style {
    indent: Option<String>,
    between_items: String,
    after_key: String,
    ensures_ascii: bool,
    sorts_keys: bool,
}

impl Style {
    fn write(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => out.push_str("null"),
            ValueKind::Bool => out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number => {
                out.push_str(match &*float_repr(value).unwrap_or(value.to_string()) {
                    "nan" => "NaN",
                    "inf" => "Infinity",
                    "-inf" => "-Infinity",
                    number => number,
                })
            }
            ValueKind::String => self.write_text(value.as_str().unwrap_or_default(), out),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {
                self.write_all(value, depth, out)?
            }
            kind => {
                return Err(Error::new(
                    ErrorKind::InvalidOperation,
                    format!("{kind} has no JSON form"),
                ));
            }
        }
        Ok(())
    }

    fn write_all(&self, container: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        let is_map = container.kind() == ValueKind::Map;
        let mut items = Vec::from_iter(container.try_iter()?);
        if is_map && self.sorts_keys {
            items.sort();
        }
        out.push(if is_map { '{' } else { '[' });
        for (number, item) in items.iter().enumerate() {
            if number > 0 {
                out.push_str(&self.between_items);
            }
            self.new_line(depth + 1, out);
            if is_map {
                self.write_text(&item.to_string(), out);
                out.push_str(&self.after_key);
                self.write(&container.get_item(item)?, depth + 1, out)?;
            } else {
                self.write(item, depth + 1, out)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth, out);
        }
        out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&self, depth: usize, out: &mut String) {
        if let Some(indent) = &self.indent {
            out.push('\n');
            out.push_str(&indent.repeat(depth));
        }
    }

    fn write_text(&self, text: &str, out: &mut String) {
        out.push('"');
        for character in text.chars() {
            match character {
                '"' | '\\' => out.extend(['\\', character]),
                '\n' => out.push_str("\\n"),
                '\r' => out.push_str("\\r"),
                '\t' => out.push_str("\\t"),
                '\u{8}' => out.push_str("\\b"),
                '\u{c}' => out.push_str("\\f"),
                ' '..='~' => out.push(character),
                '\u{7f}'.. if !self.ensures_ascii => out.push(character),
                _ => {
                    for unit in character.encode_utf16(&mut [0; 2]) {
                        let _ = write!(out, "\\u{unit:04x}");
                    }
                }
            }
        }
        out.push('"');
    }
}
