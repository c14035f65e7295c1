//! Tiling the JPEGs in an encoded sample.

use std::borrow::Cow;

use mds_format::{Column, Encoding, ImageFormat, Schema, join_list, split_list};

use crate::{Error, Result};

/// Refuses to tile where that could do nothing.
pub fn check(schema: &Schema) -> Result<()> {
    let fault = if cfg!(not(feature = "images")) {
        "this build lacks the feature `images`"
    } else if schema.columns().iter().all(|column| holding(column).is_none()) {
        "no column has the encoding bytes, jpeg, list[jpeg] or jpeg_array"
    } else {
        return Ok(());
    };
    Err(Error::Input(format!("JPEGs can't be tiled: {fault}")))
}

/// Appends the sample with its JPEGs tiled. One that can't be stays as it is, with a warning that
/// names `place`.
pub fn tile_sample(
    schema: &Schema,
    sample: &[u8],
    place: &dyn Fn() -> String,
    out: &mut Vec<u8>,
) -> mds_format::Result<()> {
    let fields = Vec::from_iter(schema.fields(sample)?);
    schema.encode_with(out, |number, out| {
        let column = &schema.columns()[number];
        let tiled = |file| {
            tile_file(file).unwrap_or_else(|cause| {
                log::warn!("{}: {:?} is stored untiled, as {cause}", place(), column.name());
                Cow::Borrowed(file)
            })
        };
        match holding(column) {
            None => out.extend_from_slice(fields[number]),
            Some(Holding::File) => out.extend_from_slice(&tiled(fields[number])),
            Some(Holding::List { has_reserved_word }) => {
                let files = split_list(fields[number], has_reserved_word)?;
                join_list(&Vec::from_iter(files.into_iter().map(tiled)), has_reserved_word, out)?;
            }
        }
        Ok(())
    })
}

/// How a column may hold JPEGs.
enum Holding {
    File,
    List { has_reserved_word: bool },
}

fn holding(column: &Column) -> Option<Holding> {
    match column.encoding()? {
        Encoding::Bytes | Encoding::Image(ImageFormat::Jpeg) => Some(Holding::File),
        Encoding::ImageList(ImageFormat::Jpeg) => Some(Holding::List { has_reserved_word: true }),
        Encoding::JpegArray => Some(Holding::List { has_reserved_word: false }),
        _ => None,
    }
}

#[cfg(feature = "images")]
fn tile_file(file: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    let tiled = mds_transform::image::tile_jpeg(file).map_err(|cause| cause.to_string())?;
    Ok(tiled.map_or(file.into(), Cow::Owned))
}

#[cfg(not(feature = "images"))]
fn tile_file(_: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    Err("this build lacks the feature `images`".into())
}
