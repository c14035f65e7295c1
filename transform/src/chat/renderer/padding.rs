//! The nulls with which Parquet pads a struct, to give it the keys of all others in its column.
//!
//! Stored JSON doesn't say where it came from, and a call's argument may really be null. But structs
//! show by their shape: a user's message has a key `tool_calls` too.

use jiter::JsonValue;
use minijinja::value::Value;

use super::python_text::from_json;

/// Whether these values, which stand at one place of a column, could have one type of Parquet's.
pub fn is_uniform(values: &[&JsonValue<'_>]) -> bool {
    let mut items = Vec::new();
    let mut objects = Vec::new();
    for value in values {
        match value {
            JsonValue::Array(own) => items.extend(own.iter()),
            JsonValue::Object(members) => objects.push(members),
            _ => {}
        }
    }
    let are_objects_uniform = objects.first().is_none_or(|first| {
        let keys = || first.iter().map(|(key, _)| key);
        let members = |at: usize| Vec::from_iter(objects.iter().map(|object| &object[at].1));
        objects.iter().all(|object| object.iter().map(|(key, _)| key).eq(keys()))
            && (0..first.len()).all(|at| is_uniform(&members(at)))
    });
    are_objects_uniform && (items.is_empty() || is_uniform(&items))
}

pub fn has_null_key(json: &JsonValue<'_>) -> bool {
    matches!(json, JsonValue::Object(members) if members.iter().any(|(_, value)| is_null(value)))
}

/// Whether a JSON schema has a null that can only be padding.
pub fn has_impossible_null(schema: &JsonValue<'_>) -> bool {
    match schema {
        JsonValue::Array(items) => items.iter().any(has_impossible_null),
        JsonValue::Object(members) => members
            .iter()
            .filter(|(key, _)| !["default", "const", "example", "examples"].contains(&&**key))
            .any(|(_, value)| is_null(value) || has_impossible_null(value)),
        _ => false,
    }
}

pub fn without_null_keys(json: &JsonValue<'_>) -> Value {
    match json {
        JsonValue::Array(items) => items.iter().map(without_null_keys).collect(),
        JsonValue::Object(members) => {
            let present = members.iter().filter(|(_, value)| !is_null(value));
            Value::from_pairs(present.map(|(key, value)| (&**key, without_null_keys(value))))
        }
        other => from_json(other),
    }
}

fn is_null(json: &JsonValue<'_>) -> bool {
    matches!(json, JsonValue::Null)
}
