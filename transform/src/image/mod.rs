//! Decoding and augmenting images, with the pixels that torchvision gives on Pillow.
//!
//! Crops and resizes only note what is to be done. At the chain's end, or once a transform needs the
//! pixels, the part of the file that the result needs is decoded and resampled. [`Normalize`] is applied
//! as the batch is written.
//!
//! ```
//! use std::sync::Arc;
//!
//! use mds_transform::image::{Decode, RandomHorizontalFlip, RandomResizedCrop, Size};
//! use mds_transform::{Transform, Transforms};
//!
//! let chain: [Arc<dyn Transform>; 3] = [
//!     Arc::new(Decode::default()),
//!     Arc::new(RandomResizedCrop::new(Size::square(224))?),
//!     Arc::new(RandomHorizontalFlip::new(0.5)?),
//! ];
//! Transforms::default().add(["image"], chain);
//! # Ok::<(), mds_transform::Error>(())
//! ```

mod absent;
mod editable;
mod edits;
mod formats;
mod geometry;
mod jpeg;
pub(crate) mod list;
mod mask;
mod output;
mod packed;
mod padding;
mod picture;
mod pixels;
mod planes;
mod resample;
mod stack;
#[cfg(test)]
mod tests;

pub use edits::{
    AfterFunction, CenterCrop, ColorJitter, Decode, ErasedValue, GaussianBlur, Normalize,
    RandAugment, RandomApply, RandomCrop, RandomErasing, RandomGrayscale, RandomHorizontalFlip,
    RandomResizedCrop, RandomSolarize, RandomVerticalFlip, Resize, ResizeTo, TrivialAugmentWide,
    ViewGroup, Views,
};
pub use formats::is_decodable;
pub use geometry::Size;
pub use jpeg::{is_untiled_jpeg, tile_jpeg};
pub use padding::{Margins, PaddingMode};
pub use resample::Filter;
