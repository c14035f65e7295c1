//! The comparisons of a key with a literal in a `--where` expression.
//!
//! To Jinja, any text is greater than any number, and none is equal to one. So `zip != 10` would
//! silently keep the text "10". Knowing the comparisons lets that be an error.

use std::ops::Range;

use minijinja::Value;
use minijinja::value::ValueKind;

/// Such as `score >= 0.5`, `0.5 < score`, or each item of `lang in ["en", "de"]`.
pub struct Comparison {
    pub path: String,
    literal: Literal,
    /// Whether it is `<` or the like, and not one of equality.
    is_of_order: bool,
}

#[derive(Clone, PartialEq)]
pub enum Literal {
    Number,
    Boolean,
    Text(String),
    /// There is none: the key stands alone, and is taken as true or false.
    Absent,
}

#[derive(Clone, PartialEq)]
pub enum Token<'a> {
    Literal(Literal),
    /// A name, an operator or a bracket.
    Other(&'a str),
}

fn is_number(text: &str) -> bool {
    text.trim().parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit())
}

fn is_boolean(text: &str) -> bool {
    ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// The tokens, and where each is in the source.
pub fn tokens_of(source: &str) -> (Vec<Token<'_>>, Vec<Range<usize>>) {
    let (mut tokens, mut spans) = (Vec::new(), Vec::new());
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let run_of = |belongs: fn(char) -> bool| after.find(|c| !belongs(c)).unwrap_or(after.len());
        let is_in_word: fn(char) -> bool = |c| c.is_alphanumeric() || "_.".contains(c);
        let more = match first {
            '"' | '\'' => {
                let mut is_escaped = false;
                let is_end = |c| {
                    let was_escaped = is_escaped;
                    is_escaped = c == '\\' && !was_escaped;
                    c == first && !was_escaped
                };
                after.find(is_end).map_or(after.len(), |end| end + 1)
            }
            '<' | '>' | '=' | '!' => run_of(|c| c == '='),
            _ if is_in_word(first) || first == '-' => run_of(is_in_word),
            _ => 0,
        };
        let (text, later) = rest.split_at(first.len_utf8() + more);
        tokens.push(match first {
            '"' | '\'' => Token::Literal(Literal::Text(text.trim_matches(first).into())),
            _ if is_number(text) => Token::Literal(Literal::Number),
            _ if is_boolean(text) => Token::Literal(Literal::Boolean),
            _ => Token::Other(text),
        });
        spans.push(source.len() - rest.len()..source.len() - later.len());
        rest = later.trim_start();
    }
    (tokens, spans)
}

/// Every number that is written in an expression, without its sign.
pub fn numbers_in(source: &str) -> Vec<f64> {
    let is_in_word = |c: char| c.is_alphanumeric() || "_.".contains(c);
    let starts = source.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at);
    let longest =
        |at: usize| (at..=source.len()).rev().find_map(|end| source.get(at..end)?.parse().ok());
    starts.filter(|&at| !source[..at].ends_with(is_in_word)).filter_map(longest).collect()
}

