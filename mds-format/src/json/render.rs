//! Showing any value as JSON.

use std::io::Write;

use base64::Engine;

use super::{respell, write_float, write_readable_str};
use crate::{DType, Result, Scalar, Schema, Value};

type Render = fn(&Value<'_>, &mut Vec<u8>) -> Result<()>;

/// Fewer bytes or numbers than this take less room than saying what they are.
const FEW: usize = 48;

/// Appends a sample as a JSON object on one line. See [`render_value`].
pub fn render_sample(schema: &Schema, sample: &[u8], out: &mut Vec<u8>) -> Result<()> {
    render_sample_with(render_value, schema, sample, out)
}

/// The same for a person to read. See [`render_value_briefly`].
pub fn render_sample_briefly(schema: &Schema, sample: &[u8], out: &mut Vec<u8>) -> Result<()> {
    render_sample_with(render_value_briefly, schema, sample, out)
}

fn render_sample_with(
    render: Render,
    schema: &Schema,
    sample: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    out.push(b'{');
    for (at, (column, value)) in schema.columns().iter().zip(schema.decode(sample)?).enumerate() {
        separate(at, out);
        write_readable_str(column.name(), out);
        out.extend(b": ");
        render(&value, out)
            .map_err(|cause| cause.at(format_args!("column {:?}", column.name())))?;
    }
    out.push(b'}');
    Ok(())
}

/// Like [`render_value`], but many bytes, an image, or a large array of several axes is only described.
pub fn render_value_briefly(value: &Value<'_>, out: &mut Vec<u8>) -> Result<()> {
    let description = match value {
        Value::Bytes(bytes) if bytes.len() > FEW => {
            let first = String::from_iter(bytes[..8].iter().map(|byte| format!("{byte:02x}")));
            format!("<{} bytes: {first}...>", bytes.len())
        }
        Value::Image(image) => {
            format!("<{} image, {} x {}>", image.mode, image.width, image.height)
        }
        Value::Array(array)
            if array.shape().len() > 1 && array.as_bytes().len() > FEW * array.dtype().size() =>
        {
            format!("<{} array, {:?}>", array.dtype(), array.shape())
        }
        Value::List(items) => return write_list(render_value_briefly, items, out),
        _ => return render_value(value, out),
    };
    write_readable_str(&description, out);
    Ok(())
}

/// Appends a value as JSON on one line: arrays as nested lists, and binary data as Base64.
pub fn render_value(value: &Value<'_>, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Bytes(bytes) => write_base64(bytes, out),
        Value::Str(text) => write_readable_str(text, out),
        Value::Int(number) => write_scalar(Scalar::I64(*number), out),
        Value::Scalar(number) => write_scalar(*number, out),
        Value::Array(array) => write_array(array.dtype(), array.shape(), array.as_bytes(), out),
        Value::Json(text) => respell(text.as_bytes(), out)?,
        // All digits are kept. Spellings that JSON lacks, such as `inf`, are shown as text.
        Value::Number(text) => match serde_json::from_str::<&serde_json::value::RawValue>(text) {
            Ok(raw) if text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => {
                out.extend_from_slice(raw.get().as_bytes());
            }
            _ => write_readable_str(text, out),
        },
        Value::Image(image) => {
            let _ =
                write!(out, r#"{{"width": {}, "height": {}, "mode": "#, image.width, image.height);
            write_readable_str(image.mode, out);
            out.extend(br#", "pixels": "#);
            write_base64(image.pixels, out);
            out.push(b'}');
        }
        Value::List(items) => write_list(render_value, items, out)?,
    }
    Ok(())
}

fn write_list(render: Render, items: &[Value<'_>], out: &mut Vec<u8>) -> Result<()> {
    out.push(b'[');
    for (at, item) in items.iter().enumerate() {
        separate(at, out);
        render(item, out)?;
    }
    out.push(b']');
    Ok(())
}

fn separate(at: usize, out: &mut Vec<u8>) {
    if at > 0 {
        out.extend(b", ");
    }
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let _ = write!(out, "\"{}\"", base64::engine::general_purpose::STANDARD.encode(bytes));
}

fn write_array(dtype: DType, shape: &[usize], data: &[u8], out: &mut Vec<u8>) {
    let Some((&rows, inner)) = shape.split_first() else {
        return Scalar::from_bytes(dtype, data).into_iter().for_each(|n| write_scalar(n, out));
    };
    out.push(b'[');
    for row in 0..rows {
        let row_len = data.len() / rows;
        separate(row, out);
        write_array(dtype, inner, &data[row * row_len..][..row_len], out);
    }
    out.push(b']');
}

fn write_scalar(number: Scalar, out: &mut Vec<u8>) {
    let integer: i128 = match number {
        Scalar::F16(float) => return write_float(float.into(), out),
        Scalar::F32(float) => return write_float(float.into(), out),
        Scalar::F64(float) => return write_float(float, out),
        Scalar::U8(integer) => integer.into(),
        Scalar::I8(integer) => integer.into(),
        Scalar::U16(integer) => integer.into(),
        Scalar::I16(integer) => integer.into(),
        Scalar::U32(integer) => integer.into(),
        Scalar::I32(integer) => integer.into(),
        Scalar::U64(integer) => integer.into(),
        Scalar::I64(integer) => integer.into(),
    };
    let _ = write!(out, "{integer}");
}
