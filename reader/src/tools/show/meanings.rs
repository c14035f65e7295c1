//! What each stream's numbers mean: which are tokens, their tokenizer, and the names of classes.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use mds_format::AboutTokens;
use mds_store::{Cancel, ErrorKind, ModelFiles};
use mds_transform::{INPUT_IDS, Pretrained, Tokenizer};

use crate::state::Start;
use crate::{BatchOptions, Dataset, Result};

pub(super) struct Meaning {
    /// The columns that are packed or that a transform has tokenised, with any tokenizer of their own.
    token_columns: Vec<(String, Option<Tokenizer>)>,
    /// For all other ids, or why there is none.
    tokenizer: Result<Tokenizer, String>,
    classes: BTreeMap<String, Vec<String>>,
}

impl Meaning {
    pub fn has_tokens_in(&self, name: &str) -> bool {
        name == "tokens"
            || name.ends_with(INPUT_IDS)
            || self.token_columns.iter().any(|(own, _)| own == name)
    }

    pub fn tokenizer_of(&self, name: &str) -> Result<&Tokenizer, &String> {
        let mut own = self.token_columns.iter().filter(|(own, _)| own == name);
        own.find_map(|(_, tokenizer)| tokenizer.as_ref()).map_or(self.tokenizer.as_ref(), Ok)
    }

    pub fn class_of(&self, name: &str, label: i64) -> Option<&str> {
        self.classes.get(name)?.get(usize::try_from(label).ok()?).map(String::as_str)
    }
}

/// Each is worked out when a sample of its stream comes, since there may be thousands.
pub(super) struct Meanings<'a> {
    dataset: &'a Dataset,
    options: BatchOptions,
    given: Option<Tokenizer>,
    of_streams: HashMap<usize, Rc<Meaning>>,
    loaded: HashMap<String, Result<Tokenizer, String>>,
}

impl<'a> Meanings<'a> {
    pub fn new(dataset: &'a Dataset, options: &BatchOptions, given: Option<Tokenizer>) -> Self {
        let options = options.with_streams_of(dataset, &Start::default());
        Self { dataset, options, given, of_streams: HashMap::new(), loaded: HashMap::new() }
    }

    pub fn of_sample(&mut self, id: u64) -> Result<Rc<Meaning>> {
        let stream = self.dataset.stream_of(id);
        if let Some(known) = self.of_streams.get(&stream) {
            return Ok(known.clone());
        }
        let cancel = &self.dataset.options().cancel;
        let about = self.dataset.cache().about(stream, cancel)?;
        let BatchOptions { streams, transforms, pack, .. } = &self.options;
        let made = streams[stream].transforms.tokens().chain(transforms.tokens());
        let made = made.map(|(name, own)| (name.into(), self.given.clone().or(Some(own.clone()))));
        let packed = pack.iter().map(|pack| (pack.column.clone(), None));
        let token_columns = Vec::from_iter(made.chain(packed));
        let of_transform = token_columns.iter().find_map(|(_, tokenizer)| tokenizer.clone());
        let tokenizer = match self.given.clone().or(of_transform) {
            Some(tokenizer) => Ok(tokenizer),
            None => self.recorded(about.tokens.unwrap_or_default(), cancel),
        };
        cancel.check()?;
        let meaning = Rc::new(Meaning { token_columns, tokenizer, classes: about.classes });
        self.of_streams.insert(stream, meaning.clone());
        Ok(meaning)
    }

    fn recorded(&mut self, about: AboutTokens, cancel: &Cancel) -> Result<Tokenizer, String> {
        let name = about.tokenizer.ok_or("the data records no tokenizer")?;
        let loaded = self.loaded.entry(name.clone()).or_insert_with(|| {
            load(&name, cancel)
                .map_err(|cause| format!("the data's tokenizer, {name:?}, can't be had ({cause})"))
        });
        let tokenizer = loaded.clone()?;
        let digest = format!("{:016x}", tokenizer.vocabulary_digest());
        if about.vocabulary.is_some_and(|recorded| recorded != digest) {
            return Err(format!("the tokenizer {name:?} has changed since it made the data"));
        }
        Ok(tokenizer)
    }
}

/// The name comes with the data, so it mustn't send a request to a server of its choice.
fn load(name: &str, cancel: &Cancel) -> Result<Tokenizer, Box<dyn std::error::Error>> {
    let refuse = |_: &str| Err(mds_store::Error::new(ErrorKind::Invalid, "it is a URL"));
    let files = ModelFiles::find(name, &refuse)?;
    Ok(Tokenizer::from_json(&Pretrained::definition_of(&files, cancel)?, &files.place())?)
}
