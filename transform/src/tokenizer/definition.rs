//! A `tokenizer.json`, as JSON that can be edited and compared.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

type Members = BTreeMap<String, Box<RawValue>>;

#[derive(Clone)]
pub struct Definition {
    /// All but the model's vocabulary and merges.
    pub parts: Value,
    /// Those two, unparsed: they are large, and a Unigram's scores must keep every digit.
    tables: Members,
}

impl Definition {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let parsed = |members: Members| {
            let each = members.into_iter().map(|(key, raw)| Ok((key, raw.get().parse()?)));
            each.collect::<serde_json::Result<Map<_, _>>>().map(Value::Object)
        };
        let mut members: Members = serde_json::from_str(json)?;
        let model = members.remove("model");
        let mut model: Members =
            serde_json::from_str(model.as_ref().map_or("{}", |raw| raw.get()))?;
        let tables = ["vocab", "merges"].into_iter().filter_map(|name| model.remove_entry(name));
        let tables = tables.collect();
        let mut parts = parsed(members)?;
        parts["model"] = parsed(model)?;
        Ok(Self { parts, tables })
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        let unparsed = |object: &Value| {
            let members = object.as_object().into_iter().flatten();
            let each = members.map(|(key, value)| Ok((key.clone(), to_raw_value(value)?)));
            each.collect::<serde_json::Result<Members>>()
        };
        let mut model = unparsed(&self.parts["model"])?;
        model.extend(self.tables.clone());
        let mut members = unparsed(&self.parts)?;
        members.insert("model".into(), to_raw_value(&model)?);
        serde_json::to_string(&members)
    }

    /// Old files don't name it.
    pub fn model_type(&self) -> &str {
        let model = &self.parts["model"];
        let is_list = self.tables.get("vocab").is_some_and(|vocab| vocab.get().starts_with('['));
        match model["type"].as_str() {
            Some(named) => named,
            None if self.tables.contains_key("merges") => "BPE",
            None if is_list => "Unigram",
            None if model.get("continuing_subword_prefix").is_some() => "WordPiece",
            None => "WordLevel",
        }
    }

    /// The model's own tokens, with their ids.
    pub fn vocabulary(&self) -> serde_json::Result<HashMap<String, u64>> {
        let json = self.tables.get("vocab").map_or("{}", |vocab| vocab.get());
        if !json.starts_with('[') {
            return serde_json::from_str(json);
        }
        let scored: Vec<(String, f64)> = serde_json::from_str(json)?;
        Ok(scored.into_iter().map(|(token, _)| token).zip(0..).collect())
    }

    pub fn added_tokens(&self) -> &[Value] {
        self.parts["added_tokens"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The members of `normalizer`, `pre_tokenizer` or `post_processor`, in the order in which they run.
    pub fn stages(&self, part: &str) -> Vec<Value> {
        stages_of(&self.parts[part])
    }

    /// All that decides the ids besides the vocabulary and the merges, in one spelling.
    pub fn behaviour(&self) -> Value {
        let stages = |part| Vec::from_iter(self.stages(part).into_iter().map(with_defaults));
        let normalizers = stages("normalizer");
        let mut model = self.parts["model"].as_object().cloned().unwrap_or_default();
        model.retain(|_, value| ![json!(null), json!(false), json!("")].contains(value));
        model.insert("type".into(), self.model_type().into());
        model.sort_keys();
        let added = self.added_tokens().iter().map(|token| {
            let is_normalized = token["normalized"] == true && !normalizers.is_empty();
            let flags = ["lstrip", "rstrip", "single_word"].map(|flag| token[flag] == true);
            (token["id"].as_u64(), token["content"].as_str(), flags, is_normalized)
        });
        let mut added = Vec::from_iter(added);
        added.sort();
        json!([normalizers, stages("pre_tokenizer"), model, added, self.special_ids()])
    }

    /// A hash of its behaviour and its tables, which must be as the library writes them.
    pub fn digest(&self) -> u64 {
        let tables = String::from_iter(self.tables.values().map(|table| table.get()));
        xxhash_rust::xxh3::xxh3_64((tables + &self.behaviour().to_string()).as_bytes())
    }

    /// The ids that the post-processor puts around a text, with a null for that.
    fn special_ids(&self) -> Vec<Value> {
        self.stages("post_processor").iter().fold(vec![Value::Null], |inner, stage| {
            match stage["single"].as_array() {
                Some(pieces) => Vec::from_iter(pieces.iter().flat_map(|piece| {
                    let name = piece["SpecialToken"]["id"].as_str();
                    let ids = name.and_then(|name| stage["special_tokens"][name]["ids"].as_array());
                    ids.unwrap_or(&inner).clone()
                })),
                None if stage["cls"].is_null() => inner,
                None => {
                    [vec![stage["cls"][1].clone()], inner, vec![stage["sep"][1].clone()]].concat()
                }
            }
        })
    }
}

fn stages_of(part: &Value) -> Vec<Value> {
    let lists = ["normalizers", "pretokenizers", "processors", "decoders"];
    match lists.iter().find_map(|list| part[list].as_array()) {
        Some(members) => members.iter().flat_map(stages_of).collect(),
        None => part.is_object().then(|| part.clone()).into_iter().collect(),
    }
}

fn with_defaults(stage: Value) -> Value {
    let Value::Object(mut stage) = stage else { return stage };
    stage.retain(|key, value| !value.is_null() && key != "trim_offsets" && key != "str_rep");
    match stage.get("type").and_then(Value::as_str) {
        Some("ByteLevel") => drop(stage.entry("use_regex").or_insert(true.into())),
        Some("Metaspace") => {
            let adds_none = stage.remove("add_prefix_space") == Some(false.into());
            stage
                .entry("prepend_scheme")
                .or_insert(if adds_none { "never" } else { "always" }.into());
            stage.entry("split").or_insert(true.into());
        }
        _ => {}
    }
    stage.sort_keys();
    stage.into()
}

/// The pattern that `ByteLevel` splits by.
pub const GPT_2: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

pub fn byte_level(add_prefix_space: bool, use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true, "use_regex": use_regex})
}

pub fn metaspace(replacement: &str, prepend_scheme: &str, split: bool) -> Value {
    json!({"type": "Metaspace", "replacement": replacement, "prepend_scheme": prepend_scheme, "split": split})
}

pub fn split(pattern: Value, behavior: &str) -> Value {
    json!({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": false})
}

/// Stages as one part. `list` is the name that a `Sequence` has for them.
pub fn sequence(list: &str, mut stages: Vec<Value>) -> Value {
    if stages.len() > 1 {
        json!({"type": "Sequence", list: stages})
    } else {
        stages.pop().unwrap_or_default()
    }
}

/// A post-processor that puts ids around a text.
pub fn surrounding(before: &[u64], after: &[u64]) -> Value {
    let special = |id: &u64| json!({"SpecialToken": {"id": id.to_string(), "type_id": 0}});
    let text = |name| json!({"Sequence": {"id": name, "type_id": 0}});
    let single = before.iter().map(special).chain([text("A")]).chain(after.iter().map(special));
    let table = before.iter().chain(after).map(|id| {
        let name = id.to_string();
        (name.clone(), json!({"id": name, "ids": [id], "tokens": [name]}))
    });
    json!({
        "type": "TemplateProcessing",
        "single": Value::from_iter(single),
        "pair": [text("A"), text("B")],
        "special_tokens": Map::from_iter(table),
    })
}
