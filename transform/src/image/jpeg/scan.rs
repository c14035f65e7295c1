//! Decoding one region of a baseline JPEG.
//!
//! Blocks above and beside the region are passed over, and those below are never reached. Restart
//! markers let the decoder jump, so in a tiled file it passes over few.

use std::sync::{Arc, LazyLock};

use fearless_simd::{Level, dispatch};
use libjpeg_turbo_rs::common::huffman_table::HuffmanTable;
use libjpeg_turbo_rs::decode::marker::JpegMetadata;
use libjpeg_turbo_rs::simd::{self, SimdRoutines};

use super::huffman::{RunCodes, read_difference};
use super::segments::{Bits, Segments};
use super::{Header, color, damaged};
use crate::Result;
use crate::image::geometry::{Rect, Size};
use crate::image::planes::{Plane, Planes};

static ROUTINES: LazyLock<SimdRoutines> = LazyLock::new(simd::detect);

/// A greyscale JPEG, or a YCbCr one with 4:4:4, 4:2:2 or 4:2:0, that is coded in one pass.
pub(in crate::image) struct Scan {
    size: Size,
    /// The pixels of a minimum coded unit.
    unit: Size,
    units_across: usize,
    units_per_segment: usize,
    components: Vec<Component>,
    /// A unit's blocks, as they are coded.
    blocks: Vec<BlockOfUnit>,
    segments: Segments,
}

struct Component {
    /// Its blocks in a unit.
    blocks: Size,
    quantization: [u16; 64],
    difference_codes: Arc<HuffmanTable>,
    run_codes: Arc<RunCodes>,
}

struct BlockOfUnit {
    component: usize,
    row: usize,
    column: usize,
}

/// Where decoding stands.
struct ScanState<'a> {
    bits: Bits<'a>,
    unit: usize,
    segment_end: usize,
    /// The first coefficient of each component's last block.
    levels: [i16; 3],
}

impl Scan {
    /// `None` for a JPEG of another kind.
    pub fn new(file: &[u8], header: &Header) -> Result<Option<Self>> {
        let Header { size, metadata } = header;
        let unit = header.unit();
        // libjpeg doesn't interpolate chroma that is under three samples wide.
        let is_usual = is_baseline(metadata) && has_usual_colors(metadata) && size.width > 4;
        let Some(components) = is_usual.then(|| components(metadata, unit)).flatten() else {
            return Ok(None);
        };
        let units_across = size.width.div_ceil(unit.width);
        let units = units_across * size.height.div_ceil(unit.height);
        let units_per_segment = match metadata.restart_interval {
            0 => units,
            interval => interval.into(),
        };
        let coded = &file[metadata.entropy_data_offset..];
        let segments = Segments::split(coded, units.div_ceil(units_per_segment))?;
        let blocks = components.iter().enumerate().flat_map(|(component, own)| {
            let Size { height, width } = own.blocks;
            (0..height * width).map(move |at| BlockOfUnit {
                component,
                row: at / width,
                column: at % width,
            })
        });
        let blocks = blocks.collect();
        Ok(Some(Self {
            size: *size,
            unit,
            units_across,
            units_per_segment,
            components,
            blocks,
            segments,
        }))
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn region(&self, rect: Rect) -> Result<Planes> {
        let units = self.units_under(rect);
        let samples = self.components.iter().map(|component| {
            Plane::new(Size {
                height: units.size.height * component.blocks.height * 8,
                width: units.size.width * component.blocks.width * 8,
            })
        });
        let mut samples = Vec::from_iter(samples);
        dispatch!(Level::new(), _simd => self.decode(units, &mut samples))
            .ok_or_else(|| damaged("its compressed data is damaged"))?;

        let top = units.top * self.unit.height;
        let left = units.left * self.unit.width;
        let rect = Rect { top: rect.top - top, left: rect.left - left, ..rect };
        Ok(match &samples[..] {
            [luma, blue, red] => {
                let real = Size {
                    height: luma.size().height.min(self.size.height - top),
                    width: luma.size().width.min(self.size.width - left),
                };
                color::to_rgb([luma, blue, red], real, rect)
            }
            grey => std::array::from_fn(|_| grey[0].crop(rect)),
        })
    }

    /// The units that a region needs. Subsampled chroma is interpolated from a pixel further out.
    fn units_under(&self, rect: Rect) -> Rect {
        let along = |pixels: std::ops::Range<usize>, unit: usize, length: usize| {
            let margin = usize::from(unit > 8);
            pixels.start.saturating_sub(margin) / unit
                ..length.min(pixels.end + margin).div_ceil(unit)
        };
        Rect::spanning(
            along(rect.rows(), self.unit.height, self.size.height),
            along(rect.columns(), self.unit.width, self.size.width),
        )
    }

    #[inline(always)]
    fn decode(&self, units: Rect, samples: &mut [Plane]) -> Option<()> {
        let inverse_dct = ROUTINES.idct_islow;
        let mut cursor = self.start_of(0);
        for (y, row) in units.rows().enumerate() {
            for (x, column) in units.columns().enumerate() {
                self.seek(&mut cursor, row * self.units_across + column)?;
                for own in &self.blocks {
                    let (component, level) =
                        (&self.components[own.component], &mut cursor.levels[own.component]);
                    let (mut block, mut pixels) = ([0; 64], [0; 64]);
                    component.read(&mut cursor.bits, level, |place, value| block[place] = value)?;
                    inverse_dct(&block, &component.quantization, &mut pixels);
                    let Size { height, width } = component.blocks;
                    put_block(
                        &mut samples[own.component],
                        y * height + own.row,
                        x * width + own.column,
                        &pixels,
                    );
                }
                cursor.unit += 1;
            }
        }
        (!cursor.bits.is_overrun()).then_some(())
    }

    /// Goes forward to a unit.
    #[inline(always)]
    fn seek<'a>(&'a self, cursor: &mut ScanState<'a>, unit: usize) -> Option<()> {
        if cursor.bits.is_overrun() {
            return None;
        }
        if unit >= cursor.segment_end {
            *cursor = self.start_of(unit / self.units_per_segment);
        }
        if cursor.unit < unit {
            dispatch!(Level::new(), _simd => self.pass_over(cursor, unit))?;
        }
        Some(())
    }

