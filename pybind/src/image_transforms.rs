//! The transforms for images, from the options of their Python classes.

use std::sync::Arc;

use mds_reader::transform::image::{
    AfterFunction, CenterCrop, ColorJitter, Decode, ErasedValue, GaussianBlur, Margins, Normalize,
    RandAugment, RandomApply, RandomCrop, RandomErasing, RandomGrayscale, RandomHorizontalFlip,
    RandomResizedCrop, RandomSolarize, RandomVerticalFlip, Resize, ResizeTo, Size,
    TrivialAugmentWide, ViewGroup, Views,
};
use mds_reader::transform::{Error, Transform};

use crate::arguments::Arguments;
use crate::error::Result;

/// The transform, with its field `report` as given.
macro_rules! reporting {
    ($given:expr, $transform:expr) => {{
        let mut transform = $transform;
        transform.report = $given.flag("report")?;
        Arc::new(transform)
    }};
}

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
        "RandomHorizontalFlip" => reporting!(given, RandomHorizontalFlip::new(given.get("p")?)?),
        "RandomVerticalFlip" => reporting!(given, RandomVerticalFlip::new(given.get("p")?)?),
        "RandomGrayscale" => reporting!(given, RandomGrayscale::new(given.get("p")?)?),
        "RandomSolarize" => {
            reporting!(given, RandomSolarize::new(given.get("threshold")?, given.get("p")?)?)
        }
        "ColorJitter" => reporting!(given, color_jitter(given)?),
        "GaussianBlur" => reporting!(given, gaussian_blur(given)?),
        "RandAugment" => reporting!(given, rand_augment(given)?),
        "TrivialAugmentWide" => reporting!(given, trivial_augment(given)?),
        "RandomErasing" => reporting!(given, random_erasing(given)?),
        "RandomApply" => reporting!(
            given,
            RandomApply::new(unwrapped(given.get("transforms")?), given.get("p")?)?
        ),
        "Views" => Arc::new(views(given)?),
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
    transform.clip = given.flag("clip")?;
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

fn color_jitter(given: &Arguments<'_, '_>) -> Result<ColorJitter> {
    let (brightness, contrast) = (given.get("brightness")?, given.get("contrast")?);
    Ok(ColorJitter::new(brightness, contrast, given.get("saturation")?, given.get("hue")?)?)
}

fn gaussian_blur(given: &Arguments<'_, '_>) -> Result<GaussianBlur> {
    // Unlike `size`, torchvision has this one's width first.
    let [width, height] = given.get("kernel_size")?;
    Ok(GaussianBlur::new(Size { height, width }, given.get("sigma")?)?)
}

fn rand_augment(given: &Arguments<'_, '_>) -> Result<RandAugment> {
    let mut transform = RandAugment::new(
        given.get("num_ops")?,
        given.get("magnitude")?,
        given.get("num_magnitude_bins")?,
        given.choice("interpolation")?,
    )?;
    transform.fill = given.get("fill")?;
    Ok(transform)
}

fn trivial_augment(given: &Arguments<'_, '_>) -> Result<TrivialAugmentWide> {
    let mut transform =
        TrivialAugmentWide::new(given.get("num_magnitude_bins")?, given.choice("interpolation")?)?;
    transform.fill = given.get("fill")?;
    Ok(transform)
}

fn random_erasing(given: &Arguments<'_, '_>) -> Result<RandomErasing> {
    let value = given.get::<Option<_>>("value")?.map_or(ErasedValue::Random, ErasedValue::Constant);
    Ok(RandomErasing::new(given.get("p")?, given.get("scale")?, given.get("ratio")?, value)?)
}

fn views(given: &Arguments<'_, '_>) -> Result<Views> {
    let groups = given.get::<Vec<(String, usize)>>("counts")?.into_iter();
    let groups = groups
        .zip(given.get::<Vec<_>>("transforms")?)
        .map(|((name, count), own)| ViewGroup { name, count, transforms: unwrapped(own) });
    Ok(Views::new(groups.collect())?)
}

fn unwrapped(transforms: Vec<crate::transforms::Transform>) -> Vec<Arc<dyn Transform>> {
    transforms.into_iter().map(|transform| transform.0).collect()
}
