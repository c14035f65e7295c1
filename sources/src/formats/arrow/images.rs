//! Which columns are lists of images. Only the schema may tell, since in place only footers are read.

use arrow_schema::{DataType, Schema};

use super::is_bytes;
use crate::cell::words_of;

/// The last words of such columns' names. `image_hashes` is not one.
const OF_IMAGES: [&str; 7] = ["image", "images", "img", "imgs", "photos", "pictures", "frames"];

/// Whether the items are binary, or Hugging Face's `struct<bytes, path>`.
pub fn is_list_of_files(kind: &DataType) -> bool {
    use DataType::*;
    let (List(item) | LargeList(item) | FixedSizeList(item, _)) = kind else { return false };
    match item.data_type() {
        // Any other field would be lost.
        Struct(fields) => {
            fields.find("bytes").is_some_and(|(_, field)| is_bytes(field.data_type()))
                && fields.iter().all(|field| ["bytes", "path"].contains(&field.name().as_str()))
        }
        other => is_bytes(other),
    }
}

/// `features` are Hugging Face's. Where they name no kind of media, a column's name decides.
pub fn image_lists(schema: &Schema, features: &serde_json::Value) -> Vec<String> {
    let is_of_images = |name: &&String| {
        let feature = &features[name.as_str()];
        match [&feature["feature"], &feature[0]].iter().find_map(|item| item["_type"].as_str()) {
            Some("Image") => true,
            None | Some("Value") => {
                words_of(name).last().is_some_and(|word| OF_IMAGES.contains(&&**word))
            }
            Some(_) => false,
        }
    };
    let lists = schema.fields().iter().filter(|field| is_list_of_files(field.data_type()));
    lists.map(|field| field.name()).filter(is_of_images).cloned().collect()
}
