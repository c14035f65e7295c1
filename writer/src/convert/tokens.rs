//! A conversion's documents become tokens, and perhaps labels.

use mds_format::{AboutTokens, Column, DType};
use mds_sources::{BadRecord, MAX_RECORD_BYTES, utf8};
use mds_store::{Location, ModelFiles};
use mds_transform::{
    Cell, Chat, ChatOptions, IGNORED, LABELS, Numbers, Pretrained, Tokenize, Tokenizer, Tools,
    Transform,
};
use xxhash_rust::xxh3::xxh3_64;

use super::options::{Conversion, Documents, Tokenizing};
use crate::{Error, Result};

/// The name of the column of ids.
pub const TOKENS: &str = "tokens";

/// Makes the column [`TOKENS`], and perhaps [`LABELS`], from one or two others.
pub struct TokenColumns {
    pub options: Tokenizing,
    maker: Maker,
    vocabulary: Option<u64>,
    /// The documents' column, and then any of tools or of labels.
    inputs: Vec<Column>,
}

enum Maker {
    Text(Tokenize),
    Chat(Box<Chat>),
    Ids,
}

/// One document, in the types that it is stored as.
pub struct Document {
    pub tokens: Numbers<'static>,
    pub labels: Option<Numbers<'static>>,
}

impl TokenColumns {
    pub fn load(options: &Tokenizing, conversion: &Conversion) -> Result<Self> {
        let most_tokens = MAX_RECORD_BYTES / options.dtype.size();
        if options.concat_tokens.is_some_and(|count| count == 0 || count > most_tokens) {
            return Err(Error::Input(
                "a sample must have at least one token, and at most 256 MiB of them".into(),
            ));
        }
        let has_markers = !options.bos_text.is_empty() || !options.eos_text.is_empty();
        if has_markers && !matches!(conversion.documents, Documents::Text) {
            return Err(Error::Input("--bos-text and --eos-text apply to plain text alone".into()));
        }
        let mut vocabulary = None;
        let (maker, encoding, second) = match &conversion.documents {
            Documents::Text => {
                let tokenize = load_tokenize(options, conversion)?;
                vocabulary = Some(tokenize.tokenizer().vocabulary_digest());
                (Maker::Text(tokenize), "str", &None)
            }
            Documents::Ids { labels_column } => (Maker::Ids, "ndarray:int64", labels_column),
            Documents::Conversations(given) => {
                let (files, tokenizer) = load_tokenizer(options, conversion)?;
                vocabulary = Some(tokenizer.vocabulary_digest());
                let mut wanted = ChatOptions::of_model(
                    &files,
                    given.template.clone(),
                    &conversion.output.cancel,
                )?;
                wanted.train_on = given.train_on;
                wanted.tools = given.tools_column.clone().map_or(Tools::None, Tools::Column);
                let chat = Chat::new(tokenizer, wanted).map_err(refused)?;
                (Maker::Chat(Box::new(chat)), "json", &given.tools_column)
            }
        };
        let names = [&options.text_column].into_iter().chain(second);
        let inputs = names.map(|name| Column::new(name, encoding)).collect::<Result<_, _>>()?;
        Ok(Self { options: options.clone(), maker, vocabulary, inputs })
    }

    /// A hash of the tokenizer's definition, and of all else that the flags on tokens don't show.
    pub fn digest(&self) -> u64 {
        let names = Vec::from_iter(self.inputs.iter().map(Column::name));
        match &self.maker {
            Maker::Text(tokenize) => tokenize.tokenizer().digest(),
            // Release 2 gave other labels, so its shards must not be continued.
            Maker::Chat(chat) => xxh3_64(format!("{} {names:?} 3", chat.identity()).as_bytes()),
            Maker::Ids => xxh3_64(format!("{names:?}").as_bytes()),
        }
    }

    /// What a data set records of its tokens. Ids that are already made keep what is known of them.
    pub fn about(&self, of_input: Option<AboutTokens>) -> AboutTokens {
        let mut about = AboutTokens { count: None, ..of_input.unwrap_or_default() };
        if let Some(vocabulary) = self.vocabulary {
            about.tokenizer = Some(Location::new(&self.options.tokenizer).to_string());
            about.vocabulary = Some(format!("{vocabulary:016x}"));
        }
        about.length = self.options.concat_tokens.map(|length| length as u64);
        about
    }

    /// The columns that are used up.
    pub fn inputs(&self) -> &[Column] {
        &self.inputs
    }

