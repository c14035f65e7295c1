//! A transformer of one layer and one head, for packed rows.

use candle_core::{D, DType, Module, Result, Tensor};
use candle_nn::ops::{log_softmax, softmax};
use candle_nn::{Embedding, Linear, VarBuilder, embedding, linear};

const WIDTH: usize = 64;

/// The label of a token that isn't trained on.
const NO_LABEL: i64 = -100;

pub struct Model {
    tokens: Embedding,
    positions: Embedding,
    query: Linear,
    key: Linear,
    value: Linear,
    widen: Linear,
    narrow: Linear,
    output: Linear,
}

impl Model {
    pub fn new(vocabulary: usize, length: usize, weights: VarBuilder) -> Result<Self> {
        Ok(Self {
            tokens: embedding(vocabulary, WIDTH, weights.pp("tokens"))?,
            positions: embedding(length, WIDTH, weights.pp("positions"))?,
            query: linear(WIDTH, WIDTH, weights.pp("query"))?,
            key: linear(WIDTH, WIDTH, weights.pp("key"))?,
            value: linear(WIDTH, WIDTH, weights.pp("value"))?,
            widen: linear(WIDTH, 2 * WIDTH, weights.pp("widen"))?,
            narrow: linear(2 * WIDTH, WIDTH, weights.pp("narrow"))?,
            output: linear(WIDTH, vocabulary, weights.pp("output"))?,
        })
    }

    /// Each argument is rows x tokens, as a packed batch has it.
    pub fn logits(&self, ids: &Tensor, positions: &Tensor, pieces: &Tensor) -> Result<Tensor> {
        let embedded = (self.tokens.forward(ids)? + self.positions.forward(positions)?)?;
        // Small values keep the first steps stable, without a layer norm.
        let hidden = (embedded * 0.2)?;

        let scores = self.query.forward(&hidden)?.matmul(&self.key.forward(&hidden)?.t()?)?;
        let scores = ((scores / (WIDTH as f64).sqrt())? + attention_bias(positions, pieces)?)?;
        let attended = softmax(&scores, D::Minus1)?.matmul(&self.value.forward(&hidden)?)?;
        let hidden = (hidden + attended)?;

        let mixed = self.narrow.forward(&self.widen.forward(&hidden)?.relu()?)?;
        self.output.forward(&(hidden + mixed)?)
    }
}

/// Lets a token see only itself and the earlier tokens of its own document.
fn attention_bias(positions: &Tensor, pieces: &Tensor) -> Result<Tensor> {
    let is_other_piece = pieces.unsqueeze(2)?.broadcast_ne(&pieces.unsqueeze(1)?)?;
    let is_later = positions.unsqueeze(2)?.broadcast_lt(&positions.unsqueeze(1)?)?;
    is_other_piece.maximum(&is_later)?.to_dtype(DType::F32)? * -1e9
}

/// The mean cross-entropy. `Pack` doesn't shift its labels, so that is done here.
pub fn loss(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let predicted = labels.dim(1)? - 1;
    let labels = labels.narrow(1, 1, predicted)?;
    let counts = labels.ne(NO_LABEL)?.to_dtype(DType::F32)?;
    let chances = log_softmax(&logits.narrow(1, 0, predicted)?, D::Minus1)?;
    let of_labels = chances.gather(&labels.maximum(0i64)?.unsqueeze(2)?, 2)?.squeeze(2)?;
    (of_labels * &counts)?.sum_all()?.neg()? / counts.sum_all()?
}
