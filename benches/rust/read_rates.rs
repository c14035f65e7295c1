//! Prints, as JSON, the samples a second of the Rust reader on a data set, and of a bare loop
//! that copies the same samples, in the same order, from shards that are already mapped.

use std::hint::black_box;
use std::time::Instant;

use mds_reader::order::{OrderSettings, World};
use mds_reader::{Dataset, DatasetOptions, Loader, Sample, Stream};

fn main() -> anyhow::Result<()> {
    let folder = std::env::args().nth(1).ok_or_else(|| anyhow::anyhow!("usage: read-rates DIR"))?;
    let open = |counts_samples| -> anyhow::Result<Loader> {
        let mut options = DatasetOptions::default();
        let mut settings = OrderSettings::default();
        settings.shuffle = true;
        settings.batch_size = 32;
        options.counts_samples = counts_samples;
        let dataset = Dataset::open(vec![Stream::local(&folder)], options)?;
        Ok(Loader::new(dataset, settings, World::ALONE)?)
    };
    let mut loader = open(true)?;
    let mut uncounted = open(false)?;
    let samples = loader.dataset().num_samples() as f64;
    let reader = median_seconds(|| copy_all(loader.next_epoch()?))?;

    // In short turns, so that the machine's changing speed falls on both alike.
    let mut ratios = Vec::new();
    for _ in 0..10 {
        let mut both = [loader.next_epoch()?, uncounted.next_epoch()?];
        both[1].nth(samples as usize / 40);
        for turn in 0..38 {
            let mut times = [0.0; 2];
            for at in [turn % 2, 1 - turn % 2] {
                times[at] = seconds(|| copy_all(both[at].by_ref().take(samples as usize / 40)))?;
            }
            ratios.push(times[0] / times[1]);
        }
    }
    let counting_cost = median(ratios) - 1.0;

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
    println!(
        r#"{{"reader": {reader}, "bare": {bare}, "bare_batches": {bare_batches}, "counting_cost": {counting_cost}}}"#
    );
    Ok(())
}

fn copy_all(samples: impl Iterator<Item = mds_reader::Result<Sample>>) -> anyhow::Result<()> {
    for sample in samples {
        sample?.fields()?.for_each(|field| drop(black_box(field.to_vec())));
    }
    Ok(())
}

fn seconds(run: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let start = Instant::now();
    run().map(|()| start.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn median_seconds(mut run: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    (0..5).map(|_| seconds(&mut run)).collect::<Result<_, _>>().map(median)
}
