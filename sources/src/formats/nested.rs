//! Keys such as `meta.source`, which name a part of another key's value.

use std::sync::Arc;

use mds_format::Encoding;

use super::json::members_of;
use super::{Hints, Place, Records, Scratch, Visit};
use crate::bad_record::BadRecord;
use crate::field::{Field, json_text, parser_of};
use crate::keys::path_below;

struct Nested {
    records: Box<dyn Records>,
    keys: Arc<[String]>,
}

/// The same records, in which each of these keys follows the one that it lies within.
pub fn with_nested_keys(records: Box<dyn Records>, keys: &Arc<[String]>) -> Box<dyn Records> {
    if keys.is_empty() { records } else { Box::new(Nested { records, keys: keys.clone() }) }
}

/// The value at a path such as `a.b`. A key may have dots of its own.
pub fn value_at<'a>(object: &'a [u8], path: &str) -> Option<&'a [u8]> {
    members_of(object)?.into_iter().find_map(|(key, value)| {
        if key == path { Some(value) } else { value_at(value, path_below(&key, path)?) }
    })
}

impl Records for Nested {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn bytes(&self) -> usize {
        self.records.bytes()
    }

    fn place(&self, at: usize) -> Place {
        self.records.place(at)
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        self.records.fields(at, scratch, &mut |key, field| {
            let mut paths = self
                .keys
                .iter()
                .filter_map(|nested| Some((nested, path_below(key, nested)?)))
                .peekable();
            let text = match field {
                _ if paths.peek().is_none() => return visit(key, field),
                Field::Json(parser, record) => {
                    let text = json_text(parser, record)?;
                    visit(key, Field::Json(&mut parser_of(text), text)).map(|()| text)?
                }
                Field::Typed(column, text) if column.encoding() == Some(&Encoding::Json) => {
                    visit(key, field).map(|()| text)?
                }
                Field::Cell(text, _) => visit(key, field).map(|()| text.as_bytes())?,
                Field::Typed(..) => return visit(key, field),
            };
            let mut found =
                paths.filter_map(|(nested, path)| Some((nested, value_at(text, path)?)));
            found.try_for_each(|(nested, value)| {
                visit(nested, Field::Json(&mut parser_of(value), value))
            })
        })
    }

    fn text(&self, at: usize) -> Option<&[u8]> {
        self.records.text(at)
    }

    fn end(&self, at: usize) -> Option<u64> {
        self.records.end(at)
    }

    fn hints(&self) -> Option<&Hints> {
        self.records.hints()
    }
}
