//! What conversations with images ask of a run's options.

use std::sync::Arc;

use mds_transform::{INPUT_IDS, Media, Overlong, Pack, PackMethod, Positions};

use super::options::{BatchOptions, Ragged};
use super::recipe::Recipe;
use crate::Result;
use crate::error::invalid;

/// Notes the streams' media in the options, and refuses those that would cut through an image.
///
/// All batches then have the same kind of positions, even one of nothing but text. Qwen2-VL would
/// let the documents of such a batch see each other, if it got plain ones.
pub(super) fn settle(options: &mut BatchOptions, recipes: &mut [Recipe]) -> Result<()> {
    let all = Vec::from_iter(recipes.iter().flat_map(|own| own.transforms.media()));
    let Some(media) = all.first().map(|&own| Arc::new(own.clone())) else { return Ok(()) };
    if let Some(other) = all.into_iter().find(|&own| *own != *media) {
        return Err(invalid!(
            "one model can't take what two kinds of processor make: {media:?}, and {other:?}"
        ));
    }
    if let Some((name, _)) = options.padded().find(|(name, _)| media.arrays.contains(name)) {
        return Err(invalid!("{name:?} can't be padded, since a batch has its images joined"));
    }
    for recipe in recipes.iter_mut() {
        if recipe.transforms.takes_images_in_chats() {
            recipe.pack.iter().try_for_each(check_pack)?;
            check_padding(options)?;
        }
        recipe.pack.iter_mut().for_each(|pack| pack.media = Some(media.clone()));
    }
    if let Some(pack) = &options.pack {
        check_columns(pack, &media)?;
    }
    options.media = Some(media);
    Ok(())
}

fn check_pack(pack: &Pack) -> Result<()> {
    let option = match (pack.method(), pack.overlong()) {
        (PackMethod::Concat, _) => "method=\"concat\"",
        (_, Overlong::Split) => "overlong=\"split\"",
        _ => return Ok(()),
    };
    Err(invalid!(
        "`Pack({option})` would part conversations from their images. Leave it out: each stream is then packed as suits it"
    ))
}

fn check_columns(pack: &Pack, media: &Media) -> Result<()> {
    if media.positions == Positions::Unknown {
        return Err(invalid!(
            "this processor's model gives its images positions of its own, which packed rows don't have: use `pad` and `bucket` in place of `pack`"
        ));
    }
    match media.names().find(|name| pack.per_token.iter().any(|own| own == name)) {
        Some(name) => Err(invalid!("{name:?} is packed anyway: leave it out of `per_token`")),
        None => Ok(()),
    }
}

fn check_padding(options: &BatchOptions) -> Result<()> {
    match options.ragged.get(INPUT_IDS) {
        Some(Ragged::Pad(padding)) if padding.max_length.is_some() => Err(invalid!(
            "`Pad(max_length=...)` would cut through images: give `max_length` to `Chat`"
        )),
        _ => Ok(()),
    }
}
