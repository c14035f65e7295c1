//! The tokenizer that transformers 5's `AutoTokenizer` makes of a model's files.

mod added_tokens;
mod class;

use std::collections::BTreeMap;

use mds_store::{Cancel, Error, ErrorKind, ModelFiles, Result};
use serde_json::{Map, Value, json};

use self::added_tokens::{AddedTokens, content_of};
use self::class::Class;
use super::definition::{Definition, surrounding};
use super::version_2::as_version_1;

/// The special tokens that all tokenizers may have, in the order in which missing ones are added.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// A model's tokenizer, as its files describe it.
pub struct Pretrained {
    /// The text of `tokenizer.json`.
    file: String,
    /// `tokenizer_config.json`, with what older files beside it say.
    config: Value,
    /// `added_tokens.json`
    legacy_tokens: Value,
    /// Or else why it can't be followed.
    class: Result<Class, String>,
    is_one_file: bool,
    place: String,
}

impl Pretrained {
    /// Reads `tokenizer.json` and the configuration beside it.
    pub fn read(files: &ModelFiles, cancel: &Cancel) -> Result<Self> {
        let file = files.tokenizer(cancel)?;
        let place = files.place();
        let object = |name: &str| match files.text_if_there(name, cancel)? {
            None => Ok(Map::new()),
            Some(text) => serde_json::from_str::<Map<_, _>>(&text).map_err(|cause| {
                let cause = format_args!("the {name} of {place} is no JSON object: {cause}");
                Error::new(ErrorKind::Invalid, cause)
            }),
        };
        let mut config = object("tokenizer_config.json")?;
        let mut legacy_tokens = Value::Null;
        if !config.contains_key("added_tokens_decoder") {
            config.extend(object("special_tokens_map.json")?);
            legacy_tokens = object("added_tokens.json")?.into();
        }
        let (config, model) = (Value::from(config), Value::from(object("config.json")?));
        let named = [&config, &model].into_iter().find_map(|it| it["tokenizer_class"].as_str());
        let class = Class::choose(&place, named, model["model_type"].as_str())
            .map_err(|what| format!("{what} is unknown here"));
        Ok(Self { file, config, legacy_tokens, class, is_one_file: files.is_one_file(), place })
    }

    /// The same as [`Self::definition`], without reading files that it doesn't need.
    pub fn definition_of(files: &ModelFiles, cancel: &Cancel) -> Result<String> {
        if files.is_one_file() {
            files.tokenizer(cancel)
        } else {
            Self::read(files, cancel)?.definition()
        }
    }

    /// A `tokenizer.json` that gives the ids of `AutoTokenizer`. One that was named by its file is
    /// taken as it is.
    pub fn definition(&self) -> Result<String> {
        if self.is_one_file {
            return Ok(self.file.clone());
        }
        self.follow().map_err(|cause| {
            let cause = format_args!(
                "{} can't be loaded as AutoTokenizer would, since {cause}. Pass the tokenizer's object, or name a tokenizer.json itself to use that file alone",
                self.place
            );
            Error::new(ErrorKind::Invalid, cause)
        })
    }

    /// Whether transformers cuts a long text's start, and not its end.
    pub fn truncates_the_start(&self) -> bool {
        self.config["truncation_side"] == "left"
    }

    /// A JSON object with what a chat template needs of the configuration.
    pub(crate) fn for_templates(&self) -> Map<String, Value> {
        // Only version 2.0 has these.
        let file =
            self.file.contains("\"role_to_token\"").then(|| Definition::parse(&self.file).ok());
        let roles =
            file.flatten().and_then(|file| file.parts["role_to_token"].as_object().cloned());
        let mut members = roles.unwrap_or_default();
        members.extend(self.named_tokens(*self.class.as_ref().unwrap_or(&Class::Generic)));
        for name in ["chat_template", "sanitize_control_tokens"] {
            members.insert(name.into(), self.config[name].clone());
        }
        members
    }

