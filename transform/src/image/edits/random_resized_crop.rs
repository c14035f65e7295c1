use super::crop::place_at_random;
use super::draws::Draws;
use super::{Edit, check_size, report_box, round};
use crate::image::editable::Editable;
use crate::image::geometry::Rect;
use crate::image::{Filter, Size};
use crate::{Context, Error, Result};

/// After so many boxes that don't fit, the middle is taken.
const TRIES: usize = 10;

/// Cuts a box of random area and proportions out of each image, and resizes it.
#[derive(Debug, Clone)]
pub struct RandomResizedCrop {
    size: Size,
    scale: [f64; 2],
    ratio: [f64; 2],
    /// Bilinear unless set.
    pub filter: Filter,
    /// Whether to add `NAME_box` (top, left, height, width) to the row, `NAME_size` (height,
    /// width), which is the image's before the crop, and `NAME_stored_size`, which is its decoded one.
    pub report: bool,
}

impl RandomResizedCrop {
    /// Boxes have from 8% to all of the area, and a width of 3/4 to 4/3 of their height.
    pub fn new(size: Size) -> Result<Self> {
        Self::with_bounds(size, [0.08, 1.0], [3.0 / 4.0, 4.0 / 3.0])
    }

    /// `scale` bounds a box's share of the area, and `ratio` its width over its height.
    pub fn with_bounds(size: Size, scale: [f64; 2], ratio: [f64; 2]) -> Result<Self> {
        for (name, [low, high], least) in
            [("scale", scale, 0.0), ("ratio", ratio, f64::MIN_POSITIVE)]
        {
            if !(least <= low && low <= high && high > 0.0 && high.is_finite()) {
                return Err(Error::Invalid(format!(
                    "`{name}` must be two positive numbers, the smaller first, but is ({low}, {high})"
                )));
            }
        }
        Ok(Self { size: check_size(size)?, scale, ratio, filter: Filter::default(), report: false })
    }

    fn choose_box(&self, image: Size, draws: &mut Draws) -> Rect {
        for _ in 0..TRIES {
            let area = (image.height * image.width) as f64 * draws.between(self.scale);
            let ratio = draws.between(self.ratio.map(f64::ln)).exp();
            let size =
                Size { height: round((area / ratio).sqrt()), width: round((area * ratio).sqrt()) };
            if (1..=image.height).contains(&size.height) && (1..=image.width).contains(&size.width)
            {
                return place_at_random(size, image, draws);
            }
        }
        let [narrowest, widest] = self.ratio;
        let mut size = image;
        let ratio = image.width as f64 / image.height as f64;
        if ratio < narrowest {
            size.height = round(image.width as f64 / narrowest).max(1);
        } else if ratio > widest {
            size.width = round(image.height as f64 * widest).max(1);
        }
        Rect { top: (image.height - size.height) / 2, left: (image.width - size.width) / 2, size }
    }
}

impl Edit for RandomResizedCrop {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let rect = self.choose_box(picture.size(), &mut Draws::new(context.seed));
        if self.report {
            report_box(context, name, rect, &picture);
        }
        picture.cropped(rect).resized(self.size, self.filter)
    }
}
