//! The transform that tokenises a document, or a prompt with its completion.

use std::borrow::Cow;

use mds_format::{Value, json};

use crate::row::{Cell, Numbers};
use crate::tokenizer::Tokenizer;
use crate::transform::{Context, IGNORED, INPUT_IDS, LABELS, Named, Transform};
use crate::{Error, Result};

/// Turns one text into `input_ids`. Of a prompt and its completion it also makes `labels`, which
/// leave the prompt out.
#[derive(Clone)]
pub struct Tokenize {
    tokenizer: Tokenizer,
    bos: Vec<u32>,
    eos: Vec<u32>,
    /// The tokenizer's own special tokens, before and after a text.
    specials: [Vec<u32>; 2],
    max_length: Option<usize>,
}

impl Tokenize {
    /// The tokens of `bos_text` go before each document's, and those of `eos_text` after them.
    pub fn new(tokenizer: Tokenizer, bos_text: &str, eos_text: &str) -> Result<Self> {
        let marker = |text: &str| {
            let ids = tokenizer.encode(text, false)?;
            if ids.len() > 1 {
                log::warn!(
                    "{text:?} is {} tokens, so it is not one of the tokenizer's special ones",
                    ids.len()
                );
            }
            Result::<_>::Ok(ids)
        };
        let bos = marker(bos_text)?;
        let eos = marker(eos_text)?;
        Ok(Self { specials: specials_of(&tokenizer)?, tokenizer, bos, eos, max_length: None })
    }

    /// Cuts a text's own tokens, so that with the special ones and the markers there are at most so
    /// many.
    pub fn with_max_length(self, max_length: usize) -> Result<Self> {
        if max_length <= self.added_tokens() {
            return Err(Error::Invalid(format!(
                "`max_length` is {max_length}, which leaves no room beside {} special tokens",
                self.added_tokens()
            )));
        }
        Ok(Self { max_length: Some(max_length), ..self })
    }

    fn added_tokens(&self) -> usize {
        self.bos.len() + self.eos.len() + self.specials.iter().map(Vec::len).sum::<usize>()
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// One document's ids.
    pub fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let Some(max_length) = self.max_length else {
            let mut ids = self.tokenizer.encode(text, true)?;
            ids.splice(..0, self.bos.iter().copied());
            ids.extend(&self.eos);
            return Ok(ids);
        };
        let room = max_length - self.added_tokens();
        let mut own = self.tokenizer.encode_start(text, room)?;
        own.truncate(room);
        let [before, after] = &self.specials;
        Ok([&self.bos[..], before, &own, after, &self.eos].concat())
    }

    /// The ids, and how many of them are the prompt's. The two are tokenised apart, since a model
    /// will be prompted with the first alone.
    fn ids_of_pair(&self, prompt: &str, completion: &str) -> Result<(Vec<u32>, usize)> {
        let [before, after] = &self.specials;
        let mut ids = [&self.bos[..], before, &self.tokenizer.encode(prompt, false)?].concat();
        let in_prompt = ids.len();
        ids.extend(self.tokenizer.encode(completion, false)?);
        ids.truncate(
            self.max_length.map_or(usize::MAX, |most| most - after.len() - self.eos.len()),
        );
        // An end that follows no completion is nothing to learn.
        let ignored = if ids.len() < in_prompt { usize::MAX } else { in_prompt };
        ids.extend(after.iter().chain(&self.eos));
        Ok((ids, ignored))
    }
}

impl Transform for Tokenize {
    fn apply<'a>(&self, values: Named<'a>, _: &Context<'_, '_>) -> Result<Named<'a>> {
        match &values[..] {
            [text] => Ok(vec![(INPUT_IDS.into(), ids_as_cell(&self.ids(&text_of(text)?)?))]),
            [prompt, completion] => {
                let (ids, ignored) = self.ids_of_pair(&text_of(prompt)?, &text_of(completion)?)?;
                Ok(with_labels(&ids, (0..ids.len()).map(|at| at >= ignored)))
            }
            _ => Err(Error::Invalid(format!(
                "Tokenize takes a text, or a prompt and its completion, but got {} values",
                values.len()
            ))),
        }
    }

    fn identity(&self) -> String {
        let Self { tokenizer, bos, eos, max_length, .. } = self;
        format!("tokenize {:x} {bos:?} {eos:?} {}", tokenizer.digest(), max_length.unwrap_or(0))
    }

    fn has_fixed_lengths(&self) -> bool {
        true
    }

    fn makes_conversations(&self, columns: usize) -> bool {
        columns == 2
    }
}

/// The special tokens that a tokenizer puts before a text, and after it.
fn specials_of(tokenizer: &Tokenizer) -> Result<[Vec<u32>; 2]> {
    if tokenizer.encode("", true)?.is_empty() {
        return Ok(Default::default());
    }
    let bare = tokenizer.encode("a", false)?;
    let whole = tokenizer.encode("a", true)?;
    let start = (0..=whole.len()).find(|&start| whole[start..].starts_with(&bare)).unwrap_or(0);
    Ok([whole[..start].into(), whole[(start + bare.len()).min(whole.len())..].into()])
}

fn text_of<'a>((name, cell): &'a (String, Cell<'_>)) -> Result<Cow<'a, str>> {
    match cell.value()? {
        Some(Value::Str(text)) => Ok(text.into()),
        Some(Value::Json(value)) => json::as_text(value).map(Cow::from).ok_or_else(|| {
            Error::BadRow(format!("Tokenize needs text, but {name:?} holds {value:.60}"))
        }),
        // What a user's transform gave may be text for other rows.
        None => Err(Error::BadRow(format!("Tokenize needs text, but {name:?} holds none"))),
        _ => {
            Err(Error::Invalid(format!("Tokenize needs text, but {name:?} holds {}", cell.kind())))
        }
    }
}

fn ids_as_cell(ids: &[u32]) -> Cell<'static> {
    Cell::Numbers(Numbers::of_ids(ids.iter().copied().map(i64::from)))
}

/// `input_ids`, and `labels` for those that are trained on.
pub(crate) fn with_labels(ids: &[u32], is_trained: impl Iterator<Item = bool>) -> Named<'static> {
    let labels = Numbers::of_ids(labels(ids, is_trained));
    vec![(INPUT_IDS.into(), ids_as_cell(ids)), (LABELS.into(), Cell::Numbers(labels))]
}

pub(crate) fn labels(
    ids: &[u32],
    is_trained: impl Iterator<Item = bool>,
) -> impl Iterator<Item = i64> {
    ids.iter().zip(is_trained).map(|(&id, is_trained)| if is_trained { id.into() } else { IGNORED })
}
