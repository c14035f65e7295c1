//! Plain web servers, and the Hugging Face Hub. These can only be read.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use http::{Method, header};
use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, Response, Url};

use super::client::Client;
use super::failure::{Attempt, Failure};
use super::piece::{Piece, Span};
use super::proof::PeerToken;
use super::settings::Settings;
use crate::ErrorKind;

pub const SETTINGS: &[&str] = &["ca_bundle", "token"];
pub const HUB_SETTINGS: &[&str] = &["ca_bundle", "endpoint_url", "token"];

pub struct Web {
    pub client: Client,
    pub token: Option<String>,
    peer_token: Option<PeerToken>,
    /// For the Hub: a client that stops at a redirect to another server.
    resolver: Option<Client>,
}

const MOST_REDIRECTS: usize = 10;

impl Web {
    pub fn connect(settings: &Settings, is_hub: bool) -> Attempt<Self> {
        let of_hub = || {
            let saved = || {
                let cache = settings
                    .file("XDG_CACHE_HOME", ".cache")
                    .map(|cache| cache.join("huggingface"));
                let home = settings.variable(&["HF_HOME"]).map(Into::into).or(cache);
                let path = settings
                    .variable(&["HF_TOKEN_PATH"])
                    .map(Into::into)
                    .or(home.map(|home| home.join("token")));
                Some(std::fs::read_to_string(path?).ok()?.trim().to_owned())
            };
            settings
                .variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
                .map(String::from)
                .or_else(saved)
        };
        let token = settings.given("token").map(String::from).or_else(|| is_hub.then(of_hub)?);
        let within_server = Policy::custom(|next| match next.previous() {
            [first, rest @ ..]
                if first.origin() == next.url().origin() && rest.len() < MOST_REDIRECTS =>
            {
                next.follow()
            }
            _ => next.stop(),
        });
        Ok(Self {
            // On a redirect to another host, reqwest leaves the token behind.
            client: Client::new(settings, Policy::limited(MOST_REDIRECTS))?,
            token,
            peer_token: settings.peer_token.as_deref().map(PeerToken::new),
            resolver: is_hub.then(|| Client::new(settings, within_server)).transpose()?,
        })
    }

    pub async fn get(&self, url: &str, span: Span) -> Attempt<Piece> {
        self.client.piece(self.send(self.signed(Method::GET, url), span).await?)
    }

    pub async fn head(&self, url: &str) -> Attempt<Piece> {
        self.client.piece(self.send(self.signed(Method::HEAD, url), Span::WHOLE).await?)
    }

    /// Like [`Self::get`], but all ranges of a file on the Hub share one resolve, since it allows only
    /// so many.
    pub async fn get_again(&self, url: &str, span: Span, redirects: &Redirects) -> Attempt<Piece> {
        let Some(resolver) = &self.resolver else { return self.get(url, span).await };
        let slot = redirects.of(url);
        // A fetch from a file's start is to see what its branch holds now.
        let is_afresh = span.start == 0 && !is_at_commit(url);
        let mut stale = slot.lock().await.clone().filter(|_| is_afresh);
        let mut may_renew = true;
        loop {
            let mut known = slot.lock().await;
            let (moved, is_new) = match known.clone().filter(|known| Some(known) != stale.as_ref())
            {
                Some(moved) => (moved, false),
                None if span == Span::WHOLE => {
                    drop(known);
                    let response = self.send(self.signed(Method::GET, url), span).await?;
                    *slot.lock().await = Some(response.url().clone());
                    return self.client.piece(response);
                }
                None => (known.insert(self.resolve(resolver, url).await?).clone(), true),
            };
            drop(known);
            let is_same_host = Url::parse(url).is_ok_and(|own| own.origin() == moved.origin());
            let request = if is_same_host {
                self.signed(Method::GET, moved.as_str())
            } else {
                self.unsigned(Method::GET, moved.as_str())
            };
            match self.send(request, span).await {
                Ok(response) => return self.client.piece(response),
                // Most likely, its signature has expired.
                Err(Failure { status: Some(400..=410), .. }) if may_renew && !is_new => {
                    (stale, may_renew) = (Some(moved), false);
                }
                Err(failure) if failure.is_throttling() => return Err(failure),
                Err(failure) => {
                    slot.lock().await.take_if(|known| *known == moved);
                    return Err(failure);
                }
            }
        }
    }

    /// Where the Hub keeps a file. Asked with a range, it would sign the address for that range alone.
    async fn resolve(&self, resolver: &Client, url: &str) -> Attempt<Url> {
        let request = self.signed(Method::HEAD, url).build()?;
        let own = request.url().clone();
        match resolver.locate(request).await {
            // A mirror may know only GET.
            Err(Failure { status: Some(405 | 501), .. }) => Ok(own),
            found => found,
        }
    }

    fn unsigned(&self, method: Method, url: &str) -> RequestBuilder {
        self.client.inner.request(method, url).header(header::ACCEPT_ENCODING, "identity")
    }

    /// A request with the token, if there is one.
    pub fn signed(&self, method: Method, url: &str) -> RequestBuilder {
        match &self.token {
            Some(token) => self.unsigned(method, url).bearer_auth(token),
            None => self.unsigned(method, url),
        }
    }

    async fn send(&self, mut request: RequestBuilder, span: Span) -> Attempt<Response> {
        if span != Span::WHOLE {
            let last = span.end.map(|end| (end - 1).to_string()).unwrap_or_default();
            request = request.header(header::RANGE, format!("bytes={}-{last}", span.start));
        }
        let Some(token) = &self.peer_token else { return self.client.send(request.build()?).await };
        let mut request = request.build()?;
        let authorization = token.authorization(request.method().as_str(), request.url().path());
        request
            .headers_mut()
            .insert(header::AUTHORIZATION, authorization.parse().map_err(Failure::invalid)?);
        let response = self.client.send(request).await.map_err(|mut failure| {
            if failure.status == Some(401) {
                failure
                    .message
                    .push_str(": it has another token or release, or its clock is 15 minutes off");
            }
            failure
        })?;
        if !token.is_proven(&authorization, response.headers()) {
            return Err(Failure::new(
                ErrorKind::Denied,
                "what answers there doesn't know the token",
            ));
        }
        Ok(response)
    }
}

fn is_at_commit(url: &str) -> bool {
    let revision = url.split_once("/resolve/").and_then(|(_, rest)| rest.split('/').next());
    revision
        .is_some_and(|name| name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Where the Hub has sent the requests for some files.
#[derive(Default)]
pub struct Redirects(Mutex<HashMap<String, Slot>>);

/// It is locked during a resolve, so that ranges which start together wait for the same one.
type Slot = Arc<tokio::sync::Mutex<Option<Url>>>;

impl Redirects {
    const MOST: usize = 16_384;

    fn of(&self, url: &str) -> Slot {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= Self::MOST {
            all.clear();
        }
        all.entry(url.into()).or_default().clone()
    }
}
