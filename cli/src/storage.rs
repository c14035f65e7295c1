//! The flags that say how to reach a store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use mds_reader::in_place::{self, InPlace};
use mds_reader::transform::{Pretrained, Tokenizer};
use mds_reader::{Scan, StreamEntry};
use mds_store::{Cancel, Error, ErrorKind, Location, ModelFiles, Options, Store, check_one_server};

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

    /// The servers that get the settings. With none, whatever is opened does.
    #[arg(skip)]
    servers: Vec<String>,
}

impl Storage {
    pub fn with_settings(&self, settings: Vec<String>) -> Self {
        Self { settings, servers: Vec::new(), ..*self }
    }

    fn parsed(&self) -> mds_store::Result<BTreeMap<String, String>> {
        let parse = |setting: &String| {
            // Not left to clap, whose message would repeat what may be a secret.
            let (name, value) = setting.split_once('=').ok_or_else(|| {
                Error::new(ErrorKind::Invalid, "write each storage option like NAME=VALUE")
            })?;
            Ok((name.into(), value.into()))
        };
        self.settings.iter().map(parse).collect()
    }

    /// Keeps the settings for the server of the first URL among `places`. Any other gets none.
    pub fn only_for_first(&self, places: &[&str]) -> mds_store::Result<Self> {
        let settings = self.parsed()?;
        let server = places.iter().find_map(|&place| Location::new(place).server(&settings));
        Ok(Self { servers: Vec::from_iter(server), ..self.clone() })
    }

    /// Keeps the settings for the server of all URLs among `places`, and refuses several.
    pub fn only_for_all(&self, places: &[Location], way_on: &str) -> mds_store::Result<Self> {
        let settings = self.parsed()?;
        let servers =
            BTreeSet::from_iter(places.iter().filter_map(|place| place.server(&settings)));
        check_one_server(settings.keys(), servers.clone(), way_on)?;
        Ok(Self { servers: Vec::from_iter(servers), ..self.clone() })
    }

    /// Refuses settings for a job whose streams are on several servers.
    pub fn check_job(&self, streams: &[StreamEntry]) -> mds_store::Result<()> {
        let mut servers = Vec::new();
        for stream in streams.iter().flat_map(|stream| stream.join.iter().chain([stream])) {
            servers.extend(stream.location().server(&self.of_stream(stream)?.parsed()?));
        }
        let way_on = "give each stream its own `storage_options` in the job file";
        check_one_server(self.parsed()?.keys(), servers, way_on)
    }

    pub fn open(&self, opener: Opener, url: &str, is_written: bool) -> mds_store::Result<Store> {
        let mut options = Options::default();
        options.retries = self.retries;
        options.timeout = Duration::from_secs(self.timeout.into());
        let settings = self.parsed()?;
        let server = Location::new(url).server(&settings);
        if self.servers.is_empty() || server.is_some_and(|server| self.servers.contains(&server)) {
            options.settings = settings;
        }
        opener(url, &options, is_written)
    }

    /// For a job's stream. The flags' settings overrule its own.
    fn of_stream(&self, stream: &StreamEntry) -> mds_store::Result<Self> {
        let own = stream.storage_options.iter().map(|(name, value)| format!("{name}={value}"));
        let all = Self { settings: own.chain(self.settings.clone()).collect(), ..self.clone() };
        if self.servers.is_empty() {
            all.only_for_first(&[stream.location().as_str()])
        } else {
            Ok(all)
        }
    }

    /// A stream's corpus, if it is read in place.
    pub fn in_place(
        &self,
        opener: Opener,
        stream: &StreamEntry,
    ) -> anyhow::Result<Option<InPlace>> {
        let Some(mut source) = stream.in_place()? else { return Ok(None) };
        let storage = self.of_stream(stream)?;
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
            None => self.of_stream(stream)?.open(opener, stream.location().as_str(), false)?,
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
pub fn load_tokenizer(name: &str, opener: Opener) -> anyhow::Result<(ModelFiles, Tokenizer)> {
    let files = ModelFiles::find(name, &|url| opener(url, &Options::default(), false))?;
    let definition = Pretrained::definition_of(&files, &Cancel::never())?;
    let tokenizer = Tokenizer::from_json(&definition, &files.place())?;
    Ok((files, tokenizer))
}
