//! A transform's arguments, in the forms that torchvision takes.

use std::fmt;

use super::geometry::Size;
use super::resample::Filter;
use crate::{Error, Result};

/// Pillow's filters, by their numbers.
const PILLOW_FILTERS: [&str; 6] = ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"];

/// One argument, as Python or a job file gives it.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Argument {
    None,
    Flag(bool),
    Integer(i128),
    Float(f64),
    Text(String),
    List(Vec<Argument>),
    /// One that another holds: its class's name, and its arguments.
    Transform(String, Arguments),
}

/// Arguments by name. Reading one takes it, so that any which are left can be refused.
#[derive(Debug, Clone, Default)]
pub struct Arguments(pub Vec<(String, Argument)>);

/// An argument with its name, for messages.
pub(super) struct Given {
    pub name: String,
    pub value: Argument,
}

impl Arguments {
    /// `None` if it is missing or null.
    pub(super) fn optional(&mut self, name: &str) -> Option<Given> {
        let (name, value) = self.0.remove(self.0.iter().position(|(own, _)| own == name)?);
        (!matches!(value, Argument::None)).then_some(Given { name, value })
    }

    pub(super) fn required<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&Given) -> Result<T>,
    ) -> Result<T> {
        read(&self.optional(name).ok_or_else(|| Error::Invalid(format!("`{name}` is missing")))?)
    }

    pub(super) fn or<T>(
        &mut self,
        name: &str,
        default: T,
        read: impl FnOnce(&Given) -> Result<T>,
    ) -> Result<T> {
        self.optional(name).map_or(Ok(default), |given| read(&given))
    }

    pub(super) fn flag(&mut self, name: &str) -> Result<bool> {
        self.or(name, false, |given| match given.value {
            Argument::Flag(flag) => Ok(flag),
            Argument::Integer(number) => Ok(number != 0),
            _ => Err(given.unfit("True or False")),
        })
    }

    pub(super) fn check_all_taken(&self) -> Result<()> {
        let unknown = |(name, _): &(String, _)| format!("there is no argument `{name}`");
        self.0.first().map_or(Ok(()), |first| Err(Error::Invalid(unknown(first))))
    }
}

impl Given {
    pub fn unfit(&self, rule: &str) -> Error {
        Error::Invalid(format!("`{}` must be {rule}, but is {}", self.name, self.value))
    }

    /// Those of a list, or else itself.
    pub fn items(&self) -> Vec<Self> {
        let items = match &self.value {
            Argument::List(items) => &items[..],
            one => std::slice::from_ref(one),
        };
        items.iter().map(|value| Self { name: self.name.clone(), value: value.clone() }).collect()
    }

    pub fn each<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.items().iter().map(read).collect()
    }

    pub fn number(&self) -> Result<f64> {
        match self.value {
            Argument::Integer(number) => Ok(number as f64),
            Argument::Float(number) => Ok(number),
            _ => Err(self.unfit("a number")),
        }
    }

    pub fn float(&self) -> Result<f32> {
        self.number().map(|number| number as f32)
    }

    pub fn count<T: TryFrom<i128>>(&self) -> Result<T> {
        let Argument::Integer(number) = self.value else { return Err(self.unfit("an integer")) };
        number.try_into().map_err(|_| self.unfit("a non-negative integer that isn't too large"))
    }

    pub fn text(&self) -> Result<String> {
        let Argument::Text(text) = &self.value else { return Err(self.unfit("text")) };
        Ok(text.clone())
    }

    pub fn pair<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<[T; 2]> {
        self.each(read)?.try_into().map_err(|_| self.unfit("two numbers"))
    }

    /// Fewer than `N` values are repeated, if that comes out even.
    pub fn repeated<T: Copy, const N: usize>(
        &self,
        read: impl Fn(&Self) -> Result<T>,
    ) -> Result<[T; N]> {
        let own = self.each(read)?;
        if own.is_empty() || !N.is_multiple_of(own.len()) {
            let counts = (1..=N).filter(|&count| N.is_multiple_of(count));
            let counts = Vec::from_iter(counts.map(|count| count.to_string())).join(" or ");
            let Self { name, value } = self;
            return Err(Error::Invalid(format!(
                "`{name}` must have {counts} numbers, but is {value}"
            )));
        }
        Ok(std::array::from_fn(|at| own[at % own.len()]))
    }

    pub fn size(&self) -> Result<Size> {
        self.repeated(Self::count).map(|[height, width]| Size { height, width })
    }

    pub fn color(&self) -> Result<[u8; 3]> {
        self.repeated(Self::count)
    }

    pub fn filter(&self) -> Result<Filter> {
        match &self.value {
            // On Pillow's images, torchvision does the same for both.
            Argument::Text(name) if name == "nearest-exact" => "nearest".parse(),
            Argument::Text(name) => name.parse(),
            &Argument::Integer(number @ 0..6) => PILLOW_FILTERS[number as usize].parse(),
            other => other.to_string().parse(),
        }
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Flag(flag) => write!(f, "{flag}"),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::List(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
            Self::Transform(class, _) => f.write_str(class),
        }
    }
}

impl From<&serde_json::Value> for Argument {
    /// An object is a transform, as in `{"Resize": {"size": 8}}`.
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value;
        match json {
            Value::Null => Self::None,
            Value::Bool(flag) => Self::Flag(*flag),
            Value::Number(number) => number
                .as_i128()
                .map_or_else(|| Self::Float(number.as_f64().unwrap_or(f64::NAN)), Self::Integer),
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Object(entries) => match Vec::from_iter(entries)[..] {
                [(class, given @ (Value::Object(_) | Value::Null))] => {
                    Self::Transform(class.clone(), given.into())
                }
                _ => Self::Text(json.to_string()),
            },
        }
    }
}

impl From<&serde_json::Value> for Arguments {
    fn from(json: &serde_json::Value) -> Self {
        let entries = json.as_object().into_iter().flatten();
        Self(entries.map(|(name, value)| (name.clone(), value.into())).collect())
    }
}
