//! Version 2.0 of `tokenizer.json`, which `tokenizers` 1.0 writes, put in the terms of version 1.0.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::definition::{Definition, GPT_2, byte_level, metaspace, sequence, split, surrounding};

const PARTS: [&str; 11] = [
    "version",
    "truncation",
    "padding",
    "role_to_token",
    "added_tokens",
    "normalizer",
    "piece_normalizer",
    "pre_tokenizer",
    "post_processor",
    "decoder",
    "model",
];

/// A definition of any version as one of version 1.0.
pub fn as_version_1(json: &str) -> Result<Cow<'_, str>, String> {
    let members = serde_json::from_str::<HashMap<String, &RawValue>>(json).unwrap_or_default();
    if members.get("version").is_none_or(|version| version.get() != r#""2.0""#) {
        return Ok(json.into());
    }
    let mut definition = Definition::parse(json).map_err(|cause| cause.to_string())?;
    let mut parts = definition.parts.as_object().into_iter().flatten();
    if let Some((name, _)) = parts.find(|(name, it)| !it.is_null() && !PARTS.contains(&&***name)) {
        return Err(format!("its `{name}` is unknown"));
    }
    let mut normalizers =
        Vec::from_iter(definition.stages("normalizer").into_iter().map(respelled));
    let mut splitters =
        Vec::from_iter(definition.stages("pre_tokenizer").into_iter().map(respelled));
    let decoders = Vec::from_iter(definition.stages("decoder").into_iter().map(respelled));
    let old = &definition.parts;
    // The release candidates kept this among the normalizers.
    let piece = normalizers.pop_if(|last| last["type"] == "MetaspaceNormalizer");
    let piece = piece.as_ref().unwrap_or(&old["piece_normalizer"]);
    let adds_space = piece["type"] == "PrefixSpace";
    if matches!(piece["type"].as_str(), Some("Metaspace" | "MetaspaceNormalizer")) {
        put_metaspace_first(piece, &mut splitters)?;
    } else if !piece.is_null() && !adds_space {
        return Err(format!("its `piece_normalizer` is unknown: {piece}"));
    }
    let is_byte_level = old["model"]["byte_level"] == true;
    let gpt_2 = split(json!({"Regex": GPT_2}), "Isolated");
    let uses_regex = is_byte_level && splitters.pop_if(|last| *last == gpt_2).is_some();
    if adds_space && !(is_byte_level && splitters.is_empty()) {
        return Err("it has `PrefixSpace`, but is not split as GPT-2's is".into());
    }
    splitters.extend(is_byte_level.then(|| byte_level(adds_space, uses_regex)));

    let mut model = old["model"].as_object().cloned().unwrap_or_default();
    model.remove("byte_level");
    definition.parts = json!({
        "version": "1.0",
        "added_tokens": definition.added_tokens(),
        "normalizer": sequence("normalizers", normalizers),
        "pre_tokenizer": sequence("pretokenizers", splitters),
        "post_processor": post_processor(&old["post_processor"])?,
        "decoder": sequence("decoders", decoders),
        "model": model,
    });
    definition.to_json().map(Cow::from).map_err(|cause| cause.to_string())
}

/// A stage with the fields that version 1.0 demands.
fn respelled(mut stage: Value) -> Value {
    if let Some(regex) = stage["pattern"]["Regex"].get("pattern").cloned() {
        stage["pattern"] = json!({"Regex": regex});
    }
    let defaults = match stage["type"].as_str() {
        Some("Split") => split(Value::Null, "Isolated"),
        Some("ByteLevel") => byte_level(true, true),
        _ => return stage,
    };
    for (key, default) in defaults.as_object().into_iter().flatten() {
        if stage[key].is_null() {
            stage[key] = default.clone();
        }
    }
    stage
}

fn put_metaspace_first(piece: &Value, splitters: &mut Vec<Value>) -> Result<(), String> {
    let replacement = piece["replacement"].as_str().unwrap_or("▁");
    let splits =
        splitters.first() == Some(&split(json!({"String": replacement}), "MergedWithNext"));
    let drops_spaces =
        piece["whitespace_match"] == "any_unicode" || piece["drop_whitespace"] == true;
    let prepend = piece["prepend"].as_str().unwrap_or("always");
    if drops_spaces && !(splits && prepend == "always") {
        return Err("it merges white space, but is not split as T5's is".into());
    }
    let own = metaspace(replacement, prepend, splits);
    let words = drops_spaces.then(|| json!({"type": "WhitespaceSplit"}));
    splitters.splice(..usize::from(splits), words.into_iter().chain([own]));
    Ok(())
}

fn post_processor(given: &Value) -> Result<Value, String> {
    if given.is_null() {
        return Ok(Value::Null);
    }
    let unknown = || format!("its `post_processor` is unknown: {given}");
    let pieces = given["single"].as_array().ok_or_else(unknown)?;
    let text = pieces.iter().position(|piece| piece["seq"] == "A").ok_or_else(unknown)?;
    let ids = |pieces: &[Value]| {
        let each = pieces.iter().map(|it| serde_json::from_value::<Vec<u64>>(it["ids"].clone()));
        each.collect::<Result<Vec<_>, _>>().map(|ids| ids.concat()).map_err(|_| unknown())
    };
    Ok(surrounding(&ids(&pieces[..text])?, &ids(&pieces[text + 1..])?))
}
