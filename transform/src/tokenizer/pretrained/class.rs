//! The tokenizer classes of transformers 5. Each keeps only the vocabulary, the merges and often the
//! post-processor of a `tokenizer.json`, and builds the rest itself.

use serde_json::{Value, json};

use crate::tokenizer::definition::{Definition, byte_level, metaspace, sequence, split};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// It takes the file as it is.
    Generic,
    Bert,
    Cohere,
    Gemma,
    Gpt2,
    GptNeoX,
    Llama,
    MpNet,
    Qwen2,
    Qwen3_5,
    Roberta,
    T5,
    XlmRoberta,
}

/// Model types that get the generic class, whichever one their files name.
const GENERIC_MODELS: &str = "\
    arctic aria bigbird_pegasus chatlm ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4 glm4_moe \
    glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode granite granitemoe \
    granitemoehybrid granitemoeshared h2ovl_chat hyperclovax hyperclovax_vlm internlm2 internlm3 \
    iquestcoder jamba kimi_k25 kimi_linear kosmos-2 llava llava_next mimo_v2_flash minicpm3 \
    minicpm_ocr minicpmv minicpmv4_6 minicpmv4_7 minimax_m2 ministral ministral3 mistral mistral3 \
    mistral_large4 mixtral modernbert modernbert-decoder molmo molmo2 nemotron nvfp4 nystromformer \
    olmo2 olmo3 olmo_hybrid opencua openvla paddleocr_vl pegasus_x persimmon phi3 phi3_v phimoe \
    pix2struct pixtral smolvlm stablelm step3_vl umt5 vipllava voxtral voxtral_realtime xlm-roberta-xl";

/// The starts of names on the Hub that do too.
const GENERIC_NAMES: [&str; 4] = [
    "allenai/dolma2-tokenizer",
    "salesforce/blip2-",
    "salesforce/instructblip-flan-t5-",
    "stepfun-ai/step-3.7-",
];

const QWEN_2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN_3_5: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

impl Class {
    /// The one that `AutoTokenizer` takes, or else what is unknown.
    pub fn choose(place: &str, named: Option<&str>, model: Option<&str>) -> Result<Self, String> {
        let place = place.to_lowercase();
        if GENERIC_NAMES.iter().any(|name| place.starts_with(name))
            || GENERIC_MODELS.split(' ').any(|generic| Some(generic) == model)
        {
            return Ok(Self::Generic);
        }
        match (model, named) {
            (Some("qwen2"), _) => Ok(Self::Qwen2),
            (Some("qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text" | "qwen4_exp"), _) => {
                Ok(Self::Qwen3_5)
            }
            (_, Some(name)) => Self::named(name).ok_or_else(|| format!("the class {name}")),
            (Some(model), None) => {
                Self::of_model(model).ok_or_else(|| format!("the class for {model} models"))
            }
            (None, None) => Ok(Self::Generic),
        }
    }

    fn named(name: &str) -> Option<Self> {
        Some(match name.trim_end_matches("Fast").trim_end_matches("Tokenizer") {
            "TokenizersBackend" | "PreTrained" | "Bloom" => Self::Generic,
            "Bert" | "DistilBert" | "Electra" | "MobileBert" => Self::Bert,
            "Cohere" => Self::Cohere,
            "Gemma" => Self::Gemma,
            "GPT2" => Self::Gpt2,
            "GPTNeoX" => Self::GptNeoX,
            "Llama" => Self::Llama,
            "MPNet" => Self::MpNet,
            "Qwen2" => Self::Qwen2,
            "Qwen3_5" => Self::Qwen3_5,
            "Roberta" | "Bart" | "Longformer" => Self::Roberta,
            "T5" => Self::T5,
            "XLMRoberta" => Self::XlmRoberta,
            _ => return None,
        })
    }

    fn of_model(model_type: &str) -> Option<Self> {
        Some(match model_type {
            "llama" | "falcon" | "bloom" => Self::Generic,
            "bert" | "distilbert" | "electra" => Self::Bert,
            "gpt2" | "gpt_neo" | "gptj" | "opt" => Self::Gpt2,
            "gpt_neox" | "mamba" | "mpt" => Self::GptNeoX,
            "mpnet" => Self::MpNet,
            "roberta" | "bart" | "longformer" => Self::Roberta,
            "t5" | "mt5" => Self::T5,
            "xlm-roberta" => Self::XlmRoberta,
            _ => return None,
        })
    }