    fn follow(&self) -> Result<String, String> {
        let config = &self.config;
        if config["auto_map"].is_array() || !config["auto_map"]["AutoTokenizer"].is_null() {
            return Err("it has code of its own".into());
        }
        if let Some(name) =
            ["split_special_tokens", "fix_mistral_regex"].iter().find(|it| config[it] == true)
        {
            return Err(format!("it sets `{name}`"));
        }
        let mut class = self.class.clone()?;
        let is_plain = |object: &Value| object.as_object().is_none_or(Map::is_empty);
        if class == Class::Generic && is_plain(config) && is_plain(&self.legacy_tokens) {
            return Ok(self.file.clone());
        }
        let damaged = |cause: serde_json::Error| format!("it is no tokenizer.json: {cause}");
        let stored = Definition::parse(&as_version_1(&self.file)?).map_err(damaged)?;
        let is_byte_level =
            stored.stages("pre_tokenizer").iter().any(|it| it["type"] == "ByteLevel");
        if class == Class::Llama && is_byte_level {
            class = Class::Generic;
        }
        let named = self.named_tokens(class);
        let named_token = |role| content_of(&named.iter().find(|(own, _)| own == role)?.1);
        let mut definition = stored.clone();
        class.rebuild(&mut definition, config, named_token("unk_token").unwrap_or("None"))?;
        let added = self.added_tokens(&stored, class, &named).map_err(damaged)?;
        if let Some(roles) = class.surrounding_tokens() {
            let ids = |roles: &[&'static str]| {
                let id =
                    |&role: &&'static str| named_token(role).and_then(|token| added.id_of(token));
                roles
                    .iter()
                    .map(|role| id(role).ok_or(format!("it has no `{role}`")))
                    .collect::<Result<Vec<_>, _>>()
            };
            definition.parts["post_processor"] = surrounding(&ids(roles[0])?, &ids(roles[1])?);
        }
        definition.parts["added_tokens"] = added.into_json();
        // States keep a hash of the text, so that stays unless the ids change.
        if definition.behaviour() == stored.behaviour() {
            return Ok(self.file.clone());
        }
        definition.to_json().map_err(damaged)
    }

    /// Those that have a name such as `bos_token`.
    fn named_tokens(&self, class: Class) -> Vec<(String, Value)> {
        let usual = ROLES.into_iter().zip(class.default_tokens()).map(|(role, default)| {
            (role.into(), self.config.get(role).cloned().unwrap_or(default.into()))
        });
        let own = [&self.config, &self.config["extra_special_tokens"]];
        let own = own.into_iter().filter_map(Value::as_object).flatten();
        let own =
            own.filter(|(name, _)| name.ends_with("_token") && !ROLES.contains(&name.as_str()));
        let all = usual.chain(own.map(|(name, token)| (name.clone(), token.clone())));
        all.filter(|(_, token)| content_of(token).is_some()).collect()
    }

    fn added_tokens(
        &self,
        stored: &Definition,
        class: Class,
        named: &[(String, Value)],
    ) -> serde_json::Result<AddedTokens> {
        let lists =
            ["extra_special_tokens", "additional_special_tokens"].map(|it| &self.config[it]);
        let extra = lists.into_iter().filter_map(Value::as_array).find(|list| !list.is_empty());
        let mut extra = extra.cloned().unwrap_or_default();
        if class == Class::T5
            && !extra.iter().filter_map(content_of).any(|it| it.contains("<extra_id_"))
        {
            let count = self.config["extra_ids"].as_u64().unwrap_or(100).min(1 << 20);
            extra.extend((0..count).map(|number| format!("<extra_id_{number}>").into()));
        }
        let special = Vec::from_iter(named.iter().map(|(_, token)| token).chain(&extra));
        let is_special =
            |token: &Value| special.iter().any(|it| content_of(it) == content_of(token));

        let mut by_id = BTreeMap::new();
        if let Some(listed) = self.config["added_tokens_decoder"].as_object() {
            by_id.extend(listed.iter().map(|(id, token)| (id.parse().ok(), token.clone())));
        } else {
            for (content, id) in self.legacy_tokens.as_object().into_iter().flatten() {
                let is_special = is_special(&content.as_str().into());
                by_id.insert(id.as_u64(), json!({"content": content, "special": is_special}));
            }
            by_id.extend(stored.added_tokens().iter().map(|it| (it["id"].as_u64(), it.clone())));
        }
        let mut added = AddedTokens::new(stored.vocabulary()?);
        let kept = if class == Class::Generic { stored.added_tokens() } else { &[] };
        for token in kept.iter().chain(by_id.values()) {
            added.add(token, false);
        }
        for token in special {
            if class == Class::Qwen2 {
                added.add(&content_of(token).into(), true);
            } else if !added.contains(token) {
                added.add(token, true);
            }
        }
        Ok(added)
    }
}
