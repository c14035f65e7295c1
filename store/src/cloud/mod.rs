//! Stores across a network.
//!
//! A URL names a [`Place`] in a service. Each process opens its own [`Session`] with that service,
//! and blocking calls wait for futures that run on threads of that process.

mod aws;
mod azure;
mod client;
mod credentials;
mod download;
mod failure;
mod google;
mod hub;
mod objects;
mod piece;
mod place;
mod proof;
mod runtime;
mod server;
mod session;
mod settings;
mod throttle;
mod tls;
mod upload;
mod web;

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;

use self::failure::Failure;
use self::piece::Span;
use self::place::Place;
pub(crate) use self::place::settings_of;
pub use self::proof::PeerToken;
pub use self::server::{Answer, Server};
use self::session::{Session, Target};
use self::settings::Settings;
use crate::fork::PerProcess;
use crate::{
    Backend, Cancel, Download, Error, ErrorKind, Extent, Location, Observer, Options, Result,
    Revision, Stat,
};

pub(crate) struct Cloud {
    location: Location,
    options: Options,
    settings: Settings,
    /// Indexed by `WRITTEN` and `OTHER`. Only an Azure URL can be read in two ways.
    places: Vec<Place>,
    sessions: PerProcess<[OnceLock<Arc<Session>>; 2]>,
    /// Kept for this store alone, so that one which is opened later sees what a branch holds then.
    redirects: PerProcess<Arc<web::Redirects>>,
    /// The place that is meant, once that is known.
    chosen: AtomicU8,
}

const WRITTEN: u8 = 0;
const OTHER: u8 = 1;
const UNKNOWN: u8 = 2;

impl Cloud {
    pub fn new(location: &Location, known_settings: &[&str], options: &Options) -> Result<Self> {
        let at_location =
            |failure: Failure| Error::new(failure.kind, format_args!("{location}: {failure}"));
        let settings = Settings::new(options, known_settings).map_err(at_location)?;
        let (other, written) = Place::parse(location, &settings).map_err(at_location)?;
        Ok(Self {
            location: location.clone(),
            options: options.clone(),
            settings,
            chosen: if other.is_some() { UNKNOWN } else { WRITTEN }.into(),
            places: [written].into_iter().chain(other).collect(),
            sessions: PerProcess::new(),
            redirects: PerProcess::new(),
        })
    }

    fn target(&self, which: u8, name: &str) -> Target {
        let place = &self.places[usize::from(which)];
        let session = self.sessions.get_or_default()[usize::from(which)].get_or_init(|| {
            Session::shared(&place.service, &self.settings, self.options.credentials.as_ref())
        });
        Target {
            session: session.clone(),
            key: place.key(name),
            location: self.location.join(name),
            retries: self.options.retries,
            observer: None,
            redirects: self.redirects.get_or_default().clone(),
        }
    }

    fn choose(&self, which: u8) -> u8 {
        self.chosen
            .compare_exchange(UNKNOWN, which, Relaxed, Relaxed)
            .map_or_else(|earlier| earlier, |_| which)
    }

    fn for_writing(&self, name: &str) -> Target {
        self.target(self.choose(WRITTEN), name)
    }

    /// The index decides between two readings, so that every process reads all files from one.
    fn for_reading(&self, name: &str, cancel: &Cancel) -> Result<Target> {
        for (which, name) in [(OTHER, "index.json"), (WRITTEN, "index.json"), (OTHER, name)] {
            if self.chosen.load(Relaxed) == UNKNOWN && self.holds(which, name, cancel)? {
                self.choose(which);
            }
        }
        Ok(self.target(self.chosen.load(Relaxed) % UNKNOWN, name))
    }

    fn holds(&self, which: u8, name: &str, cancel: &Cancel) -> Result<bool> {
        let target = self.target(which, name);
        runtime::wait(cancel, async move {
            let key = &target.key;
            let probe = target.request(|connection| async move {
                match connection.get(key, Span::WHOLE).await {
                    Err(failure)
                        if matches!(failure.kind, ErrorKind::NotFound | ErrorKind::Denied) =>
                    {
                        Ok(false)
                    }
                    found => found.map(|_| true),
                }
            });
            probe.await
        })
    }

    /// A signed address is good for one method, so this starts a download and drops it.
    fn look_at(&self, name: &str, span: Span, cancel: &Cancel) -> Result<Stat> {
        let target = self.for_reading(name, cancel)?;
        runtime::wait(cancel, async move {
            let key = &target.key;
            let mut piece =
                target.request(|connection| async move { connection.get(key, span).await }).await?;
            // A body that is read to its end leaves the connection fit for use.
            while piece.is_ranged && matches!(piece.body.next().await, Some(Ok(_))) {}
            Ok(Stat { size: piece.total, version: piece.stamp })
        })
    }

