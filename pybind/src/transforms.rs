//! The transforms of `mds_streaming.transforms`.

use std::sync::{Arc, OnceLock};

use mds_reader::transform::{
    self, Chat, ChatOptions, ExternalProcessor, FromBytes, Media, PerStream, Positions, Pretrained,
    QwenProcessor, Renamed, Tokenize, Tools,
};
use mds_store::ModelFiles;
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::blocking;
use crate::error::Result;
use crate::function::{Function, Place};
use crate::processes::Processes;

/// A model's files: on disk, at a URL or on the Hub.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Model {
    files: ModelFiles,
    read: OnceLock<Pretrained>,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, name: &str) -> Result<Self> {
        let open = |url: &str| crate::storage::open_for_command(url, &Default::default(), false);
        let files = blocking::call(py, || ModelFiles::find(name, &open))?;
        Ok(Self { files, read: OnceLock::new() })
    }

    fn place(&self) -> String {
        self.files.place()
    }

    /// A `tokenizer.json` that follows its configuration, and whether that truncates a text's start.
    fn tokenizer(&self, py: Python<'_>) -> Result<(String, bool)> {
        blocking::call(py, || {
            if self.files.is_one_file() {
                return self.files.tokenizer(&blocking::on_signal()).map(|json| (json, false));
            }
            let pretrained = self.pretrained()?;
            Ok((pretrained.definition()?, pretrained.truncates_the_start()))
        })
    }

    /// Its chat templates and special tokens, as JSON.
    fn chat(&self, py: Python<'_>, template: Option<&str>) -> Result<String> {
        blocking::call(py, || {
            ChatOptions::configuration(
                self.pretrained()?,
                &self.files,
                template,
                &blocking::on_signal(),
            )
        })
    }

    /// The same for its processor, as a list in which later ones win; and its image processor's settings.
    fn qwen_processor(
        &self,
        py: Python<'_>,
        template: Option<String>,
    ) -> Result<(Vec<String>, String)> {
        let settings = blocking::call(py, || {
            QwenProcessor::settings_of_model(&self.files, &blocking::on_signal())
        })?;
        let options = blocking::call(py, || {
            ChatOptions::of_processor(&self.files, template, &blocking::on_signal())
        })?;
        Ok((options.configurations, settings))
    }
}

impl Model {
    fn pretrained(&self) -> mds_store::Result<&Pretrained> {
        if let Some(read) = self.read.get() {
            return Ok(read);
        }
        let read = Pretrained::read(&self.files, &blocking::on_signal())?;
        Ok(self.read.get_or_init(|| read))
    }
}

#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Tokenizer(pub transform::Tokenizer);

#[pymethods]
impl Tokenizer {
    #[new]
    fn new(py: Python<'_>, json: &str, place: &str) -> Result<Self> {
        blocking::call(py, || transform::Tokenizer::from_json(json, place)).map(Self)
    }
}

#[pyclass(frozen, from_py_object, module = "mds_streaming._native")]
#[derive(Clone)]
pub struct Transform(pub Arc<dyn transform::Transform>);

#[pymethods]
impl Transform {
    #[staticmethod]
    fn tokenize(tokenizer: &Tokenizer, options: &Bound<'_, PyAny>) -> Result<Self> {
        let given = Arguments(options);
        let bos_text: String = given.get("bos_text")?;
        let eos_text: String = given.get("eos_text")?;
        let mut transform = blocking::call(options.py(), || {
            Tokenize::new(tokenizer.0.clone(), &bos_text, &eos_text)
        })?;
        if let Some(max_length) = given.get("max_length")? {
            transform = transform.with_max_length(max_length)?;
        }
        Ok(Self(Arc::new(transform)))
    }

    #[staticmethod]
    fn chat(
        tokenizer: &Tokenizer,
        options: &Bound<'_, PyAny>,
        processor_call: Option<Self>,
    ) -> Result<Self> {
        let given = Arguments(options);
        let mut wanted = ChatOptions::default();
        wanted.template = given.get("template")?;
        wanted.configurations = given.get("configurations")?;
        wanted.add_generation_prompt = given.get("add_generation_prompt")?;
        wanted.variables = given.get("variables")?;
        wanted.train_on = given.choice("train_on")?;
        wanted.max_length = given.get("max_length")?;
        wanted.tools = match (given.get("tools_column")?, given.get("tools")?) {
            (Some(column), _) => Tools::Column(column),
            (None, Some(json)) => Tools::Same(json),
            (None, None) => Tools::None,
        };
        let mut chat = blocking::call(options.py(), || Chat::new(tokenizer.0.clone(), wanted))?;
        if let Some(Self(call)) = processor_call {
            let (placeholder, media) = (given.get("placeholder")?, media_of(&given)?);
            chat = chat.with_external(ExternalProcessor { call, placeholder, media })?;
        } else if let Some(settings) = given.get::<Option<String>>("qwen")? {
            chat = chat.with_qwen(QwenProcessor::from_json(&settings)?)?;
        }
        Ok(Self(Arc::new(chat)))
    }

    #[staticmethod]
    fn from_bytes(dtype: &str, shape: Vec<Option<usize>>) -> Result<Self> {
        Ok(Self(Arc::new(FromBytes::new(dtype.parse()?, shape)?)))
    }

    /// `kind` is the name of the transform's class.
    #[staticmethod]
    fn image(kind: &str, options: &Bound<'_, PyAny>) -> Result<Self> {
        crate::image_transforms::build(kind, options).map(Self)
    }

    #[staticmethod]
    fn per_stream(transforms: Vec<Self>) -> Self {
        Self(Arc::new(PerStream(transforms.into_iter().map(|transform| transform.0).collect())))
    }

    /// See [`crate::user_call`] for what `function` takes and gives, and for `direct`.
    #[staticmethod]
    #[pyo3(signature = (function, is_generator, direct=None))]
    fn of_function(
        function: Py<PyAny>,
        is_generator: bool,
        direct: Option<(Py<PyAny>, Py<PyAny>)>,
    ) -> Self {
        Self(Arc::new(Function { place: Place::Here(function, direct), is_generator }))
    }

    /// The function that the workers know by this number.
    #[staticmethod]
    fn in_processes(processes: Processes, number: usize, is_generator: bool) -> Self {
        Self(Arc::new(Function { place: Place::Workers(processes, number), is_generator }))
    }

    fn renamed(&self, names: Vec<String>) -> Self {
        Self(Arc::new(Renamed::new(self.0.clone(), names)))
    }

    /// Its columns for each token, its images' arrays, and its images' ids.
    fn media(&self) -> Option<(Vec<String>, Vec<String>, Vec<u32>)> {
        self.0.media().cloned().map(|own| (own.per_token, own.arrays, own.image_tokens))
    }
}

fn media_of(given: &Arguments<'_, '_>) -> Result<Media> {
    let arrays: Vec<String> = given.get("arrays")?;
    let positions = match given.get("merge_size")? {
        Some(merge_size) => Positions::MRope { merge_size },
        // Models that take these number an image's tokens by them, and not all as Qwen's do.
        None if arrays.iter().any(|name| name == Media::GRIDS) => Positions::Unknown,
        None => Positions::Sequential,
    };
    let (per_token, image_tokens) = (given.get("per_token")?, given.get("image_tokens")?);
    Ok(Media { per_token, arrays, image_tokens, positions })
}
