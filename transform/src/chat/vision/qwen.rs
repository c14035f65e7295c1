//! The processor of Qwen2-VL, Qwen2.5-VL and Qwen3-VL, with the results of transformers' on Pillow.

use std::iter::repeat_n;
use std::sync::Arc;

use mds_store::{Cancel, ModelFiles};
use serde_json::Value;
use smallvec::smallvec;

use super::{Processed, Processor};
use crate::chat::{Chat, Conversation};
use crate::image::{Filter, PatchShape, Patches, Size, Undecoded};
use crate::{Cell, Context, Error, Media, Named, Numbers, Positions, Result};

const CLASSES: [&str; 3] = ["Qwen2VLProcessor", "Qwen2_5_VLProcessor", "Qwen3VLProcessor"];
const IMAGE_TOKEN: &str = "<|image_pad|>";
const VIDEO_TOKEN: &str = "<|video_pad|>";
const PIXEL_VALUES: &str = "pixel_values";
/// The most by which an image's longer side may exceed its shorter one.
const MOST_RATIO: usize = 200;

/// How the Qwen-VL family makes an image into patches. The default is Qwen2-VL's.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use mds_store::{Cancel, ModelFiles};
/// use mds_transform::{Chat, ChatOptions, QwenProcessor, Tokenizer, Transform, Transforms};
///
/// # fn example(files: &ModelFiles, tokenizer: Tokenizer) -> Result<(), Box<dyn std::error::Error>> {
/// let options = ChatOptions::of_processor(files, None, &Cancel::never())?;
/// let mut processor = QwenProcessor::of_model(files, &Cancel::never())?;
/// processor.max_pixels = 512 * 512;
/// let chat: Arc<dyn Transform> = Arc::new(Chat::new(tokenizer, options)?.with_qwen(processor)?);
/// Transforms::default().add(["messages", "images"], [chat]);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct QwenProcessor {
    /// An image with fewer is enlarged.
    pub min_pixels: usize,
    /// An image with more is shrunk.
    pub max_pixels: usize,
    /// The pixels along a patch's side.
    pub patch_size: usize,
    /// A patch has its pixels so many times, as if they were a video's frames.
    pub temporal_patch_size: usize,
    /// A token stands for a square with so many patches along each side.
    pub merge_size: usize,
    /// For resizing.
    pub filter: Filter,
    /// Each byte becomes (byte x this - mean) / std.
    pub rescale_factor: f64,
    /// For red, green and blue.
    pub mean: [f32; 3],
    /// For red, green and blue.
    pub std: [f32; 3],
}

impl Default for QwenProcessor {
    #[allow(clippy::excessive_precision, reason = "CLIP's numbers, as they are published")]
    fn default() -> Self {
        Self {
            min_pixels: 56 * 56,
            max_pixels: 28 * 28 * 1280,
            patch_size: 14,
            temporal_patch_size: 2,
            merge_size: 2,
            filter: Filter::Bicubic,
            rescale_factor: 1.0 / 255.0,
            mean: [0.48145466, 0.4578275, 0.40821073],
            std: [0.26862954, 0.26130258, 0.27577711],
        }
    }
}

impl QwenProcessor {
    /// As a model's files have it. A processor of another family is refused.
    pub fn of_model(files: &ModelFiles, cancel: &Cancel) -> Result<Self> {
        Self::from_json(&Self::settings_of_model(files, cancel)?)
    }

    /// What [`Self::of_model`] gives to [`Self::from_json`].
    pub fn settings_of_model(files: &ModelFiles, cancel: &Cancel) -> Result<String> {
        let read = |name: &str| {
            let text = files.text_if_there(name, cancel).map_err(|it| Error::Fatal(it.into()))?;
            parse(text.as_deref().unwrap_or("{}"), name)
        };
        let whole = read("processor_config.json")?;
        let own = match whole.get("image_processor") {
            Some(own) => own.clone(),
            None => read("preprocessor_config.json")?,
        };
        match [&whole, &own].into_iter().find_map(|json| json["processor_class"].as_str()) {
            Some(class) if CLASSES.contains(&class) => Ok(own.to_string()),
            class => Err(Error::Invalid(format!(
                "{} has {}, and none of {CLASSES:?}. In Python, `Chat` takes any processor of transformers",
                files.place(),
                class.unwrap_or("no `processor_class`"),
            ))),
        }
    }