    /// It is dispatched apart, so that its loop has the registers to itself.
    #[inline(always)]
    fn pass_over(&self, cursor: &mut ScanState<'_>, end: usize) -> Option<()> {
        let mut bits = cursor.bits;
        for block in self.blocks.iter().cycle().take(self.blocks.len() * (end - cursor.unit)) {
            let level = &mut cursor.levels[block.component];
            self.components[block.component].read(&mut bits, level, |_, _| {})?;
        }
        (cursor.bits, cursor.unit) = (bits, end);
        Some(())
    }

    #[inline(always)]
    fn start_of(&self, segment: usize) -> ScanState<'_> {
        let unit = segment * self.units_per_segment;
        let segment_end = unit + self.units_per_segment;
        ScanState { bits: self.segments.bits(segment), unit, segment_end, levels: [0; 3] }
    }
}

impl Component {
    #[inline(always)]
    fn read(
        &self,
        bits: &mut Bits<'_>,
        level: &mut i16,
        mut set: impl FnMut(usize, i16),
    ) -> Option<()> {
        // A copy stays in registers.
        let mut own_bits = *bits;
        *level = level.wrapping_add(read_difference(&self.difference_codes, &mut own_bits)?);
        set(0, *level);
        self.run_codes.read(&mut own_bits, set)?;
        *bits = own_bits;
        Some(())
    }
}

#[inline(always)]
fn put_block(plane: &mut Plane, block_row: usize, block_column: usize, pixels: &[u8; 64]) {
    let stride = plane.stride();
    let target = &mut plane.rows_from_mut(block_row * 8)[block_column * 8..];
    for (row, pixels) in pixels.as_chunks::<8>().0.iter().enumerate() {
        target[row * stride..][..8].copy_from_slice(pixels);
    }
}

fn is_baseline(metadata: &JpegMetadata) -> bool {
    let frame = &metadata.frame;
    let scanned = metadata.scan.components.iter().map(|component| component.component_id);
    !(frame.is_progressive || frame.is_lossless || metadata.is_arithmetic)
        && scanned.eq(frame.components.iter().map(|component| component.id))
}

fn has_usual_colors(metadata: &JpegMetadata) -> bool {
    let components = &metadata.frame.components;
    let sampling = components.iter().map(|own| (own.horizontal_sampling, own.vertical_sampling));
    // Three components may also be RGB, which only Adobe's marker or their names tell.
    let is_ycbcr = match metadata.adobe_transform_at_first_sos {
        _ if metadata.saw_jfif_marker_at_first_sos => true,
        Some(transform) => transform == 1,
        None => components.iter().map(|component| component.id).ne(*b"RGB"),
    };
    match Vec::from_iter(sampling)[..] {
        [_] => true,
        [(1, 1) | (2, 1) | (2, 2), (1, 1), (1, 1)] => is_ycbcr,
        _ => false,
    }
}

/// `None` if a table is missing. Frames of videos leave out the standard ones.
fn components(metadata: &JpegMetadata, unit: Size) -> Option<Vec<Component>> {
    let mut run_codes: [Option<Arc<RunCodes>>; 4] = Default::default();
    let described = metadata.frame.components.iter().zip(&metadata.scan.components);
    let components = described.enumerate().map(|(number, (frame, scan))| {
        let runs = usize::from(scan.ac_table_index);
        let all_runs = metadata.ac_huffman_tables.get(runs)?.clone()?;
        let quantization = metadata.quant_tables.get(usize::from(frame.quant_table_index))?;
        Some(Component {
            blocks: match number {
                0 => Size { height: unit.height / 8, width: unit.width / 8 },
                _ => Size::square(1),
            },
            quantization: quantization.as_ref()?.values,
            difference_codes: metadata
                .dc_huffman_tables
                .get(usize::from(scan.dc_table_index))?
                .clone()?,
            run_codes: run_codes[runs]
                .get_or_insert_with(|| Arc::new(RunCodes::new(all_runs)))
                .clone(),
        })
    });
    components.collect()
}
