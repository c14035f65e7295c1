//! Plain web servers, and the Hugging Face Hub. These can only be read.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use http::{Method, header};
use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, Response, Url};

use super::client::Client;
use super::failure::{Attempt, Failure};
use super::piece::{Piece, Span};
use super::settings::Settings;

pub const SETTINGS: &[&str] = &["ca_bundle", "token"];
pub const HUB_SETTINGS: &[&str] = &["ca_bundle", "endpoint_url", "token"];

pub struct Web {
    pub client: Client,
    pub token: Option<String>,
    is_hub: bool,
}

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
        // On a redirect to another host, reqwest leaves the token behind.
        Ok(Self { client: Client::new(settings, Policy::limited(10))?, token, is_hub })
    }

    pub async fn get(&self, url: &str, span: Span) -> Attempt<Piece> {
        self.client.piece(self.send(self.signed(Method::GET, url), span).await?)
    }

    pub async fn head(&self, url: &str) -> Attempt<Piece> {
        self.client.piece(self.send(self.signed(Method::HEAD, url), Span::WHOLE).await?)
    }

    /// Like [`Self::get`], but a range after a file's start goes where the last one was sent. The
    /// Hub allows only so many resolves.
    pub async fn get_again(&self, url: &str, span: Span, redirects: &Redirects) -> Attempt<Piece> {
        if let Some(moved) = redirects.of(url).filter(|_| span.start > 0) {
            let is_same_host = Url::parse(url).is_ok_and(|own| own.origin() == moved.origin());
            let request = match is_same_host {
                true => self.signed(Method::GET, moved.as_str()),
                false => self.unsigned(Method::GET, moved.as_str()),
            };
            match self.send(request, span).await {
                Ok(response) => return self.client.piece(response),
                // Most likely, its signature has expired.
                Err(Failure { status: Some(400..=410), .. }) => {}
                Err(failure) if failure.is_throttling() => return Err(failure),
                Err(failure) => {
                    redirects.note(url, None);
                    return Err(failure);
                }
            }
        }
        let response = self.send(self.signed(Method::GET, url), span).await?;
        let has_moved = self.is_hub && Url::parse(url).is_ok_and(|own| own != *response.url());
        redirects.note(url, has_moved.then(|| response.url().clone()));
        self.client.piece(response)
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
        self.client.send(request.build()?).await
    }
}

/// Where the Hub has sent the requests for some files.
#[derive(Default)]
pub struct Redirects(Mutex<HashMap<String, Url>>);

impl Redirects {
    const MOST: usize = 16_384;

    fn of(&self, url: &str) -> Option<Url> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(url).cloned()
    }

    fn note(&self, url: &str, moved: Option<Url>) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= Self::MOST {
            all.clear();
        }
        match moved {
            Some(moved) => all.insert(url.into(), moved),
            None => all.remove(url),
        };
    }
}
