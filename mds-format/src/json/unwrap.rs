//! The text or the numbers in a JSON value. One null makes a column `json`, whatever else it holds.

use jiter::{Jiter, JsonValue};

use crate::DType;

/// The text of a JSON string. `None` for any other value.
pub fn as_text(json: &str) -> Option<String> {
    Jiter::new(json.as_bytes()).next_str().ok().map(String::from)
}

/// The type, the shape and the bytes of a number, or of rectangular lists of numbers. They are
/// `int64` unless one has a fraction.
pub fn as_numbers(json: &str) -> Option<(DType, Vec<usize>, Vec<u8>)> {
    let value = JsonValue::parse(json.as_bytes(), true).ok()?;
    let mut shape = Vec::new();
    let mut level = vec![&value];
    while let Some(JsonValue::Array(first)) = level.first() {
        shape.push(first.len());
        let mut below = Vec::new();
        for list in &level {
            match list {
                JsonValue::Array(items) if items.len() == first.len() => below.extend(items.iter()),
                _ => return None,
            }
        }
        level = below;
    }
    let has_fraction = level.iter().any(|number| matches!(number, JsonValue::Float(_)));
    let bytes = level.into_iter().map(|number| match *number {
        JsonValue::Int(integer) if has_fraction => Some((integer as f64).to_le_bytes()),
        JsonValue::Int(integer) => Some(integer.to_le_bytes()),
        JsonValue::Float(float) => Some(float.to_le_bytes()),
        _ => None,
    });
    let bytes = bytes.collect::<Option<Vec<_>>>()?.into_flattened();
    Some((if has_fraction { DType::F64 } else { DType::I64 }, shape, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rectangular_lists_of_numbers_are_arrays() {
        let bytes = [1f64, 0.5].map(f64::to_le_bytes).concat();
        assert_eq!(as_numbers("[[1], [0.5]]"), Some((DType::F64, vec![2, 1], bytes)));
        assert_eq!(as_numbers("[]"), Some((DType::I64, vec![0], Vec::new())));
        assert_eq!(as_numbers("-1"), Some((DType::I64, Vec::new(), vec![0xff; 8])));
        for other in ["null", "[1, null]", "[[1], [2, 3]]", "[1, [2]]", "[true]", "\"1\""] {
            assert_eq!(as_numbers(other), None, "{other}");
        }
    }
}
