//! Building a transform from its class's name and its arguments, for Python and for job files.

use std::sync::Arc;

use super::arguments::{Argument, Arguments, Given};
use super::edits::{
    AspectCrop, CenterCrop, ColorJitter, Decode, ErasedValue, GaussianBlur, Normalize, RandAugment,
    RandomApply, RandomCrop, RandomErasing, RandomGrayscale, RandomHorizontalFlip,
    RandomResizedCrop, RandomSolarize, RandomVerticalFlip, Resize, ResizeTo, TrivialAugmentWide,
    ViewGroup, Views,
};
use super::geometry::Size;
use super::padding::Margins;
use super::resample::Filter;
use crate::{Error, Result, Transform};

/// The transform, with its field `report` as given.
macro_rules! reporting {
    ($given:expr, $transform:expr) => {{
        let mut transform = $transform;
        transform.report = $given.flag("report")?;
        Arc::new(transform)
    }};
}

/// The transform of this class. Its arguments have torchvision's names and defaults.
pub fn by_name(class: &str, mut arguments: Arguments) -> Result<Arc<dyn Transform>> {
    let given = &mut arguments;
    let p = |given: &mut Arguments, default| given.or("p", default, Given::number);
    let transform: Arc<dyn Transform> = match class {
        "Decode" => Arc::new(decode(given)?),
        "Resize" => Arc::new(resize(given)?),
        "AspectCrop" => reporting!(given, aspect_crop(given)?),
        "CenterCrop" => Arc::new(CenterCrop::new(given.required("size", Given::size)?)?),
        "RandomCrop" => reporting!(given, random_crop(given)?),
        "RandomResizedCrop" => reporting!(given, random_resized_crop(given)?),
        "RandomHorizontalFlip" => reporting!(given, RandomHorizontalFlip::new(p(given, 0.5)?)?),
        "RandomVerticalFlip" => reporting!(given, RandomVerticalFlip::new(p(given, 0.5)?)?),
        "RandomGrayscale" => reporting!(given, RandomGrayscale::new(p(given, 0.1)?)?),
        "RandomSolarize" => {
            let threshold = given.required("threshold", Given::number)?;
            reporting!(given, RandomSolarize::new(threshold, p(given, 0.5)?)?)
        }
        "ColorJitter" => reporting!(given, color_jitter(given)?),
        "GaussianBlur" => reporting!(given, gaussian_blur(given)?),
        "RandAugment" => reporting!(given, rand_augment(given)?),
        "TrivialAugmentWide" => reporting!(given, trivial_augment(given)?),
        "RandomErasing" => reporting!(given, random_erasing(given)?),
        "RandomApply" => {
            let members = given.required("transforms", members_that_may_be_skipped)?;
            reporting!(given, RandomApply::new(members, p(given, 0.5)?)?)
        }
        "Views" => Arc::new(views(given)?),
        "Normalize" => Arc::new(normalize(given)?),
        _ => return Err(Error::Invalid(format!("there is no image transform {class:?}"))),
    };
    arguments.check_all_taken().map(|()| transform)
}

fn decode(given: &mut Arguments) -> Result<Decode> {
    Ok(Decode {
        channels_last: given.flag("channels_last")?,
        apply_exif_orientation: given.flag("apply_exif_orientation")?,
        max_pixels: given.or("max_pixels", Decode::default().max_pixels, Given::count)?,
        masks: given.or("masks", Vec::new(), |names| names.each(Given::text))?,
        clip: given.flag("clip")?,
    })
}

fn interpolation(given: &mut Arguments, default: &str) -> Result<Filter> {
    given.or("interpolation", default.parse()?, Given::filter)
}

fn resize(given: &mut Arguments) -> Result<Resize> {
    let size = given.or("size", Vec::new(), |size| size.each(Given::count))?;
    let to = match (&size[..], given.or("max_size", None, |most| most.count().map(Some))?) {
        (&[height, width], None) => ResizeTo::Exactly(Size { height, width }),
        (&[length], max_size) => ResizeTo::Shorter { length, max_size },
        (&[], Some(max_size)) => ResizeTo::Longer(max_size),
        _ => {
            let rule = "`size` must be a height and a width; or a length, `max_size` or both";
            return Err(Error::Invalid(rule.into()));
        }
    };
    let mut transform = Resize::new(to)?;
    transform.filter = interpolation(given, "bilinear")?;
    // Pillow's images are always antialiased, in torchvision too.
    given.flag("antialias")?;
    Ok(transform)
}

