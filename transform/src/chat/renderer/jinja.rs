//! minijinja, set up to act as the Jinja of transformers does.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Value, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State};

use super::python_strings::{is_space, string_method};
use super::python_text::{float_repr, tojson};
use super::trace::Trace;

pub fn environment() -> Result<Environment<'static>, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_formatter(|out, _, value| {
        Ok(match value.as_str() {
            Some(text) => out.write_str(text),
            None => out.write_str(&as_text(value)),
        }?)
    });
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
    jinja.add_filter("generation", |state: &State<'_, '_>, text: &str| {
        Trace::of(state).map(|trace| trace.block(text))
    });
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Iterable | Map | Seq | String | Undefined)
    });
    jinja.add_function("raise_exception", |message: String| {
        Err::<Value, _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    jinja.add_function("strftime_now", strftime_now);
    Ok(jinja)
}

fn strftime_now(state: &State<'_, '_>, format: &str) -> Result<String, Error> {
    let now = chrono::DateTime::from_timestamp(Trace::of(state)?.date, 0).unwrap_or_default();
    // Python's `now()` has no time zone, and prints nothing for one.
    let format = format.replace("%Z", "").replace("%z", "");
    let mut text = String::new();
    write!(text, "{}", now.format(&format))?;
    Ok(text)
}

fn as_text(value: &Value) -> String {
    float_repr(value).unwrap_or_else(|| value.to_string())
}
