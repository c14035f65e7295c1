//! Arrow's values, in the encodings that keep them.

use std::io::Write;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, downcast_dictionary_array, downcast_run_array};
use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use chrono::{DateTime, NaiveTime};
use mds_format::{DType, Scalar, Value, json};

use crate::convert::bad_record::BadRecord;

macro_rules! number_types {
    ($($arrow:ident $type:ident $dtype:ident,)*) => {
        fn dtype_of(data_type: &DataType) -> Option<DType> {
            match data_type { $(DataType::$arrow => Some(DType::$dtype),)* _ => None }
        }

        fn number_bytes(array: &dyn Array) -> Option<&[u8]> {
            match array.data_type() {
                $(DataType::$arrow => Some(array.as_primitive::<$type>().values().inner().as_slice()),)*
                _ => None,
            }
        }
    };
}

number_types! {
    Int8 Int8Type I8, Int16 Int16Type I16, Int32 Int32Type I32, Int64 Int64Type I64,
    UInt8 UInt8Type U8, UInt16 UInt16Type U16, UInt32 UInt32Type U32, UInt64 UInt64Type U64,
    Float16 Float16Type F16, Float32 Float32Type F32, Float64 Float64Type F64,
}

/// The encoding for a type's values, nulls and empty lists aside.
pub fn encoding_for(data_type: &DataType) -> String {
    use DataType::*;
    let array = |mut item: &DataType, mut axes: Option<Vec<String>>| {
        while let FixedSizeList(inner, size) = item {
            axes.iter_mut().for_each(|axes| axes.push(size.to_string()));
            item = inner.data_type();
        }
        let shape = axes.map(|axes| format!(":{}", axes.join(","))).unwrap_or_default();
        let encoding = dtype_of(item).map(|dtype| format!("ndarray:{dtype}{shape}"));
        encoding.filter(|it| it.parse::<mds_format::Encoding>().is_ok()).unwrap_or("json".into())
    };
    match data_type {
        Int64 => "int",
        Utf8 | LargeUtf8 | Utf8View => "str",
        Timestamp(..) | Date32 | Date64 | Time32(_) | Time64(_) | Duration(_) => "str",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "bytes",
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => "str_decimal",
        Dictionary(_, values) => return encoding_for(values),
        RunEndEncoded(_, values) => return encoding_for(values.data_type()),
        FixedSizeList(..) => return array(data_type, Some(Vec::new())),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            return array(item.data_type(), None);
        }
        other => dtype_of(other).map_or("json", DType::name),
    }
    .into()
}

/// Where a value really is, unless it is null.
pub fn resolve(array: &dyn Array, row: usize) -> Option<(&dyn Array, usize)> {
    match array.data_type() {
        DataType::Null => None,
        DataType::Dictionary(..) => {
            downcast_dictionary_array!(array => resolve(array.values(), array.key(row)?), _ => None)
        }
        DataType::RunEndEncoded(..) => {
            downcast_run_array!(array => resolve(array.values(), array.get_physical_index(row)), _ => None)
        }
        DataType::Union(..) => {
            let union = array.as_union();
            resolve(union.child(union.type_id(row)), union.value_offset(row))
        }
        _ => array.is_valid(row).then_some((array, row)),
    }
}

/// A list's items, or a map's entries.
fn items(array: &dyn Array, row: usize) -> Option<(&dyn Array, Range<usize>)> {
    macro_rules! between {
        ($list:expr, $values:ident) => {
            (
                $list.$values(),
                $list.value_offsets()[row] as usize..$list.value_offsets()[row + 1] as usize,
            )
        };
    }
    macro_rules! viewed {
        ($list:expr) => {{
            let start = $list.value_offset(row) as usize;
            ($list.values(), start..start + $list.value_size(row) as usize)
        }};
    }
    Some(match array.data_type() {
        DataType::List(_) => between!(array.as_list::<i32>(), values),
        DataType::LargeList(_) => between!(array.as_list::<i64>(), values),
        DataType::Map(..) => between!(array.as_map(), entries),
        DataType::ListView(_) => viewed!(array.as_list_view::<i32>()),
        DataType::LargeListView(_) => viewed!(array.as_list_view::<i64>()),
        DataType::FixedSizeList(_, size) => {
            let size = *size as usize;
            (array.as_fixed_size_list().values(), row * size..(row + 1) * size)
        }
        _ => return None,
    })
}

/// A list of numbers, unless it is empty or has a null.
pub fn as_array(array: &dyn Array, row: usize) -> Option<mds_format::Array<'_>> {
    let (mut values, mut range) = items(array, row)?;
    let mut shape = vec![range.len()];
    loop {
        let has_null = values
            .nulls()
            .is_some_and(|it| it.null_count() > 0 && range.clone().any(|at| it.is_null(at)));
        if range.is_empty() || has_null {
            return None;
        }
        let DataType::FixedSizeList(_, size) = *values.data_type() else { break };
        let size = size as usize;
        (values, range) =
            (values.as_fixed_size_list().values(), range.start * size..range.end * size);
        shape.push(size);
    }
    let dtype = dtype_of(values.data_type())?;
    mds_format::Array::new(
        dtype,
        &shape,
        &number_bytes(values)?[range.start * dtype.size()..range.end * dtype.size()],
    )
    .ok()
}

