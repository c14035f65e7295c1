//! The flags that say how documents become tokens.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use mds_format::DType;
use mds_reader::transform::TrainOn;
use mds_writer::convert::{Conversations, Conversion, Documents, Tokenizing};

#[derive(clap::Args)]
#[command(next_help_heading = "Tokenising", group = clap::ArgGroup::new("ids"))]
#[command(group = clap::ArgGroup::new("tokens").args(["tokenizer", "ids_column", "concat_tokens"]).multiple(true))]
pub struct Tokens {
    /// Turn text into the column `tokens`, with a tokenizer.json or a model on the Hugging Face Hub.
    #[arg(long, value_name = "NAME_OR_PATH", group = "ids")]
    tokenizer: Option<String>,

    /// The column with the text. With --chat, it is `messages` unless set.
    #[arg(long, default_value = "text", value_name = "NAME", requires = "tokenizer")]
    #[arg(default_value_if("chat", "true", "messages"))]
    text_column: String,

    /// That column has conversations. Samples get `labels` too, with -100 outside the turns trained on.
    #[arg(long, requires = "tokenizer", conflicts_with_all = ["bos_text", "eos_text"])]
    chat: bool,

    /// A file with a Jinja template, in place of the tokenizer's own.
    #[arg(long, value_name = "FILE", requires = "chat")]
    chat_template: Option<PathBuf>,

    /// The column with each conversation's tools.
    #[arg(long, value_name = "NAME", requires = "chat")]
    tools_column: Option<String>,

    /// The turns that get labels: assistant, last or all. [default: assistant]
    #[arg(long, value_name = "TURNS", requires = "chat")]
    train_on: Option<TrainOn>,

    /// Take ids that are already made from this column, in place of a tokenizer.
    #[arg(long, value_name = "NAME", group = "ids", conflicts_with_all = ["text_column", "chat", "bos_text", "eos_text"])]
    ids_column: Option<String>,

    /// The column with those ids' labels, which become `labels`.
    #[arg(long, value_name = "NAME", requires = "ids_column", conflicts_with = "tokenizer")]
    labels_column: Option<String>,

    /// Join all documents, and cut samples of this many tokens. Otherwise each document is one.
    ///
    /// With neither --tokenizer nor --ids-column, the documents are the ids in the column `tokens`.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    concat_tokens: Option<u32>,

    /// Text whose tokens go before each document.
    #[arg(long, value_name = "TEXT", requires = "tokenizer")]
    bos_text: Option<String>,

    /// Text whose tokens go after each document, such as '<|endoftext|>'.
    #[arg(long, value_name = "TEXT", requires = "tokenizer")]
    eos_text: Option<String>,

    /// Drop what is left of the document that fills a sample.
    #[arg(long, requires = "concat_tokens")]
    no_wrap: bool,

    /// The type that ids are stored as. With --bin-type, that is the default. [default: int32]
    #[arg(long, value_name = "TYPE", requires = "tokens")]
    #[arg(value_parser = PossibleValuesParser::new(DType::ALL.iter().filter(|dtype| !dtype.is_float()).map(|dtype| dtype.name())).try_map(|name| name.parse::<DType>()))]
    token_type: Option<DType>,
}

impl Tokens {
    pub fn apply(mut self, conversion: &mut Conversion) -> anyhow::Result<()> {
        if self.tokenizer.is_none() && self.ids_column.is_none() {
            if self.concat_tokens.is_none() {
                return Ok(());
            }
            self.ids_column = Some("tokens".into());
        }
        conversion.documents = self.documents()?;
        let mut options = Tokenizing::new(self.tokenizer.unwrap_or_default());
        options.text_column = self.ids_column.unwrap_or(self.text_column);
        options.dtype = self.token_type.or(conversion.read.bin_type).unwrap_or(options.dtype);
        options.concat_tokens = self.concat_tokens.map(|count| count as usize);
        options.wrap = !self.no_wrap;
        options.bos_text = self.bos_text.unwrap_or_default();
        options.eos_text = self.eos_text.unwrap_or_default();
        conversion.tokenizing = Some(options);
        Ok(())
    }

    fn documents(&self) -> anyhow::Result<Documents> {
        if self.ids_column.is_some() {
            return Ok(Documents::Ids { labels_column: self.labels_column.clone() });
        }
        if !self.chat {
            return Ok(Documents::Text);
        }
        let mut conversations = Conversations::default();
        if let Some(path) = &self.chat_template {
            let template =
                std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
            // As Python reads a text file.
            conversations.template =
                Some(template.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
        }
        conversations.tools_column = self.tools_column.clone();
        conversations.train_on = self.train_on.unwrap_or_default();
        Ok(Documents::Conversations(conversations))
    }
}
