//! An expression of a record's values.

use std::sync::LazyLock;

use jiter::{Jiter, JiterError, Peek};
use minijinja::{Environment, Expression, UndefinedBehavior, Value};

use crate::bad_record::BadRecord;
use crate::comparisons::{Comparison, comparisons_in};
use crate::field::{Plain, parser_of};
use crate::keys::path_below;
use crate::number::Number;
use crate::{Error, Result};

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    // `meta.lang` of a record without `meta` is then absent too, and no error.
    jinja.set_undefined_behavior(UndefinedBehavior::Chainable);
    jinja
});

pub struct Filter {
    expression: Expression<'static, 'static>,
    /// The keys that it names, such as `meta`.
    pub variables: Vec<String>,
    /// The same with their attributes, such as `meta.lang`.
    pub paths: Vec<String>,
    comparisons: Vec<Comparison>,
}

impl Filter {
    pub fn new(source: &str) -> Result<Self> {
        let expression = JINJA.compile_expression_owned(source.to_owned());
        let expression =
            expression.map_err(|cause| Error::Input(format!("--where can't be read: {cause}")))?;
        let [variables, paths] = [false, true].map(|is_nested| {
            let mut names = Vec::from_iter(expression.undeclared_variables(is_nested));
            names.sort();
            names
        });
        let comparisons = comparisons_in(source, &paths);
        Ok(Self { expression, variables, paths, comparisons })
    }

    /// `values` has one for each of the variables, which is `None` where the record lacks it.
    pub fn keeps(&self, values: Vec<Option<Value>>) -> Result<bool, BadRecord> {
        let values =
            Vec::from_iter(values.into_iter().map(|value| value.unwrap_or_else(|| ().into())));
        let named = || self.variables.iter().zip(&values);
        for comparison in &self.comparisons {
            let path = &comparison.path;
            let value = named().find_map(|(name, value)| match path_below(name, path) {
                Some(below) => {
                    below.split('.').try_fold(value.clone(), |outer, key| outer.get_attr(key).ok())
                }
                None => (name == path).then(|| value.clone()),
            });
            if let Some(fault) = value.and_then(|value| comparison.fault(&value)) {
                return Err(BadRecord::new(format!("--where compares {fault}")));
            }
        }
        let result = self
            .expression
            .eval(Value::from_pairs(named().map(|(name, value)| (name, value.clone()))));
        Ok(result
            .map_err(|cause| {
                let absent = named().find(|(_, value)| value.is_none());
                let hint = absent.map(|(name, _)| {
                    format!(
                        ". Here {name:?} is none: to drop such records, begin with `{name} and`"
                    )
                });
                BadRecord::new(format!("--where failed: {cause}{}", hint.unwrap_or_default()))
            })?
            .is_true())
    }
}

pub fn to_jinja(value: Plain<'_>) -> Value {
    match value {
        Plain::Text(text) => text.into(),
        Plain::Bytes(bytes) => Value::from_bytes(bytes.into()),
        Plain::Json(json) => json_to_jinja(&mut parser_of(json)).unwrap_or_default(),
    }
}

fn json_to_jinja(parser: &mut Jiter<'_>) -> Result<Value, JiterError> {
    Ok(match parser.peek()? {
        Peek::Null => parser.known_null()?.into(),
        peek @ (Peek::True | Peek::False) => parser.known_bool(peek)?.into(),
        Peek::String => parser.known_str()?.into(),
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = parser.known_array()?;
            while next.is_some() {
                items.push(json_to_jinja(parser)?);
                next = parser.array_step()?;
            }
            items.into_iter().collect()
        }
        Peek::Object => {
            let mut members = Vec::new();
            let mut next = parser.known_object()?.map(Value::from);
            while let Some(key) = next {
                members.push((key, json_to_jinja(parser)?));
                next = parser.next_key()?.map(Value::from);
            }
            Value::from_pairs(members)
        }
        number => match Number::parse(parser.known_number_bytes(number)?) {
            Number::Integer(integer) => integer.into(),
            Number::Float(float) => float.into(),
            Number::Huge => Value::UNDEFINED,
        },
    })
}
