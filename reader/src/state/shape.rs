//! How a state has the shape of packed rows.

use mds_transform::RowShape;
use serde::{Deserialize, Serialize};

/// A [`RowShape`], or `None` where nothing is packed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "[usize; 3]", into = "[usize; 3]")]
pub(crate) struct StoredShape(pub Option<RowShape>);

impl TryFrom<[usize; 3]> for StoredShape {
    type Error = mds_transform::Error;

    fn try_from(numbers: [usize; 3]) -> Result<Self, Self::Error> {
        let [length, multiple_of, most] = numbers;
        let shape = RowShape { length, multiple_of, max_pieces: (most > 0).then_some(most) };
        if numbers == [0; 3] { Ok(Self(None)) } else { shape.check().map(|()| Self(Some(shape))) }
    }
}

impl From<StoredShape> for [usize; 3] {
    fn from(StoredShape(shape): StoredShape) -> Self {
        shape.map_or([0; 3], |it| [it.length, it.multiple_of, it.max_pieces.unwrap_or(0)])
    }
}
