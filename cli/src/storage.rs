//! The flags that say how to reach a store.

use std::sync::Arc;
use std::time::Duration;

use mds_reader::in_place::{self, InPlace};
use mds_reader::transform::Tokenizer;
use mds_reader::{Scan, StreamEntry};
use mds_store::{Cancel, Error, ErrorKind, ModelFiles, Options, Store};

/// Opens a store, given its URL, its options, and whether it will be written.
pub type Opener = fn(&str, &Options, bool) -> mds_store::Result<Store>;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Storage")]
pub struct Storage {
    /// A setting for a URL's store, such as endpoint_url=http://localhost:9000. Repeat for more.
    ///
    /// Others can see a command line, so give secrets in the cloud's usual variables instead.
    #[arg(long = "storage-option", value_name = "NAME=VALUE")]
    settings: Vec<String>,

    /// How often a failed request is tried again.
    #[arg(long, default_value_t = Options::default().retries, value_name = "N")]
    retries: u32,

    /// Seconds without progress after which a request has failed.
    #[arg(long, default_value = "60", value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Storage {
    pub fn with_settings(&self, settings: Vec<String>) -> Self {
        Self { settings, ..*self }
    }

    pub fn open(&self, opener: Opener, url: &str, is_written: bool) -> mds_store::Result<Store> {
        let mut options = Options::default();
        options.retries = self.retries;
        options.timeout = Duration::from_secs(self.timeout.into());
        for setting in &self.settings {
            // Not left to clap, whose message would repeat what may be a secret.
            let (name, value) = setting.split_once('=').ok_or_else(|| {
                Error::new(ErrorKind::Invalid, "write each storage option like NAME=VALUE")
            })?;
            options.settings.insert(name.into(), value.into());
        }
        opener(url, &options, is_written)
    }

    /// For a job's stream. The flags' settings overrule its own.
    fn of_stream(&self, stream: &StreamEntry) -> Self {
        let own = stream.storage_options.iter().map(|(name, value)| format!("{name}={value}"));
        self.with_settings(own.chain(self.settings.clone()).collect())
    }

    /// A stream's corpus, if it is read in place.
    pub fn in_place(
        &self,
        opener: Opener,
        stream: &StreamEntry,
    ) -> anyhow::Result<Option<InPlace>> {
        let Some(mut source) = stream.in_place()? else { return Ok(None) };
        let storage = self.of_stream(stream);
        source.opener = Arc::new(move |url| storage.open(opener, url, false));
        Ok(Some(source))
    }

    /// A stream as an MDS data set. One that is read in place has only the `columns`, if any are given.
    pub fn open_stream(
        &self,
        opener: Opener,
        stream: &StreamEntry,
        columns: Option<&[String]>,
    ) -> anyhow::Result<Store> {
        Ok(match self.in_place(opener, stream)? {
            Some(source) => in_place::open(&source, columns, &Cancel::never())?,
            None => self.of_stream(stream).open(opener, stream.location().as_str(), false)?,
        })
    }

    pub fn scan_stream(
        &self,
        opener: Opener,
        stream: &StreamEntry,
        columns: Option<&[String]>,
    ) -> anyhow::Result<Scan> {
        Ok(Scan::open(self.open_stream(opener, stream, columns)?, Cancel::never())?)
    }

    pub fn scan(&self, opener: Opener, dataset: &str) -> anyhow::Result<Scan> {
        self.scan_stream(opener, &StreamEntry::at(dataset), None)
    }
}

/// A tokenizer.json, its folder or URL, or a model on the Hub.
pub fn load_tokenizer(name: &str, opener: Opener) -> anyhow::Result<Tokenizer> {
    let files = ModelFiles::find(name, &|url| opener(url, &Options::default(), false))?;
    Ok(Tokenizer::from_json(&files.tokenizer(&Cancel::never())?, &files.place())?)
}
