//! Conversations become the ids of transformers' `apply_chat_template`, with labels.

#[cfg(feature = "tokenize")]
mod jinja;
mod options;
#[cfg(feature = "tokenize")]
mod python_strings;
#[cfg(feature = "tokenize")]
mod python_text;
#[cfg_attr(not(feature = "tokenize"), path = "absent.rs")]
mod renderer;

use mds_format::Value;

pub use self::options::{ChatOptions, Tools, TrainOn};
use self::renderer::Renderer;
use crate::row::Cell;
use crate::tokenize::{labels, with_labels};
use crate::tokenizer::Tokenizer;
use crate::transform::{Context, Named, Transform};
use crate::{Error, Result};

/// Turns a JSON list of messages into `input_ids` and `labels`. Given several columns, such as a
/// prompt and an answer, it joins their messages, and trains on the last column's alone.
pub struct Chat {
    tokenizer: Tokenizer,
    /// Rendering changes nothing in it.
    renderer: Renderer,
    options: ChatOptions,
}

/// One conversation's tokens.
#[derive(Debug, Clone, PartialEq)]
pub struct Conversation {
    /// The ids.
    pub ids: Vec<u32>,
    /// For each, whether it is trained on.
    pub is_trained: Vec<bool>,
}

impl Conversation {
    /// Each id that is trained on, and [`IGNORED`](crate::IGNORED) for the others.
    pub fn labels(&self) -> impl Iterator<Item = i64> {
        labels(&self.ids, self.is_trained.iter().copied())
    }
}

impl Chat {
    /// Compiles the template.
    pub fn new(tokenizer: Tokenizer, options: ChatOptions) -> Result<Self> {
        if options.max_length == Some(0) {
            return Err(Error::Invalid("`max_length` must be above 0".into()));
        }
        if let Some(text) = options.template.as_ref().filter(|text| !text.contains('{')) {
            return Err(Error::Invalid(format!(
                "the chat template {text:?} would take the place of every conversation: give the template's text, and not its file's name"
            )));
        }
        Ok(Self { tokenizer, renderer: Renderer::new(&options)?, options })
    }

    /// Each of `parts` is a JSON list of messages, or one message. `tools` is the JSON in the
    /// sample's column of those.
    pub fn tokenize(&self, parts: &[&str], tools: Option<&str>) -> Result<Conversation> {
        let tools = match &self.options.tools {
            Tools::Same(json) => Some(json.as_str()),
            Tools::None | Tools::Column(_) => tools,
        };
        let (text, spans) = self.renderer.render(parts, tools, self.options.train_on)?;
        let (mut ids, mut is_trained) = self.tokenizer.encode_marking(&text, &spans)?;
        ids.truncate(self.options.max_length.unwrap_or(usize::MAX));
        is_trained.truncate(ids.len());
        Ok(Conversation { ids, is_trained })
    }
}

impl Transform for Chat {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let parts = values.iter().map(|(name, cell)| json_of(name, cell));
        let tools = self.also_takes().map(|name| json_of(name, context.row.require(name)?));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let Conversation { ids, is_trained } = self.tokenize(&parts, tools.transpose()?)?;
        Ok(with_labels(&ids, is_trained.into_iter()))
    }

    fn identity(&self) -> String {
        let ChatOptions { variables, tools, train_on, max_length, .. } = &self.options;
        let tools = match tools {
            Tools::None => "",
            Tools::Column(text) | Tools::Same(text) => text,
        };
        format!(
            "chat {:x} {:x} {} {} {} {tools}",
            self.tokenizer.digest(),
            self.renderer.digest(),
            max_length.unwrap_or(0),
            train_on.name(),
            variables.as_deref().unwrap_or_default()
        )
    }

    fn has_fixed_lengths(&self) -> bool {
        true
    }

    fn makes_conversations(&self, _: usize) -> bool {
        true
    }

    fn also_takes(&self) -> Option<&str> {
        match &self.options.tools {
            Tools::Column(name) => Some(name),
            Tools::None | Tools::Same(_) => None,
        }
    }
}

fn json_of<'a>(name: &str, cell: &'a Cell<'_>) -> Result<&'a str> {
    match cell.value()? {
        Some(Value::Json(json) | Value::Str(json)) => Ok(json),
        _ => Err(Error::Invalid(format!("Chat needs JSON, but {name:?} holds {}", cell.kind()))),
    }
}
