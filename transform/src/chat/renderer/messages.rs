//! A sample's JSON as the messages and tools that transformers 5 gives to a template.

use jiter::JsonValue;
use minijinja::value::{Value, ValueKind};

use super::padding::{has_impossible_null, has_null_key, is_uniform, without_null_keys};
use super::python_text::from_json;
use crate::{Error, Result};

/// The first is what most templates read.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

pub struct Messages {
    pub list: Vec<Value>,
    /// For each, whether it has `weight: 0`.
    pub is_weightless: Vec<bool>,
    /// Where the last column's begin.
    pub last_part: usize,
    pub tools: Value,
}

impl Messages {
    /// Each of `parts` is a list of messages, or one message.
    pub fn parse(parts: &[&str], tools: Option<&str>) -> Result<Self> {
        let parts = parts.iter().map(|json| Column::parse(json)).collect::<Result<Vec<_>>>()?;
        let may_be_structs = parts.iter().all(|part| part.is_text || is_uniform(&[&part.json]));
        let mut messages =
            Self { list: Vec::new(), is_weightless: Vec::new(), last_part: 0, tools: ().into() };
        for part in &parts {
            messages.last_part = messages.list.len();
            let is_padded = may_be_structs && !part.is_text;
            if part.items().is_empty() {
                return Err(no_conversation());
            }
            for message in part.items() {
                messages.push(message, is_padded)?;
            }
        }
        if let Some(tools) = tools.map(Column::parse).transpose()? {
            let has_padded_message = parts.iter().flat_map(Column::items).any(has_null_key);
            let is_padded = may_be_structs
                && !tools.is_text
                && (has_padded_message || has_impossible_null(&tools.json))
                && is_uniform(&[&tools.json]);
            messages.tools = convert(&tools.json, is_padded);
        }
        Ok(messages)
    }

    fn push(&mut self, message: &JsonValue<'_>, is_padded: bool) -> Result<()> {
        let JsonValue::Object(members) = message else { return Err(no_conversation()) };
        let present = members.iter().filter(|(_, value)| !matches!(value, JsonValue::Null));
        let mut fields =
            Fields(present.map(|(key, value)| (&**key, convert(value, is_padded))).collect());
        if fields.get("role").is_none() {
            fields.rename_sharegpt()?;
        }
        if let Some(reasoning) = REASONING.iter().find_map(|name| fields.get(name)).cloned() {
            let thinking = fields.take("thinking").unwrap_or_else(|| reasoning.clone());
            fields.0.insert(0, ("thinking", thinking));
            fields.0.push(("reasoning_content", reasoning));
        }
        self.is_weightless.push(fields.get("weight").map_or(Ok(false), is_zero)?);
        self.list.push(Value::from_pairs(fields.0));
        Ok(())
    }
}

/// Tools that no table has stored.
pub fn given_tools(json: &str) -> Result<Value> {
    let tools = Column::parse(json).map_err(|cause| Error::Invalid(format!("`tools`: {cause}")))?;
    Ok(from_json(&tools.json))
}

struct Column<'a> {
    json: JsonValue<'a>,
    /// Data sets often keep JSON inside a JSON string, since its objects vary in their keys.
    is_text: bool,
}

impl<'a> Column<'a> {
    fn parse(json: &'a str) -> Result<Self> {
        Ok(match parse(json)? {
            JsonValue::Str(inner) => Self { json: parse(&inner)?.into_static(), is_text: true },
            json => Self { json, is_text: false },
        })
    }

    fn items(&self) -> &[JsonValue<'a>] {
        match &self.json {
            JsonValue::Array(items) => items,
            one => std::slice::from_ref(one),
        }
    }
}

fn parse(json: &str) -> Result<JsonValue<'_>> {
    JsonValue::parse(json.as_bytes(), true).map_err(|cause| {
        Error::BadRow(format!("it is not valid JSON: {}", cause.description(json.as_bytes())))
    })
}

fn convert(json: &JsonValue<'_>, is_padded: bool) -> Value {
    if is_padded { without_null_keys(json) } else { from_json(json) }
}

struct Fields<'a>(Vec<(&'a str, Value)>);

impl Fields<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    fn take(&mut self, name: &str) -> Option<Value> {
        Some(self.0.remove(self.0.iter().position(|(key, _)| *key == name)?).1)
    }

    fn rename_sharegpt(&mut self) -> Result<()> {
        let speaker = self.take("from").ok_or_else(no_conversation)?;
        let mut said = self.take("value").map(|value| ("content", value));
        let role = match speaker.as_str().unwrap_or_default() {
            "human" | "user" => "user",
            "gpt" | "assistant" | "chatgpt" | "bard" | "bing" | "model" => "assistant",
            "system" => "system",
            "tool" | "observation" | "function_response" => "tool",
            "function_call" => {
                let calls = said.map(|(_, value)| value).unwrap_or_default();
                self.0.push(("tool_calls", sharegpt_calls(calls.as_str().unwrap_or_default())?));
                said = Some(("content", "".into()));
                "assistant"
            }
            _ => {
                return Err(Error::BadRow(format!(
                    "a message is from {speaker:?}, which is none of human, gpt, system, function_call and observation: give it a `role`"
                )));
            }
        };
        self.0.splice(..0, [("role", role.into())].into_iter().chain(said));
        Ok(())
    }
}

/// ShareGPT has a call's name and arguments as JSON text, or a list of those.
fn sharegpt_calls(json: &str) -> Result<Value> {
    let as_call = |function| {
        Value::from_pairs([("type", "function".into()), ("function", from_json(function))])
    };
    Ok(Column::parse(json)?.items().iter().map(as_call).collect())
}

fn is_zero(weight: &Value) -> Result<bool> {
    let number = match weight.kind() {
        ValueKind::Bool => Some(f64::from(u8::from(weight.is_true()))),
        _ => f64::try_from(weight.clone()).ok(),
    };
    match number {
        Some(0.0) => Ok(true),
        Some(1.0) => Ok(false),
        _ => Err(Error::BadRow(format!("a message's `weight` must be 0 or 1, but is {weight:?}"))),
    }
}

fn no_conversation() -> Error {
    let cause =
        "a conversation must be a list of messages, each with a `role`, or ShareGPT's `from`";
    Error::BadRow(cause.into())
}

pub fn field(object: &Value, name: &str) -> Option<Value> {
    let is_map = object.kind() == ValueKind::Map;
    is_map.then(|| object.get_attr(name).ok())?.filter(|value| !value.is_undefined())
}

pub fn role_of(message: &Value) -> Option<Value> {
    field(message, "role")
}

pub fn has_role(message: &Value, role: &str) -> bool {
    role_of(message).is_some_and(|own| own.as_str() == Some(role))
}

pub fn is_assistant(message: &Value) -> bool {
    has_role(message, "assistant")
}

pub fn has_tool_calls(message: &Value) -> bool {
    field(message, "tool_calls").is_some_and(|calls| calls.is_true())
}

/// Whether two values are one object, which equal messages are not.
pub fn is_same(one: &Value, other: &Value) -> bool {
    one.kind() == ValueKind::Map && minijinja::tests::is_sameas(one, other)
}
