//! Conversations become the ids of transformers' `apply_chat_template`, with labels.

mod options;
#[cfg_attr(not(feature = "tokenize"), path = "absent.rs")]
mod renderer;

use mds_format::Value;

pub use self::options::{ChatOptions, Tools, TrainOn};
use self::renderer::Renderer;
use crate::row::Cell;
use crate::tokenize::{cut_for_training, ids_as_cell, labels, with_labels};
use crate::tokenizer::Tokenizer;
use crate::transform::{Context, INPUT_IDS, Named, Transform};
use crate::{Error, Result};

/// Turns a JSON list of messages into `input_ids` and `labels`. Given several columns, such as a
/// prompt and an answer, it joins their messages, and trains on the last column's alone.
/// With [`ChatOptions::add_generation_prompt`] it makes `input_ids` alone.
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
    /// Compiles the template, and refuses one in whose text the assistant's turns can't be told.
    pub fn new(tokenizer: Tokenizer, options: ChatOptions) -> Result<Self> {
        if options.max_length == Some(0) {
            return Err(Error::Invalid("`max_length` must be above 0".into()));
        }
        if options.add_generation_prompt && options.train_on != TrainOn::default() {
            let cause =
                "`train_on` can't be set with `add_generation_prompt`, which makes no labels";
            return Err(Error::Invalid(cause.into()));
        }
        let renderer = Renderer::new(&options, tokenizer.added_tokens())?;
        Ok(Self { tokenizer, renderer, options })
    }

    /// Each of `parts` is a JSON list of messages, or one message. `tools` is the JSON in the
    /// sample's column of those. A conversation without a trained token gives [`Error::NothingToLearn`].
    pub fn tokenize(&self, parts: &[&str], tools: Option<&str>) -> Result<Conversation> {
        self.tokenize_on(None, parts, tools)
    }

    fn tokenize_on(
        &self,
        date: Option<i64>,
        parts: &[&str],
        tools: Option<&str>,
    ) -> Result<Conversation> {
        let (text, spans) = self.renderer.render(parts, tools, date)?;
        if self.options.add_generation_prompt {
            return self.prompt(&text);
        }
        let (mut ids, mut is_trained) = if spans.first() == Some(&(0..text.len())) {
            let ids = self.tokenizer.encode(&text)?;
            let all = vec![true; ids.len()];
            (ids, all)
        } else {
            self.tokenizer.encode_marking(&text, &spans)?
        };
        let if_none = "no answer has the role `assistant` and a `weight` above 0";
        cut_for_training(&mut ids, &mut is_trained, self.options.max_length, if_none)?;
        Ok(Conversation { ids, is_trained })
    }

    fn prompt(&self, text: &str) -> Result<Conversation> {
        let ids = self.tokenizer.encode(text)?;
        if let Some(most) = self.options.max_length.filter(|&most| ids.len() > most) {
            return Err(Error::BadRow(format!(
                "the prompt has {} tokens, and cutting it to a `max_length` of {most} would take its generation prompt away",
                ids.len()
            )));
        }
        Ok(Conversation { is_trained: vec![false; ids.len()], ids })
    }

    fn identity_with(&self, tokenizer: u64) -> String {
        let ChatOptions { variables, tools, train_on, max_length, .. } = &self.options;
        let tools = match tools {
            Tools::None => "",
            Tools::Column(text) | Tools::Same(text) => text,
        };
        format!(
            "chat {tokenizer:x} {:x} {} {} {} {tools}",
            self.renderer.digest(),
            max_length.unwrap_or(0),
            if self.options.add_generation_prompt { "prompt" } else { train_on.name() },
            variables.as_deref().unwrap_or_default()
        )
    }
}

impl Transform for Chat {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let parts = values.iter().map(|(name, cell)| json_of(name, cell));
        let tools = self.also_takes().map(|name| json_of(name, context.row.require(name)?));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let Conversation { ids, is_trained } =
            self.tokenize_on(context.date, &parts, tools.transpose()?)?;
        if self.options.add_generation_prompt {
            return Ok(vec![(INPUT_IDS.into(), ids_as_cell(&ids))]);
        }
        Ok(with_labels(&ids, is_trained.into_iter()))
    }

    fn identity(&self) -> String {
        self.identity_with(self.tokenizer.digest())
    }

    fn identity_of_lengths(&self) -> Option<String> {
        Some(self.identity_with(self.tokenizer.portable_digest()))
    }

    fn makes_conversations(&self, _: usize) -> bool {
        !self.options.add_generation_prompt
    }

    fn date(&self) -> Option<i64> {
        self.renderer.date()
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
