//! The arrays that packed rows have for each token, if their documents may have images.

use mds_format::DType;

use super::{Document, Pack, PackedRow};
use crate::{Cell, Error, Media, Numbers, Result};

pub(crate) fn as_integers(numbers: &Numbers<'_>) -> Result<Vec<i64>> {
    let mut integers = vec![0; numbers.bytes.len() / numbers.dtype.size()];
    numbers.dtype.cast(&numbers.bytes, DType::I64, bytemuck::cast_slice_mut(&mut integers))?;
    Ok(integers)
}

impl Document {
    /// One of its other columns. It is empty if there is none of that name.
    fn integers(&self, name: &str) -> Result<Vec<i64>> {
        let numbers = self.others.get(name).map(Cell::numbers).transpose()?.flatten();
        numbers.as_ref().map_or(Ok(Vec::new()), as_integers)
    }

    fn of_each_token(&self, name: &str) -> Result<Vec<i64>> {
        let (mut values, tokens) = (self.integers(name)?, self.tokens.shape[0]);
        if self.others.get(name).is_some() && values.len() != tokens {
            return Err(Error::BadRow(format!("it has {tokens} ids, but {} {name}", values.len())));
        }
        values.resize(tokens, 0);
        Ok(values)
    }

    /// M-RoPE's time, height and width for each token, as transformers' `get_rope_index` has them.
    fn rope_positions(&self, merge_size: usize) -> Result<Vec<[i64; 3]>> {
        let (types, grids) =
            (self.of_each_token(Media::TOKEN_TYPES)?, self.integers(Media::GRIDS)?);
        let unlike = || {
            let (types, grids) = (Media::TOKEN_TYPES, Media::GRIDS);
            Error::BadRow(format!("its `{types}` don't have the images that `{grids}` has"))
        };
        let mut grids = grids.as_chunks::<3>().0.iter();
        let mut positions = Vec::with_capacity(types.len());
        let mut next = 0;
        while let Some(&kind) = types.get(positions.len()) {
            if kind == 0 {
                positions.push([next; 3]);
                next += 1;
                continue;
            }
            let [_, down, across] =
                grids.next().ok_or_else(unlike)?.map(|it| it / merge_size as i64);
            let tokens = types[positions.len()..].iter().take_while(|&&own| own == kind).count();
            if down.min(across) < 1 || down.saturating_mul(across) > tokens as i64 {
                return Err(unlike());
            }
            let square = |at| [next, next + at / across, next + at % across];
            positions.extend((0..down * across).map(square));
            next += down.max(across);
        }
        grids.next().map_or(Ok(positions), |_| Err(unlike()))
    }
}

/// An error, with the id of the sample that has caused it.
type Blamed<T> = Result<T, (u64, Error)>;

/// One of [`Media::per_token`] for some rows, each after the other.
pub fn media_per_token(rows: &[PackedRow], pack: &Pack, name: &str) -> Blamed<Vec<i64>> {
    let mut all = vec![0; rows.len() * pack.length];
    for (row, place) in rows.iter().zip(all.chunks_exact_mut(pack.length)) {
        let mut start = 0;
        for (document, tokens) in row.pieces() {
            let values = document.of_each_token(name).map_err(|cause| (document.id, cause))?;
            place[start..][..tokens.len()].copy_from_slice(&values[tokens.clone()]);
            start += pack.shape().room_for(tokens.len());
        }
    }
    Ok(all)
}

/// 4 x rows x length, from 0 in each piece: the tokens' own numbers, by which transformers tells pieces
/// apart, and then M-RoPE's time, height and width.
pub fn rope_positions(rows: &[PackedRow], pack: &Pack, merge_size: usize) -> Blamed<Vec<i64>> {
    let mut axes: [Vec<i64>; 4] = Default::default();
    let mut add_piece = |own: &[[i64; 3]], room: usize| {
        let [plain, others @ ..] = &mut axes;
        plain.extend(0..room as i64);
        for (axis, values) in others.iter_mut().enumerate() {
            let padding = own.len() as i64..room as i64;
            values.extend(own.iter().map(|position| position[axis]).chain(padding));
        }
    };
    for row in rows {
        for (document, tokens) in row.pieces() {
            let all = document.rope_positions(merge_size).map_err(|cause| (document.id, cause))?;
            // Only text is ever split, and each of its pieces counts from 0.
            add_piece(&all[..tokens.len()], pack.shape().room_for(tokens.len()));
        }
        add_piece(&[], pack.length - row.room_taken(pack.shape()));
    }
    Ok(axes.concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{INPUT_IDS, Overlong, Row};

    const IMAGE: u32 = 9;

    fn pack(length: usize) -> Pack {
        let mut pack = Pack::new(length);
        pack.overlong = Some(Overlong::Truncate);
        pack.media = Some(Media { image_tokens: vec![IMAGE], ..Media::default() }.into());
        pack
    }

    fn document(types: &[u32], grids: &[i64]) -> Document {
        let ids = Vec::from_iter(types.iter().map(|kind| kind * IMAGE));
        let mut row = Row::default();
        row.set(INPUT_IDS, Cell::Numbers(Numbers::from_slice(&ids)));
        row.set(Media::TOKEN_TYPES, Cell::Numbers(Numbers::from_slice(types)));
        row.set(Media::GRIDS, Cell::Numbers(Numbers::from_slice(grids)));
        Document::of(0, row, &pack(1), |_, _| true).unwrap()
    }

    #[test]
    fn text_goes_on_after_an_images_longer_side() {
        let mut row = PackedRow::default();
        row.push(&document(&[0, 1, 1, 1, 1, 1, 1, 0], &[1, 4, 6]).into(), 0..8);
        row.push(&document(&[0, 0], &[]).into(), 0..2);
        let expected = [
            [0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 0],
            [0, 1, 1, 1, 1, 1, 1, 4, 0, 1, 0],
            [0, 1, 1, 1, 2, 2, 2, 4, 0, 1, 0],
            [0, 1, 2, 3, 1, 2, 3, 4, 0, 1, 0],
        ];
        assert_eq!(rope_positions(&[row], &pack(11), 2).unwrap(), expected.concat());
    }

    #[test]
    fn grids_that_are_not_the_tokens_are_refused() {
        for grids in [&[][..], &[1, 2, 2], &[1, 4, 4], &[1, 0, 4], &[1, 2, 4, 1, 2, 2]] {
            assert!(document(&[0, 1, 1, 0], grids).rope_positions(2).is_err(), "{grids:?}");
        }
    }

    #[test]
    fn truncating_keeps_every_image_or_nothing() {
        for (length, kept) in [(1, 0), (2, 0), (3, 3), (4, 4)] {
            let mut own = document(&[0, 1, 1, 0, 0], &[1, 2, 4]);
            own.fit(&pack(length)).unwrap();
            assert_eq!(own.len(), kept);
        }
    }
}
