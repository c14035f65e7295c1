//! A conversation's text, and where the assistant's turns are in it.
//!
//! The template is [instrumented](instrument) so that one rendering tells what its loop printed for
//! each message. What opens and ends a turn is learnt and [proved](proof) once, on made-up
//! conversations. A template with `{% generation %}` blocks needs neither.

mod instrument;
mod jinja;
mod markers;
mod messages;
mod padding;
mod parts;
mod proof;
mod python_strings;
mod python_text;
mod selection;
mod template;
mod trace;
mod turn_format;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use minijinja::value::{Value, ValueKind};

use self::markers::Markers;
use self::messages::{Messages, field, given_tools};
use self::python_text::members;
use self::template::{Input, Template, Variables};
use self::turn_format::TurnFormat;
use super::options::{ChatOptions, DEFAULT, TOOL_USE, Tools, TrainOn};
use crate::{Error, Result};

pub struct Renderer {
    /// For conversations without tools, and for all if there is no `tool_use`.
    default: Option<ProvedTemplate>,
    tool_use: Option<ProvedTemplate>,
    /// Those that all conversations have.
    tools: Option<Value>,
    train_on: TrainOn,
    add_generation_prompt: bool,
    spells_parts: bool,
    /// When it was made, so that a conversation has the same tokens whenever it is read.
    now: i64,
    prints_the_date: bool,
    mentions_tools: bool,
    digest: u64,
}

struct ProvedTemplate {
    template: Template,
    answers: Answers,
}

/// How the assistant's answers are found.
enum Answers {
    ByTags,
    ByFormat(TurnFormat),
    /// They can't be, for this cause. That matters only to a sample that needs them.
    Unproved(String),
}

impl Renderer {
    /// `added_tokens` are the tokenizer's.
    pub fn new(options: &ChatOptions, added_tokens: Vec<String>) -> Result<Self> {
        let (variables, mut sources) = variables_and_templates(options)?;
        let source = String::from_iter(sources.values().map(String::as_str));
        let used = variables.iter().filter(|(name, _)| source.contains(*name));
        let used = String::from_iter(used.map(|(name, value)| format!("{name}={value};")));
        let printable = used + &source;
        let tokens = added_tokens.into_iter().filter(|token| printable.contains(token));
        let markers = Markers::new(tokens.collect());

        let tools = match &options.tools {
            Tools::Same(json) => Some(given_tools(json)?).filter(|tools| !tools.is_none()),
            Tools::None | Tools::Column(_) => None,
        };
        if tools.is_none() && !matches!(options.tools, Tools::Column(_)) {
            sources.remove(TOOL_USE);
        }
        if tools.is_some() && sources.contains_key(TOOL_USE) {
            sources.remove(DEFAULT);
        } else if !sources.contains_key(DEFAULT) {
            return Err(no_template());
        }
        let needs_answers = options.train_on != TrainOn::All && !options.add_generation_prompt;
        let load = |name| {
            let Some(source) = sources.get(name) else { return Ok(None) };
            let template = Template::compile(source, variables.clone())?;
            let answers = match Answers::of(&template, &markers) {
                Err(cause) if !needs_answers => Answers::Unproved(cause.to_string()),
                answers => answers?,
            };
            Result::<_>::Ok(Some(ProvedTemplate { template, answers }))
        };
        let (default, tool_use) = (load(DEFAULT)?, load(TOOL_USE)?);
        // Only a variable such as `date_string` is trusted to keep a call from being printed.
        let prints_the_date = default.iter().chain(&tool_use).any(|proved| {
            proved.template.calls_for_the_date
                && (options.variables.is_none()
                    || proof::prints_the_date(&proved.template).unwrap_or(true))
        });
        Ok(Self {
            default,
            tool_use,
            tools,
            train_on: options.train_on,
            add_generation_prompt: options.add_generation_prompt,
            spells_parts: false,
            now: chrono::Local::now().naive_local().and_utc().timestamp(),
            prints_the_date,
            mentions_tools: source.contains("tools"),
            digest: xxhash_rust::xxh3::xxh3_64(printable.as_bytes()),
        })
    }

