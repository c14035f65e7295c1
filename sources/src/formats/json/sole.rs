//! A file that is one object, which may be a whole table.

use jiter::Peek;
use mds_format::json::write_readable_str;

use crate::bad_record::quoted_flag;
use crate::field::parser_of;
use crate::formats::text::skip_blanks;
use crate::value::skip;

/// Under these keys, a list of objects can only be the records.
const OF_RECORDS: [&str; 3] = ["data", "records", "rows"];

/// Under these, it is one conversation.
const OF_TURNS: [&str; 3] = ["conversation", "conversations", "messages"];

/// A record hardly has more.
const MOST_KEYS: usize = 200;

/// What speaks for and against the object's being one record.
#[derive(Clone, Copy)]
pub struct Doubt {
    pub is_named_for_lines: bool,
    pub is_only_input: bool,
}

type Members<'a> = Vec<(String, &'a [u8])>;

/// An object's keys and values. `None` for anything else.
pub fn members_of(text: &[u8]) -> Option<Members<'_>> {
    let mut parser = parser_of(text);
    let mut members = Vec::new();
    let mut next = parser.next_object().ok()?.map(String::from);
    while let Some(key) = next {
        members.push((key, parser.peek().and_then(|peek| skip(&mut parser, peek)).ok()?));
        next = parser.next_key().ok()?.map(String::from);
    }
    parser.finish().ok().map(|()| members)
}

pub fn items_of(text: &[u8]) -> Option<Vec<&[u8]>> {
    let mut parser = parser_of(text);
    let mut items = Vec::new();
    let mut next = parser.next_array().ok()?;
    while let Some(peek) = next {
        items.push(skip(&mut parser, peek).ok()?);
        next = parser.array_step().ok()?;
    }
    Some(items)
}

fn objects_in(text: &[u8]) -> usize {
    items_of(text)
        .filter(|items| items.iter().all(|item| item.starts_with(b"{")))
        .map_or(0, |items| items.len())
}

/// Whether some text is JSON Lines, or a list of objects.
pub fn has_several_records(text: &[u8]) -> bool {
    let text = skip_blanks(text);
    let mut parser = parser_of(text);
    let has_second = text.starts_with(b"{")
        && parser.next_skip().is_ok()
        && parser.peek().is_ok_and(|peek| peek == Peek::Object);
    has_second || objects_in(text) > 1
}

/// The records in an object, as a list. `None` if it is one itself, and an error if that is in doubt.
pub fn unfold(object: &[u8], doubt: Doubt) -> Result<Option<Vec<u8>>, String> {
    let Some(members) = members_of(object) else { return Ok(None) };
    if let Some(rows) = data_frame(&members) {
        return Ok(Some(rows));
    }
    if doubt.is_named_for_lines || members.iter().any(|(key, _)| OF_TURNS.contains(&&**key)) {
        return Ok(None);
    }
    let lists = Vec::from_iter(
        members
            .iter()
            .map(|(key, value)| (key, *value, objects_in(value)))
            .filter(|(.., count)| *count > 0),
    );
    let has_telling_key = lists.iter().any(|(key, ..)| OF_RECORDS.contains(&key.as_str()));
    if let [(key, list, _)] = lists[..]
        && doubt.is_only_input
        && (has_telling_key || members.len() == 1)
    {
        if members.len() > 1 {
            log::warn!("the records are those under {key:?}, and the keys beside it are left out");
        }
        return Ok(Some(list.into()));
    }
    let all: usize = lists.iter().map(|(.., count)| count).sum();
    let Some((key, _, count)) =
        lists.into_iter().max_by_key(|(.., count)| *count).filter(|_| all > 1)
    else {
        return refuse_if_like_a_table(&members, doubt);
    };
    if doubt.is_only_input || has_telling_key {
        Err(format!(
            "the file is one object, with {count} more under {key:?}. To read those, pass {}, and for a sample of each file, --records .",
            quoted_flag("--records", key)
        ))
    } else {
        Ok(None)
    }
}

