//! Timing the decoding of a shard's images.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mds_format::{Column, Encoding};
use mds_store::cores;
use mds_transform::image::{Decode, RandomResizedCrop, Size, is_decodable, is_untiled_jpeg};
use mds_transform::{Origin, Row, Transform, Transforms, map_in_order};

use crate::error::invalid;
use crate::shard::OpenShard;
use crate::{Result, Sample};

/// How many samples are looked at, to find the columns with images.
const LOOKED_AT: u32 = 16;

pub(super) struct Images {
    shard: Arc<OpenShard>,
    samples: u32,
    columns: Vec<String>,
    pub has_untiled_jpegs: bool,
}

impl Images {
    /// `None` if the shard has no images.
    pub fn of(shard: &Arc<OpenShard>, samples: u32) -> Result<Option<Self>> {
        let mut images =
            Self { shard: shard.clone(), samples, columns: Vec::new(), has_untiled_jpegs: false };
        for number in 0..samples.min(LOOKED_AT) {
            let sample = images.sample(number.into());
            for (column, bytes) in sample.schema().columns().iter().zip(sample.fields()?) {
                if is_image(column, bytes) {
                    images.columns.push(column.name().into());
                    images.has_untiled_jpegs |= is_untiled_jpeg(bytes);
                }
            }
        }
        images.columns.sort();
        images.columns.dedup();
        Ok((!images.columns.is_empty()).then_some(images))
    }

    fn sample(&self, number: u64) -> Sample {
        let index = number % u64::from(self.samples);
        Sample::new(self.shard.clone(), index as usize, index)
    }

    /// A damaged image counts too, as it does in a run that skips it.
    pub fn samples_per_second(&self, time: Duration) -> Result<f64> {
        let crop =
            RandomResizedCrop::new(Size::square(224)).map_err(|cause| invalid!("{cause}"))?;
        let chain: [Arc<dyn Transform>; 2] = [Arc::new(Decode::default()), Arc::new(crop)];
        let mut transforms = Transforms::default();
        transforms.add(&self.columns, chain);
        let began = Instant::now();
        let counts = map_in_order(0..cores(), cores(), |thread| -> Result<u64> {
            let mut count = 0;
            while count == 0 || began.elapsed() < time {
                let seed = count * cores() as u64 + thread as u64;
                let sample = self.sample(seed);
                let mut row = Row::default();
                sample.read_row(Some(&self.columns), &mut row)?;
                std::hint::black_box(
                    transforms.apply(row, Origin { seed, ..Origin::default() }).is_ok(),
                );
                count += 1;
            }
            Ok(count)
        });
        Ok(counts.into_iter().sum::<Result<u64>>()? as f64 / began.elapsed().as_secs_f64())
    }
}

fn is_image(column: &Column, bytes: &[u8]) -> bool {
    match column.encoding() {
        Some(Encoding::Image(_)) => true,
        Some(Encoding::Bytes) => is_decodable(bytes),
        _ => false,
    }
}