    /// For a processor's template. See [`parts`].
    pub fn spell_contents_as_parts(&mut self) {
        self.spells_parts = true;
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn mentions_tools(&self) -> bool {
        self.mentions_tools
    }

    pub fn date(&self) -> Option<i64> {
        self.prints_the_date.then_some(self.now)
    }

    /// The text, and the bytes of it that are trained on, in order. Only turns in the last of
    /// `parts` are.
    pub fn render(
        &self,
        parts: &[&str],
        tools: Option<&str>,
        date: Option<i64>,
    ) -> Result<(String, Vec<Range<usize>>)> {
        let mut messages = Messages::parse(parts, tools)?;
        if self.spells_parts {
            messages.list = messages.list.iter().map(parts::with_parts).collect();
        }
        let input = Input {
            messages: &messages.list,
            tools: self.tools.as_ref().unwrap_or(&messages.tools),
            add_generation_prompt: self.add_generation_prompt,
            date: date.unwrap_or(self.now),
        };
        let tool_use = self.tool_use.as_ref().filter(|_| !input.tools.is_none());
        let ProvedTemplate { template, answers } =
            tool_use.or(self.default.as_ref()).ok_or_else(no_template)?;
        let mut rendering = template.render(input)?;
        if self.add_generation_prompt {
            return Ok((rendering.text, Vec::new()));
        }
        if self.train_on == TrainOn::All && !messages.is_weightless.contains(&true) {
            let whole = 0..rendering.text.len();
            return Ok((rendering.text, vec![whole]));
        }
        let answers = match answers {
            Answers::ByTags => template.generation_blocks(input, &rendering.text)?,
            Answers::ByFormat(format) => format.answers(&mut rendering),
            Answers::Unproved(cause) => {
                return Err(Error::Invalid(format!("a message has `weight: 0`, but {cause}")));
            }
        };
        let spans = selection::trained_spans(&messages, &rendering, &answers, self.train_on)?;
        Ok((rendering.text, spans))
    }
}

impl Answers {
    fn of(template: &Template, markers: &Markers) -> Result<Self> {
        if template.has_generation_tags {
            proof::check_tags(template).map(|()| Self::ByTags)
        } else {
            proof::prove(template, markers.clone()).map(Self::ByFormat)
        }
    }
}

fn no_template() -> Error {
    Error::Invalid("the tokenizer has no chat template, or none named `default`: give one".into())
}

/// The templates are those named [`DEFAULT`] and [`TOOL_USE`].
fn variables_and_templates(options: &ChatOptions) -> Result<(Variables, BTreeMap<String, String>)> {
    let mut variables = BTreeMap::new();
    let mut templates = BTreeMap::new();
    for json in &options.configurations {
        let pairs = pairs_of(json, "the tokenizer's configuration", is_for_templates)?;
        for (name, value) in pairs.into_iter().filter(|(_, value)| !value.is_none()) {
            match &*name {
                "chat_template" => templates = templates_in(&value),
                SANITIZES if value.is_true() => {
                    return Err(Error::Invalid(format!(
                        "a tokenizer with `{SANITIZES}` can't be used: pass the object, with that set to False"
                    )));
                }
                SANITIZES => {}
                _ => drop(variables.insert(name, field(&value, "content").unwrap_or(value))),
            }
        }
    }
    if let Some(json) = &options.variables {
        variables.extend(pairs_of(json, "`variables`", |_| true)?);
    }
    for name in ["add_generation_prompt", "tools", "messages"] {
        if variables.contains_key(name) {
            let place = if name == "messages" { "a column" } else { "an option of its own" };
            return Err(Error::Invalid(format!(
                "`variables` can't set `{name}`, which is {place}"
            )));
        }
    }
    if let Some(given) = &options.template {
        let template = templates.remove(given).unwrap_or_else(|| given.clone());
        if !template.contains('{') {
            return Err(Error::Invalid(format!(
                "the chat template {given:?} would take the place of every conversation: give the template's text or the name of one of the tokenizer's, and not its file's name"
            )));
        }
        templates = BTreeMap::from([(DEFAULT.into(), template)]);
    }
    templates.retain(|name, _| [DEFAULT, TOOL_USE].contains(&name.as_str()));
    Ok((variables.into(), templates))
}

/// With this, transformers tokenises a special token in a message as plain text.
const SANITIZES: &str = "sanitize_control_tokens";

fn pairs_of(json: &str, what: &str, is_wanted: fn(&str) -> bool) -> Result<Vec<(String, Value)>> {
    members(json, is_wanted)
        .map_err(|cause| Error::Invalid(format!("{what} is no JSON object: {cause}")))
}

fn is_for_templates(name: &str) -> bool {
    ["chat_template", "additional_special_tokens", SANITIZES].contains(&name)
        || name.ends_with("_token") && !name.starts_with("add_")
}

/// A configuration has one template, or a list or an object of named ones.
fn templates_in(value: &Value) -> BTreeMap<String, String> {
    if let Some(template) = value.as_str() {
        return BTreeMap::from([(DEFAULT.into(), template.into())]);
    }
    let named = value.try_iter().into_iter().flatten().filter_map(|item| match value.kind() {
        ValueKind::Map => Some((item.to_string(), value.get_item(&item).ok()?.to_string())),
        _ => Some((field(&item, "name")?.to_string(), field(&item, "template")?.to_string())),
    });
    named.collect()
}