    /// From an image processor's settings, as `preprocessor_config.json` has them.
    pub fn from_json(json: &str) -> Result<Self> {
        let settings = parse(json, "the image processor's configuration")?;
        let given = |pointer: &str| settings.pointer(pointer).filter(|value| !value.is_null());
        let unfit = |pointer: &str| {
            let (name, value) = (&pointer[1..], given(pointer).unwrap_or(&Value::Null));
            Error::Invalid(format!("the image processor's `{name}` can't be {value}"))
        };
        let is_off = |pointer: &str| given(pointer) == Some(&Value::Bool(false));
        if let Some(pointer) = ["/do_resize", "/do_convert_rgb"].into_iter().find(|it| is_off(it)) {
            return Err(unfit(pointer));
        }
        let mut own = Self::default();
        // Later ones win.
        let read_count = |pointers: &[&str], count: &mut usize| {
            for (pointer, value) in pointers.iter().filter_map(|it| Some((it, given(it)?))) {
                *count = value.as_u64().ok_or_else(|| unfit(pointer))? as usize;
            }
            Result::<_>::Ok(())
        };
        read_count(
            &["/size/min_pixels", "/size/shortest_edge", "/min_pixels"],
            &mut own.min_pixels,
        )?;
        read_count(
            &["/size/max_pixels", "/size/longest_edge", "/max_pixels"],
            &mut own.max_pixels,
        )?;
        read_count(&["/patch_size"], &mut own.patch_size)?;
        read_count(&["/temporal_patch_size"], &mut own.temporal_patch_size)?;
        read_count(&["/merge_size"], &mut own.merge_size)?;
        own.filter = match given("/resample").map(Value::as_u64) {
            Some(Some(0)) => Filter::Nearest,
            Some(Some(1)) => Filter::Lanczos,
            Some(Some(2)) => Filter::Bilinear,
            Some(Some(3)) | None => Filter::Bicubic,
            Some(_) => return Err(unfit("/resample")),
        };
        if let Some(factor) = given("/rescale_factor") {
            own.rescale_factor = factor.as_f64().ok_or_else(|| unfit("/rescale_factor"))?;
        }
        for (pointer, numbers) in [("/image_mean", &mut own.mean), ("/image_std", &mut own.std)] {
            if let Some(value) = given(pointer) {
                *numbers = of_each_channel(value).ok_or_else(|| unfit(pointer))?;
            }
        }
        if is_off("/do_rescale") {
            own.rescale_factor = 1.0;
        }
        if is_off("/do_normalize") {
            (own.mean, own.std) = ([0.0; 3], [1.0; 3]);
        }
        Ok(own)
    }

    fn patch_shape(&self) -> Result<PatchShape> {
        let Self { min_pixels, max_pixels, patch_size, temporal_patch_size, merge_size, .. } =
            *self;
        if !(1..=max_pixels).contains(&min_pixels) {
            return Err(Error::Invalid(format!(
                "`min_pixels` must be from 1 to `max_pixels`, {max_pixels}, but is {min_pixels}"
            )));
        }
        let levels: [[f32; 256]; 3] = std::array::from_fn(|channel| {
            std::array::from_fn(|byte| {
                ((byte as f64 * self.rescale_factor) as f32 - self.mean[channel])
                    / self.std[channel]
            })
        });
        let sizes = [patch_size, temporal_patch_size, merge_size];
        if sizes.iter().any(|size| !(1..=256).contains(size))
            || levels.as_flattened().iter().any(|level| !level.is_finite())
        {
            return Err(Error::Invalid(format!(
                "a patch's sizes must be from 1 to 256, and `std` not 0, but the processor is {self:?}"
            )));
        }
        let filter = self.filter;
        Ok(PatchShape { side: patch_size, frames: temporal_patch_size, merge_size, filter, levels })
    }

    /// The nearest size that is whole tokens, and within the limits. It is Qwen's `smart_resize`.
    fn size_for(&self, from: Size) -> Result<Size> {
        if from.height.max(from.width) > MOST_RATIO * from.height.min(from.width) {
            return Err(Error::BadRow(format!(
                "an image of {from} has a side over {MOST_RATIO} times as long as the other"
            )));
        }
        let unit = (self.patch_size * self.merge_size) as f64;
        let sides = [from.height as f64, from.width as f64];
        let pixels = sides[0] * sides[1];
        let mut new = sides.map(|side| (side / unit).round_ties_even() * unit);
        if new[0] * new[1] > self.max_pixels as f64 {
            let shrinking = (pixels / self.max_pixels as f64).sqrt();
            new = sides.map(|side| (side / shrinking / unit).floor().max(1.0) * unit);
        } else if new[0] * new[1] < self.min_pixels as f64 {
            let growth = (self.min_pixels as f64 / pixels).sqrt();
            new = sides.map(|side| (side * growth / unit).ceil() * unit);
        }
        Ok(Size { height: new[0] as usize, width: new[1] as usize })
    }
}

fn parse(json: &str, what: &str) -> Result<Value> {
    serde_json::from_str(json)
        .map_err(|cause| Error::Invalid(format!("{what} is no JSON: {cause}")))
}

fn of_each_channel(value: &Value) -> Option<[f32; 3]> {
    let number = |own: &Value| Some(own.as_f64()? as f32);
    match value.as_array().map(Vec::as_slice) {
        Some([red, green, blue]) => Some([number(red)?, number(green)?, number(blue)?]),
        _ => number(value).map(|all| [all; 3]),
    }
}

