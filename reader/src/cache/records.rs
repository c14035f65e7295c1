//! What streams record beside their indexes, and whether that lets them be read together.

use std::ops::Range;

use mds_format::{About, Identity};
use mds_sources::stored::{self, read_about};
use mds_store::{Cancel, ErrorKind, Store};
use mds_transform::side_by_side;

use super::cached_stream::CachedStream;
use super::joins::OPENED_AT_ONCE;
use crate::Result;
use crate::error::invalid;

/// The columns that `mds convert` puts a tokenizer's ids into.
const TOKEN_COLUMNS: [&str; 2] = ["tokens", "labels"];

/// Refuses streams whose numbers mean different things, and joins to other data than that which the
/// columns were derived from. `joined` has, for each stream that is read, the numbers of those.
pub(super) fn check(
    streams: &[CachedStream],
    joined: &[Range<usize>],
    columns: Option<&[String]>,
    cancel: &Cancel,
) -> Result<()> {
    // A worker opens what its parent has checked.
    if streams.len() == 1 || streams.iter().all(|stream| stream.settings.pin.is_some()) {
        return Ok(());
    }
    let abouts =
        side_by_side(Vec::from_iter(streams), OPENED_AT_ONCE, cancel, CachedStream::about)?;
    let mut all = About::default();
    for (base, sides) in joined.iter().enumerate() {
        let members = [base].into_iter().chain(sides.clone());
        let members = Vec::from_iter(members.map(|member| (&streams[member], &abouts[member])));
        check_derived(&members)?;
        for (stream, about) in members {
            all.join(&of_read_columns(about, columns)).map_err(|cause| {
                invalid!(
                    "{} can't be read together with the streams before it: {cause}. To read their other values together, leave these out of `columns`",
                    stream.settings.place()
                )
            })?;
        }
    }
    Ok(())
}

/// What matters to a reader. Unlike in a merge, samples may differ in length.
fn of_read_columns(about: &About, columns: Option<&[String]>) -> About {
    let is_read = |name: &str| columns.is_none_or(|all| all.iter().any(|chosen| chosen == name));
    let mut about = about.clone();
    about.classes.retain(|column, _| is_read(column));
    about
        .tokens
        .take_if(|tokens| tokens.vocabulary.is_none() || !TOKEN_COLUMNS.into_iter().any(is_read));
    about.tokens.iter_mut().for_each(|tokens| tokens.length = None);
    about
}

/// `members` are a base, and then the streams that are joined to it.
fn check_derived(members: &[(&CachedStream, &About)]) -> Result<()> {
    let lineage = |member: usize| lineage_of(members[member].0, members[member].1);
    let are_related = |one: usize, other: usize| {
        lineage(one).iter().any(|own| lineage(other).iter().any(|theirs| own.matches(*theirs)))
    };
    for (member, (stream, about)) in members.iter().enumerate() {
        let is_its_source = |other: usize| {
            let (other, its_about) = members[other];
            let identity = other.index.summary.identity;
            its_about.derived_from.is_empty()
                && about.derived_from.iter().any(|it| it.matches(identity))
        };
        let mut sides = 1..members.len();
        let is_tied = match member {
            0 => sides.is_empty() || sides.any(|side| are_related(0, side)),
            _ => are_related(0, member) || sides.any(is_its_source),
        };
        if !is_tied && (!about.derived_from.is_empty() || about.is_from_derived && member > 0) {
            let how = if about.derived_from.is_empty() {
                "was converted after it was derived, and so has lost its tie to"
            } else {
                "was derived from other data than"
            };
            return Err(invalid!(
                "{} {how} {}, so their rows may not line up: derive it again. If you know that they do, delete its {}",
                stream.settings.place(),
                members[usize::from(member == 0)].0.settings.place(),
                mds_format::ABOUT_NAME
            ));
        }
    }
    Ok(())
}

/// All that a stream lines up with, row for row, beginning with itself.
pub(super) fn lineage_of(stream: &CachedStream, about: &About) -> Vec<Identity> {
    [stream.index.summary.identity].into_iter().chain(about.derived_from.iter().copied()).collect()
}

impl super::Cache {
    /// What is recorded beside a stream's index.
    pub fn about(&self, stream: usize, cancel: &Cancel) -> Result<About> {
        self.shards.streams[stream].about(cancel)
    }
}

impl CachedStream {
    pub(super) fn about(&self, cancel: &Cancel) -> Result<About> {
        let store = match &self.settings.remote {
            // The user has been told that the cache is used unchecked.
            Some(_) if self.verifier.is_unreached() => return Ok(About::default()),
            Some(remote) => remote.clone(),
            None => Store::folder(&self.folder.local)?,
        };
        match read_about(&store, "", cancel) {
            // A program's own downloader may tell of a missing file in any way.
            Err(stored::Error::Store(error)) if error.kind() != ErrorKind::Cancelled => {
                log::warn!("a stream's tokenizer, classes and origin go unchecked: {error}");
                Ok(About::default())
            }
            about => Ok(about?),
        }
    }
}
