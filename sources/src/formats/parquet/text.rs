//! Reading columns of text as bytes. The library would check their UTF-8 on the file's one thread,
//! and this way it is checked with each record, on all threads.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, Schema};
use mds_format::Column;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type};

use crate::formats::arrow::Notes;

/// Both schemas, with bytes in each top-level column of plain text. Those are noted as `str`.
pub fn as_bytes(
    stored: &SchemaDescriptor,
    schema: &Schema,
    notes: &mut Notes,
) -> Result<(SchemaDescriptor, Fields)> {
    let mut roots = stored.root_schema().get_fields().to_vec();
    let mut fields = schema.fields().to_vec();
    for (root, field) in roots.iter_mut().zip(&mut fields) {
        let is_noted = notes.columns.iter().any(|column| column.name() == field.name());
        if is_plain_text(root, field) && !is_noted {
            let bytes = Type::primitive_type_builder(root.name(), Physical::BYTE_ARRAY);
            *root = bytes.with_repetition(root.get_basic_info().repetition()).build()?.into();
            *field = (**field).clone().with_data_type(DataType::Binary).into();
            notes.columns.push(Column::with_size(field.name(), "str", None));
        }
    }
    let root = Type::group_type_builder(stored.name()).with_fields(roots).build()?;
    Ok((SchemaDescriptor::new(Arc::new(root)), fields.into()))
}

fn is_plain_text(root: &Type, field: &FieldRef) -> bool {
    root.name() == field.name()
        && root.get_basic_info().converted_type() == ConvertedType::UTF8
        && matches!(field.data_type(), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
        && field.extension_type_name().is_none()
}