impl Chat {
    /// Takes columns of images too, after those of the messages. It then also gives `pixel_values`,
    /// `image_grid_thw` and `mm_token_type_ids`.
    pub fn with_qwen(self, settings: QwenProcessor) -> Result<Self> {
        let placeholder = self.id_of(IMAGE_TOKEN)?;
        let media = Media {
            per_token: vec![Media::TOKEN_TYPES.into()],
            arrays: vec![PIXEL_VALUES.into(), Media::GRIDS.into()],
            image_tokens: vec![placeholder],
            positions: Positions::MRope { merge_size: settings.merge_size },
        };
        let shape = settings.patch_shape().map(Arc::new);
        shape.map(|shape| self.with(Qwen { settings, shape, placeholder, media }))
    }
}

struct Qwen {
    settings: QwenProcessor,
    shape: Arc<PatchShape>,
    placeholder: u32,
    media: Media,
}

impl Processor for Qwen {
    fn media(&self) -> &Media {
        &self.media
    }

    fn identity(&self) -> Option<String> {
        let QwenProcessor { min_pixels, max_pixels, patch_size, merge_size, .. } = self.settings;
        Some(format!("qwen {min_pixels} {max_pixels} {patch_size} {merge_size}"))
    }

    /// Its patches keep their own files, so it need not run again for them.
    fn defers(&self) -> bool {
        false
    }

    fn process(
        &self,
        text: String,
        before: Conversation,
        columns: Named<'_>,
        _: &Context<'_, '_>,
    ) -> Result<Processed> {
        if text.contains(VIDEO_TOKEN) {
            return Err(super::has_video());
        }
        let mut images = Vec::new();
        for (name, cell) in &columns {
            for image in Undecoded::all_in(name, cell)? {
                images.push((self.settings.size_for(image.size())?, image));
            }
        }
        check_count(&before, self.placeholder, images.len())?;
        let patches = Patches::new(images, self.shape.clone())?;
        let grids = patches.grids();

        let mut tokens =
            grids.iter().map(|[down, across]| down * across / self.shape.merge_size.pow(2));
        let (mut ids, mut is_trained) = (Vec::new(), Vec::new());
        for (id, is_own_trained) in before.ids.into_iter().zip(before.is_trained) {
            let count = if id == self.placeholder { tokens.next().unwrap_or(0) } else { 1 };
            ids.extend(repeat_n(id, count));
            is_trained.extend(repeat_n(is_own_trained && id != self.placeholder, count));
        }
        let types = ids.iter().map(|&id| i64::from(id == self.placeholder)).collect();
        let sides = grids.iter().flat_map(|&[down, across]| [1, down as i64, across as i64]);
        let grids = Numbers { shape: smallvec![grids.len(), 3], ..Numbers::of_ids(sides) };
        Ok(Processed {
            conversation: Conversation { ids, is_trained },
            per_token: vec![(Media::TOKEN_TYPES.into(), types)],
            arrays: vec![
                (PIXEL_VALUES.into(), Cell::Deferred(Arc::new(patches))),
                (Media::GRIDS.into(), Cell::Numbers(grids)),
            ],
        })
    }
}

fn check_count(conversation: &Conversation, placeholder: u32, images: usize) -> Result<()> {
    let places = conversation.ids.iter().filter(|&&id| id == placeholder).count();
    if places == images {
        return Ok(());
    }
    Err(Error::BadRow(format!(
        "it has {images} images, but its messages have places for {places}: each needs a part {{\"type\": \"image\"}}, or `<image>` in a question's text"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_size_becomes_whole_tokens_within_the_limits() {
        let own = QwenProcessor { max_pixels: 512 * 512, ..QwenProcessor::default() };
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let from = Size { height: dice.usize(20..4000), width: dice.usize(20..4000) };
            let Size { height, width } = own.size_for(from).unwrap();
            assert_eq!([height % 28, width % 28], [0, 0], "{from}");
            assert!((own.min_pixels..=own.max_pixels).contains(&(height * width)), "{from}");
        }
        assert!(own.size_for(Size { height: 1, width: 201 }).is_err());
    }

    #[test]
    fn settings_are_read_as_transformers_does_or_refused() {
        let json =
            r#"{"size": {"shortest_edge": 5, "longest_edge": 9}, "max_pixels": 7, "image_std": 2}"#;
        let own = QwenProcessor::from_json(json).unwrap();
        assert_eq!((own.min_pixels, own.max_pixels, own.std), (5, 7, [2.0; 3]));
        for json in [
            r#"{"do_resize": false}"#,
            r#"{"resample": 5}"#,
            r#"{"patch_size": 0}"#,
            r#"{"max_pixels": 1}"#,
            r#"{"image_std": [1, 0, 1]}"#,
            r#"{"image_mean": [1]}"#,
        ] {
            assert!(
                QwenProcessor::from_json(json).and_then(|it| it.patch_shape()).is_err(),
                "{json}"
            );
        }
    }
}