/// Those in which one of `paths` stands alone on its side, with no filter and no arithmetic.
pub fn comparisons_in(source: &str, paths: &[String]) -> Vec<Comparison> {
    let (tokens, _) = tokens_of(source);
    let is_edge = |token: Option<&Token<'_>>| {
        matches!(token, None | Some(Token::Other("and" | "or" | "not" | "if" | "else" | "(" | ")")))
    };
    let mut found = Vec::new();
    for start in (0..tokens.len()).filter(|&at| is_edge(tokens[..at].last())) {
        let (path, operator, literals) = match &tokens[start..] {
            [Token::Other(path), Token::Other(operator), Token::Literal(literal), rest @ ..]
            | [Token::Literal(literal), Token::Other(operator), Token::Other(path), rest @ ..]
                if is_edge(rest.first()) && operator.starts_with(['<', '>', '=', '!']) =>
            {
                (path, *operator, vec![literal])
            }
            [Token::Other(path), Token::Other("in"), Token::Other("[" | "("), items @ ..]
            | [
                Token::Other(path),
                Token::Other("not"),
                Token::Other("in"),
                Token::Other("[" | "("),
                items @ ..,
            ] => {
                let literals =
                    items.iter().filter(|item| **item != Token::Other(",")).map_while(|item| {
                        match item {
                            Token::Literal(literal) => Some(literal),
                            Token::Other(_) => None,
                        }
                    });
                (path, "==", literals.collect())
            }
            // `text and text|length > 9` only guards against none.
            [name @ Token::Other(path), rest @ ..]
                if is_edge(rest.first())
                    && tokens.iter().filter(|own| *own == name).count() == 1 =>
            {
                (path, "==", vec![&Literal::Absent])
            }
            _ => continue,
        };
        if paths.iter().any(|known| known == path) {
            found.extend(literals.into_iter().map(|literal| Comparison {
                path: path.to_string(),
                literal: literal.clone(),
                is_of_order: operator.starts_with(['<', '>']),
            }));
        }
    }
    found
}

impl Comparison {
    /// What is wrong with comparing this value. A word such as "NA" may be compared for equality
    /// with numbers, since it plainly is none of them.
    pub fn fault(&self, value: &Value) -> Option<String> {
        let path = &self.path;
        let own_text = value.as_str().unwrap_or_default();
        match (value.kind(), &self.literal) {
            (ValueKind::String, Literal::Number) if self.is_of_order || is_number(own_text) => {
                Some(format!(
                    "compares {path:?} with a number, but it is text. To convert it, write {path}|float"
                ))
            }
            (ValueKind::String, Literal::Boolean) if is_boolean(own_text) => Some(format!(
                "compares {path:?} with a boolean, but it is the text {own_text:?}: add quotes"
            )),
            (ValueKind::Number, Literal::Text(text)) if self.is_of_order || is_number(text) => {
                Some(format!(
                    "compares {path:?} with the text {text:?}, but it is a number: remove the quotes"
                ))
            }
            (ValueKind::Bool, Literal::Text(text)) if is_boolean(text) => Some(format!(
                "compares {path:?} with the text {text:?}, but it is a boolean: remove the quotes"
            )),
            (ValueKind::String, Literal::Absent) if own_text.eq_ignore_ascii_case("false") => {
                Some(format!(
                    "would take {path:?} as true, since it is the text {own_text:?}: write `{path} != {own_text:?}`"
                ))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_refused(source: &str, value: impl Into<Value>) -> bool {
        let value = value.into();
        let found = comparisons_in(source, &["a.b".into()]);
        found.iter().any(|comparison| comparison.fault(&value).is_some())
    }

    #[test]
    fn text_is_never_silently_compared_with_what_it_spells() {
        for source in ["a.b != 10", "c and (-1.5<=a.b)", "a.b not in [7, 10]", "not a.b == 1"] {
            assert!(is_refused(source, "10") && !is_refused(source, 10), "{source}");
        }
        for source in ["a.b != '3'", "a.b in ('x', \"3\") or c", "a.b < 'é'"] {
            assert!(is_refused(source, 3) && !is_refused(source, "3"), "{source}");
        }
        assert!(is_refused("a.b != true", "True") && is_refused("a.b == 'true'", true));
    }

    #[test]
    fn the_text_false_is_never_taken_as_true() {
        for source in ["a.b", "not a.b", "c and (a.b or d)"] {
            assert!(is_refused(source, "False") && !is_refused(source, false), "{source}");
        }
        assert!(!is_refused("a.b and a.b|length > 9", "False"));
    }

    #[test]
    fn words_filters_and_quoted_operators_pass() {
        assert!(!is_refused("a.b != 'NA'", 3) && !is_refused("a.b == 3", "NA"));
        for source in
            ["a.b|float > 1", "1 < a.b | int", "c == 'a.b > 1'", "c ~ a.b > 1", "'1' in a.b"]
        {
            assert!(!is_refused(source, "10"), "{source}");
        }
    }
}
