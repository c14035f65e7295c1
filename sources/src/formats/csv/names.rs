//! Whether a table's first row holds names. Nothing in `hello,bonjour` says so, and it must not be
//! lost, so a header has to show a sign of being one.

use std::collections::HashSet;

use crate::cell::{as_number, words_of};

/// What columns are often called.
const USUAL: &str = "\
    abstract address age amount answer article audio author body caption category chosen city class code \
    col column comment completion content context count country created date day description doc \
    document domain email entity file filename gender genre header headline hypothesis id idx image img \
    index input instruction item key keyword kind label lang language length link location message meta \
    month name negative no note number output passage path positive premise price problem product prompt \
    query question rating reference rejected reply response review score sentence sentiment size solution \
    source speaker split src status subject summary system tag target term text tgt time timestamp title \
    token topic transcript transcription translation tweet type uid url user value version video word year";

/// The names of the columns of a parallel corpus.
const LANGUAGES: &str = "ar cs de en es fr it ja ko nl pl pt ru zh arabic chinese english french german \
    hindi italian japanese korean portuguese russian spanish";

/// `rows` are those below it.
pub fn is_like_header(first: &[String], rows: &[&Vec<String>]) -> bool {
    let mut named = 0;
    let mut filled = 0;
    for (column, cell) in first.iter().enumerate() {
        let below = rows.iter().filter_map(|cells| cells.get(column).map(String::as_str));
        let below = Vec::from_iter(below.filter(|cell| !cell.is_empty()));
        if cell.is_empty() {
            // A data frame's index has no name.
            if column == 0 && below.first() == Some(&"0") {
                return true;
            }
            continue;
        }
        if stands_out(cell, &below) {
            return true;
        }
        let spellings: [fn(&str) -> bool; 2] = [|cell| cell.len() == 1, is_joined_words];
        let is_spelled_as_name =
            spellings.iter().any(|&is_so| is_so(cell) && !most_are(&below, is_so));
        filled += 1;
        named += usize::from(is_usual_name(cell) || is_spelled_as_name);
    }
    2 * named >= filled
}

fn most_are(cells: &[&str], is_so: fn(&str) -> bool) -> bool {
    2 * cells.iter().filter(|cell| is_so(cell)).count() > cells.len()
}

/// Whether the cells below are of one kind, and this one is not of it.
fn stands_out(cell: &str, below: &[&str]) -> bool {
    let kinds: [fn(&str) -> bool; 4] = [
        |cell| {
            as_number(cell.as_bytes()).is_some() || cell.starts_with(|c: char| c.is_ascii_digit())
        },
        |cell| cell.starts_with(['[', '{']),
        |cell| cell.contains('/') && !cell.contains(' '),
        |cell| ["true", "false"].iter().any(|word| cell.eq_ignore_ascii_case(word)),
    ];
    let classes = HashSet::<&str>::from_iter(below.iter().copied());
    let is_no_class =
        !below.is_empty() && 10 * classes.len() <= below.len() && !classes.contains(cell);
    // One short text among long ones is a name only if they all are long.
    let is_above_prose = below.len() > 1
        && cell.chars().all(|c| c.is_alphanumeric() || c == '_')
        && below.iter().all(|text| text.split_whitespace().count() > 3);
    is_no_class
        || is_above_prose
        || kinds.iter().any(|&is_so| !is_so(cell) && most_are(below, is_so))
}

/// Such as `user_agent` or `userAgent`.
fn is_joined_words(cell: &str) -> bool {
    cell.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && words_of(cell).len() > 1
}

fn is_usual_name(cell: &str) -> bool {
    let is_usual = |word: &String| {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        USUAL.split(' ').any(|usual| usual == word || word.strip_suffix('s') == Some(usual))
    };
    let words = words_of(cell);
    LANGUAGES.split(' ').any(|language| cell.eq_ignore_ascii_case(language))
        || (words.len() <= 2
            && cell.ends_with(char::is_alphanumeric)
            && words.last().is_some_and(is_usual))
}
