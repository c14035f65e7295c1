//! Parquet's JSON type, which the library reads as plain text unless Arrow's own schema was saved.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::ConvertedType;

use crate::formats::arrow::JSON_TYPE;

/// A file's schema, in which each such field has Arrow's JSON type.
pub fn schema_of(footer: &ArrowReaderMetadata) -> SchemaRef {
    let leaves = footer.parquet_schema().columns().iter();
    let mut are_json = leaves.map(|leaf| leaf.converted_type() == ConvertedType::JSON);
    let schema = footer.schema();
    let fields: Fields = schema.fields().iter().map(|field| marked(field, &mut are_json)).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// Both schemas have their leaves in the same order.
fn marked(field: &FieldRef, are_json: &mut impl Iterator<Item = bool>) -> FieldRef {
    use DataType::*;
    let mut field = (**field).clone();
    let kind = match field.data_type().clone() {
        List(item) => List(marked(&item, are_json)),
        LargeList(item) => LargeList(marked(&item, are_json)),
        ListView(item) => ListView(marked(&item, are_json)),
        LargeListView(item) => LargeListView(marked(&item, are_json)),
        FixedSizeList(item, size) => FixedSizeList(marked(&item, are_json), size),
        Map(entries, is_sorted) => Map(marked(&entries, are_json), is_sorted),
        Struct(fields) => Struct(fields.iter().map(|own| marked(own, are_json)).collect()),
        leaf => {
            if are_json.next() == Some(true) {
                field
                    .metadata_mut()
                    .insert("ARROW:extension:name".to_owned(), JSON_TYPE.to_owned());
            }
            leaf
        }
    };
    Arc::new(field.with_data_type(kind))
}
