//! Arrow's values as JSON, for those that no other encoding keeps.

use std::io::Write;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{IntervalDayTimeType, IntervalMonthDayNanoType, IntervalYearMonthType};
use arrow_schema::{DataType, Field, IntervalUnit};
use mds_format::{Value, json};

use super::value::{as_leaf, children, is_json, items, resolve};
use crate::bad_record::BadRecord;

/// Appends any value as JSON. `field` is the array's, unless that is a whole column.
pub fn write_json(
    array: &dyn Array,
    row: usize,
    field: Option<&Field>,
    out: &mut Vec<u8>,
) -> Result<(), BadRecord> {
    let Some((array, row)) = resolve(array, row) else {
        out.extend(b"null");
        return Ok(());
    };
    if let Some(value) = as_leaf(array, row, &mut String::new())? {
        let value = match value {
            Value::Str(text) if field.is_some_and(is_json) => Value::Json(text),
            other => other,
        };
        return Ok(json::render_value(&value, out)?);
    }
    match (array.data_type(), items(array, row)) {
        (DataType::Boolean, _) => drop(write!(out, "{}", array.as_boolean().value(row))),
        (DataType::Interval(unit), _) => {
            let (months, days, nanos) = match unit {
                IntervalUnit::YearMonth => {
                    (array.as_primitive::<IntervalYearMonthType>().value(row), 0, 0)
                }
                IntervalUnit::DayTime => {
                    let interval = array.as_primitive::<IntervalDayTimeType>().value(row);
                    (0, interval.days, i64::from(interval.milliseconds) * 1_000_000)
                }
                IntervalUnit::MonthDayNano => IntervalMonthDayNanoType::to_parts(
                    array.as_primitive::<IntervalMonthDayNanoType>().value(row),
                ),
            };
            let _ =
                write!(out, r#"{{"months": {months}, "days": {days}, "nanoseconds": {nanos}}}"#);
        }
        (DataType::Struct(fields), _) => {
            let members = fields.iter().zip(array.as_struct().columns());
            write_object(
                members.map(|(field, values)| Ok((field.name().clone(), &**field, &**values, row))),
                out,
            )?;
        }
        (DataType::Map(..), Some((entries, range))) => {
            let [keys, values] = [0, 1].map(|number| &**entries.as_struct().column(number));
            let field = &*entries.as_struct().fields()[1];
            write_object(range.map(|at| Ok((key_text(keys, at)?, field, values, at))), out)?;
        }
        (_, Some((values, range))) => {
            let item = children(array.data_type()).first().map(|item| &**item);
            out.push(b'[');
            for at in range.clone() {
                out.extend(if at > range.start { &b", "[..] } else { b"" });
                write_json(values, at, item, out)?;
            }
            out.push(b']');
        }
        (other, None) => return Err(BadRecord::new(format!("values of {other} can't be read"))),
    }
    Ok(())
}

fn write_object<'a>(
    members: impl Iterator<Item = Result<(String, &'a Field, &'a dyn Array, usize), BadRecord>>,
    out: &mut Vec<u8>,
) -> Result<(), BadRecord> {
    let mut seen = std::collections::HashSet::new();
    out.push(b'{');
    for member in members {
        let (key, field, values, row) = member?;
        out.extend(if seen.is_empty() { &b""[..] } else { b", " });
        json::write_readable_str(&key, out);
        out.extend(b": ");
        write_json(values, row, Some(field), out)?;
        if let Some(key) = seen.replace(key) {
            return Err(BadRecord::new(format!(
                "the key {key:?} appears twice, and one value would be lost"
            )));
        }
    }
    out.push(b'}');
    Ok(())
}

/// A key that is no text is spelled as JSON, as Python's `json` does.
fn key_text(keys: &dyn Array, row: usize) -> Result<String, BadRecord> {
    let mut text = Vec::new();
    write_json(keys, row, None, &mut text)?;
    Ok(serde_json::from_slice(&text).unwrap_or_else(|_| String::from_utf8_lossy(&text).into()))
}
