//! The times that Spark and Hive write. As nanoseconds, those before 1677 or after 2262 wrap around,
//! so they are read a second time, as microseconds.

use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::basic::Type;
use parquet::schema::types::SchemaDescriptor;

/// Those of some top-level columns that have such times.
pub fn roots_among(roots: &[usize], schema: &SchemaDescriptor) -> Vec<usize> {
    let leaves = (0..schema.num_columns())
        .filter(|&leaf| schema.column(leaf).physical_type() == Type::INT96);
    let with_times = Vec::from_iter(leaves.map(|leaf| schema.get_column_root_idx(leaf)));
    roots.iter().copied().filter(|root| with_times.contains(root)).collect()
}

pub fn in_microseconds(field: &FieldRef) -> Field {
    use DataType::*;
    let inner = |field| Arc::new(in_microseconds(field));
    Field::clone(field).with_data_type(match field.data_type() {
        Timestamp(TimeUnit::Nanosecond, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        List(item) => List(inner(item)),
        LargeList(item) => LargeList(inner(item)),
        FixedSizeList(item, size) => FixedSizeList(inner(item), *size),
        Map(entries, is_sorted) => Map(inner(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    })
}

/// `fine`, with the column of `coarse` in place of each in which a time has wrapped.
pub fn mend(fine: RecordBatch, coarse: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = fine.schema_ref().fields().iter().zip(fine.columns()).map(|(field, own)| {
        let other = coarse.column_by_name(field.name());
        let array =
            other.filter(|other| has_wrapped(&own.to_data(), &other.to_data())).unwrap_or(own);
        (Field::clone(field).with_data_type(array.data_type().clone()), array.clone())
    });
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)
}

fn has_wrapped(fine: &ArrayData, coarse: &ArrayData) -> bool {
    if !matches!(fine.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) {
        return fine
            .child_data()
            .iter()
            .zip(coarse.child_data())
            .any(|(fine, coarse)| has_wrapped(fine, coarse));
    }
    let mut times =
        fine.buffer::<i64>(0).iter().zip(coarse.buffer::<i64>(0)).take(fine.len()).enumerate();
    times.any(|(row, (nanoseconds, microseconds))| {
        fine.is_valid(row) && (nanoseconds / 1000).abs_diff(*microseconds) > 1
    })
}
