//! llm-foundry's packing: one running buffer of tokens, cut wherever it is full.

/// Joins documents, and cuts samples of one length. It works on tokens' bytes, of any width.
#[derive(Debug)]
pub struct Concatenator {
    sample_bytes: usize,
    wraps: bool,
    waiting: Vec<u8>,
}

impl Concatenator {
    /// Unless it `wraps`, what is left of a document that fills a sample is dropped. `waiting` is
    /// an earlier concatenator's [`Self::waiting`], which must be less than a sample.
    pub fn new(sample_bytes: usize, wraps: bool, waiting: Vec<u8>) -> Self {
        Self { sample_bytes, wraps, waiting }
    }

    /// The tokens that start the next sample.
    pub fn waiting(&self) -> &[u8] {
        &self.waiting
    }

    /// Adds a document's tokens, and writes each sample that they fill.
    pub fn add<E>(
        &mut self,
        mut tokens: &[u8],
        mut write: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(filling) = tokens.split_off(..self.sample_bytes - self.waiting.len()) {
            self.waiting.extend_from_slice(filling);
            write(&self.waiting)?;
            self.waiting.clear();
            if !self.wraps {
                return Ok(());
            }
        }
        self.waiting.extend_from_slice(tokens);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn cut(concatenator: &mut Concatenator, documents: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let mut samples = Vec::new();
        for document in documents {
            let keep = |sample: &[u8]| {
                samples.push(sample.to_vec());
                Ok::<_, ()>(())
            };
            concatenator.add(document, keep).unwrap();
        }
        samples
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_token_is_lost_even_if_another_concatenator_takes_over(
            documents in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..20), 1..10),
            length in 1usize..12,
            stop in any::<prop::sample::Index>(),
        ) {
            let (before, after) = documents.split_at(stop.index(documents.len()));
            let mut first = Concatenator::new(length, true, Vec::new());
            let mut samples = cut(&mut first, before);
            let mut second = Concatenator::new(length, true, first.waiting().to_vec());
            samples.extend(cut(&mut second, after));

            prop_assert!(samples.iter().all(|sample| sample.len() == length));
            prop_assert_eq!([&samples.concat(), second.waiting()].concat(), documents.concat());
        }
    }

    #[test]
    fn without_wrapping_the_rest_of_a_document_is_dropped() {
        let mut concatenator = Concatenator::new(3, false, Vec::new());
        let documents = [vec![1], vec![2, 3, 4, 5, 6, 7], vec![8]];
        assert_eq!(cut(&mut concatenator, &documents), [[1, 2, 3]]);
        assert_eq!(concatenator.waiting(), [8]);
    }
}
