//! Conversations become the ids of transformers' `apply_chat_template`, with labels.

mod options;
#[cfg_attr(not(feature = "tokenize"), path = "absent.rs")]
mod renderer;
mod vision;

use mds_format::Value;

pub use self::options::{ChatOptions, Tools, TrainOn};
use self::renderer::Renderer;
pub use self::vision::ExternalProcessor;
use self::vision::Processor;
#[cfg(feature = "images")]
pub use self::vision::QwenProcessor;
use crate::row::{Cell, Row};
use crate::tokenize::{cut_for_training, ids_as_cell, labels, with_labels};
use crate::tokenizer::Tokenizer;
use crate::transform::{Context, INPUT_IDS, Named, Transform};
use crate::{Error, Media, Result};

/// Turns a JSON list of messages into `input_ids` and `labels`. Given several columns, such as a
/// prompt and an answer, it joins their messages, and trains on the last column's alone.
/// With [`ChatOptions::add_generation_prompt`] it makes `input_ids` alone. It takes images too, once it
/// has a processor: `with_qwen`, or [`Self::with_external`].
pub struct Chat {
    tokenizer: Tokenizer,
    /// Rendering changes nothing in it.
    renderer: Renderer,
    options: ChatOptions,
    processor: Option<Box<dyn Processor>>,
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
        Ok(Self { tokenizer, renderer, options, processor: None })
    }

    /// Each of `parts` is a JSON list of messages, or one message. `tools` is the JSON in the
    /// sample's column of those. A conversation without a trained token gives [`Error::NothingToLearn`].
    pub fn tokenize(&self, parts: &[&str], tools: Option<&str>) -> Result<Conversation> {
        self.cut(self.uncut(None, parts, tools)?.1)
    }

    /// The column in which data sets usually have tools, if the template takes some and is given none.
    /// A sample with schemas there must be refused: its answers would call what its prompt doesn't offer.
    pub fn unnamed_tools_column(&self) -> Option<&'static str> {
        (matches!(self.options.tools, Tools::None) && self.renderer.mentions_tools())
            .then_some("tools")
    }

    fn refuse_unnamed_tools(&self, row: &Row<'_>) -> Result<()> {
        let Some(name) = self.unnamed_tools_column() else { return Ok(()) };
        let json = row.get(name).and_then(|cell| json_of(name, cell).ok());
        if json.is_some_and(|json| json.contains('{')) {
            return Err(Error::Invalid(format!(
                "the prompt would lack the tools in the column {name:?}: give Chat `tools={name:?}`, or leave that column out with `columns`"
            )));
        }
        Ok(())
    }

    /// The text too.
    fn uncut(
        &self,
        date: Option<i64>,
        parts: &[&str],
        tools: Option<&str>,
    ) -> Result<(String, Conversation)> {
        let (text, spans) = self.renderer.render(parts, tools, date)?;
        let is_prompt = self.options.add_generation_prompt;
        let (ids, is_trained) = if is_prompt || spans.first() == Some(&(0..text.len())) {
            let ids = self.tokenizer.encode(&text)?;
            let all = vec![!is_prompt; ids.len()];
            (ids, all)
        } else {
            self.tokenizer.encode_marking(&text, &spans)?
        };
        Ok((text, Conversation { ids, is_trained }))
    }

    fn cut(&self, Conversation { mut ids, mut is_trained }: Conversation) -> Result<Conversation> {
        if !self.options.add_generation_prompt {
            let if_none = "no answer has the role `assistant` and a `weight` above 0";
            cut_for_training(&mut ids, &mut is_trained, self.options.max_length, if_none)?;
        } else if let Some(most) = self.options.max_length.filter(|&most| ids.len() > most) {
            return Err(Error::BadRow(format!(
                "the prompt has {} tokens, and cutting it to a `max_length` of {most} would take its generation prompt away",
                ids.len()
            )));
        }
        Ok(Conversation { ids, is_trained })
    }

    fn results(&self, Conversation { ids, is_trained }: &Conversation) -> Named<'static> {
        if self.options.add_generation_prompt {
            return vec![(INPUT_IDS.into(), ids_as_cell(ids))];
        }
        with_labels(ids, is_trained.iter().copied())
    }

    fn identity_with(&self, tokenizer: u64) -> String {
        let ChatOptions { variables, tools, train_on, max_length, .. } = &self.options;
        let tools = match tools {
            Tools::None => "",
            Tools::Column(text) | Tools::Same(text) => text,
        };
        let processor = self.processor.as_ref().map_or_else(String::new, |own| {
            format!(" with {}", own.identity().as_deref().unwrap_or("a processor"))
        });
        format!(
            "chat {tokenizer:x} {:x} {} {} {} {tools}{processor}",
            self.renderer.digest(),
            max_length.unwrap_or(0),
            if self.options.add_generation_prompt { "prompt" } else { train_on.name() },
            variables.as_deref().unwrap_or_default()
        )
    }
}

impl Transform for Chat {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        self.refuse_unnamed_tools(context.row)?;
        let tools = self.also_takes().map(|name| json_of(name, context.row.require(name)?));
        let tools = tools.transpose()?;
        if let Some(processor) = &self.processor {
            return self.apply_with_images(&**processor, values, tools, context);
        }
        let parts = values.iter().map(|(name, cell)| json_of(name, cell));
        let (_, whole) = self.uncut(context.date, &parts.collect::<Result<Vec<_>>>()?, tools)?;
        Ok(self.results(&self.cut(whole)?))
    }

    fn identity(&self) -> String {
        self.identity_with(self.tokenizer.digest())
    }

    fn identity_of_lengths(&self) -> Option<String> {
        let is_known = self.processor.as_ref().is_none_or(|own| own.identity().is_some());
        is_known.then(|| self.identity_with(self.tokenizer.portable_digest()))
    }

    fn defers(&self) -> bool {
        self.processor.as_ref().is_some_and(|own| own.defers())
    }

    fn media(&self) -> Option<&Media> {
        self.processor.as_ref().map(|own| own.media())
    }

    fn tokens(&self) -> Option<(&str, &Tokenizer)> {
        Some((INPUT_IDS, &self.tokenizer))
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
        _ => Err(Error::Invalid(format!(
            "Chat needs JSON, but {name:?} holds {}. Images go after the messages, and need a processor",
            cell.kind()
        ))),
    }
}
