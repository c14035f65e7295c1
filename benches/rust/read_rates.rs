//! Prints, as JSON, the samples a second of the Rust reader on a data set, and of a bare loop
//! that copies the same samples, in the same order, from shards that are already mapped.

use std::hint::black_box;
use std::time::Instant;

use mds_reader::order::{OrderSettings, World};
use mds_reader::{Dataset, DatasetOptions, Loader, Sample, Stream};

fn main() -> anyhow::Result<()> {
    let folder = std::env::args().nth(1).ok_or_else(|| anyhow::anyhow!("usage: read-rates DIR"))?;
    let dataset = Dataset::open(vec![Stream::local(folder)], DatasetOptions::default())?;
    let samples = dataset.num_samples() as f64;
    let mut settings = OrderSettings::default();
    (settings.shuffle, settings.batch_size) = (true, 32);
    let mut loader = Loader::new(dataset, settings, World::ALONE)?;

    let reader = median_seconds(|| {
        for sample in loader.next_epoch()? {
            sample?.fields()?.for_each(|field| drop(black_box(field.to_vec())));
        }
        Ok(())
    })?;

    let epoch: Vec<Sample> = loader.next_epoch()?.collect::<Result<_, _>>()?;
    let stored: Vec<&[u8]> = epoch.iter().map(Sample::as_bytes).collect::<Result<_, _>>()?;
    let bare = median_seconds(|| {
        stored.iter().for_each(|bytes| drop(black_box(bytes.to_vec())));
        Ok(())
    })?;
    let mut batch = Vec::new();
    let bare_batches = median_seconds(|| {
        for samples in stored.chunks(32) {
            batch.clear();
            samples.iter().for_each(|bytes| batch.extend_from_slice(bytes));
            black_box(&batch);
        }
        Ok(())
    })?;
    let [reader, bare, bare_batches] = [reader, bare, bare_batches].map(|time| samples / time);
    println!(r#"{{"reader": {reader}, "bare": {bare}, "bare_batches": {bare_batches}}}"#);
    Ok(())
}

fn median_seconds(mut run: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let mut times = [0.0; 5];
    for time in &mut times {
        let start = Instant::now();
        run()?;
        *time = start.elapsed().as_secs_f64();
    }
    times.sort_by(f64::total_cmp);
    Ok(times[2])
}
