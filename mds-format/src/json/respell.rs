//! Rewriting any JSON text as `json.dumps(json.loads(text))` would.

use jiter::{Jiter, JiterError, Peek};

use super::spell::{write_float, write_str};
use crate::error::invalid;
use crate::{Error, Result};

/// The deepest nesting that is accepted. Python's own parser gives up not far beyond.
pub const MAX_DEPTH: usize = 200;

/// Appends `text` in Python's spelling. Keys keep their order, and integers all their digits.
pub fn respell(text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut parser = Jiter::new(text).with_allow_inf_nan();
    let first = parser.peek().map_err(syntax)?;
    value(&mut parser, first, 0, out)?;
    parser.finish().map_err(syntax)
}

fn syntax(cause: JiterError) -> Error {
    invalid!("not valid JSON: {cause}")
}

fn value(parser: &mut Jiter<'_>, peek: Peek, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(invalid!("the JSON is nested more than {MAX_DEPTH} deep"));
    }
    match peek {
        Peek::Null => {
            parser.known_null().map_err(syntax)?;
            out.extend(b"null");
        }
        Peek::True | Peek::False => {
            let is_true = parser.known_bool(peek).map_err(syntax)?;
            out.extend_from_slice(if is_true { b"true" } else { b"false" });
        }
        Peek::String => write_str(parser.known_str().map_err(syntax)?, out),
        Peek::Array => {
            out.push(b'[');
            let mut next = parser.known_array().map_err(syntax)?;
            while let Some(peek) = next {
                value(parser, peek, depth + 1, out)?;
                next = parser.array_step().map_err(syntax)?;
                if next.is_some() {
                    out.extend(b", ");
                }
            }
            out.push(b']');
        }
        Peek::Object => {
            out.push(b'{');
            let mut next = parser.known_object().map_err(syntax)?;
            while let Some(key) = next {
                write_str(key, out);
                out.extend(b": ");
                let peek = parser.peek().map_err(syntax)?;
                value(parser, peek, depth + 1, out)?;
                next = parser.next_key().map_err(syntax)?;
                if next.is_some() {
                    out.extend(b", ");
                }
            }
            out.push(b'}');
        }
        _ => number(parser.known_number_bytes(peek).map_err(syntax)?, out),
    }
    Ok(())
}

fn number(text: &[u8], out: &mut Vec<u8>) {
    let is_integer = text.iter().all(|&byte| byte == b'-' || byte.is_ascii_digit());
    let float = || std::str::from_utf8(text).ok()?.parse().ok();
    match if is_integer { None } else { float() } {
        Some(float) => write_float(float, out),
        None if text == b"-0" => out.push(b'0'),
        None => out.extend_from_slice(text),
    }
}
