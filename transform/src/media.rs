//! What a conversation with images has besides its ids and labels.

/// The columns that a vision-language model takes. A row may lack any of them, as text alone does.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Media {
    /// Those with an integer for each token, such as `mm_token_type_ids`. Text and padding have 0.
    pub per_token: Vec<String>,
    /// The images' arrays, such as `pixel_values`. A batch has them joined along their first axis.
    pub arrays: Vec<String>,
    /// The ids that stand for an image, or for a part of one. No cut may take any of them away.
    pub image_tokens: Vec<u32>,
    /// What a packed batch's `position_ids` are.
    pub positions: Positions,
}

/// How a model numbers its tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Positions {
    /// One after another, an image's too.
    #[default]
    Sequential,
    /// By time, height and width, as [Qwen2-VL](https://arxiv.org/abs/2409.12191) does. It goes by
    /// [`Media::TOKEN_TYPES`] and [`Media::GRIDS`].
    MRope {
        /// A token stands for a square with so many patches along each side.
        merge_size: usize,
    },
    /// In some way of its own, so its conversations can't be packed.
    Unknown,
}

impl Media {
    /// The column that has 1 for an image's tokens, and 0 for text.
    pub const TOKEN_TYPES: &str = "mm_token_type_ids";
    /// The column with each image's frames, and its patches down and across.
    pub const GRIDS: &str = "image_grid_thw";

    /// The names of all its columns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.per_token.iter().chain(&self.arrays).map(String::as_str)
    }

    /// Whether any of these ids is an image's.
    pub(crate) fn has_image(&self, ids: impl IntoIterator<Item = i64>) -> bool {
        ids.into_iter().any(|id| self.image_tokens.iter().any(|&own| i64::from(own) == id))
    }
}
