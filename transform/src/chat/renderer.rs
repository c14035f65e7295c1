//! A conversation's text, and where the assistant's turns are in it.

use std::collections::BTreeMap;
use std::ops::Range;

use minijinja::Environment;
use minijinja::ErrorKind::{
    TooManyArguments, UnknownFilter, UnknownFunction, UnknownMethod, UnknownTest,
};
use minijinja::value::{Value, ValueKind};

use super::jinja::{self, BLOCK_END, BLOCK_START};
use super::options::{ChatOptions, TrainOn};
use super::python_text::{members, parse};
use crate::{Error, Result};

const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";

/// Stands for a turn's content, to see where that goes.
const STAND_IN: &str = "\u{fdd1}";

pub struct Renderer {
    jinja: Environment<'static>,
    /// The special tokens, and the user's own.
    variables: BTreeMap<String, Value>,
    digest: u64,
}

impl Renderer {
    pub fn new(options: &ChatOptions) -> Result<Self> {
        let mut variables = BTreeMap::new();
        let mut templates = BTreeMap::new();
        for json in &options.configurations {
            let pairs = pairs_of(json, "the tokenizer's configuration", is_for_templates)?;
            for (name, value) in pairs.into_iter().filter(|(_, value)| !value.is_none()) {
                if name == "chat_template" {
                    templates = templates_in(&value);
                } else {
                    variables.insert(name, field(&value, "content").unwrap_or(value));
                }
            }
        }
        if let Some(json) = &options.variables {
            variables.extend(pairs_of(json, "`variables`", |_| true)?);
        }
        if let Some(template) = &options.template {
            templates = BTreeMap::from([(DEFAULT.into(), template.clone())]);
        }
        if !templates.contains_key(DEFAULT) {
            return Err(Error::Invalid("the tokenizer has no chat template: give one".into()));
        }
        templates.retain(|name, _| [DEFAULT, TOOL_USE].contains(&name.as_str()));
        let jinja = compile(&templates)
            .map_err(|cause| Error::Invalid(format!("the chat template can't be used: {cause}")))?;
        let source = String::from_iter(templates.into_values());
        let used = variables.iter().filter(|(name, _)| source.contains(*name));
        let used = String::from_iter(used.map(|(name, value)| format!("{name}={value};")));
        let digest = xxhash_rust::xxh3::xxh3_64((used + &source).as_bytes());
        Ok(Self { jinja, variables, digest })
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// The text, and the bytes of it that are trained on, in order. Only turns in the last of
    /// `parts` are.
    pub fn render(
        &self,
        parts: &[&str],
        tools: Option<&str>,
        train_on: TrainOn,
    ) -> Result<(String, Vec<Range<usize>>)> {
        let mut messages = Vec::new();
        let mut first_trained = 0;
        for part in parts {
            first_trained = messages.len();
            messages.extend(messages_in(part)?);
        }
        let tools = tools.map(parse_maybe_twice).transpose()?.unwrap_or(Value::from(()));
        let has_own_template = !tools.is_none() && self.jinja.get_template(TOOL_USE).is_ok();
        let template = if has_own_template { TOOL_USE } else { DEFAULT };
        let scene = Scene { renderer: self, template, tools };
        let text = scene.render(&messages, Ending::Plain)?;
        if train_on == TrainOn::All {
            let whole = 0..text.len();
            return Ok((text, vec![whole]));
        }
        let mut turns = Vec::from_iter(
            (first_trained..messages.len()).filter(|&at| is_assistant(&messages[at])),
        );
        if train_on == TrainOn::Last {
            turns.drain(..turns.len().saturating_sub(1));
        }
        let spans = match scene.generation_blocks(&messages, &text)? {
            Some(blocks) if train_on == TrainOn::Assistant && first_trained == 0 => blocks,
            Some(mut blocks) => {
                let earlier = &messages[..turns.first().copied().unwrap_or(messages.len())];
                blocks.drain(..scene.count_blocks(earlier)?.min(blocks.len()));
                blocks
            }
            None => turns
                .into_iter()
                .map(|at| scene.turn(&messages, at, &text))
                .collect::<Result<_>>()?,
        };
        if spans.is_empty() {
            let cause = "there is nothing to train on, since no message has the role `assistant`";
            return Err(Error::BadRow(cause.into()));
        }
        if spans.windows(2).any(|pair| pair[0].end > pair[1].start) {
            return Err(turns_not_found());
        }
        Ok((text, spans))
    }
}

/// Each template as it is, and as `NAME marked` if it has `{% generation %}` blocks.
fn compile(templates: &BTreeMap<String, String>) -> Result<Environment<'static>, minijinja::Error> {
    let mut jinja = jinja::environment()?;
    for (name, template) in templates {
        // Jinja reads any line break as LF.
        let template = template.replace("\r\n", "\n");
        let plain = jinja::with_generation_tags_as(&template, "with", "endwith");
        if plain != template {
            let marked =
                jinja::with_generation_tags_as(&template, "filter generation", "endfilter");
            jinja.add_template_owned(format!("{name} marked"), marked)?;
        }
        jinja.add_template_owned(name.clone(), plain)?;
    }
    Ok(jinja)
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Plain,
    /// With what makes a model answer as the assistant.
    GenerationPrompt,
}

