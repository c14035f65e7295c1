//! Random numbers that follow from a seed alone, and are the same in every release.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Result};

pub(super) fn check_probability(probability: f64) -> Result<f64> {
    if !(0.0..=1.0).contains(&probability) {
        return Err(Error::Invalid(format!("`p` must be from 0 to 1, but is {probability}")));
    }
    Ok(probability)
}

pub(super) struct Draws {
    seed: u64,
    count: u64,
}

impl Draws {
    pub fn new(seed: u64) -> Self {
        Self { seed, count: 0 }
    }

    /// From 0, and below 1.
    pub fn fraction(&mut self) -> f64 {
        self.count += 1;
        let bits = xxh3_64_with_seed(&self.count.to_le_bytes(), self.seed);
        (bits >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn happens(&mut self, probability: f64) -> bool {
        self.fraction() < probability
    }

    /// Two of the standard normal distribution, by the Box-Muller transform.
    pub fn normals(&mut self) -> [f32; 2] {
        let radius = (-2.0 * ((1.0 - self.fraction()) as f32).ln()).sqrt();
        let (sin, cos) = (std::f32::consts::TAU * self.fraction() as f32).sin_cos();
        [radius * sin, radius * cos]
    }

    pub fn between(&mut self, [low, high]: [f64; 2]) -> f64 {
        low + (high - low) * self.fraction()
    }

    /// From 0 to `most`, both included.
    pub fn up_to(&mut self, most: usize) -> usize {
        most.min((self.fraction() * (most + 1) as f64) as usize)
    }
}
