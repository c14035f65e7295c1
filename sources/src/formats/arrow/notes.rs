//! What a schema's metadata says: tensors' shapes, classes' names, and our own encodings.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use mds_format::{About, Column, DType};
use serde::Deserialize;

use super::images::image_lists;
use super::value::{children, dtype_of, encoding_for};
use crate::formats::Hints;
use crate::{Error, Result};

/// A field's metadata, in which `mds export` notes the column's encoding.
pub const ENCODING_KEY: &str = "mds.encoding";

/// A schema's metadata, in which it notes the data set's [`About`].
pub const ABOUT_KEY: &str = "mds.about";

pub struct Notes {
    /// Those whose encoding doesn't follow from their type alone.
    pub columns: Vec<Column>,
    pub hints: Hints,
}

#[derive(Deserialize)]
struct Tensor {
    shape: Vec<usize>,
    permutation: Option<Vec<usize>>,
}

impl Notes {
    pub fn of(schema: &Schema, place: &str) -> Result<Self> {
        let mut columns = Vec::new();
        for field in schema.fields() {
            let blame =
                |cause| Error::Input(format!("{place}, column {:?}: {cause}", field.name()));
            let encoding = match exported_encoding(field) {
                Some(encoding) => Some(encoding.clone()),
                None => tensor_encoding(field).map_err(blame)?,
            };
            // A user's own encoding is known by its name alone.
            let column_of = |encoding: String| {
                Column::new(field.name(), &encoding)
                    .unwrap_or_else(|_| Column::with_size(field.name(), &encoding, None))
            };
            columns.extend(encoding.map(column_of));
        }
        let own = schema
            .metadata()
            .get(ABOUT_KEY)
            .map(|json| About::from_json(json.as_bytes()))
            .transpose();
        let mut about = own
            .map_err(|cause| Error::Input(format!("{place}, {ABOUT_KEY}: {cause}")))?
            .unwrap_or_default();
        let features = features_of(schema);
        about.classes.extend(class_labels(&features));
        let about = (!about.is_empty()).then(|| Arc::new(about));
        let mut narrow_floats = Vec::new();
        for field in schema.fields() {
            note_narrow_floats(field.name().clone(), field.data_type(), &mut narrow_floats);
        }
        let image_lists = image_lists(schema, &features);
        Ok(Self { columns, hints: Hints { about, image_lists, narrow_floats, ..Hints::default() } })
    }
}

fn note_narrow_floats(path: String, kind: &DataType, found: &mut Vec<(String, DType)>) {
    if let Some(dtype @ (DType::F16 | DType::F32)) = dtype_of(kind) {
        return found.push((path, dtype));
    }
    for child in children(kind) {
        let is_named = matches!(kind, DataType::Struct(_));
        let path = if is_named { format!("{path}.{}", child.name()) } else { path.clone() };
        note_narrow_floats(path, child.data_type(), found);
    }
}

/// A note outlives a change of its column's type, and then no longer holds.
fn exported_encoding(field: &Field) -> Option<&String> {
    let noted = field.metadata().get(ENCODING_KEY)?;
    let is_text = ["json", "str_int", "str_float", "str_decimal"].contains(&noted.as_str());
    let natural = encoding_for(field.data_type());
    let holds = match &*natural {
        "str" => is_text,
        "bytes" => !is_text,
        "int" => noted == "int64",
        "json" => {
            noted.starts_with("ndarray") && matches!(field.data_type(), DataType::LargeList(_))
        }
        _ => noted == "ndarray",
    };
    holds.then_some(noted)
}

fn tensor_encoding(field: &Field) -> Result<Option<String>, String> {
    let DataType::FixedSizeList(item, _) = field.data_type() else { return Ok(None) };
    if field.extension_type_name() != Some("arrow.fixed_shape_tensor") {
        return Ok(None);
    }
    let tensor: Tensor = serde_json::from_str(field.extension_type_metadata().unwrap_or_default())
        .map_err(|cause| cause.to_string())?;
    if tensor.permutation.is_some_and(|axes| !axes.is_sorted()) {
        return Err(
            "its tensors are stored with their axes permuted: save contiguous copies".into()
        );
    }
    let flat = encoding_for(&DataType::List(item.clone()));
    let axes = Vec::from_iter(tensor.shape.iter().map(usize::to_string)).join(",");
    Ok((flat != "json").then(|| format!("{flat}:{axes}")))
}

/// What Hugging Face says of each column, or null.
fn features_of(schema: &Schema) -> serde_json::Value {
    let noted = schema
        .metadata()
        .get("huggingface")
        .and_then(|json| serde_json::from_str::<serde_json::Value>(json).ok());
    noted.map(|noted| noted["info"]["features"].clone()).unwrap_or_default()
}

/// The names of each of Hugging Face's `ClassLabel` columns, and of its lists of those.
fn class_labels(features: &serde_json::Value) -> Vec<(String, Vec<String>)> {
    let labels = features.as_object().into_iter().flatten().filter_map(|(key, feature)| {
        let label = [feature, &feature["feature"], &feature[0]]
            .into_iter()
            .find(|own| own["_type"] == "ClassLabel")?;
        Some((key.clone(), Vec::<String>::deserialize(&label["names"]).ok()?))
    });
    labels.collect()
}