/// All that a conversation's renderings have in common.
struct Scene<'a> {
    renderer: &'a Renderer,
    template: &'a str,
    tools: Value,
}

impl Scene<'_> {
    fn render(&self, messages: &[Value], ending: Ending) -> Result<String> {
        self.render_with(self.template, messages, ending)
    }

    fn render_with(&self, template: &str, messages: &[Value], ending: Ending) -> Result<String> {
        let own = [
            ("messages", Value::from(messages.to_vec())),
            ("tools", self.tools.clone()),
            ("documents", Value::from(())),
            ("add_generation_prompt", Value::from(ending == Ending::GenerationPrompt)),
        ];
        let others = self.renderer.variables.iter().map(|(name, value)| (&**name, value.clone()));
        let template = self.renderer.jinja.get_template(template);
        let rendered =
            template.and_then(|template| template.render(Value::from_pairs(others.chain(own))));
        rendered.map_err(|cause| match cause.kind() {
            // Skipping these would drop every conversation that takes one branch of the template.
            UnknownFilter | UnknownFunction | UnknownMethod | UnknownTest | TooManyArguments => {
                Error::Invalid(format!("the chat template can't be used: {cause}"))
            }
            _ => Error::BadRow(format!("the chat template failed: {cause}")),
        })
    }

    /// How many `{% generation %}` blocks some messages have. A turn may have several.
    fn count_blocks(&self, messages: &[Value]) -> Result<usize> {
        if messages.is_empty() {
            return Ok(0);
        }
        let marked =
            self.render_with(&format!("{} marked", self.template), messages, Ending::Plain)?;
        Ok(marked.matches(BLOCK_START).count())
    }

    /// The template's own `{% generation %}` blocks, if it has any and they can be placed in `text`.
    fn generation_blocks(
        &self,
        messages: &[Value],
        text: &str,
    ) -> Result<Option<Vec<Range<usize>>>> {
        let name = format!("{} marked", self.template);
        if self.renderer.jinja.get_template(&name).is_err() {
            return Ok(None);
        }
        let marked = self.render_with(&name, messages, Ending::Plain)?;
        let mut pieces = marked.split(BLOCK_START);
        let mut unmarked = String::from(pieces.next().unwrap_or_default());
        let mut blocks = Vec::new();
        for piece in pieces {
            let Some((inside, after)) = piece.split_once(BLOCK_END) else { return Ok(None) };
            blocks.push(unmarked.len()..unmarked.len() + inside.len());
            unmarked.extend([inside, after]);
        }
        Ok((unmarked == text).then_some(blocks))
    }

    /// What the assistant would generate for one message: all that follows the generation prompt.
    fn turn(&self, messages: &[Value], at: usize, text: &str) -> Result<Range<usize>> {
        let before = self.render(&messages[..at], Ending::GenerationPrompt);
        let through = self.render(&messages[..=at], Ending::Plain);
        match (before, through) {
            (Ok(before), Ok(through))
                if through.starts_with(&before) && text.starts_with(&through) =>
            {
                Ok(before.len()..through.len())
            }
            _ => self.turn_by_stand_in(messages, at, text),
        }
    }

    /// Some templates write earlier turns otherwise once more follow: they move the system prompt,
    /// or drop old reasoning. There, a turn is what changes when its message is replaced, and the
    /// text that closes any turn.
    fn turn_by_stand_in(&self, messages: &[Value], at: usize, text: &str) -> Result<Range<usize>> {
        let mut replaced = messages.to_vec();
        replaced[at] = Value::from_pairs([("role", "assistant"), ("content", STAND_IN)]);
        let with_stand_in = self.render(&replaced, Ending::Plain)?;
        let (before, after) = with_stand_in.split_once(STAND_IN).ok_or_else(turns_not_found)?;
        let up_to_stand_in = self.render(&replaced[..=at], Ending::Plain)?;
        let (_, closing) = up_to_stand_in.rsplit_once(STAND_IN).ok_or_else(turns_not_found)?;
        let start = common_length(before.chars(), text.chars());
        let end = text.len() - common_length(after.chars().rev(), text[start..].chars().rev());
        let closed = shared_closing(closing, after).len();
        // Part of the closing may have been counted into the turn already.
        let counted = after.len() - (text.len() - end);
        if counted > closed {
            return Err(turns_not_found());
        }
        Ok(start..end + closed - counted)
    }
}

