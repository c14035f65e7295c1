//! Python's spelling of strings, floats and separators.

use std::io::{self, Write};

use serde::Serialize;

/// Appends a string in quotes, with everything outside printable ASCII escaped.
pub(crate) fn write_str(text: &str, out: &mut Vec<u8>) {
    write_quoted(text, out, |c| !(' '..='~').contains(&c));
}

/// Appends a JSON string that keeps other scripts readable, but holds nothing that a terminal
/// or a line splitter would act on.
pub fn write_readable_str(text: &str, out: &mut Vec<u8>) {
    write_quoted(text, out, acts_on_terminal);
}

/// Whether a character is a control code, breaks a line, or reorders the text around it.
pub fn acts_on_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn write_quoted(text: &str, out: &mut Vec<u8>, must_escape: impl Fn(char) -> bool) {
    out.push(b'"');
    write_escaped(text, out, must_escape);
    out.push(b'"');
}

fn write_escaped(text: &str, out: &mut Vec<u8>, must_escape: impl Fn(char) -> bool) {
    let mut copied = 0;
    for (at, c) in text.char_indices().filter(|&(_, c)| c == '"' || c == '\\' || must_escape(c)) {
        out.extend_from_slice(&text.as_bytes()[copied..at]);
        copied = at + c.len_utf8();
        match c {
            '"' | '\\' => out.extend([b'\\', c as u8]),
            '\n' => out.extend(b"\\n"),
            '\r' => out.extend(b"\\r"),
            '\t' => out.extend(b"\\t"),
            '\u{8}' => out.extend(b"\\b"),
            '\u{c}' => out.extend(b"\\f"),
            _ => {
                for &mut unit in c.encode_utf16(&mut [0; 2]) {
                    out.extend(b"\\u");
                    out.extend(
                        [12, 8, 4, 0].map(|by| b"0123456789abcdef"[usize::from(unit >> by & 15)]),
                    );
                }
            }
        }
    }
    out.extend_from_slice(&text.as_bytes()[copied..]);
}

/// Appends a float as `json.dumps` does, with `NaN` and `Infinity` for what is not finite.
pub fn write_float(number: f64, out: &mut Vec<u8>) {
    match number {
        f64::INFINITY => out.extend(b"Infinity"),
        f64::NEG_INFINITY => out.extend(b"-Infinity"),
        _ if number.is_nan() => out.extend(b"NaN"),
        _ => write_float_repr(number, out),
    }
}

/// Appends a float as Python's `repr` does.
pub fn write_float_repr(number: f64, out: &mut Vec<u8>) {
    if number.is_nan() {
        return out.extend(b"nan");
    }
    if number.is_sign_negative() {
        out.push(b'-');
    }
    // The digits are the same as Python's. Exponents are spelled differently, and start one
    // power of ten later.
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format(number.abs());
    let _ = if let Some((digits, exponent)) = text.split_once('e') {
        let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |e| ('-', e));
        write!(out, "{digits}e{sign}{exponent:0>2}")
    } else if let Some(digits) = text.strip_prefix("0.0000") {
        let (first, rest) = digits.split_at(1);
        write!(out, "{first}{}{rest}e-05", if rest.is_empty() { "" } else { "." })
    } else {
        out.write_all(text.as_bytes())
    };
}

/// Spells JSON as Python does, for data whose keys are already in order.
pub fn to_vec(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut out, Python))
        .expect("the index's types always serialise, and a vector takes any write");
    out
}

struct Python;

impl serde_json::ser::Formatter for Python {
    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut escaped = Vec::with_capacity(text.len());
        write_escaped(text, &mut escaped, |c| c > '~');
        out.write_all(&escaped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_spelled_as_python_spells_them() {
        for spelled in [
            "0.0",
            "-0.0",
            "1.0",
            "0.1",
            "0.0001",
            "1e-05",
            "-1.25e-05",
            "1e-07",
            "5e-324",
            "1000000000000000.0",
            "1e+16",
            "1.5e+300",
            "NaN",
            "-Infinity",
        ] {
            let mut out = Vec::new();
            write_float(spelled.parse().unwrap(), &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), spelled);
        }
    }

    #[test]
    fn readable_text_holds_no_control_codes() {
        let mut out = Vec::new();
        write_readable_str("é\u{1b}[2J\u{9b}\u{7f}\u{2028}\"", &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), r#""é\u001b[2J\u009b\u007f\u2028\"""#);
    }
}
