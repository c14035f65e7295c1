use super::crop::place_at_random;
use super::draws::Draws;
use super::{Edit, check_size, report_box, round};
use crate::image::editable::Editable;
use crate::image::geometry::Rect;
use crate::image::{Filter, Size};
use crate::{Context, Error, Result};

/// Resizes each image until it just covers the size whose aspect ratio is nearest, and crops it to that.
#[derive(Debug, Clone)]
pub struct AspectCrop {
    sizes: Vec<Size>,
    /// Bilinear unless set.
    pub filter: Filter,
    /// Whether the crop is at a random place, and not in the middle.
    pub random: bool,
    /// Whether to add `NAME_box`, `NAME_size` and `NAME_stored_size` to the row. The first two are
    /// of the resized image.
    pub report: bool,
}

impl AspectCrop {
    /// There must be a size. Of several with one ratio, an image gets that whose area is nearest.
    pub fn new(sizes: Vec<Size>) -> Result<Self> {
        if sizes.is_empty() {
            return Err(Error::Invalid("`AspectCrop` needs at least one size".into()));
        }
        let sizes = sizes.into_iter().map(check_size).collect::<Result<_>>()?;
        Ok(Self { sizes, filter: Filter::default(), random: false, report: false })
    }

    /// The one that crops off the least. This is in integers, so that all machines choose alike.
    fn size_for(&self, image: Size) -> Size {
        let ratio_of_ratios = |size: &Size| {
            let [one, other] = [size.height * image.width, size.width * image.height];
            (one.max(other) as u128, one.min(other) as u128)
        };
        let area_apart =
            |size: &Size| (size.height * size.width).abs_diff(image.height * image.width);
        let nearest = self.sizes.iter().min_by(|one, other| {
            let [(a, b), (c, d)] = [one, other].map(|size| ratio_of_ratios(size));
            (a * d).cmp(&(c * b)).then(area_apart(one).cmp(&area_apart(other)))
        });
        *nearest.expect("there is a size")
    }
}

impl Edit for AspectCrop {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let (image, size) = (picture.size(), self.size_for(picture.size()));
        // As torchvision's `Resize` does, the longer side is rounded down.
        let covering = Size {
            height: size.height.max(size.width * image.height / image.width),
            width: size.width.max(size.height * image.width / image.height),
        };
        let picture = picture.resized(covering, self.filter)?;
        let rect = if self.random {
            place_at_random(size, covering, &mut Draws::new(context.seed))
        } else {
            let [top, left] = [covering.height - size.height, covering.width - size.width]
                .map(|spare| round(spare as f64 / 2.0));
            Rect { top, left, size }
        };
        if self.report {
            report_box(context, name, rect, &picture);
        }
        Ok(picture.cropped(rect))
    }
}
