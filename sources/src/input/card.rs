//! A data set card: the README.md in which Hugging Face lists the files of each config and split.

use glob::Pattern;
use serde_norway::Value;

use super::find::{MATCHING, is_about_data};
use super::{InputFile, Search, read_whole, splits};
use crate::{Error, Result};

struct Config {
    name: String,
    is_default: bool,
    /// Whether it names splits. Otherwise the names of its files tell those.
    has_splits: bool,
    /// Each split, with one of its patterns.
    patterns: Vec<(String, Pattern)>,
}

/// Keeps the files of the wanted config. Tells whether the card has chosen their splits too.
pub fn choose(place: &str, files: &mut Vec<InputFile>, search: &Search<'_>) -> Result<bool> {
    let mut configs = Vec::new();
    if let Some(card) = files.iter().find(|file| file.name == "README.md") {
        let text = read_whole(card, &Default::default(), search.cancel)?;
        configs = configs_in(&String::from_utf8_lossy(&text)).map_err(|cause| {
            Error::Input(format!("{}: its `configs` can't be read: {cause}", card.place()))
        })?;
    }
    // A card may have been copied along with files that were since laid out anew.
    let is_of_these = configs
        .iter()
        .any(|config| files.iter().any(|file| config.splits_of(file).next().is_some()));
    let names = Vec::from_iter(configs.iter().map(|config| &config.name));
    let chosen = match search.config {
        None if !is_of_these => return Ok(false),
        None if configs.len() == 1 => configs.first(),
        None => configs
            .iter()
            .find(|own| own.is_default)
            .or(configs.iter().find(|own| own.name == "default")),
        Some(name) => configs.iter().find(|config| config.name == name),
    };
    let Some(config) = chosen else {
        return Err(Error::Input(match search.config {
            Some(name) if names.is_empty() => {
                format!("{place} has no README.md with `configs`, so it has no config {name:?}")
            }
            Some(name) => format!("{place} has no config {name:?}, but {names:?}"),
            None => format!(
                "{place} holds the configs {names:?}: choose with --config, or name a subfolder or a pattern"
            ),
        }));
    };
    files.retain(|file| config.splits_of(file).next().is_some());
    if files.is_empty() {
        return Err(Error::Input(format!(
            "{place} has no files of its config {:?}: choose another of {names:?} with --config, or name a subfolder or a pattern",
            config.name
        )));
    }
    if config.has_splits {
        config.keep_splits(place, files, search.splits)?;
    }
    Ok(config.has_splits)
}

impl Config {
    fn splits_of<'a>(&'a self, file: &'a InputFile) -> impl Iterator<Item = &'a String> {
        let patterns = self.patterns.iter().filter(|_| !is_about_data(file.base_name()));
        patterns
            .filter(|(_, pattern)| pattern.matches_with(&file.name, MATCHING))
            .map(|(split, _)| split)
    }

    fn keep_splits(
        &self,
        place: &str,
        files: &mut Vec<InputFile>,
        wanted: &[String],
    ) -> Result<()> {
        let present = files.iter().flat_map(|file| self.splits_of(file).cloned());
        let present = std::collections::BTreeSet::from_iter(present);
        let names = Vec::from_iter(&present);
        if wanted.is_empty() && names.len() > 1 {
            return Err(splits::several(place, &names));
        }
        if let Some(split) = wanted.iter().find(|split| !present.contains(*split)) {
            return Err(splits::missing(place, split, &names));
        }
        let is_wanted = |split: &String| {
            wanted.contains(split) || (wanted.is_empty() && present.contains(split))
        };
        for (split, pattern) in self.patterns.iter().filter(|(split, _)| is_wanted(split)) {
            if !files.iter().any(|file| pattern.matches_with(&file.name, MATCHING)) {
                return Err(Error::Input(format!(
                    "{place} has no {pattern}, which its README.md lists in the split {split:?}. To read the files that are there, name their subfolder or a pattern"
                )));
            }
        }
        files.retain(|file| self.splits_of(file).any(is_wanted));
        files.iter_mut().for_each(|file| splits::take_whole(file, wanted));
        Ok(())
    }
}

fn configs_in(card: &str) -> Result<Vec<Config>, String> {
    let mut lines = card.trim_start_matches('\u{feff}').trim_start().lines().map(str::trim_end);
    let has_header = lines.next() == Some("---");
    let header = Vec::from_iter(lines.take_while(|line| has_header && *line != "---"));
    if !header.iter().any(|line| line.starts_with("configs:")) {
        return Ok(Vec::new());
    }
    let header: Value =
        serde_norway::from_str(&header.join("\n")).map_err(|cause| cause.to_string())?;
    // Old cards have a list of bare names there.
    each(&header["configs"]).iter().filter(|entry| entry.is_mapping()).map(config_of).collect()
}

fn config_of(entry: &Value) -> Result<Config, String> {
    let listed = &entry["data_files"];
    let mut paths = Vec::new();
    for item in each(listed) {
        match (text(&item["split"]), item.as_mapping()) {
            (Some(split), _) => paths.push((split, &item["path"])),
            (None, Some(by_split)) => {
                paths.extend(by_split.iter().filter_map(|(split, own)| Some((text(split)?, own))))
            }
            (None, None) => paths.push(("train".into(), item)),
        }
    }
    let all = Value::from("**");
    paths.extend(listed.is_null().then(|| (String::new(), &all)));
    let folder = text(&entry["data_dir"]).unwrap_or_default();
    let mut patterns = Vec::new();
    for (split, own) in paths {
        for path in each(own) {
            let path = path.as_str().ok_or("a path is no text")?;
            patterns.push((split.clone(), pattern_of(&format!("{folder}/{path}"))?));
        }
    }
    Ok(Config {
        name: text(&entry["config_name"]).unwrap_or("default".into()),
        is_default: entry["default"].as_bool() == Some(true),
        has_splits: !listed.is_null(),
        patterns,
    })
}

fn pattern_of(path: &str) -> Result<Pattern, String> {
    let names = path.split('/').filter(|name| !["", "."].contains(name));
    // Older cards have `**.csv` for any depth.
    let names = names.map(|name| match name.strip_prefix("**") {
        Some(rest) if !rest.is_empty() => format!("**/*{rest}"),
        Some(_) => name.into(),
        None => name.replace("**", "*"),
    });
    Pattern::new(&Vec::from_iter(names).join("/")).map_err(|cause| format!("{path}: {}", cause.msg))
}

/// A list's items, or a lone value as one.
fn each(value: &Value) -> &[Value] {
    match value {
        Value::Sequence(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// A name such as `2020` is a number to YAML.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::Number(number) => Some(number.to_string()),
        other => other.as_str().map(String::from),
    }
}