    /// See [`Chat::unnamed_tools_column`].
    pub fn unnamed_tools_column(&self) -> Option<&'static str> {
        match &self.maker {
            Maker::Chat(chat) => chat.unnamed_tools_column(),
            Maker::Text(_) | Maker::Ids => None,
        }
    }

    /// The columns that take their place: the tokens, and then any labels.
    pub fn outputs(&self) -> Vec<Column> {
        let named = [(TOKENS, Some(self.options.dtype)), (LABELS, self.label_type())];
        let columns = named.into_iter().filter_map(|(name, dtype)| {
            Some(Column::with_size(name, &format!("ndarray:{}", dtype?), None))
        });
        columns.collect()
    }

    /// It is signed, since most labels are -100.
    pub fn label_type(&self) -> Option<DType> {
        let has_labels = match self.maker {
            Maker::Text(_) => false,
            Maker::Chat(_) => true,
            Maker::Ids => self.inputs.len() > 1,
        };
        has_labels.then_some(if self.options.dtype.size() == 8 { DType::I64 } else { DType::I32 })
    }

    /// `first` and `second` are a record's values in the [inputs](Self::inputs). A conversation with
    /// nothing to learn gives no document.
    pub fn document(
        &self,
        first: &[u8],
        second: Option<&[u8]>,
    ) -> Result<Option<Document>, BadRecord> {
        let bad = |cause: mds_transform::Error| BadRecord::new(cause.to_string());
        let (tokens, labels) = match &self.maker {
            Maker::Text(tokenize) => {
                (Numbers::from_slice(&tokenize.ids(utf8(first)?).map_err(bad)?), None)
            }
            Maker::Chat(chat) => {
                let tools = second.map(utf8).transpose()?;
                let conversation = match chat.tokenize(&[utf8(first)?], tools) {
                    Err(mds_transform::Error::NothingToLearn(_)) => return Ok(None),
                    conversation => conversation.map_err(bad)?,
                };
                let labels = Vec::from_iter(conversation.labels());
                (Numbers::from_slice(&conversation.ids), Some(Numbers::from_slice(&labels)))
            }
            Maker::Ids => {
                let labels = second.map(|bytes| one_axis(&self.inputs[1], bytes));
                (one_axis(&self.inputs[0], first)?, labels.transpose()?)
            }
        };
        if let Some(labels) = labels.as_ref().filter(|labels| labels.shape != tokens.shape) {
            let cause = format!("it has {} ids, but {} labels", tokens.shape[0], labels.shape[0]);
            return Err(BadRecord::new(cause));
        }
        let labels = labels.zip(self.label_type()).map(|(labels, dtype)| labels.cast(dtype));
        Ok(Some(Document { tokens: tokens.cast(self.options.dtype)?, labels: labels.transpose()? }))
    }
}

impl Document {
    /// Appends what [`Packing`](super::packing::Packing) takes: each token, followed by its label.
    pub fn write_for_packing(&self, out: &mut Vec<u8>) -> Result<(), BadRecord> {
        let Some(labels) = &self.labels else {
            out.extend_from_slice(&self.tokens.bytes);
            return Ok(());
        };
        // What comes before a document in its sample is another's, and doesn't predict it.
        let ignored = Numbers::from_slice(&[IGNORED]).cast(labels.dtype)?;
        let later_labels = labels.bytes.chunks(labels.dtype.size()).skip(1);
        let tokens = self.tokens.bytes.chunks(self.tokens.dtype.size());
        for (token, label) in tokens.zip([&*ignored.bytes].into_iter().chain(later_labels)) {
            out.extend_from_slice(token);
            out.extend_from_slice(label);
        }
        Ok(())
    }
}

fn one_axis(column: &Column, bytes: &[u8]) -> Result<Numbers<'static>, BadRecord> {
    let numbers = Cell::Stored(column, bytes).numbers()?.map(Numbers::into_owned);
    let not_a_list = || BadRecord::new(format!("{:?} is no plain list of ids", column.name()));
    numbers.filter(|numbers| numbers.shape.len() == 1).ok_or_else(not_a_list)
}

fn load_tokenizer(
    options: &Tokenizing,
    conversion: &Conversion,
) -> Result<(ModelFiles, Tokenizer)> {
    let files = ModelFiles::find(&options.tokenizer, &*conversion.opener)?;
    let json = Pretrained::definition_of(&files, &conversion.output.cancel)?;
    let tokenizer = Tokenizer::from_json(&json, &files.place()).map_err(refused)?;
    let dtype = options.dtype;
    let largest = tokenizer.largest_id();
    if dtype.is_float() || Numbers::from_slice(&[largest]).cast(dtype).is_err() {
        return Err(Error::Input(format!(
            "{}: its ids go up to {largest}, which {dtype} can't hold: pass another --token-type",
            Location::new(&options.tokenizer)
        )));
    }
    Ok((files, tokenizer))
}

fn load_tokenize(options: &Tokenizing, conversion: &Conversion) -> Result<Tokenize> {
    let (_, tokenizer) = load_tokenizer(options, conversion)?;
    let tokenize =
        Tokenize::new(tokenizer, &options.bos_text, &options.eos_text).map_err(refused)?;
    if options.concat_tokens.is_some() && tokenize.ids("").map_err(refused)?.is_empty() {
        log::warn!(
            "no token will show where one document ends and the next begins: pass --eos-text"
        );
    }
    Ok(tokenize)
}

fn refused(cause: mds_transform::Error) -> Error {
    Error::Input(cause.to_string())
}
