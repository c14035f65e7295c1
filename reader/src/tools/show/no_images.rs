//! What stands in for `images.rs` in a build that decodes none. The browser shows their files.

use mds_transform::Cell;

use super::media::Embedded;

#[derive(Default)]
pub(super) struct Gallery {}

impl Gallery {
    pub fn of(_: &mds_transform::Row<'_>, _: &[String], _: &super::batched::Batched) -> Self {
        Self {}
    }

    pub fn show(&self, _: &str, _: &mut Embedded) -> Option<String> {
        None
    }
}

pub(super) fn is_mask(_: &Cell<'_>) -> bool {
    false
}

pub(super) fn sizes(_: &Cell<'_>) -> Vec<(usize, usize)> {
    Vec::new()
}
