//! The key `transforms`, as data. Python and the `mds` command each build the transforms from it.

use mds_format::DType;
use mds_transform::{ChatOptions, Tools};
use serde_json::json;
use serde_norway::Value;

use super::references::as_text;
use super::section::Section;
use crate::Result;
use crate::error::invalid;

/// Their arguments are checked as they are built.
const IMAGE_CLASSES: [&str; 18] = [
    "AspectCrop",
    "CenterCrop",
    "ColorJitter",
    "Decode",
    "GaussianBlur",
    "Normalize",
    "RandAugment",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "TrivialAugmentWide",
    "Views",
];

/// Transforms that run in turn on some columns.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ChainEntry {
    /// What the first one gets.
    pub columns: Vec<String>,
    /// In their order.
    pub transforms: Vec<TransformEntry>,
}

/// One transform.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TransformEntry {
    /// Which one it is, with its arguments.
    pub kind: TransformKind,
    /// Other names for its results, if any.
    pub output: Vec<String>,
    /// What Python builds it from: a function's name, or a class's name and its arguments.
    for_python: serde_json::Value,
}

/// The transforms that a job file can name.
#[derive(Debug, Clone)]
pub enum TransformKind {
    /// Its `column` is unused, since the chain has the columns.
    Tokenize(Tokenizing),
    /// The tokenizer, and options that still lack its configuration.
    Chat(String, ChatOptions),
    /// The same with a processor of the Qwen-VL family, so that it takes images.
    VisionChat(Processing, ChatOptions),
    /// The elements' type, and the shape.
    FromBytes(DType, Vec<Option<usize>>),
    /// A class for images, and its arguments as a JSON object.
    Image(String, serde_json::Value),
    /// The name of a Python function that the program passes.
    Function(String),
}

/// The processor of a job's `Chat`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Processing {
    /// A model's folder, or its name on the Hugging Face Hub.
    pub model: String,
    /// In place of the model's own.
    pub min_pixels: Option<usize>,
    /// In place of the model's own.
    pub max_pixels: Option<usize>,
}

/// The arguments of a job's `Tokenize`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tokenizing {
    /// A `tokenizer.json`, or a model on the Hugging Face Hub.
    pub tokenizer: String,
    /// The column with the text: `text` unless set.
    pub column: String,
    /// Text whose tokens go before each document.
    pub bos_text: String,
    /// Text whose tokens go after it.
    pub eos_text: String,
    /// The most tokens of a document.
    pub max_length: Option<usize>,
}

impl Tokenizing {
    /// With nothing added or cut.
    pub fn new(tokenizer: String) -> Self {
        Self {
            tokenizer,
            column: "text".into(),
            bos_text: String::new(),
            eos_text: String::new(),
            max_length: None,
        }
    }

    /// The same as an entry of `transforms`.
    pub fn to_chain(&self) -> ChainEntry {
        let Self { tokenizer, column, bos_text, eos_text, max_length } = self;
        let arguments = json!({
            "tokenizer": tokenizer, "bos_text": bos_text, "eos_text": eos_text, "max_length": max_length
        });
        let transform = TransformEntry {
            kind: TransformKind::Tokenize(self.clone()),
            output: Vec::new(),
            for_python: json!(["Tokenize", arguments]),
        };
        ChainEntry { columns: vec![column.clone()], transforms: vec![transform] }
    }
}