/// A value that holds no others. What has to be spelled is put in `text`.
#[inline]
pub fn as_leaf<'a>(
    array: &'a dyn Array,
    row: usize,
    text: &'a mut String,
) -> Result<Option<Value<'a>>, BadRecord> {
    use DataType::*;
    macro_rules! decimal {
        ($type:ty) => {{
            *text = array.as_primitive::<$type>().value_as_string(row);
            Value::Number(text)
        }};
    }
    Ok(Some(match array.data_type() {
        Utf8 => Value::Str(array.as_string::<i32>().value(row)),
        LargeUtf8 => Value::Str(array.as_string::<i64>().value(row)),
        Utf8View => Value::Str(array.as_string_view().value(row)),
        Binary => Value::Bytes(array.as_binary::<i32>().value(row)),
        LargeBinary => Value::Bytes(array.as_binary::<i64>().value(row)),
        BinaryView => Value::Bytes(array.as_binary_view().value(row)),
        FixedSizeBinary(_) => Value::Bytes(array.as_fixed_size_binary().value(row)),
        Int64 => Value::Int(array.as_primitive::<Int64Type>().value(row)),
        Decimal32(..) => decimal!(Decimal32Type),
        Decimal64(..) => decimal!(Decimal64Type),
        Decimal128(..) => decimal!(Decimal128Type),
        Decimal256(..) => decimal!(Decimal256Type),
        Timestamp(..) | Date32 | Date64 | Time32(_) | Time64(_) | Duration(_) => {
            let beyond = || {
                BadRecord::new(format!(
                    "a value of {} is beyond the calendar or the clock",
                    array.data_type()
                ))
            };
            *text = iso_8601(array, row).ok_or_else(beyond)?;
            Value::Str(text)
        }
        other => {
            let scalar = |(dtype, all): (DType, &[u8])| {
                Scalar::from_bytes(dtype, &all[row * dtype.size()..][..dtype.size()])
            };
            return Ok(dtype_of(other)
                .zip(number_bytes(array))
                .and_then(scalar)
                .map(Value::Scalar));
        }
    }))
}

fn iso_8601(array: &dyn Array, row: usize) -> Option<String> {
    use DataType::*;
    let data = array.to_data();
    let count = match array.data_type() {
        Date32 | Time32(_) => data.buffer::<i32>(0)[row].into(),
        _ => data.buffer::<i64>(0)[row],
    };
    let per_second = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000i64,
    };
    let nanos = |part: i64, unit| (part * (1_000_000_000 / per_second(unit))) as u32;
    let split = |unit| {
        (count.div_euclid(per_second(unit)), nanos(count.rem_euclid(per_second(unit)), unit))
    };
    let moment =
        |(seconds, nanos)| DateTime::from_timestamp(seconds, nanos).map(|it| it.naive_utc());
    Some(match array.data_type() {
        Timestamp(unit, zone) => {
            format!("{:?}{}", moment(split(unit))?, if zone.is_some() { "Z" } else { "" })
        }
        Date32 => moment((count * 86_400, 0))?.date().to_string(),
        Date64 => moment(split(&TimeUnit::Millisecond))?.date().to_string(),
        Time32(unit) | Time64(unit) => {
            let (seconds, nanos) = split(unit);
            NaiveTime::from_num_seconds_from_midnight_opt(seconds.try_into().ok()?, nanos)?
                .to_string()
        }
        Duration(unit) => {
            let (seconds, part) = (count / per_second(unit), (count % per_second(unit)).abs());
            let fraction = format!(".{:09}", nanos(part, unit));
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            format!("{}PT{}{fraction}S", if count < 0 { "-" } else { "" }, seconds.unsigned_abs())
        }
        _ => return None,
    })
}

/// Appends any value as JSON.
pub fn write_json(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), BadRecord> {
    let Some((array, row)) = resolve(array, row) else {
        out.extend(b"null");
        return Ok(());
    };
    if let Some(value) = as_leaf(array, row, &mut String::new())? {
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
                    let it = array.as_primitive::<IntervalDayTimeType>().value(row);
                    (0, it.days, i64::from(it.milliseconds) * 1_000_000)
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
                members.map(|(field, values)| Ok((field.name().clone(), &**values, row))),
                out,
            )?;
        }
        (DataType::Map(..), Some((entries, range))) => {
            let [keys, values] = [0, 1].map(|it| &**entries.as_struct().column(it));
            write_object(range.map(|at| Ok((key_text(keys, at)?, values, at))), out)?;
        }
        (_, Some((values, range))) => {
            out.push(b'[');
            for at in range.clone() {
                out.extend(if at > range.start { &b", "[..] } else { b"" });
                write_json(values, at, out)?;
            }
            out.push(b']');
        }
        (other, None) => return Err(BadRecord::new(format!("values of {other} can't be read"))),
    }
    Ok(())
}

fn write_object<'a>(
    members: impl Iterator<Item = Result<(String, &'a dyn Array, usize), BadRecord>>,
    out: &mut Vec<u8>,
) -> Result<(), BadRecord> {
    let mut seen = std::collections::HashSet::new();
    out.push(b'{');
    for member in members {
        let (key, values, row) = member?;
        out.extend(if seen.is_empty() { &b""[..] } else { b", " });
        json::write_readable_str(&key, out);
        out.extend(b": ");
        write_json(values, row, out)?;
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
    write_json(keys, row, &mut text)?;
    Ok(serde_json::from_slice(&text).unwrap_or_else(|_| String::from_utf8_lossy(&text).into()))
}