    fn list_some(&self, limit: usize, cancel: &Cancel) -> Result<Vec<(String, Stat)>> {
        let target = self.for_writing("");
        if let Some(tree) = self.places[0].tree.clone() {
            return runtime::wait(cancel, list_on_hub(target, tree, limit));
        }
        runtime::wait(cancel, async move {
            let prefix = &target.key;
            target
                .request(
                    |connection| async move { connection.objects()?.list(prefix, limit).await },
                )
                .await
        })
    }
}

async fn list_on_hub(target: Target, tree: hub::Tree, limit: usize) -> Result<Vec<(String, Stat)>> {
    let mut files = Vec::new();
    let mut next = Some(tree.url.clone());
    while let Some(url) = next.filter(|_| files.len() < limit) {
        let url = &url;
        let tree = &tree;
        let page = target
            .request(|connection| async move { tree.page(connection.web()?, url).await })
            .await?;
        files.extend(page.files);
        next = page.next;
    }
    Ok(files)
}

impl Backend for Cloud {
    fn fetch(
        &self,
        name: &str,
        extent: Extent,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> Result<Download> {
        let target = Target { observer: Some(observer), ..self.for_reading(name, cancel)? };
        download::start(target, extent, cancel)
    }

    fn fetch_range(
        &self,
        name: &str,
        range: Range<u64>,
        observer: Arc<dyn Observer>,
        cancel: &Cancel,
    ) -> Result<Download> {
        let target = Target { observer: Some(observer), ..self.for_reading(name, cancel)? };
        let span = Span { start: range.start, end: Some(range.end) };
        download::start_span(target, span, Some(range.end - range.start), cancel)
    }

    fn has_ranges(&self) -> bool {
        true
    }

    fn commit(&self, cancel: &Cancel) -> Result<Option<String>> {
        let Some(tree) = self.places[0].tree.clone() else { return Ok(None) };
        let target = self.for_writing("");
        runtime::wait(cancel, async move {
            let tree = &tree;
            target
                .request(|connection| async move { tree.commit(connection.web()?).await })
                .await
                .map(Some)
        })
    }

    fn list_first(&self, count: usize, cancel: &Cancel) -> Result<Vec<String>> {
        Ok(self.list_some(count, cancel)?.into_iter().map(|(name, _)| name).take(count).collect())
    }

    fn revision(&self, name: &str, cancel: &Cancel) -> Result<Revision> {
        let target = self.for_reading(name, cancel)?;
        runtime::wait(cancel, async move {
            let key = &target.key;
            let head = target.request(|connection| async move { connection.head(key).await });
            Ok(head.await?.revision())
        })
    }

    fn version(&self, name: &str, cancel: &Cancel) -> Result<Option<String>> {
        self.look_at(name, Span::FIRST_BYTE, cancel).map(|stat| stat.version)
    }

    fn put(&self, name: &str, file: &Path, cancel: &Cancel) -> Result<()> {
        runtime::wait(cancel, upload::put(self.for_writing(name), file.into()))
    }

    fn delete(&self, name: &str, cancel: &Cancel) -> Result<()> {
        let target = self.for_writing(name);
        runtime::wait(cancel, async move {
            let key = &target.key;
            target
                .request(|connection| async move { connection.objects()?.delete(key).await })
                .await
        })
    }

    fn list(&self, cancel: &Cancel) -> Result<Vec<String>> {
        self.list_first(usize::MAX, cancel)
    }

    fn list_stats(&self, cancel: &Cancel) -> Result<Vec<(String, Stat)>> {
        self.list_some(usize::MAX, cancel)
    }

    fn stat(&self, name: &str, cancel: &Cancel) -> Result<Stat> {
        self.look_at(name, Span::WHOLE, cancel)
    }

    fn is_empty(&self, cancel: &Cancel) -> Result<bool> {
        self.list_some(1, cancel).map(|names| names.is_empty())
    }

    fn check_writable(&self, cancel: &Cancel) -> Result<()> {
        let target = self.for_writing("");
        runtime::wait(cancel, async move {
            let prefix = &target.key;
            let check = target.request(|connection| async move {
                match connection.objects()?.list(prefix, 1).await {
                    // Credentials that may only add files are common.
                    Err(failure)
                        if failure
                            .has_code(&["AccessDenied", "AuthorizationPermissionMismatch"]) =>
                    {
                        Ok(())
                    }
                    listed => listed.map(drop),
                }
            });
            check.await
        })
    }
}