fn aspect_crop(given: &mut Arguments) -> Result<AspectCrop> {
    let sizes = given.required("sizes", |sizes| {
        let pairs = sizes.each(|size| size.pair(Given::count));
        pairs.map_err(|_| sizes.unfit("like [(512, 512), (448, 576)]"))
    })?;
    let sizes = sizes.into_iter().map(|[height, width]| Size { height, width });
    let mut transform = AspectCrop::new(sizes.collect())?;
    transform.filter = interpolation(given, "bilinear")?;
    transform.random = given.flag("random")?;
    Ok(transform)
}

fn random_crop(given: &mut Arguments) -> Result<RandomCrop> {
    let mut transform = RandomCrop::new(given.required("size", Given::size)?)?;
    let [left, top, right, bottom] = given.or("padding", [0; 4], |it| it.repeated(Given::count))?;
    transform.padding = Margins { left, top, right, bottom };
    transform.pad_if_needed = given.flag("pad_if_needed")?;
    transform.padding_mode =
        given.or("padding_mode", Default::default(), |it| it.text()?.parse())?;
    transform.fill = given.or("fill", [0; 3], Given::color)?;
    Ok(transform)
}

fn bounds(given: &mut Arguments, name: &str, default: [f64; 2]) -> Result<[f64; 2]> {
    given.or(name, default, |bounds| bounds.pair(Given::number))
}

fn random_resized_crop(given: &mut Arguments) -> Result<RandomResizedCrop> {
    let mut transform = RandomResizedCrop::with_bounds(
        given.required("size", Given::size)?,
        bounds(given, "scale", [0.08, 1.0])?,
        bounds(given, "ratio", [3.0 / 4.0, 4.0 / 3.0])?,
    )?;
    transform.filter = interpolation(given, "bilinear")?;
    given.flag("antialias")?;
    Ok(transform)
}

fn color_jitter(given: &mut Arguments) -> Result<ColorJitter> {
    let mut around = |name, center: f64, least: f64| {
        given.or(name, [center; 2], |jitter| match jitter.each(Given::number).as_deref() {
            Ok(&[low, high]) => Ok([low, high]),
            Ok(&[spread]) if spread >= 0.0 => Ok([least.max(center - spread), center + spread]),
            _ => Err(jitter.unfit("two bounds or a number from 0 up")),
        })
    };
    ColorJitter::new(
        around("brightness", 1.0, 0.0)?,
        around("contrast", 1.0, 0.0)?,
        around("saturation", 1.0, 0.0)?,
        around("hue", 0.0, f64::NEG_INFINITY)?,
    )
}

fn gaussian_blur(given: &mut Arguments) -> Result<GaussianBlur> {
    // Unlike `size`, torchvision has this one's width first.
    let kernel = given.required("kernel_size", Given::size)?.transposed();
    GaussianBlur::new(kernel, given.or("sigma", [0.1, 2.0], |it| it.repeated(Given::number))?)
}

fn rand_augment(given: &mut Arguments) -> Result<RandAugment> {
    let mut transform = RandAugment::new(
        given.or("num_ops", 2, Given::count)?,
        given.or("magnitude", 9, Given::count)?,
        given.or("num_magnitude_bins", 31, Given::count)?,
        interpolation(given, "nearest")?,
    )?;
    transform.fill = given.or("fill", [0; 3], Given::color)?;
    Ok(transform)
}

fn trivial_augment(given: &mut Arguments) -> Result<TrivialAugmentWide> {
    let bins = given.or("num_magnitude_bins", 31, Given::count)?;
    let mut transform = TrivialAugmentWide::new(bins, interpolation(given, "nearest")?)?;
    transform.fill = given.or("fill", [0; 3], Given::color)?;
    Ok(transform)
}

