//! The transforms for images, from the options of their Python classes.

use std::sync::Arc;

use mds_reader::transform::image::{
    AfterFunction, CenterCrop, Decode, Margins, Normalize, RandomCrop, RandomHorizontalFlip,
    RandomResizedCrop, Resize, ResizeTo, Size,
};
use mds_reader::transform::{Error, Transform};

use crate::arguments::Arguments;
use crate::error::Result;

pub fn build(kind: &str, given: &Arguments<'_, '_>) -> Result<Arc<dyn Transform>> {
    Ok(match kind {
        "Decode" => Arc::new(decode(given)?),
        "AfterFunction" => Arc::new(AfterFunction {
            transform: given.get::<crate::transforms::Transform>("transform")?.0,
            channels_last: given.flag("channels_last")?,
            masks: given.get("masks")?,
        }),
        "Resize" => Arc::new(resize(given)?),
        "CenterCrop" => Arc::new(CenterCrop::new(size(given)?)?),
        "RandomCrop" => Arc::new(random_crop(given)?),
        "RandomResizedCrop" => Arc::new(random_resized_crop(given)?),
        "RandomHorizontalFlip" => Arc::new(flip(given)?),
        "Normalize" => Arc::new(Normalize::new(given.get("mean")?, given.get("std")?)?),
        _ => return Err(Error::Invalid(format!("there is no transform {kind:?}")).into()),
    })
}

fn size(given: &Arguments<'_, '_>) -> Result<Size> {
    let [height, width] = given.get("size")?;
    Ok(Size { height, width })
}

fn decode(given: &Arguments<'_, '_>) -> Result<Decode> {
    let mut transform = Decode::default();
    transform.channels_last = given.flag("channels_last")?;
    transform.apply_exif_orientation = given.flag("apply_exif_orientation")?;
    transform.masks = given.get("masks")?;
    transform.max_pixels = given.get::<Option<u64>>("max_pixels")?.unwrap_or(transform.max_pixels);
    Ok(transform)
}

fn resize(given: &Arguments<'_, '_>) -> Result<Resize> {
    let to = match (&given.get::<Vec<usize>>("size")?[..], given.get("max_size")?) {
        (&[height, width], None) => ResizeTo::Exactly(Size { height, width }),
        (&[length], max_size) => ResizeTo::Shorter { length, max_size },
        (&[], Some(max_size)) => ResizeTo::Longer(max_size),
        _ => {
            let rule = "`size` must be a height and a width; or a length, `max_size` or both";
            return Err(Error::Invalid(rule.into()).into());
        }
    };
    let mut transform = Resize::new(to)?;
    transform.filter = given.choice("interpolation")?;
    Ok(transform)
}

fn random_crop(given: &Arguments<'_, '_>) -> Result<RandomCrop> {
    let mut transform = RandomCrop::new(size(given)?)?;
    let [left, top, right, bottom] = given.get("padding")?;
    transform.padding = Margins { left, top, right, bottom };
    transform.pad_if_needed = given.flag("pad_if_needed")?;
    transform.padding_mode = given.choice("padding_mode")?;
    transform.fill = given.get("fill")?;
    transform.report = given.flag("report")?;
    Ok(transform)
}

fn random_resized_crop(given: &Arguments<'_, '_>) -> Result<RandomResizedCrop> {
    let mut transform =
        RandomResizedCrop::with_bounds(size(given)?, given.get("scale")?, given.get("ratio")?)?;
    transform.filter = given.choice("interpolation")?;
    transform.report = given.flag("report")?;
    Ok(transform)
}

fn flip(given: &Arguments<'_, '_>) -> Result<RandomHorizontalFlip> {
    let mut transform = RandomHorizontalFlip::new(given.get("p")?)?;
    transform.report = given.flag("report")?;
    Ok(transform)
}
