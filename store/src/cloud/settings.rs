//! A store's settings, and the variables that stand in for them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::failure::{Attempt, Failure};
use crate::Options;

/// The variables are read once, when the store is opened, so no thread races with `setenv`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Settings {
    given: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
    pub timeout: Duration,
    /// How long throttling is waited out.
    pub outage: Duration,
    pub is_direct: bool,
    pub peer_token: Option<String>,
}

impl Settings {
    pub fn new(options: &Options, known: &[&str]) -> Attempt<Self> {
        if let Some(name) = options.settings.keys().find(|name| !known.contains(&name.as_str())) {
            // A key that ends in `=` and was given without its name passes for one.
            let is_name =
                name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(&byte));
            let name = if is_name { name } else { "***" };
            return Err(Failure::invalid(format_args!(
                "{name:?} is not a storage option here; there are {}",
                known.join(", ")
            )));
        }
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let settings = Self {
            given: options.settings.clone(),
            variables: variables.collect(),
            timeout: options.timeout,
            outage: crate::outage_budget()?,
            is_direct: options.is_direct,
            peer_token: options.peer_token.clone(),
        };
        for name in ["anonymous", "requester_pays"] {
            if settings.given(name).is_some_and(|text| parse_flag(text).is_none()) {
                return Err(Failure::invalid(format_args!("`{name}` must be true or false")));
            }
        }
        Ok(settings)
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        filled(self.given.get(name))
    }

    /// The first of these variables that is set.
    pub fn variable(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| filled(self.variables.get(*name)))
    }

    /// A setting, or else a variable.
    pub fn get(&self, name: &str, variables: &[&str]) -> Option<&str> {
        self.given(name).or_else(|| self.variable(variables))
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.given(name).and_then(parse_flag)
    }

    pub fn is_switched_on(&self, variable: &str) -> bool {
        self.variable(&[variable]).and_then(parse_flag) == Some(true)
    }

    /// The file that a variable names, or else `default` in the home folder.
    pub fn file(&self, variable: &str, default: &str) -> Option<PathBuf> {
        let in_home = |path: &str| Some(PathBuf::from(self.variable(&["HOME"])?).join(path));
        match self.variable(&[variable]) {
            Some(path) => path.strip_prefix("~/").map_or(Some(path.into()), in_home),
            None => in_home(default),
        }
    }

    /// The setting `endpoint_url`, or else a variable, or else `fallback`.
    pub fn endpoint(&self, variables: &[&str], fallback: Option<&str>) -> Attempt<Option<String>> {
        let check = |text: &str| match reqwest::Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => {
                Ok(url.as_str().trim_end_matches('/').to_owned())
            }
            _ => Err(Failure::invalid(format_args!(
                "the endpoint (`endpoint_url`, {}) must be like https://host:port",
                variables.join(", ")
            ))),
        };
        self.get("endpoint_url", variables).or(fallback).map(check).transpose()
    }
}

/// A secret that was pasted, or read from a file, often ends in a line break.
fn filled(value: Option<&String>) -> Option<&str> {
    value.map(|text| text.trim()).filter(|text| !text.is_empty())
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" => Some(true),
        "false" | "0" | "no" => Some(false),
        _ => None,
    }
}
