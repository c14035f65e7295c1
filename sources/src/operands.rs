//! The operands in a `--where` expression that Jinja would silently take otherwise than users do.

use std::ops::Range;

use crate::comparisons::Token::{self, Literal, Other};
use crate::comparisons::tokens_of;

fn is_of_order(token: &Token<'_>) -> bool {
    matches!(token, Other("<" | "<=" | ">" | ">="))
}

fn is_comparing(token: &Token<'_>) -> bool {
    is_of_order(token) || matches!(token, Other("==" | "!=" | "in"))
}

fn is_logical(token: Option<&Token<'_>>) -> bool {
    matches!(token, Some(Other("and" | "or")))
}

/// Whether no comparison reaches across it.
fn is_edge(token: &Token<'_>) -> bool {
    matches!(token, Other("and" | "or" | "not" | "if" | "else" | "," | ":" | "="))
}

/// How many brackets are around each token. A bracket counts as outside itself.
fn depths_of(tokens: &[Token<'_>]) -> Vec<i32> {
    let mut depth = 0;
    let depth_of = |token: &Token<'_>| {
        depth -= i32::from(matches!(token, Other(")" | "]" | "}")));
        let own = depth;
        depth += i32::from(matches!(token, Other("(" | "[" | "{")));
        own
    };
    tokens.iter().map(depth_of).collect()
}

/// The tokens around one, up to the brackets that it is in, or to those within them that `end` it.
fn around(at: usize, depths: &[i32], ends: impl Fn(usize) -> bool) -> Range<usize> {
    let stops = |&own: &usize| depths[own] < depths[at] || (depths[own] == depths[at] && ends(own));
    (0..at).rfind(stops).map_or(0, |own| own + 1)
        ..(at + 1..depths.len()).find(stops).unwrap_or(depths.len())
}

/// A constant beside `and` or `or`, as in `lang == "en" or "de"`. A default, as in
/// `(score or 0) > 1`, is none.
pub fn constant_operand(source: &str) -> Option<&str> {
    let (tokens, spans) = tokens_of(source);
    let depths = depths_of(&tokens);
    let is_constant = |token: &Token<'_>| {
        matches!(token, Literal(_) | Other("(" | ")" | "[" | "]" | "," | "not"))
    };
    let is_default = |operand: &Range<usize>, at| {
        let group = around(at, &depths, |own| tokens[own] == Other(","));
        let neighbours =
            [tokens[..group.start.saturating_sub(1)].last(), tokens.get(group.end + 1)];
        let is_value = neighbours
            .into_iter()
            .flatten()
            .any(|token| !is_edge(token) && !matches!(token, Other("(" | ")")));
        depths[at] > 0
            && is_value
            && tokens[at] == Other("or")
            && operand.start > at
            && operand.end == group.end
            && !tokens[group].iter().any(is_comparing)
    };
    for at in (0..tokens.len()).filter(|&at| is_logical(tokens.get(at))) {
        let both = around(at, &depths, |own| is_edge(&tokens[own]) && tokens[own] != Other("not"));
        for operand in [both.start..at, at + 1..both.end] {
            if !operand.is_empty()
                && tokens[operand.clone()].iter().all(is_constant)
                && !is_default(&operand, at)
            {
                return Some(&source[spans[operand.start].start..spans[operand.end - 1].end]);
            }
        }
    }
    None
}

/// The expression, in which `<` and its like are false where a side is absent or null. To Jinja,
/// that is less than any number.
pub fn with_null_checks(source: &str) -> String {
    let (tokens, spans) = tokens_of(source);
    let depths = depths_of(&tokens);
    let mut insertions = Vec::new();
    for at in (0..tokens.len()).filter(|&at| is_of_order(&tokens[at])) {
        let chain = around(at, &depths, |own| is_edge(&tokens[own]));
        let sides = around(at, &depths, |own| is_edge(&tokens[own]) || is_comparing(&tokens[own]));
        let mut checks = String::from(" (");
        for side in [sides.start..at, at + 1..sides.end] {
            let last = match &tokens[side.clone()] {
                [] | [Literal(_)] => continue,
                // These make a zero of none.
                [Other(_), Other("|"), Other("float" | "int"), ..] => side.start,
                _ => side.end - 1,
            };
            let text = &source[spans[side.start].start..spans[last].end];
            checks += &format!("({text}) is defined and ({text}) is not none and ");
        }
        insertions
            .extend([(spans[chain.start].start, checks), (spans[chain.end - 1].end, ")".into())]);
    }
    insertions.sort_by_key(|(at, _)| *at);
    let mut checked = source.to_owned();
    insertions.iter().rev().for_each(|(at, text)| checked.insert_str(*at, text));
    checked
}

/// The expression with an index in each slice's place. It is only for finding the keys, since
/// minijinja leaves out those that are sliced.
pub fn without_slices(source: &str) -> String {
    let (tokens, spans) = tokens_of(source);
    let depths = depths_of(&tokens);
    let mut indexed = source.to_owned();
    for at in (0..tokens.len()).rev().filter(|&at| tokens[at] == Other(":")) {
        let within = around(at, &depths, |_| false);
        if tokens[..within.start].last() == Some(&Other("[")) {
            let is_open_before = matches!(tokens[at - 1], Other("["));
            let is_open_after = matches!(tokens.get(at + 1), Some(Other("]" | ":")));
            let [before, after] =
                [is_open_before, is_open_after].map(|it| if it { "0" } else { "" });
            indexed.replace_range(spans[at].clone(), &format!("{before} ~ {after}"));
        }
    }
    indexed
}

/// The key of a path that may end in a method: `lang`, of `lang.startswith("en")`.
pub fn without_method<'a>(path: &'a str, source: &str) -> &'a str {
    let (tokens, _) = tokens_of(source);
    let is_called = tokens.windows(2).any(|pair| pair == [Other(path), Other("(")]);
    path.rsplit_once('.').filter(|_| is_called).map_or(path, |(key, _)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_under_any_slice() {
        for (source, keys) in [
            ("a[-3:] != 'x:y'", vec!["a"]),
            ("a.b[:c][::-1] or d[:]", vec!["a.b", "c", "d"]),
            ("(a ~ b)[1:c:2] in {'k': d[::]}", vec!["a", "b", "c", "d"]),
            ("a.lower()[:-1][0] == 'x'", vec!["a"]),
        ] {
            assert_eq!(crate::Filter::new(source).unwrap().paths, keys, "{source}");
        }
    }

    #[test]
    fn a_constant_is_an_operand_only_as_a_default() {
        for (source, constant) in [
            ("a == 'en' or 'de'", Some("'de'")),
            ("'en' and 'de' in a", Some("'en'")),
            ("a == ('en' or 'de')", Some("'en'")),
            ("b and (a == 1 or 2)", Some("2")),
            ("(a == 1 or 2) == true", Some("2")),
            ("a in [1] or [2, 3]", Some("[2, 3]")),
            ("a or true", Some("true")),
            ("(a or b or 0) > 1 and (c or '')|length", None),
            ("1 < (a or 0)", None),
            ("a is not true and b in [1] or 'x or 1' == c", None),
        ] {
            assert_eq!(constant_operand(source), constant, "{source}");
        }
    }
}
