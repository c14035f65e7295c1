//! Arrow's values, in the encodings that keep them.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, downcast_dictionary_array, downcast_run_array};
use arrow_schema::{DataType, Field, FieldRef};
use mds_format::{DType, Scalar, Value};

use super::time::iso_8601;
use crate::bad_record::BadRecord;

macro_rules! number_types {
    ($($arrow:ident $type:ident $dtype:ident,)*) => {
        pub fn dtype_of(data_type: &DataType) -> Option<DType> {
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
            if let Some(axes) = &mut axes {
                axes.push(size.to_string());
            }
            item = inner.data_type();
        }
        let shape = axes.map(|axes| format!(":{}", axes.join(","))).unwrap_or_default();
        let encoding = dtype_of(item).map(|dtype| format!("ndarray:{dtype}{shape}"));
        encoding
            .filter(|name| name.parse::<mds_format::Encoding>().is_ok())
            .unwrap_or("json".into())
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

/// The name of Arrow's extension type for text that is JSON.
pub const JSON_TYPE: &str = "arrow.json";

pub fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON_TYPE)
}

/// A struct's fields, or the one of a list's items or a map's entries.
pub fn children(data_type: &DataType) -> &[FieldRef] {
    use DataType::*;
    match data_type {
        Struct(fields) => fields,
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            std::slice::from_ref(item)
        }
        FixedSizeList(item, _) | Map(item, _) => std::slice::from_ref(item),
        _ => &[],
    }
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
pub fn items(array: &dyn Array, row: usize) -> Option<(&dyn Array, Range<usize>)> {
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
        let has_null = values.nulls().is_some_and(|nulls| {
            nulls.null_count() > 0 && range.clone().any(|at| nulls.is_null(at))
        });
        if range.is_empty() || has_null {
            return None;
        }
        let (inner, first) = match values.data_type() {
            DataType::FixedSizeList(..) => items(values, range.start)?,
            // Only a column that notes its encoding asks for these.
            DataType::LargeList(_) => {
                let offsets = &values.as_list::<i64>().value_offsets()[range.start..=range.end];
                let is_even =
                    offsets.windows(2).all(|ends| ends[1] - ends[0] == offsets[1] - offsets[0]);
                items(values, range.start).filter(|_| is_even)?
            }
            _ => break,
        };
        shape.push(first.len());
        range = first.start..first.start + range.len() * first.len();
        values = inner;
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