/// Takes the key `transforms`, and notes it for Python. `tokenize` is one more chain.
pub(super) fn read_transforms(
    section: &mut Section,
    tokenize: Option<&Tokenizing>,
) -> Result<Vec<ChainEntry>> {
    let given = match section.raw("transforms") {
        None => Default::default(),
        Some(Value::Mapping(given)) => given,
        Some(_) => {
            let example = "`text: {Tokenize: {tokenizer: gpt2}}`";
            return Err(
                section.blame("transforms", format!("it must map columns, as in {example}"))
            );
        }
    };
    let mut chains = Vec::from_iter(tokenize.map(Tokenizing::to_chain));
    for (names, listed) in given {
        let names = as_text(&names).unwrap_or_default();
        let key = format!("transforms.{names}");
        let columns = Vec::from_iter(names.split(',').map(|name| name.trim().to_owned()));
        if columns.iter().any(String::is_empty) {
            return Err(section.blame(&key, "a key must be a column, or several as in \"a, b\""));
        }
        if chains.iter().any(|earlier| earlier.columns == columns) {
            return Err(section.blame(&key, "`tokenize` or another key has the same columns"));
        }
        let listed = match listed {
            Value::Sequence(listed) if !listed.is_empty() => listed,
            one => vec![one],
        };
        let transforms = listed.into_iter().map(|one| read_transform(section, &key, one));
        chains.push(ChainEntry { columns, transforms: transforms.collect::<Result<_>>()? });
    }
    if !chains.is_empty() {
        let described = chains.iter().map(|chain| {
            (&chain.columns, Vec::from_iter(chain.transforms.iter().map(|one| &one.for_python)))
        });
        section.note("transforms", &Vec::from_iter(described))?;
    }
    Ok(chains)
}

fn read_transform(section: &Section, key: &str, given: Value) -> Result<TransformEntry> {
    let entries = match given {
        Value::String(name) if IMAGE_CLASSES.contains(&&*name) => vec![(name.into(), Value::Null)],
        Value::String(name) if !["Tokenize", "Chat", "FromBytes"].contains(&&*name) => {
            let for_python = name.clone().into();
            let kind = TransformKind::Function(name);
            return Ok(TransformEntry { kind, output: Vec::new(), for_python });
        }
        Value::Mapping(entries) => Vec::from_iter(entries),
        _ => Vec::new(),
    };
    let Ok([(Value::String(class), arguments)]) = <[_; 1]>::try_from(entries) else {
        return Err(section.blame(
            key,
            "a transform must be a function's name, or one class with its arguments, as in `{Tokenize: {tokenizer: gpt2}}`. Several go in a list",
        ));
    };
    let key = format!("{key}.{class}");
    if IMAGE_CLASSES.contains(&&*class) {
        let arguments = match arguments {
            Value::Null => json!({}),
            Value::Mapping(given) => {
                serde_json::to_value(given).map_err(|cause| section.blame(&key, cause))?
            }
            _ => {
                return Err(
                    section.blame(&key, "its arguments must have names, as in `{size: 224}`")
                );
            }
        };
        return read_image_transform(class, arguments).map_err(|cause| section.blame(&key, cause));
    }
    let read: fn(&mut Section) -> Result<TransformKind> = match &*class {
        "Tokenize" => |fields| read_tokenizing(fields).map(TransformKind::Tokenize),
        "Chat" => read_chat,
        "FromBytes" => read_from_bytes,
        _ => {
            return Err(section.blame(
                &key,
                "a job file has `Tokenize`, `Chat`, `FromBytes` and the transforms for images. Name any other transform as a function, and pass it to `from_config`",
            ));
        }
    };
    let mut fields = section.child(&key, arguments)?;
    let kind = read(&mut fields)?;
    let output = fields.take_with("output", one_or_several)?.unwrap_or_default();
    fields.check_all_taken()?;
    Ok(TransformEntry { kind, output, for_python: json!([class, fields.arguments]) })
}

fn read_image_transform(class: String, mut arguments: serde_json::Value) -> Result<TransformEntry> {
    let for_python = json!([class, arguments]);
    // Each argument of `Views` names a result.
    let named = arguments.as_object_mut().filter(|_| class != "Views");
    let output = match named.and_then(|named| named.remove("output")).filter(|it| !it.is_null()) {
        None => Vec::new(),
        Some(serde_json::Value::String(name)) => vec![name],
        Some(names) => {
            serde_json::from_value(names).map_err(|cause| invalid!("`output`: {cause}"))?
        }
    };
    Ok(TransformEntry { kind: TransformKind::Image(class, arguments), output, for_python })
}

pub(super) fn one_or_several<T: serde::de::DeserializeOwned>(value: Value) -> Result<Vec<T>> {
    let listed = if value.is_sequence() { value } else { Value::Sequence(vec![value]) };
    serde_norway::from_value(listed).map_err(|cause| invalid!("{cause}"))
}

