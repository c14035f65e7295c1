//! S3, and whatever speaks its protocol.

mod chain;
mod endpoint;
mod profile;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use object_store::ClientOptions;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential};
use reqwest::redirect::Policy;

pub use self::chain::keys;
use self::endpoint::{Address, Region};
use self::profile::Profile;
use super::client::{Client, no_retries};
use super::credentials::{self, Access, Signer};
use super::failure::{Attempt, Failure};
use super::objects::Objects;

pub const SETTINGS: &[&str] = &[
    "access_key_id",
    "acl",
    "addressing_style",
    "anonymous",
    "ca_bundle",
    "endpoint_url",
    "profile",
    "region",
    "requester_pays",
    "secret_access_key",
    "session_token",
];

pub const REQUESTER_PAYS: &str = "MOSAICML_STREAMING_AWS_REQUESTER_PAYS";

/// `region` is where S3 has said that the bucket is, if it has.
pub async fn connect(access: &Access, bucket: &str, region: Option<&str>) -> Attempt<Objects> {
    let settings = &access.settings;
    let profile = Profile::load(settings)?;
    let configured = settings.get("region", &["AWS_DEFAULT_REGION", "AWS_REGION"]);
    let home_region = configured.or(profile.get("region")).unwrap_or("us-east-1");
    let home_region = Region::new(home_region, settings, &profile)?;
    let region = home_region.or_moved_to(region);
    let endpoint = settings.endpoint(
        &["S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"],
        profile.get("s3.endpoint_url").or(profile.get("endpoint_url")),
    )?;
    let style = settings.given("addressing_style").or(profile.get("s3.addressing_style"));
    let Address { endpoint, is_virtual, is_express } = region.address(bucket, endpoint, style)?;

    let client = Client::with_bundle(settings, Policy::none(), profile.get("ca_bundle"))?;
    let signer = match settings.flag("anonymous") {
        Some(true) => None,
        _ => chain::find(settings, &profile, access.source.as_ref(), &client, &home_region).await?,
    };
    let mut paid_for = settings.variable(&[REQUESTER_PAYS]).unwrap_or_default().split(',');
    let pays = settings
        .flag("requester_pays")
        .unwrap_or_else(|| paid_for.any(|name| name.trim() == bucket));
    let builder = builder(bucket, &endpoint, &region.name, client)
        .with_s3_express(is_express && signer.is_some())
        .with_virtual_hosted_style_request(is_virtual)
        .with_request_payer(pays);

    let mut objects = Objects::new(build(builder.clone(), signer.clone())?, signer.is_some());
    if let Some(acl) = settings.get("acl", &["S3_CANNED_ACL"]) {
        let acl = HeaderValue::from_str(acl)
            .map_err(|_| Failure::invalid(format_args!("{acl:?} is not an ACL")))?;
        let headers = HeaderMap::from_iter([(http::HeaderName::from_static("x-amz-acl"), acl)]);
        // S3 refuses this header on any request that doesn't create an object.
        let options = ClientOptions::new().with_default_headers(headers);
        objects.creating = Arc::new(build(builder.clone().with_client_options(options), signer)?);
    }
    objects.unsigned = Some(Arc::new(build(builder.with_s3_express(false), None)?));
    Ok(objects)
}

pub fn builder(bucket: &str, endpoint: &str, region: &str, client: Client) -> AmazonS3Builder {
    AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_endpoint(endpoint)
        .with_region(region)
        .with_disable_bulk_delete(true)
        .with_retry(no_retries())
        .with_http_connector(client)
}

pub fn build(builder: AmazonS3Builder, signer: Option<Signer<AwsCredential>>) -> Attempt<AmazonS3> {
    // Given no signer at all, object_store would turn to the metadata service by itself.
    let builder = builder.with_skip_signature(signer.is_none());
    let signer = signer.map_or_else(|| credentials::fixed("", "", None), Ok)?;
    Ok(builder.with_credentials(signer).build()?)
}
