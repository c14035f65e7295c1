//! A model's small files, such as `tokenizer.json`: on disk, at a URL, or on the Hugging Face Hub.

use std::env::var_os;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use crate::{Cancel, Error, ErrorKind, Location, Options, Result, Store};

const TOKENIZER: &str = "tokenizer.json";

/// The folder that has a tokenizer's files.
#[derive(Debug)]
pub struct ModelFiles {
    store: Store,
    /// The tokenizer's own file, which the user may have named.
    tokenizer: String,
    is_one_file: bool,
    /// The model's name, if it is from the Hub.
    hub_name: Option<String>,
    /// The copy in Hugging Face's cache, if the Hub turns out to be away. It is chosen once, so that
    /// all files are of one revision.
    fallback: OnceLock<Option<Store>>,
}

impl ModelFiles {
    /// Finds a `tokenizer.json`, its folder, its URL, or a model's name on the Hub, with `@REVISION`
    /// if need be. `open` opens a URL's folder.
    pub fn find(name: &str, open: &dyn Fn(&str) -> Result<Store>) -> Result<Self> {
        let location = Location::new(name);
        let is_file = name.ends_with(".json") || location.as_path().is_some_and(Path::is_file);
        let is_on_hub = location.scheme().is_none()
            && !is_file
            && !Path::new(name).exists()
            && !name.starts_with(['/', '.', '~']);
        if is_on_hub {
            let hub_name = Some(name.into());
            return Ok(Self {
                store: on_hub(name)?,
                tokenizer: TOKENIZER.into(),
                is_one_file: false,
                hub_name,
                fallback: OnceLock::new(),
            });
        }
        let (folder, tokenizer) =
            if is_file { location.split() } else { (location, TOKENIZER.into()) };
        let store = match folder.as_path() {
            Some(path) => Store::folder(path)?,
            None => open(folder.as_str())?,
        };
        Ok(Self { store, tokenizer, is_one_file: is_file, hub_name: None, fallback: None.into() })
    }

    /// Whether the tokenizer's own file was named, and not its folder or its model.
    pub fn is_one_file(&self) -> bool {
        self.is_one_file
    }

    /// Where the tokenizer is, for messages.
    pub fn place(&self) -> String {
        let path = || self.store.location().join(&self.tokenizer).to_string();
        self.hub_name.clone().unwrap_or_else(path)
    }

    /// The tokenizer's definition.
    pub fn tokenizer(&self, cancel: &Cancel) -> Result<String> {
        self.text(&self.tokenizer, cancel).map_err(|error| match &self.hub_name {
            Some(name) => error.adding(format_args!(". There is no file {name:?} either")),
            None => error,
        })
    }

    /// Like [`Self::text`], for a file that not every model has.
    pub fn text_if_there(&self, name: &str, cancel: &Cancel) -> Result<Option<String>> {
        match self.text(name, cancel) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text.map(Some),
        }
    }

    /// One of the files, as text.
    pub fn text(&self, name: &str, cancel: &Cancel) -> Result<String> {
        let store = self.source(cancel)?;
        let text = String::from_utf8(store.read(name, cancel)?).map_err(|_| {
            let place = store.location().join(name);
            Error::new(ErrorKind::Invalid, format_args!("{place} is no {name}: it is not UTF-8"))
        })?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }

    fn source(&self, cancel: &Cancel) -> Result<&Store> {
        let on_hub = self.hub_name.as_deref().filter(|_| self.store.location().as_path().is_none());
        if let (Some(name), None) = (on_hub, self.fallback.get()) {
            let _ = self.fallback.set(cached_if_away(name, cancel)?);
        }
        Ok(self.fallback.get().and_then(Option::as_ref).unwrap_or(&self.store))
    }
}

fn on_hub(name: &str) -> Result<Store> {
    let is_on = |variable: &&str| {
        let value = var_os(variable).unwrap_or_default().to_ascii_lowercase();
        ["1", "on", "yes", "true"].iter().any(|yes| value == *yes)
    };
    let Some(switch) = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(is_on) else {
        return Store::open(&format!("hf://models/{name}"), &Default::default());
    };
    let missing = || {
        let cause = format!("{switch} is set, and the Hub's cache has no {TOKENIZER} of {name}");
        Error::new(ErrorKind::NotFound, cause)
    };
    Store::folder(&downloaded(name).ok_or_else(missing)?)
}

/// With a copy at hand, the Hub gets one short try, as it does from `from_pretrained`.
fn cached_if_away(name: &str, cancel: &Cancel) -> Result<Option<Store>> {
    let Some(snapshot) = downloaded(name) else { return Ok(None) };
    let options = Options { retries: 0, timeout: Duration::from_secs(10), ..Options::default() };
    match Store::open(&format!("hf://models/{name}"), &options)?.revision(TOKENIZER, cancel) {
        Err(error) if error.may_pass() => {
            #[cfg(feature = "cloud")]
            log::warn!("the Hub is away, so {} is used: {error}", snapshot.display());
            Store::folder(&snapshot).map(Some)
        }
        Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
        _ => Ok(None),
    }
}

/// Where Hugging Face's own libraries keep a model whose tokenizer they have downloaded.
fn downloaded(name: &str) -> Option<PathBuf> {
    let caches = [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ];
    let below = |(variable, path)| Some(PathBuf::from(var_os(variable)?).join(path));
    let cache = caches.into_iter().find_map(below)?;
    let (model, revision) = name.split_once('@').unwrap_or((name, "main"));
    let model = cache.join(format!("models--{}", model.replace('/', "--")));
    let revision = revision.replace("%2F", "/");
    let commit = fs::read_to_string(model.join("refs").join(&revision)).unwrap_or(revision);
    Some(model.join("snapshots").join(commit.trim()))
        .filter(|folder| folder.join(TOKENIZER).exists())
}
