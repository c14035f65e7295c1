use super::draws::Draws;
use super::{Edit, check_size, report_box, round};
use crate::image::editable::Editable;
use crate::image::geometry::Rect;
use crate::image::{Margins, PaddingMode, Size};
use crate::{Context, Error, Result};

/// Cuts out the middle of each image. One that is too small gets black margins.
#[derive(Debug, Clone)]
pub struct CenterCrop {
    size: Size,
}

impl CenterCrop {
    /// Checks the size.
    pub fn new(size: Size) -> Result<Self> {
        Ok(Self { size: check_size(size)? })
    }
}

impl Edit for CenterCrop {
    fn edit<P: Editable>(&self, picture: P, _: &str, _: &Context<'_, '_>) -> Result<P> {
        let Size { height, width } = lacking(picture.size(), self.size);
        let margins = Margins {
            left: width / 2,
            top: height / 2,
            right: width.div_ceil(2),
            bottom: height.div_ceil(2),
        };
        let picture = picture.padded(margins, PaddingMode::Constant, [0; 3])?;
        let top = round((picture.size().height - self.size.height) as f64 / 2.0);
        let left = round((picture.size().width - self.size.width) as f64 / 2.0);
        Ok(picture.cropped(Rect { top, left, size: self.size }))
    }
}

/// Cuts a box out of each image, at a random place.
#[derive(Debug, Clone)]
pub struct RandomCrop {
    size: Size,
    /// Margins that each image gets first.
    pub padding: Margins,
    /// Whether an image that is still too small gets what it lacks, on both sides. Otherwise it
    /// is a bad sample.
    pub pad_if_needed: bool,
    /// What margins are made of.
    pub padding_mode: PaddingMode,
    /// The colour of constant margins: black unless set.
    pub fill: [u8; 3],
    /// Whether to add `NAME_box`, `NAME_size` and `NAME_stored_size` to the row. The first two
    /// count the margins in.
    pub report: bool,
}

impl RandomCrop {
    /// Checks the size.
    pub fn new(size: Size) -> Result<Self> {
        Ok(Self {
            size: check_size(size)?,
            padding: Margins::default(),
            pad_if_needed: false,
            padding_mode: PaddingMode::default(),
            fill: [0; 3],
            report: false,
        })
    }
}

impl Edit for RandomCrop {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let mut picture = picture.padded(self.padding, self.padding_mode, self.fill)?;
        let Size { height, width } = lacking(picture.size(), self.size);
        if height + width > 0 && !self.pad_if_needed {
            return Err(Error::BadRow(format!(
                "an image of {} is too small for a crop of {}: resize it, or set `pad_if_needed`",
                picture.size(),
                self.size
            )));
        }
        let margins = Margins { left: width, top: height, right: width, bottom: height };
        picture = picture.padded(margins, self.padding_mode, self.fill)?;

        let rect = place_at_random(self.size, picture.size(), &mut Draws::new(context.seed));
        if self.report {
            report_box(context, name, rect, &picture);
        }
        Ok(picture.cropped(rect))
    }
}

pub(super) fn place_at_random(size: Size, within: Size, draws: &mut Draws) -> Rect {
    let top = draws.up_to(within.height - size.height);
    let left = draws.up_to(within.width - size.width);
    Rect { top, left, size }
}

fn lacking(size: Size, wanted: Size) -> Size {
    Size {
        height: wanted.height.saturating_sub(size.height),
        width: wanted.width.saturating_sub(size.width),
    }
}
