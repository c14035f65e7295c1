//! Plain web servers, and the Hugging Face Hub. These can only be read.

use chrono::DateTime;
use futures_util::StreamExt;
use http::{Method, StatusCode, header};
use reqwest::redirect::Policy;

use super::client::Client;
use super::failure::{Attempt, Failure};
use super::piece::{Piece, Span};
use super::settings::Settings;
use crate::ErrorKind;

pub const SETTINGS: &[&str] = &["ca_bundle", "token"];
pub const HUB_SETTINGS: &[&str] = &["ca_bundle", "endpoint_url", "token"];

pub struct Web {
    pub client: Client,
    pub token: Option<String>,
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
        Ok(Self { client: Client::new(settings, Policy::limited(10))?, token })
    }

    pub async fn get(&self, url: &str, span: Span) -> Attempt<Piece> {
        self.request(Method::GET, url, span).await
    }

    pub async fn head(&self, url: &str) -> Attempt<Piece> {
        self.request(Method::HEAD, url, Span::WHOLE).await
    }

    /// A request with the token, if there is one.
    pub fn signed(&self, method: Method, url: &str) -> reqwest::RequestBuilder {
        let request =
            self.client.inner.request(method, url).header(header::ACCEPT_ENCODING, "identity");
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    async fn request(&self, method: Method, url: &str, span: Span) -> Attempt<Piece> {
        let mut request = self.signed(method, url);
        if span != Span::WHOLE {
            let last = span.end.map(|end| (end - 1).to_string()).unwrap_or_default();
            request = request.header(header::RANGE, format!("bytes={}-{last}", span.start));
        }
        let response = self.client.send(request.build()?).await?;
        let text = |name| response.headers().get(name)?.to_str().ok().map(String::from);
        let is_ranged = response.status() == StatusCode::PARTIAL_CONTENT;
        let (start, total) = match is_ranged {
            false => (0, text(header::CONTENT_LENGTH).and_then(|length| length.parse().ok())),
            true => {
                text(header::CONTENT_RANGE).as_deref().and_then(parse_range).ok_or_else(|| {
                    Failure::new(ErrorKind::Other, "the server sent a range without saying which")
                })?
            }
        };
        let version = text(header::ETAG);
        let date = text(header::LAST_MODIFIED);
        let modified = date.as_deref().and_then(|date| DateTime::parse_from_rfc2822(date).ok());
        let stamp = version.clone().or(date);
        Ok(Piece {
            start,
            total,
            is_ranged,
            version,
            stamp,
            modified: modified.map(Into::into),
            body: self.client.body(response).boxed(),
        })
    }
}

/// The start and the file's size in `bytes 0-9/100`.
fn parse_range(text: &str) -> Option<(u64, Option<u64>)> {
    let (range, total) = text.trim().strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
}
