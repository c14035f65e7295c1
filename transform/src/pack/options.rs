//! How to pack.

use std::str::FromStr;
use std::sync::Arc;

use super::{PackedArray, RowShape};
use crate::transform::INPUT_IDS;
use crate::{Error, Media, Result, Transforms};

/// How to pack.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Pack {
    /// The tokens in a row.
    pub length: usize,
    /// The column with each document's ids: `input_ids` unless set. Its `labels` are carried along.
    pub column: String,
    /// Whether documents are cut. Unless set, conversations and media stay whole, and nothing else.
    pub method: Option<PackMethod>,
    /// How many packers the rows come from in turn. Unless set, the first run's global batch size.
    pub lanes: Option<u64>,
    /// The id that fills a row up.
    pub pad: i64,
    /// What becomes of a document that is longer than a row. Unless set, a conversation is truncated,
    /// one with media is dropped, and all else is split. Losing over 1% of the trained tokens in that
    /// way is an error.
    pub overlong: Option<Overlong>,
    /// Columns with a value for each token. They are cut and joined with the ids, and padded with 0.
    pub per_token: Vec<String>,
    /// Which arrays a batch has, if not our own.
    pub layout: Option<PackLayout>,
    /// Each piece is padded to a multiple of this, as context parallelism needs: 1 unless set.
    pub multiple_of: usize,
    /// No row has more pieces. `cu_seq_lens` then has one shape, so that a model is compiled once.
    pub max_pieces: Option<usize>,
    /// That of the run's transforms. The reader sets it.
    #[doc(hidden)]
    pub media: Option<Arc<Media>>,
    defaults: (PackMethod, Overlong),
}

impl Pack {
    /// The longest row.
    pub const MAX_LENGTH: usize = RowShape::MAX_LENGTH;

    /// Rows of `length` tokens.
    pub fn new(length: usize) -> Self {
        Self {
            length,
            column: INPUT_IDS.into(),
            method: None,
            lanes: None,
            pad: 0,
            overlong: None,
            per_token: Vec::new(),
            layout: None,
            multiple_of: 1,
            max_pieces: None,
            media: None,
            defaults: (PackMethod::Concat, Overlong::Split),
        }
    }

    /// What fits a row.
    pub fn shape(&self) -> RowShape {
        RowShape { length: self.length, multiple_of: self.multiple_of, max_pieces: self.max_pieces }
    }

    /// Refuses what no row can be.
    pub fn check(&self) -> Result<()> {
        let mask = PackedArray::LossMask.name();
        if self.layout == Some(PackLayout::Shifted) && self.per_token.iter().any(|it| it == mask) {
            return Err(Error::Invalid(format!(
                "the shifted layout makes `{mask}` from the labels. In place of one in `per_token`, give `labels` that are -100 where it is 0"
            )));
        }
        self.shape().check()
    }

    /// The method and the `overlong` that suit what these transforms make. An evaluation loses no text.
    #[doc(hidden)]
    pub fn defaults_for(
        &self,
        made_by: &Transforms,
        is_evaluation: bool,
    ) -> (PackMethod, Overlong) {
        let overlong = match () {
            _ if self.method == Some(PackMethod::Concat) => return self.defaults,
            _ if made_by.makes_media() => Overlong::Drop,
            _ if !made_by.makes_conversations() => return self.defaults,
            _ if is_evaluation => Overlong::Split,
            _ => Overlong::Truncate,
        };
        (PackMethod::BestFit, overlong)
    }

    /// The same with rows of another shape.
    pub fn with_shape(&self, RowShape { length, multiple_of, max_pieces }: RowShape) -> Self {
        Self { length, multiple_of, max_pieces, ..self.clone() }
    }

    /// Has these hold where nothing is set.
    #[doc(hidden)]
    pub fn set_defaults(&mut self, defaults: (PackMethod, Overlong)) {
        self.defaults = defaults;
    }

    /// The method that holds.
    #[doc(hidden)]
    pub fn method(&self) -> PackMethod {
        self.method.unwrap_or(self.defaults.0)
    }

    /// The `overlong` that holds.
    #[doc(hidden)]
    pub fn overlong(&self) -> Overlong {
        self.overlong.unwrap_or(self.defaults.1)
    }
}

macro_rules! named_choices {
    ($(#[$about:meta])* $choice:ident for $option:literal { $($(#[$doc:meta])* $variant:ident $name:literal,)* }) => {
        $(#[$about])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $choice {
            $($(#[$doc])* $variant,)*
        }

        impl $choice {
            /// Each of them.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// What [`FromStr`] takes.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl FromStr for $choice {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                Self::ALL.iter().copied().find(|own| own.name() == name).ok_or_else(|| {
                    let names = [$($name),*].join(" or ");
                    Error::Invalid(format!("`{}` must be {names}, but is {name:?}", $option))
                })
            }
        }
    };
}

named_choices! {
    /// Whether documents are cut.
    PackMethod for "method" {
        /// Documents follow each other, and are cut where a row ends. Nothing is wasted.
        Concat "concat",
        /// Each document that fits a row stays whole. Those that follow soon are chosen to fill it.
        BestFit "best_fit",
    }
}

named_choices! {
    /// What becomes of a document that is longer than a row.
    Overlong for "overlong" {
        /// It goes on in further rows.
        Split "split",
        /// Its end is left out.
        Truncate "truncate",
        /// It is left out.
        Drop "drop",
    }
}

named_choices! {
    /// Which arrays a packed batch has.
    PackLayout for "layout" {
        /// Just the keyword arguments with which Hugging Face's models keep documents apart.
        Transformers "transformers",
        /// Each label is the token that follows, as Megatron, torchtitan and JAX take it.
        Shifted "shifted",
    }
}
