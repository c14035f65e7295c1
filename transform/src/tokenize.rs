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
    /// Those together with the tokenizer's own special tokens.
    before: Vec<u32>,
    after: Vec<u32>,
    max_length: Option<usize>,
}

impl Tokenize {
    /// The tokens of `bos_text` go before each document's, and those of `eos_text` after them. Where
    /// the tokenizer adds the same tokens by itself, they come once.
    pub fn new(tokenizer: Tokenizer, bos_text: &str, eos_text: &str) -> Result<Self> {
        let marker = |text: &str| {
            let ids = tokenizer.encode(text)?;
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
        let [own_before, own_after] = tokenizer.specials()?;
        let (before, after) = (joined_once(&bos, &own_before), joined_once(&own_after, &eos));
        Ok(Self { tokenizer, bos, eos, before, after, max_length: None })
    }

    /// Cuts a text's own tokens, so that with the special ones and the markers there are at most so
    /// many. A completion that is cut loses its end token too.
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
        self.before.len() + self.after.len()
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    fn identity_with(&self, tokenizer: u64) -> String {
        let Self { bos, eos, max_length, .. } = self;
        format!("tokenize {tokenizer:x} {bos:?} {eos:?} {}", max_length.unwrap_or(0))
    }

    /// One document's ids.
    pub fn ids(&self, text: &str) -> Result<Vec<u32>> {
        self.join_ids(text, |parts| parts.concat())
    }

    /// What `join` makes of the ids before a text's own, of those, and of the ones after them.
    fn join_ids<T>(&self, text: &str, join: impl FnOnce([&[u32]; 3]) -> T) -> Result<T> {
        let own = match self.max_length {
            Some(most) => self.tokenizer.encode_start(text, most)?,
            None => self.tokenizer.encode(text)?,
        };
        let own = &own[self.repeated_bos(&own)..];
        let room = self.max_length.map_or(usize::MAX, |most| most - self.added_tokens());
        Ok(join([&self.before, &own[..own.len().min(room)], &self.after]))
    }

    /// How many of a text's first ids are a BOS that it gets anyway, as in a chat that was rendered before.
    fn repeated_bos(&self, ids: &[u32]) -> usize {
        let is_bos = |id: &&u32| self.before.contains(id) && self.tokenizer.is_added(**id);
        ids.iter().take(self.before.len()).take_while(is_bos).count()
    }

    /// The ids of the one text that the two make, and whether each is trained on.
    fn pair(&self, prompt: &str, completion: &str) -> Result<(Vec<u32>, Vec<bool>)> {
        let text = [prompt, completion].concat();
        let answer = prompt.len()..text.len();
        let (mut ids, mut is_trained) = self.tokenizer.encode_marking(&text, &[answer])?;
        let is_ended = !completion.is_empty()
            && ids.ends_with(&self.after)
            && self.after.iter().all(|&id| self.tokenizer.is_added(id));
        let repeated = self.repeated_bos(&ids);
        ids.splice(..repeated, self.before.iter().copied());
        is_trained.splice(..repeated, self.before.iter().map(|_| false));
        if !is_ended {
            ids.extend(&self.after);
            is_trained.resize(ids.len(), true);
        }
        // The end token goes with the rest: a cut answer has not ended.
        cut_for_training(&mut ids, &mut is_trained, self.max_length, "the completion is empty")?;
        Ok((ids, is_trained))
    }
}

impl Transform for Tokenize {
    fn apply<'a>(&self, values: Named<'a>, _: &Context<'_, '_>) -> Result<Named<'a>> {
        match &values[..] {
            [text] => self.join_ids(&text_of(text)?, |[before, own, after]| {
                let ids = before.iter().chain(own).chain(after).copied().map(i64::from);
                vec![(INPUT_IDS.into(), Cell::Numbers(Numbers::of_ids(ids)))]
            }),
            [prompt, completion] => {
                let (ids, is_trained) = self.pair(&text_of(prompt)?, &text_of(completion)?)?;
                Ok(with_labels(&ids, is_trained.into_iter()))
            }
            _ => Err(Error::Invalid(format!(
                "Tokenize takes a text, or a prompt and its completion, but got {} values",
                values.len()
            ))),
        }
    }

    fn identity(&self) -> String {
        self.identity_with(self.tokenizer.digest())
    }

    fn identity_of_lengths(&self) -> Option<String> {
        Some(self.identity_with(self.tokenizer.portable_digest()))
    }

    fn tokens(&self) -> Option<(&str, &Tokenizer)> {
        Some((INPUT_IDS, &self.tokenizer))
    }

    fn makes_conversations(&self, columns: usize) -> bool {
        columns == 2
    }
}

/// One run of tokens after another, or just the one that has the other at either end.
fn joined_once(first: &[u32], second: &[u32]) -> Vec<u32> {
    let has = |whole: &[u32], part: &[u32]| whole.starts_with(part) || whole.ends_with(part);
    if has(first, second) {
        first.into()
    } else if has(second, first) {
        second.into()
    } else {
        [first, second].concat()
    }
}

/// Cuts a sample to `max_length`, and refuses it if it then has nothing to learn.
pub(crate) fn cut_for_training(
    ids: &mut Vec<u32>,
    is_trained: &mut Vec<bool>,
    max_length: Option<usize>,
    if_none: &str,
) -> Result<()> {
    // Nothing predicts the first token.
    let first = is_trained.iter().skip(1).position(|&is_trained| is_trained);
    let first = first
        .ok_or_else(|| Error::NothingToLearn(format!("nothing is trained on, since {if_none}")))?
        + 1;
    let most = max_length.unwrap_or(usize::MAX);
    if first >= most {
        return Err(Error::NothingToLearn(format!(
            "nothing is trained on, since `max_length` is {most} and the first answer follows {first} tokens"
        )));
    }
    ids.truncate(most);
    is_trained.truncate(most);
    Ok(())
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

pub(crate) fn ids_as_cell(ids: &[u32]) -> Cell<'static> {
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
