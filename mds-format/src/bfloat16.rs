//! Arrays of `bfloat16`, for which MDS has no encoding.
//!
//! Each is a value of a `bytes` column: a [safetensors](https://github.com/huggingface/safetensors)
//! file with one tensor, whose name marks it. So upstream reads it, no reader takes it for integers, and
//! it keeps its type through any copy, merge or conversion.

use crate::Result;
use crate::error::{corrupt, invalid};
use crate::value::array::MAX_AXES;

/// The header begins so, after its own length.
const BEGINNING: &str = r#"{"mds.bfloat16":{"dtype":"BF16","shape":["#;
const LENGTH_BYTES: usize = 8;

/// Appends the value for these elements, which are in row-major order and two bytes each.
pub fn encode(shape: &[usize], elements: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if shape.len() > MAX_AXES || byte_len(shape) != Some(elements.len()) {
        return Err(invalid!("{} bytes are no bfloat16 of the shape {shape:?}", elements.len()));
    }
    let header = header(shape, elements.len());
    out.extend((header.len() as u64).to_le_bytes());
    out.extend(header.as_bytes());
    out.extend(elements);
    Ok(())
}

/// Whether a value of a `bytes` column is such an array.
#[inline]
pub fn is_marked(value: &[u8]) -> bool {
    value.get(LENGTH_BYTES..).is_some_and(|rest| rest.starts_with(BEGINNING.as_bytes()))
}

/// The shape and the elements of a value that [is marked](is_marked).
pub fn decode(value: &[u8]) -> Result<(Vec<usize>, &[u8])> {
    let parsed = || {
        let (length, rest) = value.split_first_chunk::<LENGTH_BYTES>()?;
        let (text, elements) =
            rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        let text = str::from_utf8(text).ok()?;
        let axes = text.strip_prefix(BEGINNING)?.split_once(']')?.0.split_terminator(',');
        let shape =
            axes.take(MAX_AXES).map(|axis| axis.parse().ok()).collect::<Option<Vec<_>>>()?;
        let is_whole =
            byte_len(&shape)? == elements.len() && text == header(&shape, elements.len());
        is_whole.then_some((shape, elements))
    };
    parsed().ok_or_else(|| corrupt!("the bfloat16 array doesn't fit its header"))
}

fn byte_len(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(2usize, |bytes, &axis| bytes.checked_mul(axis))
}

fn header(shape: &[usize], bytes: usize) -> String {
    let axes = Vec::from_iter(shape.iter().map(usize::to_string)).join(",");
    let text = format!(r#"{BEGINNING}{axes}],"data_offsets":[0,{bytes}]}}}}"#);
    format!("{text:0$}", text.len().next_multiple_of(8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_shape_comes_back_and_a_cut_value_is_refused() {
        for shape in [&[][..], &[0], &[3], &[2, 1, 5]] {
            let elements = Vec::from_iter(0..byte_len(shape).unwrap() as u8);
            let mut value = Vec::new();
            encode(shape, &elements, &mut value).unwrap();
            assert!(is_marked(&value) && !is_marked(&elements));
            assert_eq!(decode(&value).unwrap(), (shape.to_vec(), &elements[..]));
            assert!((0..value.len()).all(|cut| decode(&value[..cut]).is_err()));
        }
        assert!(encode(&[2], &[0; 2], &mut Vec::new()).is_err());
    }
}
