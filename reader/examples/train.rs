//! Trains a small classifier from MDS, stops, resumes from a checkpoint, and ends with the weights
//! of an unbroken run. Run it with `cargo run -p mds-reader --example train`.

use std::error::Error;
use std::path::Path;

use mds_format::{Array, DType, Schema, Value};
use mds_reader::order::{Checkpoint, OrderSettings, World};
use mds_reader::{BatchOptions, Dataset, DatasetOptions, Loader, Stream};
use mds_writer::{Writer, WriterOptions};
use serde::{Deserialize, Serialize};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct TrainState {
    weights: [f32; 2],
    steps: u32,
    /// As JSON, this is what Python's `state_dict` gives.
    data: Option<Checkpoint>,
}

/// Points on a spiral, labelled by the side of a line that they are on.
fn write_points(folder: &Path) -> Result<()> {
    let schema = Schema::new([("point", "ndarray:float32:2"), ("label", "int")])?;
    let mut writer = Writer::create(schema, WriterOptions::new(folder))?;
    for turn in (0..4000).map(|n| n as f32) {
        let point = [turn.cos(), turn.sin()].map(|axis| axis * turn / 4000.0);
        let label = Value::Int((2.0 * point[0] > point[1]).into());
        writer.write(&[("point", Value::Array(Array::from_slice(&point))), ("label", label)])?;
    }
    writer.finish()?;
    Ok(())
}

/// Logistic regression, until the run has taken `steps` in all.
fn train(folder: &Path, mut run: TrainState, steps: u32) -> Result<TrainState> {
    let dataset = Dataset::open(vec![Stream::local(folder)], DatasetOptions::default())?;
    let mut settings = OrderSettings::default();
    settings.shuffle = true;
    settings.batch_size = 32;
    let mut loader = Loader::new(dataset, settings, World::ALONE)?;
    run.data.iter().try_for_each(|checkpoint| loader.resume(checkpoint))?;
    let mut options = BatchOptions::default();
    options.casts.insert("label".into(), DType::F32);

    while run.steps < steps {
        let mut batches = loader.next_epoch()?.batches(&options)?;
        for batch in batches.by_ref().take((steps - run.steps) as usize) {
            let batch = batch?;
            let (points, _) = batch.array("point")?.as_slice::<f32>()?.as_chunks();
            let [a, b] = run.weights;
            for ([x, y], label) in points.iter().zip(batch.array("label")?.as_slice::<f32>()?) {
                let error = label - 1.0 / (1.0 + (-a * x - b * y).exp());
                run.weights =
                    [run.weights[0] + 0.02 * error * x, run.weights[1] + 0.02 * error * y];
            }
            run.steps += 1;
        }
        run.data = Some(batches.checkpoint());
    }
    Ok(run)
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    write_points(folder.path())?;

    let saved = serde_json::to_string(&train(folder.path(), TrainState::default(), 170)?)?;
    println!("stopped with {saved}");
    let resumed = train(folder.path(), serde_json::from_str(&saved)?, 400)?;
    let slope = -resumed.weights[0] / resumed.weights[1];
    println!("resumed, and found a line of slope {slope:.2}");

    assert_eq!(resumed, train(folder.path(), TrainState::default(), 400)?);
    assert!((slope - 2.0).abs() < 0.2);
    Ok(())
}