fn read_tokenizer(fields: &mut Section) -> Result<String> {
    fields.take("tokenizer")?.ok_or_else(|| fields.blame("tokenizer", "it is missing"))
}

fn read_max_length(fields: &mut Section) -> Result<Option<usize>> {
    Ok(fields.count("max_length")?.map(|most| most as usize))
}

pub(super) fn read_tokenizing(fields: &mut Section) -> Result<Tokenizing> {
    let mut tokenizing = Tokenizing::new(read_tokenizer(fields)?);
    tokenizing.bos_text = fields.take("bos_text")?.unwrap_or_default();
    tokenizing.eos_text = fields.take("eos_text")?.unwrap_or_default();
    tokenizing.max_length = read_max_length(fields)?;
    Ok(tokenizing)
}

fn read_chat(fields: &mut Section) -> Result<TransformKind> {
    let Some(model) = fields.take("processor")? else {
        return Ok(TransformKind::Chat(read_tokenizer(fields)?, read_chat_options(fields)?));
    };
    if fields.raw("tokenizer").is_some() {
        return Err(
            fields.blame("tokenizer", "a `processor` has its own: give only one of the two")
        );
    }
    let mut pixels = |key| Result::<_>::Ok(fields.count(key)?.map(|count| count as usize));
    let processing =
        Processing { model, min_pixels: pixels("min_pixels")?, max_pixels: pixels("max_pixels")? };
    Ok(TransformKind::VisionChat(processing, read_chat_options(fields)?))
}

fn read_chat_options(fields: &mut Section) -> Result<ChatOptions> {
    let mut options = ChatOptions::default();
    options.template = fields.take_with("template", read_template)?;
    options.train_on = fields.choice("train_on")?.unwrap_or_default();
    options.max_length = read_max_length(fields)?;
    options.add_generation_prompt = fields.flag("add_generation_prompt")?.unwrap_or(false);
    // These two reach Python as JSON text, since a template prints keys in their order.
    options.variables = fields.take_with("variables", |value| match value {
        Value::Mapping(_) => as_python_spells(&value),
        _ => Err(invalid!("it must have keys with values")),
    })?;
    options.variables.take_if(|json| json == "{}");
    let tools = fields.raw("tools");
    options.tools = match &tools {
        None => Tools::None,
        Some(Value::String(column)) => Tools::Column(column.clone()),
        Some(schemas @ Value::Sequence(_)) => {
            Tools::Same(as_python_spells(schemas).map_err(|cause| fields.blame("tools", cause))?)
        }
        Some(_) => return Err(fields.blame("tools", "it must be a column, or a list of schemas")),
    };
    if let Some(tools) = &tools {
        fields.note("tools", &as_python_spells(tools)?)?;
    }
    Ok(options)
}

/// A template's text or name, or a file that has its text.
fn read_template(value: Value) -> Result<String> {
    let given = value.as_str().ok_or_else(|| invalid!("it must be text"))?;
    if !given.ends_with(".jinja") || given.contains('{') {
        return Ok(given.into());
    }
    let text = std::fs::read_to_string(given).map_err(|cause| invalid!("{given}: {cause}"))?;
    // As Python reads a text file.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// A state has a hash of this text, and `mds trace` must come to the same one as the program.
fn as_python_spells(value: &Value) -> Result<String> {
    let json = serde_json::to_vec(value).map_err(|cause| invalid!("{cause}"))?;
    let mut spelled = Vec::new();
    mds_format::json::respell(&json, &mut spelled).map_err(|cause| invalid!("{cause}"))?;
    Ok(String::from_utf8_lossy(&spelled).into())
}

fn read_from_bytes(fields: &mut Section) -> Result<TransformKind> {
    let dtype = fields.choice("dtype")?.ok_or_else(|| fields.blame("dtype", "it is missing"))?;
    let shape = fields.take_with("shape", one_or_several::<i64>)?.unwrap_or(vec![-1]);
    if shape.iter().any(|&axis| axis < -1) {
        return Err(fields.blame("shape", "an axis must be positive or -1"));
    }
    Ok(TransformKind::FromBytes(dtype, shape.into_iter().map(|it| it.try_into().ok()).collect()))
}
