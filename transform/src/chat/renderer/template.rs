//! One compiled template, and its text for a conversation, divided into turns.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use minijinja::Environment;
use minijinja::ErrorKind::{
    TooManyArguments, UnknownFilter, UnknownFunction, UnknownMethod, UnknownTest,
};
use minijinja::value::{Object, Value};

use super::instrument::instrument;
use super::jinja;
use super::messages::{field, is_assistant, is_same, role_of};
use super::trace::{BLOCK_END, BLOCK_START, Iteration, Log, Output, TRACE, Trace};
use crate::{Error, Result};

const NAME: &str = "template";

/// The special tokens, and the user's own.
pub type Variables = Arc<BTreeMap<String, Value>>;

pub struct Template {
    jinja: Environment<'static>,
    variables: Variables,
    pub has_generation_tags: bool,
    pub calls_for_the_date: bool,
}

/// What a template is given.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub messages: &'a [Value],
    pub tools: &'a Value,
    pub add_generation_prompt: bool,
    pub date: i64,
}

pub struct Rendering {
    pub text: String,
    /// In the text's order.
    pub turns: Vec<Turn>,
    /// Whether the last message is the assistant's.
    pub ends_with_answer: bool,
}

/// What the template printed while its loop was at one message.
pub struct Turn {
    /// One of the conversation's, or one that the template made of those.
    pub message: Value,
    pub range: Range<usize>,
    /// The parts that are about another role's message, such as a tool's result.
    pub foreign: Vec<Range<usize>>,
}

/// What the model would generate for one message.
pub struct Answer {
    pub message: Value,
    pub spans: Vec<Range<usize>>,
}

impl Template {
    pub fn compile(source: &str, variables: Variables) -> Result<Self> {
        let instrumented = instrument(source);
        let mut jinja = jinja::environment().map_err(unusable)?;
        jinja.add_template_owned(NAME, instrumented.source).map_err(unusable)?;
        Ok(Self {
            jinja,
            variables,
            has_generation_tags: instrumented.has_generation_tags,
            calls_for_the_date: instrumented.calls_for_the_date,
        })
    }

    pub fn render(&self, input: Input<'_>) -> Result<Rendering> {
        let (text, log) = self.run(input, false)?;
        let ends_with_answer = input.messages.last().is_some_and(is_assistant);
        Ok(Rendering { text, turns: turns_in(log.iterations, input.messages), ends_with_answer })
    }

    /// The template's own `{% generation %}` blocks in `text`, which is its rendering of `input`.
    pub fn generation_blocks(&self, input: Input<'_>, text: &str) -> Result<Vec<Answer>> {
        let changed = || {
            let cause = "the chat template changes or nests what its {% generation %} blocks print, so they can't be found in the text";
            Error::BadRow(cause.into())
        };
        let (marked, log) = self.run(input, true)?;
        let mut pieces = marked.split(BLOCK_START);
        let mut unmarked = String::from(pieces.next().unwrap_or_default());
        let mut owners = log.block_owners.into_iter();
        let mut answers = Vec::<Answer>::new();
        for piece in pieces {
            let (inside, after) = piece.split_once(BLOCK_END).ok_or_else(changed)?;
            let span = unmarked.len()..unmarked.len() + inside.len();
            unmarked.extend([inside, after]);
            let message = owners.next().ok_or_else(changed)?;
            match answers.last_mut() {
                Some(last) if is_same(&last.message, &message) => last.spans.push(span),
                _ => answers.push(Answer { message, spans: vec![span] }),
            }
        }
        if unmarked == text && owners.next().is_none() { Ok(answers) } else { Err(changed()) }
    }

    fn run(&self, input: Input<'_>, marks_blocks: bool) -> Result<(String, Log)> {
        let trace = Trace::new(input.date, marks_blocks);
        let scope = Scope {
            messages: Value::from(input.messages.to_vec()),
            tools: input.tools.clone(),
            add_generation_prompt: input.add_generation_prompt,
            trace: Value::from_dyn_object(trace.clone()),
            variables: self.variables.clone(),
        };
        let mut text = Vec::with_capacity(4096);
        let output = Output { text: &mut text, trace: &trace };
        let template = self.jinja.get_template(NAME).map_err(unusable)?;
        template.render_captured_to(Value::from_object(scope), output).map_err(failed)?;
        let text = String::from_utf8(text).map_err(|cause| Error::BadRow(cause.to_string()))?;
        Ok((text, trace.take_log()))
    }
}

/// A rendering's variables.
#[derive(Debug)]
struct Scope {
    messages: Value,
    tools: Value,
    add_generation_prompt: bool,
    trace: Value,
    variables: Variables,
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            TRACE => self.trace.clone(),
            "messages" => self.messages.clone(),
            "tools" => self.tools.clone(),
            "add_generation_prompt" => self.add_generation_prompt.into(),
            name @ "documents" => self.variables.get(name).cloned().unwrap_or(Value::from(())),
            name => self.variables.get(name)?.clone(),
        })
    }
}

fn turns_in(iterations: Vec<Iteration>, messages: &[Value]) -> Vec<Turn> {
    let mut turns = Vec::<Turn>::new();
    for Iteration { item, range } in iterations {
        match turns.last_mut().filter(|turn| range.start < turn.range.end) {
            Some(turn) => {
                let is_new = turn.foreign.last().is_none_or(|last| last.end <= range.start);
                if is_new && is_assistant(&turn.message) && is_foreign(&item, turn, messages) {
                    turn.foreign.push(range);
                }
            }
            None if role_of(&item).is_some() => {
                turns.push(Turn { message: item, range, foreign: Vec::new() });
            }
            None => {}
        }
    }
    turns
}

fn is_foreign(item: &Value, turn: &Turn, messages: &[Value]) -> bool {
    // Gemma's own format keeps the tools' results in the message that called them.
    let results = field(&turn.message, "tool_responses").and_then(|list| list.try_iter().ok());
    results.into_iter().flatten().any(|result| is_same(&result, item))
        || messages.iter().any(|message| is_same(message, item) && !is_assistant(message))
}

fn unusable(cause: minijinja::Error) -> Error {
    Error::Invalid(format!("the chat template can't be used: {cause}"))
}

fn failed(cause: minijinja::Error) -> Error {
    match cause.kind() {
        // Skipping these would drop every conversation that takes one branch of the template.
        UnknownFilter | UnknownFunction | UnknownMethod | UnknownTest | TooManyArguments => {
            unusable(cause)
        }
        _ => Error::BadRow(format!("the chat template failed: {cause}")),
    }
}
