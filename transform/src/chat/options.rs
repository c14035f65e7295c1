//! Which template to use, and what to train on.

use std::str::FromStr;

use mds_store::{Cancel, ModelFiles};

use crate::{Error, Result};

/// How conversations become text, and which of it is trained on.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ChatOptions {
    /// A Jinja template. Without one, the `chat_template` of the configurations.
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
}

impl ChatOptions {
    /// With the special tokens that lie beside a tokenizer, and its template unless one is given.
    pub fn of_model(
        files: &ModelFiles,
        template: Option<String>,
        cancel: &Cancel,
    ) -> mds_store::Result<Self> {
        let mut configurations = Vec::new();
        for name in ["special_tokens_map.json", "tokenizer_config.json"] {
            configurations.extend(files.text_if_there(name, cancel)?);
        }
        let template = match template {
            None => files.text_if_there("chat_template.jinja", cancel)?,
            given => given,
        };
        Ok(Self { template, configurations, ..Self::default() })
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