/// What closes a turn both at the conversation's end and before another turn. Two markers may begin
/// alike, as `<|endoftext|>` and `<|user|>` do, and no part of those counts.
fn shared_closing<'a>(at_the_end: &'a str, before_more: &str) -> &'a str {
    let shared = &at_the_end[..common_length(at_the_end.chars(), before_more.chars())];
    match shared.len() == at_the_end.len() {
        true => shared,
        false => {
            shared.trim_end_matches(|last: char| !last.is_whitespace() && !">]".contains(last))
        }
    }
}

fn turns_not_found() -> Error {
    Error::BadRow(
        "the assistant's turns can't be told in this template's text: put {% generation %} and {% endgeneration %} around them".into(),
    )
}

/// The bytes in which two texts agree, until they first differ.
fn common_length(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
    one.zip(other)
        .take_while(|(ours, theirs)| ours == theirs)
        .map(|(ours, _)| ours.len_utf8())
        .sum()
}

fn field(object: &Value, name: &str) -> Option<Value> {
    let is_map = object.kind() == ValueKind::Map;
    is_map.then(|| object.get_attr(name).ok())?.filter(|value| !value.is_undefined())
}

fn is_assistant(message: &Value) -> bool {
    field(message, "role").is_some_and(|role| role.as_str() == Some("assistant"))
}

fn pairs_of(json: &str, what: &str, is_wanted: fn(&str) -> bool) -> Result<Vec<(String, Value)>> {
    members(json, is_wanted)
        .map_err(|cause| Error::Invalid(format!("{what} is no JSON object: {cause}")))
}

fn is_for_templates(name: &str) -> bool {
    ["chat_template", "additional_special_tokens"].contains(&name)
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

/// Data sets often keep JSON inside a JSON string, since its objects vary in their keys.
fn parse_maybe_twice(json: &str) -> Result<Value> {
    let bad = |cause| Error::BadRow(format!("it is not valid JSON: {cause}"));
    let value = parse(json).map_err(bad)?;
    value.as_str().map_or(Ok(value.clone()), |inner| parse(inner).map_err(bad))
}

fn messages_in(json: &str) -> Result<Vec<Value>> {
    let value = parse_maybe_twice(json)?;
    let messages = match value.kind() {
        ValueKind::Seq => Vec::from_iter(value.try_iter().into_iter().flatten()),
        _ => vec![value],
    };
    if messages.is_empty() || messages.iter().any(|message| field(message, "role").is_none()) {
        return Err(Error::BadRow(
            "a conversation must be a list of messages, each with a `role`".into(),
        ));
    }
    Ok(messages)
}
