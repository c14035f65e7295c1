//! The columns of conversations with images, as transformers' processors join them.

use mds_format::DType;
use mds_transform::{
    ArrayType, Cell, INPUT_IDS, Media, Numbers, Pack, PackedRow, Positions, Row, media_per_token,
    rope_positions,
};
use smallvec::SmallVec;

use super::Collator;
use super::array_plan::{ArrayPlan, Blame, Content};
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

fn type_and_shape(cell: &Cell<'_>) -> mds_format::Result<(DType, SmallVec<[usize; 2]>)> {
    let found = match cell {
        Cell::Deferred(array) => Some((array.dtype(), array.shape())),
        _ => cell.numbers()?.map(|numbers| (numbers.dtype, numbers.shape)),
    };
    let found = found.filter(|(_, shape)| !shape.is_empty());
    found.ok_or_else(|| mds_format::Error::Invalid("it holds no array".into()))
}

/// Makes room for one more array: after the others along the first axis, and within them along the rest.
fn widen(all: &mut Option<(DType, Vec<usize>)>, cell: &Cell<'_>) -> mds_format::Result<()> {
    let (dtype, own) = type_and_shape(cell)?;
    let (common, shape) = all.get_or_insert_with(|| (dtype, vec![0; own.len()]));
    if *common != dtype || shape.len() != own.len() {
        return Err(mds_format::Error::Invalid(format!(
            "it has {dtype} of the shape {own:?}, unlike others in its batch"
        )));
    }
    shape[0] += own[0];
    shape.iter_mut().zip(&own).skip(1).for_each(|(axis, &length)| *axis = length.max(*axis));
    Ok(())
}

/// Writes one part of a joined array, whose further axes are `axes`. Gives the room that is left.
pub(super) fn write_part<'a>(
    cell: &Cell<'_>,
    kind: ArrayType,
    axes: &[usize],
    target: &'a mut [u8],
) -> mds_format::Result<&'a mut [u8]> {
    let (_, shape) = type_and_shape(cell)?;
    let (place, rest) =
        target.split_at_mut(shape[0] * axes.iter().product::<usize>() * kind.size());
    match cell {
        // These need padding at their end at most.
        Cell::Deferred(array)
            if shape[1..] == *axes || shape[0] == 1 && shape[2..] == axes[1..] =>
        {
            let (own, padding) = place.split_at_mut(shape.iter().product::<usize>() * kind.size());
            padding.fill(0);
            array.write(kind, own)?;
        }
        _ => {
            if let Some(Numbers { dtype, bytes, .. }) = cell.numbers()? {
                write_padded((dtype, &bytes, &shape), kind, axes, place)?;
            }
        }
    }
    Ok(rest)
}

/// Pads each further axis with zeros, which is how models know a tile that only fills up.
fn write_padded(
    (dtype, bytes, shape): (DType, &[u8], &[usize]),
    kind: ArrayType,
    axes: &[usize],
    target: &mut [u8],
) -> mds_format::Result<()> {
    let step = axes.iter().product::<usize>() * kind.size();
    let (place, padding) = target.split_at_mut(if bytes.is_empty() { 0 } else { shape[0] * step });
    padding.fill(0);
    if bytes.is_empty() || shape[1..] == *axes {
        return kind.cast_from(dtype, bytes, place);
    }
    let mut steps = bytes.chunks_exact(bytes.len() / shape[0]).zip(place.chunks_exact_mut(step));
    steps
        .try_for_each(|(own, room)| write_padded((dtype, own, &shape[1..]), kind, &axes[1..], room))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_further_axis_is_padded_with_zeros() {
        let numbers =
            Numbers { shape: [2, 1, 2][..].into(), ..Numbers::from_slice(&[1u8, 2, 3, 4]) };
        let mut target = [9; 13];
        let rest = write_part(&Cell::Numbers(numbers), DType::U8.into(), &[2, 3], &mut target);
        assert_eq!(rest.unwrap().len(), 1);
        assert_eq!(target, [1, 2, 0, 0, 0, 0, 3, 4, 0, 0, 0, 0, 9]);
    }
}
