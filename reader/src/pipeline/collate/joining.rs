//! Joining arrays along their first axis, with their further axes padded.

use mds_format::DType;
use mds_transform::{ArrayType, Cell, Numbers};
use smallvec::SmallVec;

fn type_and_shape(cell: &Cell<'_>) -> mds_format::Result<(DType, SmallVec<[usize; 2]>)> {
    let found = cell.type_and_shape()?.filter(|(_, shape)| !shape.is_empty());
    found.ok_or_else(|| mds_format::Error::Invalid("it holds no array".into()))
}

/// Makes room for one more array: after the others along the first axis, and within them along the rest.
pub(super) fn widen(
    all: &mut Option<(DType, Vec<usize>)>,
    cell: &Cell<'_>,
) -> mds_format::Result<()> {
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
