//! A bad record as a line of JSON, with its place and its fault.

use std::io::Write;

use jiter::Jiter;
use mds_format::{Value, json};

use crate::bad_record::BadRecord;
use crate::field::JSON;
use crate::formats::{Records, Scratch};

/// Appends a record's line.
pub fn describe_reject(records: &dyn Records, at: usize, fault: &BadRecord, out: &mut Vec<u8>) {
    let place = records.place(at);
    out.extend(br#"{"file": "#);
    json::write_readable_str(&place.file, out);
    for (unit, number) in &place.numbers {
        let _ = write!(out, r#", "{unit}": {number}"#);
    }
    out.extend(br#", "error": "#);
    json::write_readable_str(&fault.to_string(), out);
    match records.text(at).map(|text| (text, std::str::from_utf8(text))) {
        Some((_, Ok(text))) => {
            out.extend(br#", "text": "#);
            json::write_readable_str(text, out);
        }
        Some((bytes, Err(_))) => {
            out.extend(br#", "base64": "#);
            let _ = json::render_value(&Value::Bytes(bytes), out);
        }
        None => {
            out.extend(br#", "values": {"#);
            let start = out.len();
            let mut value = Vec::new();
            // As far as they can be read.
            let _ = records.fields(at, &mut Scratch::default(), &mut |key, field| {
                value.clear();
                field.encode(&JSON, true, &mut value)?;
                out.extend(if out.len() > start { &b", "[..] } else { b"" });
                json::write_readable_str(key, out);
                out.extend(b": ".iter().chain(&value));
                Ok(())
            });
            out.push(b'}');
        }
    }
    out.extend(b"}\n");
}

/// Whether a line is one that [`describe_reject`] wrote, or the start of one.
pub fn is_reject(line: &[u8]) -> bool {
    let mut parser = Jiter::new(line);
    let mut has_keys = || {
        parser.next_object().ok()?.filter(|key| *key == "file")?;
        parser.next_str().ok()?;
        while parser.next_key().ok()?? != "error" {
            parser.next_int().ok()?;
        }
        parser.next_str().ok()?;
        Some(["text", "base64", "values"].contains(&parser.next_key().ok()??))
    };
    has_keys() == Some(true)
}
