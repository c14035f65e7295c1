//! One profile of `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;

use crate::cloud::failure::{Attempt, Failure};
use crate::cloud::settings::Settings;

pub struct Profile {
    pub name: String,
    /// A nested key has its parent's name before it, as in `s3.addressing_style`.
    values: HashMap<String, String>,
}

impl Profile {
    pub fn load(settings: &Settings) -> Attempt<Self> {
        let chosen = settings.get("profile", &["AWS_DEFAULT_PROFILE", "AWS_PROFILE"]);
        let name = chosen.unwrap_or("default");
        let read = |variable, default| {
            let Some(path) = settings.file(variable, default) else { return String::new() };
            let bytes = std::fs::read(&path).unwrap_or_else(|cause| {
                if path.exists() {
                    log::warn!("{} can't be read, and is passed over: {cause}", path.display());
                }
                Vec::new()
            });
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let config = read("AWS_CONFIG_FILE", ".aws/config");
        let credentials = read("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
        let sections = [
            section(&config, &["default"]).filter(|_| name == "default"),
            section(&config, &["profile", name]),
            section(&credentials, &[name]),
        ];
        if name != "default" && sections.iter().all(Option::is_none) {
            return Err(Failure::invalid(format_args!("there is no AWS profile {name:?}")));
        }
        let mut values: HashMap<_, _> = sections.into_iter().flatten().flatten().collect();
        let services =
            values.get("services").and_then(|name| section(&config, &["services", name]));
        values.extend(services.into_iter().flatten());
        Ok(Self { name: name.into(), values })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }
}

/// The values under the heading that has these words.
fn section(text: &str, heading: &[&str]) -> Option<Vec<(String, String)>> {
    let heading = heading.join(" ");
    let words = |line: &str| {
        let inside = line.trim().strip_prefix('[')?.split_once(']')?.0;
        Some(Vec::from_iter(inside.split_whitespace()).join(" ").replace(['"', '\''], ""))
    };
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    lines.find(|line| words(line).as_ref() == Some(&heading))?;
    let mut values = Vec::new();
    let mut parent = None;
    for line in lines.take_while(|line| words(line).is_none()) {
        let is_comment = line.trim_start().starts_with(['#', ';']);
        let Some((key, value)) = line.split_once('=').filter(|_| !is_comment) else { continue };
        let key = key.trim().to_ascii_lowercase();
        let value = value.trim().to_owned();
        parent.take_if(|_| !line.starts_with([' ', '\t']));
        match &parent {
            Some(parent) => values.push((format!("{parent}.{key}"), value)),
            None if value.is_empty() => parent = Some(key),
            None => values.push((key, value)),
        }
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_are_read_as_people_save_them() {
        let text = "\u{feff}[profile  a] # mine\r\n; region = no\r\nREGION=eu-west-1\r\ns3 =\r\n  \
                    addressing_style = virtual\r\nkey = a=b\r\n[profile ab]\r\nother = 1";
        let values = section(text, &["profile", "a"]).unwrap();
        let values: Vec<_> = values.iter().map(|(key, value)| (&**key, &**value)).collect();
        assert_eq!(
            values,
            [("region", "eu-west-1"), ("s3.addressing_style", "virtual"), ("key", "a=b")]
        );
        assert_eq!(section(text, &["a"]), None);
    }
}