/// Objects with the same keys, or lists of one length, may be a table's columns or its rows. So may a
/// great many keys.
fn refuse_if_like_a_table(members: &Members<'_>, doubt: Doubt) -> Result<Option<Vec<u8>>, String> {
    let length_of = |(_, value): &(String, &[u8])| {
        items_of(value).map(|items| items.len()).filter(|&length| length > 1)
    };
    let are_even_lists = || {
        length_of(&members[0]).is_some()
            && members.iter().all(|member| length_of(member) == length_of(&members[0]))
    };
    let is_like_a_table = members.len() > 1
        && (members.len() > MOST_KEYS || alike_objects(members).is_some() || are_even_lists());
    if doubt.is_only_input && is_like_a_table {
        Err("the file is one object, which looks like a whole table. Save that with an object for each row, as by `orient=\"records\"`, or for one sample, pass --records .".into())
    } else {
        Ok(None)
    }
}

/// Each value's members, if all values are objects with the same keys.
fn alike_objects<'a>(members: &Members<'a>) -> Option<Vec<Members<'a>>> {
    let inner = members.iter().map(|(_, value)| members_of(value)).collect::<Option<Vec<_>>>()?;
    let first = inner.first().filter(|first| !first.is_empty())?;
    let is_alike =
        |other: &Members<'_>| other.iter().map(|(key, _)| key).eq(first.iter().map(|(key, _)| key));
    inner.iter().all(is_alike).then_some(inner)
}

fn are_numbered(members: &Members<'_>) -> bool {
    members.iter().all(|(key, _)| key.parse::<u64>().is_ok())
}

/// An index that only counts the rows says nothing.
fn warn_of_index<'a>(index: impl Iterator<Item = &'a [u8]>) {
    if index.zip(0u64..).any(|(name, row)| name != row.to_string().as_bytes()) {
        log::warn!(
            "the table's index is left out. To keep it, save the table after `reset_index()`"
        );
    }
}

/// The rows of what pandas saves by `columns`, which is its default, by `index` or by `split`.
fn data_frame(members: &Members<'_>) -> Option<Vec<u8>> {
    let value_of = |wanted: &str| {
        members.iter().find(|(key, _)| key == wanted).and_then(|(_, value)| items_of(value))
    };
    if let (Some(names), Some(rows), 2 | 3) = (value_of("columns"), value_of("data"), members.len())
    {
        let names = names.into_iter().map(|name| match parser_of(name).next_str() {
            Ok(text) => text.to_owned(),
            Err(_) => String::from_utf8_lossy(name).into_owned(),
        });
        let names = Vec::from_iter(names);
        let rows =
            rows.into_iter().map(|row| items_of(row).filter(|cells| cells.len() == names.len()));
        let rows = rows.collect::<Option<Vec<_>>>()?;
        warn_of_index(value_of("index").into_iter().flatten());
        return Some(as_list(rows.into_iter().map(|cells| names.iter().zip(cells))));
    }
    let inner = alike_objects(members)?;
    if are_numbered(&inner[0]) {
        let row = |at: usize| {
            members.iter().zip(&inner).map(move |((name, _), cells)| (name, cells[at].1))
        };
        warn_of_index(inner[0].iter().map(|(name, _)| name.as_bytes()));
        return Some(as_list((0..inner[0].len()).map(row)));
    }
    are_numbered(members).then(|| {
        warn_of_index(members.iter().map(|(name, _)| name.as_bytes()));
        as_list(inner.iter().map(|row| row.iter().map(|(name, cell)| (name, *cell))))
    })
}

fn as_list<'a>(
    rows: impl Iterator<Item = impl Iterator<Item = (&'a String, &'a [u8])>>,
) -> Vec<u8> {
    let objects = rows.map(|row| {
        let members = row.map(|(name, value)| {
            let mut member = Vec::new();
            write_readable_str(name, &mut member);
            [&member, &b":"[..], value].concat()
        });
        [b"{", &Vec::from_iter(members).join(&b',')[..], b"}"].concat()
    });
    [b"[", &Vec::from_iter(objects).join(&b',')[..], b"]"].concat()
}
