//! The columns of conversations with images, as transformers' processors join them.

use mds_format::DType;
use mds_transform::{
    Cell, INPUT_IDS, Media, Numbers, Pack, PackedRow, Positions, Row, media_per_token,
    rope_positions,
};

use super::Collator;
use super::array_plan::{ArrayPlan, Blame, Content};
use super::joining::widen;
use crate::Result;
use crate::pipeline::options::{BatchOptions, Ragged};
use crate::pipeline::sink::Sink;

/// Moves some columns out of each row, into a row of their own.
pub(super) fn take<'a, 'name>(
    rows: &mut [Row<'a>],
    names: impl Iterator<Item = &'name str>,
) -> Vec<Row<'a>> {
    let mut taken = vec![Row::default(); rows.len()];
    for name in names {
        for (row, own) in rows.iter_mut().zip(&mut taken) {
            row.remove(name).into_iter().for_each(|cell| own.set(name.to_owned(), cell));
        }
    }
    taken
}

/// Gives rows of plain text the zeros that others have for their text's tokens.
pub(super) fn add_per_token(rows: &mut [Row<'_>], media: &Media) {
    for row in rows {
        let Some(tokens) = row.get(INPUT_IDS).and_then(Cell::length) else { continue };
        for name in &media.per_token {
            if row.get(name).is_none() {
                row.set(name.clone(), Cell::Numbers(Numbers::from_slice(&vec![0i64; tokens])));
            }
        }
    }
}

/// Each of [`Media::arrays`] that any row has something of. Models fail on an empty one.
pub(super) fn plan_arrays<'a>(
    rows: &'a [Row<'_>],
    options: &BatchOptions,
    has_offsets: bool,
    blame: Blame<'a>,
) -> Result<Vec<ArrayPlan<'a>>> {
    let mut plans = Vec::new();
    for name in options.media.iter().flat_map(|media| &media.arrays) {
        let mut parts = Vec::new();
        let mut ends = vec![0];
        let mut all: Option<(DType, Vec<usize>)> = None;
        for (number, row) in rows.iter().enumerate() {
            if let Some(cell) = row.get(name).filter(|cell| cell.length() != Some(0)) {
                widen(&mut all, cell)
                    .map_err(|cause| blame(number, cause.at(format_args!("column {name:?}"))))?;
                parts.push((number, cell));
            }
            ends.push(all.as_ref().map_or(0, |(_, shape)| shape[0] as u64));
        }
        let Some((dtype, shape)) = all else { continue };
        let (kind, content) = (options.type_of(name, dtype), Content::Joined { parts, blame });
        plans.push(ArrayPlan { name: name.clone(), kind, shape, content });
        let offsets = match options.ragged.get(name) {
            Some(Ragged::Flat { offsets }) => Some(offsets.clone()),
            _ => has_offsets.then(|| format!("{name}_offsets")),
        };
        plans.extend(offsets.map(|name| ArrayPlan {
            kind: options.type_of(&name, DType::I64),
            shape: vec![ends.len()],
            content: Content::Offsets(ends),
            name,
        }));
    }
    Ok(plans)
}

impl<S: Sink> Collator<S> {
    /// Adds [`Media::per_token`], and puts any positions of the model's own in the place of ours.
    pub(super) fn plan_media_of_tokens(
        &self,
        rows: &[PackedRow],
        pack: &Pack,
        plans: &mut Vec<ArrayPlan<'_>>,
    ) -> Result<()> {
        let Some(media) = &self.options.media else { return Ok(()) };
        let blame = |(id, cause)| self.transformer.blame(id, cause);
        for name in &media.per_token {
            plans.push(ArrayPlan {
                name: name.clone(),
                kind: self.options.type_of(name, DType::I64),
                shape: vec![rows.len(), pack.length],
                content: Content::Ids(media_per_token(rows, pack, name).map_err(blame)?),
            });
        }
        if let Positions::MRope { merge_size } = media.positions
            && let Some(plan) = plans.iter_mut().find(|plan| plan.name == "position_ids")
        {
            plan.shape.insert(0, 4);
            plan.content = Content::Ids(rope_positions(rows, pack, merge_size).map_err(blame)?);
        }
        Ok(())
    }
}
