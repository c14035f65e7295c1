//! Conversations with images.
//!
//! The template prints one placeholder for each image, and the labels are found in that text. A
//! [`Processor`] then puts the image's own tokens in each placeholder's place.

mod alignment;
mod external;
#[cfg(feature = "images")]
mod qwen;

use mds_format::Value;

pub use self::external::ExternalProcessor;
#[cfg(feature = "images")]
pub use self::qwen::QwenProcessor;
use super::{Chat, Conversation};
use crate::{Context, Error, Media, Named, Result};

/// A conversation whose images have their tokens.
pub(super) struct Processed {
    conversation: Conversation,
    /// The values of [`Media::per_token`].
    per_token: Vec<(String, Vec<i64>)>,
    /// Those of [`Media::arrays`].
    arrays: Named<'static>,
}

pub(super) trait Processor: Send + Sync {
    fn media(&self) -> &Media;

    /// All that decides a conversation's length, if that can be told.
    fn identity(&self) -> Option<String>;

    /// See [`Transform::defers`](crate::Transform::defers).
    fn defers(&self) -> bool;

    /// `text` and `conversation` have one placeholder for each of the images in `columns`.
    fn process(
        &self,
        text: String,
        conversation: Conversation,
        columns: Named<'_>,
        context: &Context<'_, '_>,
    ) -> Result<Processed>;
}

fn has_video() -> Error {
    Error::BadRow("its messages have a video, but `Chat` takes images".into())
}

impl Chat {
    fn with(mut self, processor: impl Processor + 'static) -> Self {
        self.renderer.spell_contents_as_parts();
        Self { processor: Some(Box::new(processor)), ..self }
    }

    /// The id of a text that must be one token.
    fn id_of(&self, token: &str) -> Result<u32> {
        match self.tokenizer.encode(token)?[..] {
            [id] if self.tokenizer.is_added(id) => Ok(id),
            _ => Err(Error::Invalid(format!(
                "the tokenizer has no special token {token:?}, which stands for an image"
            ))),
        }
    }

    pub(super) fn apply_with_images(
        &self,
        processor: &dyn Processor,
        values: Named<'_>,
        tools: Option<&str>,
        context: &Context<'_, '_>,
    ) -> Result<Named<'static>> {
        let (messages, images) = messages_and_images(values)?;
        let parts = messages.iter().map(|(name, cell)| super::json_of(name, cell));
        let (text, whole) = self.uncut(context.date, &parts.collect::<Result<Vec<_>>>()?, tools)?;
        // LLaVA's manifests mark a video so. With an end tag it is HTML.
        if text.contains("<video>") && !text.contains("</video>") {
            return Err(has_video());
        }
        let Processed { conversation, per_token, arrays } =
            processor.process(text, whole, images, context)?;
        if let Some(most) = self.options.max_length.filter(|_| !self.options.add_generation_prompt)
            && processor.media().has_image(conversation.ids.iter().skip(most).map(|&id| id.into()))
        {
            return Err(Error::NothingToLearn(format!(
                "it is left out, since a `max_length` of {most} would cut an image's tokens away"
            )));
        }
        let conversation = self.cut(conversation)?;
        let per_token = per_token.into_iter().map(|(name, values)| {
            let kept = values.into_iter().take(conversation.ids.len());
            (name, crate::Cell::Numbers(crate::Numbers::of_ids(kept)))
        });
        Ok(self.results(&conversation).into_iter().chain(per_token).chain(arrays).collect())
    }
}

/// Text is messages, and all else is images. A column in which no sample has any is stored as JSON.
fn messages_and_images(values: Named<'_>) -> Result<(Named<'_>, Named<'_>)> {
    let (mut messages, mut images) = (Named::new(), Named::new());
    for (name, cell) in values {
        match cell.value()? {
            _ if messages.is_empty() => messages.push((name, cell)),
            Some(Value::Json(text) | Value::Str(text)) if text.contains('{') => {
                messages.push((name, cell));
            }
            Some(Value::Json("null" | "[]") | Value::Str("null" | "[]" | "")) => {}
            Some(Value::Json(text) | Value::Str(text)) => {
                return Err(Error::Invalid(format!(
                    "{name:?} holds {text:.60}, and neither messages nor images. If it names files, store those with `mds convert --load`"
                )));
            }
            _ => images.push((name, cell)),
        }
    }
    Ok((messages, images))
}
