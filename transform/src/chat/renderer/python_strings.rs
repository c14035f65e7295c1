//! Python's string methods that minijinja lacks, or gives other results for.

use minijinja::value::Value;
use minijinja::{Error, ErrorKind};

/// `None` leaves the call to minijinja.
pub fn string_method(
    text: &str,
    method: &str,
    arguments: &[Value],
) -> Option<Result<Value, Error>> {
    let part = arguments.first().and_then(Value::as_str);
    // Python counts characters, and not bytes.
    let place = |found: Option<usize>| found.map_or(-1, |byte| text[..byte].chars().count() as i64);
    let three = |parts: [&str; 3]| Value::from_iter(parts);
    Some(Ok(match (method, part, arguments.len()) {
        ("strip", _, 0) => text.trim_matches(is_space).into(),
        ("lstrip", _, 0) => text.trim_start_matches(is_space).into(),
        ("rstrip", _, 0) => text.trim_end_matches(is_space).into(),
        ("title", _, 0) => title(text).into(),
        ("removeprefix", Some(part), 1) => text.strip_prefix(part).unwrap_or(text).into(),
        ("removesuffix", Some(part), 1) => text.strip_suffix(part).unwrap_or(text).into(),
        ("index" | "rindex", Some(part), 1) if !text.contains(part) => {
            return Some(Err(Error::new(ErrorKind::InvalidOperation, "substring not found")));
        }
        ("find" | "index", Some(part), 1) => place(text.find(part)).into(),
        ("rfind" | "rindex", Some(part), 1) => place(text.rfind(part)).into(),
        ("partition", Some(part), 1) => three(
            text.split_once(part).map_or([text, "", ""], |(before, after)| [before, part, after]),
        ),
        ("rpartition", Some(part), 1) => three(
            text.rsplit_once(part).map_or(["", "", text], |(before, after)| [before, part, after]),
        ),
        ("rsplit", Some(part), 1 | 2) => {
            let most_cuts = arguments.get(1).and_then(Value::as_usize).unwrap_or(usize::MAX);
            let backwards = Vec::from_iter(text.rsplitn(most_cuts.saturating_add(1), part));
            backwards.into_iter().rev().collect()
        }
        _ => return None,
    }))
}

/// Python counts four separators too.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&character)
}

/// For Python, a word starts after any character that has no case.
fn title(text: &str) -> String {
    let mut titled = String::new();
    let mut is_in_word = false;
    for character in text.chars() {
        match is_in_word {
            true => titled.extend(character.to_lowercase()),
            false => titled.extend(character.to_uppercase()),
        }
        is_in_word = character.is_lowercase() || character.is_uppercase();
    }
    titled
}