    /// Its special tokens where the configuration names none, in the order of [`super::ROLES`].
    pub fn default_tokens(self) -> [&'static str; 7] {
        const END: &str = "<|endoftext|>";
        match self {
            Self::Generic => [""; 7],
            Self::Bert => ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
            Self::Cohere => [
                "<BOS_TOKEN>",
                "<|END_OF_TURN_TOKEN|>",
                "<UNK>",
                "<SEP>",
                "<PAD>",
                "<CLS>",
                "<MASK_TOKEN>",
            ],
            Self::Gemma => ["<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"],
            Self::Gpt2 => [END, END, END, "", "", "", ""],
            Self::GptNeoX => [END, END, END, "", "<|padding|>", "", ""],
            Self::Llama => ["<s>", "</s>", "<unk>", "", "", "", ""],
            Self::MpNet => ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
            Self::Qwen2 | Self::Qwen3_5 => ["", END, END, "", END, "", ""],
            Self::Roberta | Self::XlmRoberta => {
                ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"]
            }
            Self::T5 => ["", "</s>", "<unk>", "", "<pad>", "", ""],
        }
    }

    /// The special tokens that it puts before and after a text. `None` keeps the file's.
    pub fn surrounding_tokens(self) -> Option<[&'static [&'static str]; 2]> {
        match self {
            Self::Bert | Self::MpNet | Self::Roberta => Some([&["cls_token"], &["sep_token"]]),
            Self::XlmRoberta => Some([&["bos_token"], &["eos_token"]]),
            Self::T5 => Some([&[], &["eos_token"]]),
            Self::GptNeoX => Some([&[], &[]]),
            _ => None,
        }
    }

    /// Puts its own normalizer, pre-tokenizer and model's settings into a definition.
    pub fn rebuild(
        self,
        definition: &mut Definition,
        config: &Value,
        unknown: &str,
    ) -> Result<(), String> {
        let flag = |name: &str, default| config[name].as_bool().unwrap_or(default);
        let adds_space = flag("add_prefix_space", matches!(self, Self::Llama | Self::XlmRoberta));
        let bytes = byte_level(adds_space, true);
        let nfc = json!({"type": "NFC"});
        let bpe = json!({"type": "BPE"});
        let (normalizer, splitters, model) = match self {
            Self::Generic => return Ok(()),
            Self::Gpt2 | Self::Roberta => (Value::Null, vec![bytes], bpe),
            Self::GptNeoX => (nfc, vec![bytes], bpe),
            Self::Cohere => {
                (nfc, vec![json!({"type": "Digits", "individual_digits": true}), bytes], bpe)
            }
            Self::Qwen2 | Self::Qwen3_5 => {
                let pattern = json!({"Regex": if self == Self::Qwen2 { QWEN_2 } else { QWEN_3_5 }});
                (nfc, vec![split(pattern, "Isolated"), byte_level(adds_space, false)], bpe)
            }
            Self::Llama => {
                let scheme = match (adds_space, flag("legacy", false)) {
                    (false, _) => "never",
                    (true, false) => "first",
                    (true, true) => "always",
                };
                let model = json!({"type": "BPE", "fuse_unk": true, "byte_fallback": true});
                (Value::Null, vec![metaspace("▁", scheme, false)], model)
            }
            Self::Gemma => (
                json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"}),
                vec![split(json!({"String": " "}), "MergedWithPrevious")],
                json!({"type": "BPE", "fuse_unk": true, "byte_fallback": true, "unk_token": unknown}),
            ),
            Self::Bert | Self::MpNet => (
                json!({
                    "type": "BertNormalizer",
                    "clean_text": true,
                    "handle_chinese_chars": flag("tokenize_chinese_chars", true),
                    "strip_accents": config["strip_accents"],
                    "lowercase": flag("do_lower_case", true),
                }),
                vec![json!({"type": "BertPreTokenizer"})],
                json!({"type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}),
            ),
            Self::T5 | Self::XlmRoberta => {
                let scheme = if adds_space || self == Self::T5 { "always" } else { "never" };
                let mut normalizers = definition.stages("normalizer").into_iter();
                (
                    normalizers.find(|own| own["type"] == "Precompiled").unwrap_or_default(),
                    vec![json!({"type": "WhitespaceSplit"}), metaspace("▁", scheme, true)],
                    json!({"type": "Unigram", "unk_id": if self == Self::T5 { 2 } else { 3 }}),
                )
            }
        };
        if model["type"] != definition.model_type() {
            return Err(format!("its class is not one for {} models", definition.model_type()));
        }
        definition.parts["normalizer"] = normalizer;
        definition.parts["pre_tokenizer"] = sequence("pretokenizers", splitters);
        definition.parts["model"] = model;
        Ok(())
    }
}
