//! Finding a tokenizer's definition: on disk, at a URL, or on the Hugging Face Hub.

use std::env::var_os;
use std::fs;
use std::path::{Path, PathBuf};

use mds_store::{Location, Store};

use crate::convert::Conversion;
use crate::{Error, Result};

const FILE: &str = "tokenizer.json";

/// The JSON, and where it is from.
pub fn definition(name: &str, conversion: &Conversion) -> Result<(String, String)> {
    let location = Location::new(name);
    let is_file = name.ends_with(".json") || location.as_path().is_some_and(Path::is_file);
    let is_model = location.scheme().is_none()
        && !is_file
        && !Path::new(name).exists()
        && !name.starts_with(['/', '.', '~']);
    let cancel = &conversion.output.cancel;
    let (json, place) = if is_model {
        (from_hub(name, conversion)?, name.into())
    } else {
        let (folder, file) = if is_file { location.split() } else { (location, FILE.into()) };
        let store = match folder.as_path() {
            Some(_) => Store::open(folder.as_str(), &Default::default())?,
            None => (conversion.opener)(folder.as_str())?,
        };
        (store.read(&file, cancel)?, folder.join(&file).to_string())
    };
    let json = String::from_utf8(json)
        .map_err(|_| Error::Input(format!("{place} is no {FILE}: it is not UTF-8")))?;
    Ok((json.trim_start_matches('\u{feff}').into(), place))
}

fn from_hub(name: &str, conversion: &Conversion) -> Result<Vec<u8>> {
    if var_os("HF_HUB_OFFLINE").is_some_and(|it| !it.is_empty() && it != "0") {
        let missing = || {
            Error::Input(format!(
                "HF_HUB_OFFLINE is set, and the Hub's cache has no {FILE} of {name}"
            ))
        };
        return from_cache(name).ok_or_else(missing);
    }
    let store = Store::open(&format!("hf://models/{name}"), &Default::default())?;
    let json = store.read(FILE, &conversion.output.cancel);
    Ok(json.map_err(|error| error.adding(format_args!(". There is no file {name:?} either")))?)
}

/// What Hugging Face's own libraries have downloaded.
fn from_cache(name: &str) -> Option<Vec<u8>> {
    let below = |variable, path| var_os(variable).map(|it| PathBuf::from(it).join(path));
    let places = [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ];
    let (model, revision) = name.split_once('@').unwrap_or((name, "main"));
    let model = places
        .into_iter()
        .find_map(|(variable, path)| below(variable, path))?
        .join(format!("models--{}", model.replace('/', "--")));
    let commit = fs::read_to_string(model.join("refs").join(revision)).unwrap_or(revision.into());
    fs::read(model.join("snapshots").join(commit.trim()).join(FILE)).ok()
}
