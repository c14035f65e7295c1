//! Which template to use, and what to train on.

use std::str::FromStr;

use mds_store::{Cancel, ModelFiles};
use serde_json::{Map, Value};

use crate::tokenizer::Pretrained;
use crate::{Error, Result};

/// The names under which a tokenizer has its usual template, and the one for conversations with tools.
pub const DEFAULT: &str = "default";
pub const TOOL_USE: &str = "tool_use";

/// How conversations become text, and which of it is trained on.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ChatOptions {
    /// A Jinja template, or the name of one in the configurations. Without one, their `chat_template`.
    pub template: Option<String>,
    /// JSON objects such as `tokenizer_config.json`, which give the template its `bos_token` and the
    /// like. Later ones win.
    pub configurations: Vec<String>,
    /// A JSON object with more of the template's variables, such as `enable_thinking`.
    pub variables: Option<String>,
    /// Where the template's `tools` come from.
    pub tools: Tools,
    /// The turns that get labels.
    pub train_on: TrainOn,
    /// Longer conversations lose their end.
    pub max_length: Option<usize>,
    /// Makes prompts for a model to answer, which have no labels.
    pub add_generation_prompt: bool,
}

impl ChatOptions {
    /// With the special tokens that lie beside a tokenizer, and its template unless one is given.
    pub fn of_model(
        files: &ModelFiles,
        template: Option<String>,
        cancel: &Cancel,
    ) -> mds_store::Result<Self> {
        let configuration = Self::configuration(
            &Pretrained::read(files, cancel)?,
            files,
            template.as_deref(),
            cancel,
        )?;
        Ok(Self { template, configurations: vec![configuration], ..Self::default() })
    }

    /// The same for a model's processor, whose template may differ from its tokenizer's.
    pub fn of_processor(
        files: &ModelFiles,
        template: Option<String>,
        cancel: &Cancel,
    ) -> mds_store::Result<Self> {
        let mut options = Self::of_model(files, template, cancel)?;
        options.configurations.extend(files.text_if_there("chat_template.json", cancel)?);
        Ok(options)
    }

    /// What [`Self::of_model`] has in [`Self::configurations`], for a tokenizer that has been read.
    pub fn configuration(
        tokenizer: &Pretrained,
        files: &ModelFiles,
        template: Option<&str>,
        cancel: &Cancel,
    ) -> mds_store::Result<String> {
        let is_name = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        let names = template
            .map_or(vec![DEFAULT, TOOL_USE], |given| Vec::from_iter(Some(given).filter(is_name)));
        let mut in_files = Map::new();
        for name in names {
            let file = match name {
                DEFAULT => "chat_template.jinja".into(),
                _ => format!("additional_chat_templates/{name}.jinja"),
            };
            // As Python reads a text file.
            let text = files.text_if_there(&file, cancel)?.map(|text| text.replace("\r\n", "\n"));
            in_files.extend(text.map(|text| (name.into(), text.into())));
        }
        let mut configuration = tokenizer.for_templates();
        if !in_files.is_empty() {
            configuration.insert("chat_template".into(), in_files.into());
        }
        Ok(Value::from(configuration).to_string())
    }
}

/// The functions that a conversation may call, as a list of JSON schemas.
#[derive(Debug, Clone, Default)]
pub enum Tools {
    /// There are none.
    #[default]
    None,
    /// Each sample has its own in this column, or `null`.
    Column(String),
    /// All have these, given as JSON.
    Same(String),
}

/// The part of a conversation that is trained on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TrainOn {
    /// Each of the assistant's turns.
    #[default]
    Assistant,
    /// The assistant's last turn.
    Last,
    /// Every token.
    All,
}

impl TrainOn {
    /// What [`FromStr`] takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Assistant => "assistant",
            Self::Last => "last",
            Self::All => "all",
        }
    }
}

impl FromStr for TrainOn {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            [Self::Assistant, Self::Last, Self::All].into_iter().find(|own| own.name() == name);
        found.ok_or_else(|| {
            Error::Invalid(format!("`train_on` must be assistant, last or all, but is {name:?}"))
        })
    }
}
