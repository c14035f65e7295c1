//! Braces as a shell expands them: `part-{000..099}.tar`, or `{a,b}.csv`.

use std::ops::Range;

use mds_store::Location;

use crate::{Error, Result};

/// More is taken to be a slip of the finger, and would fill the memory.
const MOST_NAMES: usize = 1 << 20;

/// Where the first pair of braces is that stands for several names, and what it holds.
pub fn first_in(text: &str) -> Option<(Range<usize>, Vec<&str>)> {
    let mut first: Option<(Range<usize>, _)> = None;
    // For each open brace, where it is, and then its commas.
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match (c, open.last_mut()) {
            ('\\', _) => drop(chars.next()),
            ('{', _) => open.push(vec![at]),
            (',', Some(marks)) => marks.push(at),
            ('}', Some(marks)) => {
                marks.push(at);
                let items =
                    Vec::from_iter(marks.windows(2).map(|ends| &text[ends[0] + 1..ends[1]]));
                let is_first = first.as_ref().is_none_or(|(found, _)| marks[0] < found.start);
                if is_first && (items.len() > 1 || as_range(items[0]).is_some()) {
                    first = Some((marks[0]..at + 1, items));
                }
                open.pop();
            }
            _ => {}
        }
    }
    first
}

/// The ends of `007..010`, and the digits that its numbers are padded to.
fn as_range(item: &str) -> Option<(u64, u64, usize)> {
    let (from, to) = item.split_once("..")?;
    let is_padded = [from, to].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    Some((
        from.parse().ok()?,
        to.parse().ok()?,
        if is_padded { from.len().max(to.len()) } else { 0 },
    ))
}

/// The names that a pattern stands for, in their written order.
pub fn expand(pattern: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let mut to_expand = vec![pattern.to_owned()];
    while let Some(text) = to_expand.pop() {
        let Some((place, items)) = first_in(&text) else {
            let unescape = |text: String, c| text.replace(&format!("\\{c}"), &String::from(c));
            names.push(if text == pattern {
                text
            } else {
                ESCAPED.into_iter().fold(text, unescape)
            });
            continue;
        };
        let items = match as_range(items[0]).filter(|_| items.len() == 1) {
            Some((from, to, width)) => {
                let steps = 0..=from.abs_diff(to).min(MOST_NAMES as u64);
                let numbers = steps.map(|step| if from < to { from + step } else { from - step });
                Vec::from_iter(numbers.map(|number| format!("{number:0width$}")))
            }
            None => items.into_iter().map(String::from).collect(),
        };
        if names.len() + to_expand.len() + items.len() > MOST_NAMES {
            return Err(Error::Input(format!(
                "{} stands for more than {MOST_NAMES} names: use `*`",
                Location::new(pattern)
            )));
        }
        let whole = |item: &String| format!("{}{item}{}", &text[..place.start], &text[place.end..]);
        to_expand.extend(items.iter().rev().map(whole));
    }
    Ok(names)
}

const ESCAPED: [char; 3] = ['{', '}', ','];

/// A web address without its query, and that. Anything else has none.
pub fn split_query(place: &Location) -> (&str, &str) {
    let text = place.as_str();
    let is_web = matches!(place.scheme(), Some("http" | "https"));
    text.split_at(text.find('?').filter(|_| is_web).unwrap_or(text.len()))
}

/// For a pattern: the folder above its first wildcard or brace, and the rest.
pub fn split_pattern(place: &Location) -> Option<(Location, String)> {
    let (text, query) = split_query(place);
    let wildcards: &[char] = match place.scheme() {
        _ if place.as_path().is_some() => &['*', '?', '['],
        Some("http" | "https") => &[],
        _ => &['*', '?'],
    };
    let at = text
        .find(wildcards)
        .into_iter()
        .chain(first_in(text).map(|(found, _)| found.start))
        .min()?;
    let (folder, pattern) = text.split_at(text[..at].rfind('/').map_or(0, |slash| slash + 1));
    Some((Location::new(format!("{folder}{query}")), pattern.into()))
}

/// One pattern that stands for all of these paths or URLs, in their order.
pub fn pattern_of(places: &[String]) -> Result<String> {
    let absolute = |text: &String| {
        let place = Location::new(text);
        let path = place.as_path().and_then(|path| std::path::absolute(path).ok());
        path.map_or(place, |path| Location::new(path.to_string_lossy()))
    };
    let all = match places {
        [] => return Err(Error::Input("the list of files is empty".into())),
        [only] => return Ok(only.clone()),
        _ => Vec::from_iter(places.iter().map(absolute)),
    };
    let (mut folder, query) = split_query(&all[0]);
    folder = folder.trim_end_matches(|c| c != '/');
    for place in &all {
        let (text, own_query) = split_query(place);
        while !text.starts_with(folder) {
            folder = folder[..folder.len() - 1].trim_end_matches(|c| c != '/');
        }
        let has_root =
            folder.split_once("://").map_or(folder.starts_with('/'), |(_, rest)| !rest.is_empty());
        if own_query != query || !has_root {
            return Err(Error::Input(format!(
                "{} and {place} are not in one bucket, or on one server with one query: make a stream of each",
                all[0]
            )));
        }
    }
    let names = all.iter().map(|place| {
        let name = &split_query(place).0[folder.len()..];
        let escape = |name: String, c| name.replace(c, &format!("\\{c}"));
        let is_pattern =
            first_in(name).is_some() && !place.as_path().is_some_and(|path| path.exists());
        if is_pattern { name.into() } else { ESCAPED.into_iter().fold(name.into(), escape) }
    });
    Ok(format!("{folder}{{{}}}{query}", Vec::from_iter(names).join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_expand_as_in_bash() {
        for (pattern, names) in [
            ("p-{08..10}.tar", "p-08.tar p-09.tar p-10.tar"),
            ("{10..8}", "10 9 8"),
            ("{a,b{1..2}}/{x,}y", "a/xy a/y b1/xy b1/y b2/xy b2/y"),
            ("{a}{b", "{a}{b"),
            ("{{1..2}}", "{1} {2}"),
        ] {
            assert_eq!(expand(pattern).unwrap().join(" "), names);
        }
        assert!(expand("{0..99999999999}").is_err());
    }

    #[test]
    fn a_list_comes_back_from_its_pattern() {
        let list = ["s3://b/x/2,{3}.tar", "s3://b/xy/1.tar"].map(String::from);
        assert_eq!(expand(&pattern_of(&list).unwrap()).unwrap(), list);
        for other in ["s3://c/1.tar", "gs://b/1.tar", "/b/1.tar"] {
            assert!(pattern_of(&[list[0].clone(), other.into()]).is_err(), "{other}");
        }
    }
}
