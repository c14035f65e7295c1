//! The HTTP client beneath every store, object_store's included.
//!
//! It tries once, gives up only when nothing has moved for the timeout, and turns each refusal
//! into a [`Failure`].

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::DateTime;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use object_store::{ClientOptions, RetryConfig};
use reqwest::{Request, Response, Url, redirect};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::failure::{Attempt, Failure};
use super::piece::Piece;
use super::settings::Settings;
use super::tls;
use crate::ErrorKind;

#[derive(Debug, Clone)]
pub struct Client {
    pub inner: reqwest::Client,
    timeout: Duration,
}

/// Takes an answer that object_store would refuse, since it has no length, or ignores the range.
/// Google gives those for objects that are stored gzip-encoded.
#[derive(Clone, Default)]
pub struct Unusual(Arc<Mutex<Option<Piece>>>);

impl Unusual {
    pub fn take(&self) -> Option<Piece> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// object_store's own retries would multiply with ours.
pub fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

impl Client {
    pub fn new(settings: &Settings, redirects: redirect::Policy) -> Attempt<Self> {
        Self::with_bundle(settings, redirects, None)
    }

    /// `bundle` is the `ca_bundle` of an AWS profile.
    pub fn with_bundle(
        settings: &Settings,
        redirects: redirect::Policy,
        bundle: Option<&str>,
    ) -> Attempt<Self> {
        let builder = Self::builder(settings, bundle)?;
        let inner = if settings.is_direct {
            builder.no_proxy().redirect(redirect::Policy::none()).build()?
        } else {
            builder.redirect(redirects).build()?
        };
        Ok(Self { inner, timeout: settings.timeout })
    }

    /// For a machine's metadata service, which answers at once where there is one.
    pub fn for_metadata(settings: &Settings) -> Attempt<Self> {
        let builder =
            Self::builder(settings, None)?.no_proxy().connect_timeout(Duration::from_secs(1));
        Ok(Self { inner: builder.build()?, timeout: settings.timeout.min(Duration::from_secs(5)) })
    }

    fn builder(settings: &Settings, of_profile: Option<&str>) -> Attempt<reqwest::ClientBuilder> {
        let bundle = settings.get("ca_bundle", &["AWS_CA_BUNDLE"]).or(of_profile);
        let tls =
            tls::config(bundle.or(settings.variable(&["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])))?;
        // HTTP/2 would put all ranges on one connection, and it is each connection that is slow.
        let builder =
            reqwest::Client::builder().http1_only().tls_backend_preconfigured(tls).referer(false);
        Ok(builder
            .user_agent(concat!("mds-streaming/", env!("CARGO_PKG_VERSION")))
            .pool_idle_timeout(Duration::from_secs(15))
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate())
    }

    pub async fn send(&self, request: Request) -> Attempt<Response> {
        self.send_watching(request, &Notify::new()).await
    }

    /// Where a request ends up, or is sent on to by a redirect that this client doesn't follow.
    pub async fn locate(&self, request: Request) -> Attempt<Url> {
        let response = self.execute(request, &Notify::new()).await?;
        let location =
            response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        match location.and_then(|text| response.url().join(text.to_str().ok()?).ok()) {
            Some(moved) => Ok(moved),
            None => Ok(self.unless_refused(response).await?.url().clone()),
        }
    }

    /// `progress` tells that more of the request's body has gone out.
    async fn send_watching(&self, request: Request, progress: &Notify) -> Attempt<Response> {
        self.unless_refused(self.execute(request, progress).await?).await
    }

    async fn execute(&self, request: Request, progress: &Notify) -> Attempt<Response> {
        let stall = async { while timeout(self.timeout, progress.notified()).await.is_ok() {} };
        tokio::select! {
            response = self.inner.execute(request) => Ok(response?),
            () = stall => Err(Failure::stalled(self.timeout)),
        }
    }

    async fn unless_refused(&self, response: Response) -> Attempt<Response> {
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let headers = response.headers().clone();
        let start: Vec<_> = self.body(response).take(4).collect().await;
        let start = start.into_iter().flatten().collect::<Vec<_>>().concat();
        Err(Failure::refusal(status, &headers, &String::from_utf8_lossy(&start)))
    }

    /// A file's bytes, or some of them, as the server has sent them.
    pub fn piece(&self, response: Response) -> Attempt<Piece> {
        let text = |name| response.headers().get(name)?.to_str().ok().map(String::from);
        let is_ranged = response.status() == StatusCode::PARTIAL_CONTENT;
        let (start, total) = if is_ranged {
            text(header::CONTENT_RANGE).as_deref().and_then(parse_range).ok_or_else(|| {
                Failure::new(ErrorKind::Other, "the server sent a range without saying which")
            })?
        } else {
            (0, text(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()))
        };
        let date = text(header::LAST_MODIFIED);
        let modified = date.as_deref().and_then(|date| DateTime::parse_from_rfc2822(date).ok());
        let stamp = text(header::ETAG).or(date);
        Ok(Piece {
            start,
            total,
            is_ranged,
            stamp,
            modified: modified.map(Into::into),
            body: self.body(response).boxed(),
        })
    }

    pub fn body(
        &self,
        response: Response,
    ) -> impl Stream<Item = Attempt<Bytes>> + Send + Sync + use<> {
        let limit = self.timeout;
        stream::try_unfold(response, move |mut response| async move {
            let chunk =
                timeout(limit, response.chunk()).await.map_err(|_| Failure::stalled(limit))??;
            Ok(chunk.map(|chunk| (chunk, response)))
        })
    }
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let progress = Arc::new(Notify::new());
        let unusual = request.extensions().get::<Unusual>().cloned();
        let wants_range = request.headers().contains_key(header::RANGE);
        let request = request.map(|body| match body.as_bytes() {
            Some(bytes) => reqwest::Body::from(bytes.clone()),
            None => {
                let progress = progress.clone();
                let pieces = body.into_data_stream().inspect(move |_| progress.notify_one());
                reqwest::Body::wrap_stream(pieces)
            }
        });
        let request = Request::try_from(request).map_err(Failure::from)?;
        let mut response = self.send_watching(request, &progress).await?;
        let status = response.status();
        let has_length = response.headers().contains_key(header::CONTENT_LENGTH);
        if let Some(unusual) =
            unusual.filter(|_| status == StatusCode::OK && (wants_range || !has_length))
        {
            *unusual.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(self.piece(response)?);
            return Err(
                Failure::new(ErrorKind::Other, "the answer has no length or no range").into()
            );
        }
        let headers = std::mem::take(response.headers_mut());
        let frames = self.body(response).map_ok(http_body::Frame::data).map_err(HttpError::from);
        let mut response = HttpResponse::new(HttpResponseBody::new(StreamBody::new(frames)));
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }
}

impl HttpConnector for Client {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// The start and the file's size in `bytes 0-9/100`.
fn parse_range(text: &str) -> Option<(u64, Option<u64>)> {
    let (range, total) = text.trim().strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
}
