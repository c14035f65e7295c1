//! The HTTP client beneath every store, object_store's included.
//!
//! It tries once, gives up only when nothing has moved for the timeout, and turns each refusal
//! into a [`Failure`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use object_store::{ClientOptions, RetryConfig};
use reqwest::{Certificate, Request, Response, redirect};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::failure::{Attempt, Failure};
use super::settings::Settings;

#[derive(Debug, Clone)]
pub struct Client {
    pub inner: reqwest::Client,
    timeout: Duration,
}

/// object_store's own retries would multiply with ours.
pub fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

impl Client {
    pub fn new(settings: &Settings, redirects: redirect::Policy) -> Attempt<Self> {
        let inner = Self::builder(settings)?.redirect(redirects).build()?;
        Ok(Self { inner, timeout: settings.timeout })
    }

    /// For a machine's metadata service, which answers at once where there is one.
    pub fn for_metadata(settings: &Settings) -> Attempt<Self> {
        let builder = Self::builder(settings)?.no_proxy().connect_timeout(Duration::from_secs(1));
        Ok(Self { inner: builder.build()?, timeout: settings.timeout.min(Duration::from_secs(5)) })
    }

    fn builder(settings: &Settings) -> Attempt<reqwest::ClientBuilder> {
        // Fails if the program has chosen a provider, which then serves us too. ring lacks only
        // post-quantum key exchange, and builds in a fraction of AWS-LC's time.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // Slim containers have no certificates of their own.
        let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
        let mut roots: Vec<_> = public.filter_map(|der| Certificate::from_der(der).ok()).collect();
        let bundles = ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
        if let Some(path) = settings.get("ca_bundle", &bundles) {
            let unusable = |cause: &dyn std::fmt::Display| {
                Failure::invalid(format_args!("the certificates in {path} can't be read: {cause}"))
            };
            let pem = std::fs::read(path).map_err(|cause| unusable(&cause))?;
            roots.extend(Certificate::from_pem_bundle(&pem).map_err(|cause| unusable(&cause))?);
        }
        // HTTP/2 would put all ranges on one connection, and it is each connection that is slow.
        let builder = reqwest::Client::builder().http1_only().tls_certs_merge(roots).referer(false);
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

    /// `progress` tells that more of the request's body has gone out.
    async fn send_watching(&self, request: Request, progress: &Notify) -> Attempt<Response> {
        let stall = async { while timeout(self.timeout, progress.notified()).await.is_ok() {} };
        let response = tokio::select! {
            response = self.inner.execute(request) => response?,
            () = stall => return Err(Failure::stalled(self.timeout)),
        };
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let headers = response.headers().clone();
        let start: Vec<_> = self.body(response).take(4).collect().await;
        let start = start.into_iter().flatten().collect::<Vec<_>>().concat();
        Err(Failure::refusal(status, &headers, &String::from_utf8_lossy(&start)))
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
