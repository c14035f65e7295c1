//! A job file's transforms, built as Python builds them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use mds_reader::transform::{
    Chat, ChatOptions, FromBytes, Renamed, Tokenize, Tokenizer, Transform, Transforms,
};
use mds_reader::{ChainEntry, JobFile, TransformEntry, TransformKind};
use mds_store::{Cancel, ModelFiles};

use crate::storage::{Opener, load_tokenizer};

/// The Python functions that a job file names.
pub fn functions_in(file: &JobFile) -> BTreeSet<&str> {
    let chains = file.streams.iter().flat_map(|stream| &stream.transforms).chain(&file.transforms);
    let names = chains.flat_map(|chain| &chain.transforms).filter_map(|entry| match &entry.kind {
        TransformKind::Function(name) => Some(name.as_str()),
        _ => None,
    });
    names.collect()
}

pub struct TransformBuilder {
    opener: Opener,
    /// Streams often share a tokenizer, and a large one takes a second to load.
    models: HashMap<String, (ModelFiles, Tokenizer)>,
}

impl TransformBuilder {
    pub fn new(opener: Opener) -> Self {
        Self { opener, models: HashMap::new() }
    }

    /// Without the Python functions.
    pub fn build(&mut self, chains: &[ChainEntry]) -> anyhow::Result<Transforms> {
        let mut transforms = Transforms::default();
        for chain in chains {
            let built =
                chain.transforms.iter().filter_map(|entry| self.transform(entry).transpose());
            let built = built.collect::<anyhow::Result<Vec<_>>>()?;
            if !built.is_empty() {
                transforms.add(chain.columns.clone(), built);
            }
        }
        Ok(transforms)
    }

    fn transform(&mut self, entry: &TransformEntry) -> anyhow::Result<Option<Arc<dyn Transform>>> {
        let transform: Arc<dyn Transform> = match &entry.kind {
            TransformKind::Function(_) => return Ok(None),
            TransformKind::FromBytes(dtype, shape) => {
                Arc::new(FromBytes::new(*dtype, shape.clone())?)
            }
            TransformKind::Tokenize(given) => {
                let (_, tokenizer) = self.model(&given.tokenizer)?;
                let mut tokenize =
                    Tokenize::new(tokenizer.clone(), &given.bos_text, &given.eos_text)?;
                if let Some(max_length) = given.max_length {
                    tokenize = tokenize.with_max_length(max_length)?;
                }
                Arc::new(tokenize)
            }
            TransformKind::Chat(name, given) => {
                let (files, tokenizer) = self.model(name)?;
                let of_model =
                    ChatOptions::of_model(files, given.template.clone(), &Cancel::never())?;
                let mut options = given.clone();
                options.configurations = of_model.configurations;
                Arc::new(Chat::new(tokenizer.clone(), options)?)
            }
            #[cfg(feature = "images")]
            TransformKind::VisionChat(processing, given) => {
                let (files, tokenizer) = self.model(&processing.model)?;
                let never = Cancel::never();
                let mut options = given.clone();
                options.configurations =
                    ChatOptions::of_processor(files, given.template.clone(), &never)?
                        .configurations;
                let mut processor = mds_reader::transform::QwenProcessor::of_model(files, &never)?;
                processor.min_pixels = processing.min_pixels.unwrap_or(processor.min_pixels);
                processor.max_pixels = processing.max_pixels.unwrap_or(processor.max_pixels);
                Arc::new(Chat::new(tokenizer.clone(), options)?.with_qwen(processor)?)
            }
            #[cfg(feature = "images")]
            TransformKind::Image(class, given) => {
                mds_reader::transform::image::by_name(class, given.into())
                    .map_err(|cause| anyhow::anyhow!("the job file's `{class}`: {cause}"))?
            }
            #[cfg(not(feature = "images"))]
            TransformKind::VisionChat(..) | TransformKind::Image(..) => {
                anyhow::bail!("this build can't read images: turn on the feature `images`")
            }
        };
        if entry.output.is_empty() {
            return Ok(Some(transform));
        }
        Ok(Some(Arc::new(Renamed::new(transform, entry.output.clone()))))
    }

    fn model(&mut self, name: &str) -> anyhow::Result<&(ModelFiles, Tokenizer)> {
        if !self.models.contains_key(name) {
            self.models.insert(name.into(), load_tokenizer(name, self.opener)?);
        }
        Ok(&self.models[name])
    }
}
