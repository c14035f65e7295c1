//! minijinja, set up to act as the Jinja of transformers does.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Value, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind};

use super::python_strings::{is_space, string_method};
use super::python_text::{float_repr, tojson};

/// These stand around the text of a `{% generation %}` block. Unicode reserves the characters for
/// programs' own use.
pub const BLOCK_START: &str = "\u{fdd0}start\u{fdd0}";
pub const BLOCK_END: &str = "\u{fdd0}end\u{fdd0}";

pub fn environment() -> Result<Environment<'static>, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_formatter(|out, _, value| Ok(out.write_str(&as_text(value))?));
    jinja.set_unknown_method_callback(|state, value, method, arguments| {
        value.as_str().and_then(|text| string_method(text, method, arguments)).unwrap_or_else(
            || {
                minijinja_contrib::pycompat::unknown_method_callback(
                    state, value, method, arguments,
                )
            },
        )
    });
    jinja.add_filter("tojson", tojson);
    jinja.add_filter("string", |value: &Value| as_text(value));
    jinja.add_filter("trim", |value: &Value, characters: Option<&str>| {
        let is_trimmed = |c| characters.map_or_else(|| is_space(c), |all| all.contains(c));
        as_text(value).trim_matches(is_trimmed).to_owned()
    });
    jinja.add_filter("generation", |text: &str| format!("{BLOCK_START}{text}{BLOCK_END}"));
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Iterable | Map | Seq | String | Undefined)
    });
    jinja.add_function("raise_exception", |message: String| {
        Err::<Value, _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    // Once, so that a conversation has the same tokens whenever it is read.
    let now = chrono::Local::now();
    jinja.add_function("strftime_now", move |format: &str| {
        let mut text = String::new();
        write!(text, "{}", now.format(format)).map(|()| text).map_err(Error::from)
    });
    Ok(jinja)
}

fn as_text(value: &Value) -> String {
    float_repr(value).unwrap_or_else(|| value.to_string())
}

/// A template with other words in place of the tags `generation` and `endgeneration`.
pub fn with_generation_tags_as(template: &str, start: &str, end: &str) -> String {
    let mut pieces = template.split("{%");
    let mut changed = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let tag = piece.split_once("%}").map_or("", |(tag, _)| tag);
        changed.push_str("{%");
        changed.push_str(&match tag.trim_matches(['-', '+']).trim() {
            word @ "generation" => piece.replacen(word, start, 1),
            word @ "endgeneration" => piece.replacen(word, end, 1),
            _ => piece.into(),
        });
    }
    changed
}
