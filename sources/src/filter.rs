//! An expression of a record's values.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use half::f16;
use jiter::{Jiter, JiterError, Peek};
use mds_format::{Column, DType};
use minijinja::{Environment, Expression, UndefinedBehavior, Value};

use crate::bad_record::BadRecord;
use crate::comparisons::{Comparison, comparisons_in, numbers_in};
use crate::field::{Field, Plain, parser_of};
use crate::keys::path_below;
use crate::number::Number;
use crate::operands::{constant_operand, with_null_checks, without_method, without_slices};
use crate::{Error, Result};

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    // `meta.lang` of a record without `meta` is then absent too, and no error.
    jinja.set_undefined_behavior(UndefinedBehavior::Chainable);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja
});

pub struct Filter {
    expression: Expression<'static, 'static>,
    /// The keys that it names, such as `meta`.
    pub variables: Vec<String>,
    /// The same with their attributes, such as `meta.lang`.
    pub paths: Vec<String>,
    comparisons: Vec<Comparison>,
    /// The numbers that are written in it, without their signs.
    literals: Vec<f64>,
}

impl Filter {
    pub fn new(source: &str) -> Result<Self> {
        let compile = |source| {
            let expression = JINJA.compile_expression_owned(source);
            expression.map_err(|cause| Error::Input(format!("--where can't be read: {cause}")))
        };
        compile(source.to_owned())?;
        if let Some(constant) = constant_operand(source) {
            return Err(Error::Input(format!(
                "--where has the constant {constant} beside `and` or `or`, which is the same for all records. Compare on both sides, or write a list, as in `lang in [\"en\", \"de\"]`"
            )));
        }
        let indexed = compile(without_slices(source))?;
        let [variables, paths] = [false, true].map(|is_nested| {
            let names = indexed.undeclared_variables(is_nested);
            let keys = names.iter().map(|name| without_method(name, source).to_owned());
            Vec::from_iter(BTreeSet::from_iter(keys))
        });
        let expression = compile(with_null_checks(source))?;
        let comparisons = comparisons_in(source, &paths);
        Ok(Self { expression, variables, paths, comparisons, literals: numbers_in(source) })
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
                return Err(BadRecord::new(format!("--where {fault}")));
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

    /// The same for a stored sample, which has each variable as a column and its bytes, or lacks it.
    pub fn keeps_stored(&self, fields: Vec<Option<(&Column, &[u8])>>) -> Result<bool, BadRecord> {
        let value_of = |(column, bytes): (&Column, &[u8])| {
            let narrow = narrow_floats_in(column, bytes);
            Field::Typed(column, bytes).with_plain(&mut |value| self.to_jinja(value, &narrow))
        };
        self.keeps(
            fields
                .into_iter()
                .map(|field| field.map(value_of).transpose())
                .collect::<Result<_, _>>()?,
        )
    }

    /// `narrow` has the paths within the value of floats below 64 bits. Its own path is empty.
    pub fn to_jinja(&self, value: Plain<'_>, narrow: &[(&str, DType)]) -> Value {
        match value {
            Plain::Text(text) => text.into(),
            Plain::Bytes(bytes) => Value::from_bytes(bytes.into()),
            Plain::Json(json) => {
                self.json_to_jinja(&mut parser_of(json), narrow).unwrap_or_default()
            }
        }
    }

    /// Jinja has only 64 bits, in which a float32 of 0.7 is less than 0.7. So a value becomes the
    /// literal that rounds to it, which compares as if the literal had the value's type.
    fn as_written(&self, float: f64, dtype: DType) -> f64 {
        let rounded = |literal: f64| match dtype {
            DType::F16 => f16::from_f64(literal).into(),
            _ => f64::from(literal as f32),
        };
        let written = self.literals.iter().find(|&&literal| rounded(literal) == float.abs());
        written.filter(|_| float.is_finite()).map_or(float, |literal| literal.copysign(float))
    }

    fn json_to_jinja(
        &self,
        parser: &mut Jiter<'_>,
        narrow: &[(&str, DType)],
    ) -> Result<Value, JiterError> {
        Ok(match parser.peek()? {
            Peek::Null => parser.known_null()?.into(),
            peek @ (Peek::True | Peek::False) => parser.known_bool(peek)?.into(),
            Peek::String => parser.known_str()?.into(),
            Peek::Array => {
                let mut items = Vec::new();
                let mut next = parser.known_array()?;
                while next.is_some() {
                    items.push(self.json_to_jinja(parser, narrow)?);
                    next = parser.array_step()?;
                }
                items.into_iter().collect()
            }
            Peek::Object => {
                let mut members = Vec::new();
                let mut next = parser.known_object()?.map(Value::from);
                while let Some(key) = next {
                    let within =
                        paths_within(key.as_str().unwrap_or_default(), narrow.iter().copied());
                    members.push((key, self.json_to_jinja(parser, &within)?));
                    next = parser.next_key()?.map(Value::from);
                }
                Value::from_pairs(members)
            }
            number => match (Number::parse(parser.known_number_bytes(number)?), narrow) {
                (Number::Integer(integer), _) => integer.into(),
                (Number::Float(float), [("", dtype), ..]) => self.as_written(float, *dtype).into(),
                (Number::Float(float), _) => float.into(),
                (Number::Huge, _) => Value::UNDEFINED,
            },
        })
    }
}

/// The empty path, if a stored number or array has floats of less than 64 bits.
pub fn narrow_floats_in(column: &Column, bytes: &[u8]) -> Vec<(&'static str, DType)> {
    let dtype = match column.decode(bytes) {
        Ok(mds_format::Value::Scalar(number)) => number.dtype(),
        Ok(mds_format::Value::Array(array)) => array.dtype(),
        _ => DType::F64,
    };
    Vec::from_iter(matches!(dtype, DType::F16 | DType::F32).then_some(("", dtype)))
}

/// The paths that lead to a key or through it, as seen from its value.
pub fn paths_within<'a>(
    key: &str,
    paths: impl Iterator<Item = (&'a str, DType)>,
) -> Vec<(&'a str, DType)> {
    let within = |path| if path == key { Some("") } else { path_below(key, path) };
    paths.filter_map(|(path, dtype)| Some((within(path)?, dtype))).collect()
}
