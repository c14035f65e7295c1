//! Trains a small language model with candle, straight from a folder of `.txt` or `.md` files.
//!
//! `make language-model` runs it on this project's docs. For your own text:
//! `cargo run --release -- FOLDER`. The tokenizer has a token for each byte, so nothing is
//! downloaded. Any `tokenizer.json` can take its place.

mod model;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap};
use mds_reader::in_place::{InPlace, InputFormat};
use mds_reader::order::{OrderSettings, World};
use mds_reader::transform::{Pack, Tokenize, Tokenizer, Transform};
use mds_reader::{Batch, BatchOptions, Batches, Dataset, DatasetOptions, Loader, Stream};
use serde_json::{Map, json};

use crate::model::Model;

const VOCABULARY: usize = 256;
const LENGTH: usize = 64;
const ROWS: u64 = 16;
const STEPS: u64 = 300;

fn byte_tokenizer() -> Result<Tokenizer> {
    let tokens =
        Map::from_iter((0..VOCABULARY).map(|byte| (format!("<0x{byte:02X}>"), byte.into())));
    let model = json!({"type": "BPE", "vocab": tokens, "merges": [], "byte_fallback": true});
    let file = json!({"version": "1.0", "model": model});
    Ok(Tokenizer::from_json(&file.to_string(), "the byte tokenizer")?)
}

/// Shuffled files, tokenised and packed into rows on other threads.
fn packed_batches(folder: &str, cache: &std::path::Path) -> Result<Batches> {
    let mut stream = Stream::in_place(InPlace::new(folder, InputFormat::Text));
    stream.local = cache.into();
    let dataset = Dataset::open(vec![stream], DatasetOptions::default())?;
    let order = OrderSettings::default().shuffle(true).batch_size(ROWS);

    let end_of_text = "\0";
    let tokenize: Arc<dyn Transform> = Arc::new(Tokenize::new(byte_tokenizer()?, "", end_of_text)?);
    let mut options = BatchOptions::default().pack(Pack::new(LENGTH)).steps(STEPS);
    options.transforms.add(["text"], [tokenize]);
    Ok(Loader::new(dataset, order, World::ALONE)?.batches(&options)?)
}

fn tensor(batch: &Batch, name: &str) -> Result<Tensor> {
    let array = batch.array(name)?;
    Ok(Tensor::from_slice(array.as_slice::<i64>()?, array.shape(), &Device::Cpu)?)
}

fn main() -> Result<()> {
    let folder = std::env::args().nth(1).context("usage: language-model FOLDER")?;
    let cache = tempfile::tempdir()?;
    let mut batches = packed_batches(&folder, cache.path())?;

    let weights = VarMap::new();
    let builder = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
    let model = Model::new(VOCABULARY, LENGTH, builder)?;
    let mut optimizer = AdamW::new_lr(weights.all_vars(), 5e-3)?;

    let mut losses = Vec::new();
    for batch in batches.by_ref() {
        let batch = batch?;
        let logits = model.logits(
            &tensor(&batch, "input_ids")?,
            &tensor(&batch, "position_ids")?,
            &tensor(&batch, "sequence_id")?,
        )?;
        let loss = model::loss(&logits, &tensor(&batch, "labels")?)?;
        optimizer.backward_step(&loss)?;
        losses.push(loss.to_scalar::<f32>()?);
        if losses.len() % 50 == 1 {
            println!("step {:3}: loss {:.2}", losses.len(), losses[losses.len() - 1]);
        }
    }

    // Save this beside the weights, and give it to `Loader::resume`.
    let state = serde_json::to_string(&batches.checkpoint())?;
    println!("The data's state takes {} bytes.", state.len());

    let last_losses = &losses[losses.len() - 20..];
    let loss = last_losses.iter().sum::<f32>() / last_losses.len() as f32;
    let guessing = (VOCABULARY as f32).ln();
    println!("The loss is {loss:.2}, where guessing gives {guessing:.2}.");
    ensure!(loss < guessing / 2.0, "the model has learned too little");
    Ok(())
}
