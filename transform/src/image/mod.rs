//! Decoding and augmenting images, with the pixels that torchvision gives on Pillow.
//!
//! Crops and resizes only note what is to be done. At the chain's end, or once a transform needs the
//! pixels, the part of the file that the result needs is decoded and resampled. [`Normalize`] is applied
//! as the batch is written.
//!
//! It is all Rust, with vector code that is chosen at run time. `libjpeg-turbo-rs` decodes whole JPEGs
//! and does the inverse DCT: it gives the C library's bytes in about its time, and needs no nasm. Its
//! Huffman decoder can't skip blocks, so the usual kinds of JPEG have one of ours. Resampling is ours,
//! since `fast_image_resize` rounds differently than Pillow. So is BMP, since `zune-bmp` gives other
//! pixels than Pillow for several kinds.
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
mod arguments;
mod by_name;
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
mod patches;
mod picture;
mod pixels;
mod planes;
mod preview;
mod resample;
mod stack;
#[cfg(test)]
mod tests;
mod transparency;
mod undecoded;

pub use arguments::{Argument, Arguments};
pub use by_name::by_name;
pub use edits::{
    AfterFunction, AspectCrop, CenterCrop, ColorJitter, Decode, ErasedValue, GaussianBlur,
    Normalize, RandAugment, RandomApply, RandomCrop, RandomErasing, RandomGrayscale,
    RandomHorizontalFlip, RandomResizedCrop, RandomSolarize, RandomVerticalFlip, Resize, ResizeTo,
    TrivialAugmentWide, ViewGroup, Views,
};
pub use formats::is_decodable;
pub use geometry::Size;
pub use jpeg::{is_untiled_jpeg, tile_jpeg};
pub use padding::{Margins, PaddingMode};
pub(crate) use patches::{PatchShape, Patches};
pub use preview::{Preview, Viewable};
pub use resample::Filter;
pub(crate) use undecoded::Undecoded;