fn random_erasing(given: &mut Arguments) -> Result<RandomErasing> {
    if given.flag("inplace")? {
        let cause = "`inplace` isn't supported, since there is no tensor yet: leave it out";
        return Err(Error::Invalid(cause.into()));
    }
    let value = given.or("value", ErasedValue::Constant([0.0; 3]), |given| match &given.value {
        Argument::Text(name) if name == "random" => Ok(ErasedValue::Random),
        Argument::Text(_) => Err(given.unfit("numbers or 'random'")),
        _ => given.repeated(Given::float).map(ErasedValue::Constant),
    })?;
    RandomErasing::new(
        given.or("p", 0.5, Given::number)?,
        bounds(given, "scale", [0.02, 0.33])?,
        bounds(given, "ratio", [0.3, 3.3])?,
        value,
    )
}

fn normalize(given: &mut Arguments) -> Result<Normalize> {
    // Nobody else has the image, so either way gives the same.
    given.flag("inplace")?;
    let mut of_channels = |name| given.required(name, |it| it.repeated(Given::float));
    Normalize::new(of_channels("mean")?, of_channels("std")?)
}

fn views(given: &mut Arguments) -> Result<Views> {
    let group = |(name, value)| {
        let view = Given { name, value };
        match &view.items()[..] {
            [count @ Given { value: Argument::Integer(_), .. }, members] => Ok(ViewGroup {
                count: count.count()?,
                transforms: members.each(|it| member(it).and_then(|it| by_name(&it.0, it.1)))?,
                name: view.name,
            }),
            _ => Err(view.unfit("a count and a list of transforms")),
        }
    };
    Views::new(given.0.drain(..).map(group).collect::<Result<_>>()?)
}

fn members_that_may_be_skipped(members: &Given) -> Result<Vec<Arc<dyn Transform>>> {
    members.each(|given| {
        let (class, arguments) = member(given)?;
        if class == "Normalize" || arguments.clone().flag("report")? {
            return Err(Error::Invalid(
                "`RandomApply` can't hold `Normalize` or a transform with `report`, since a batch's samples must have the same names and types".into(),
            ));
        }
        by_name(&class, arguments)
    })
}

fn member(given: &Given) -> Result<(String, Arguments)> {
    let (class, mut arguments) = match given.value.clone() {
        Argument::Text(class) => (class, Arguments::default()),
        Argument::Transform(class, arguments) => (class, arguments),
        _ => return Err(given.unfit("a list of image transforms")),
    };
    if ["Decode", "Views"].contains(&&*class) {
        return Err(given.unfit("transforms of decoded images, and no `Decode` or `Views`"));
    }
    if arguments.optional("output").is_some() {
        return Err(Error::Invalid("a transform within another can't have an `output`".into()));
    }
    Ok((class, arguments))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn built(class: &str, arguments: serde_json::Value) -> Result<String> {
        by_name(class, (&arguments).into()).map(|transform| transform.identity())
    }

    #[test]
    fn short_forms_mean_what_torchvision_takes_them_for() {
        for (class, short, long) in [
            ("CenterCrop", json!({"size": 8}), json!({"size": [8, 8]})),
            (
                "Resize",
                json!({"size": 8, "interpolation": 3}),
                json!({"size": [8], "interpolation": "bicubic"}),
            ),
            ("ColorJitter", json!({"contrast": 2}), json!({"contrast": [0, 3], "hue": null})),
            (
                "RandomCrop",
                json!({"size": 8, "padding": [1, 2]}),
                json!({"size": 8, "padding": [1, 2, 1, 2]}),
            ),
            (
                "RandomApply",
                json!({"transforms": "ColorJitter"}),
                json!({"transforms": [{"ColorJitter": {}}]}),
            ),
        ] {
            assert_eq!(built(class, short).unwrap(), built(class, long).unwrap());
        }
    }

    #[test]
    fn a_wrong_argument_is_named() {
        for (class, arguments, cause) in [
            ("Resize", json!({"size": 8, "sise": 8}), "no argument `sise`"),
            ("CenterCrop", json!({}), "`size` is missing"),
            ("CenterCrop", json!({"size": [1, 2, 3]}), "`size` must have 1 or 2 numbers"),
            ("CenterCrop", json!({"size": -1}), "`size` must be a non-negative"),
            ("Decode", json!({"clip": "no"}), "`clip` must be True or False"),
            ("Views", json!({"small": [2, ["Decode"]]}), "no `Decode`"),
            ("Views", json!({"small": [2, "Rotate"]}), "no image transform \"Rotate\""),
        ] {
            let error = built(class, arguments).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
