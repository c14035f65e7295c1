//! S3, and whatever speaks its protocol.

mod chain;
mod profile;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use object_store::ClientOptions;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential};
use reqwest::redirect::Policy;

pub use self::chain::keys;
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
    let region = region.unwrap_or(home_region);
    if !home_region.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(Failure::invalid(format_args!("{home_region:?} is not a region")));
    }
    let endpoint = settings.endpoint(
        &["S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"],
        profile.get("s3.endpoint_url").or(profile.get("endpoint_url")),
    )?;
    let style = settings.given("addressing_style").or(profile.get("s3.addressing_style"));
    let (endpoint, is_virtual) = address(bucket, region, endpoint, style)?;

    let client = Client::new(settings, Policy::none())?;
    let signer = match settings.flag("anonymous") {
        Some(true) => None,
        _ => chain::find(settings, &profile, access.source.as_ref(), &client, home_region).await?,
    };
    let mut paid_for = settings.variable(&[REQUESTER_PAYS]).unwrap_or_default().split(',');
    let pays = settings
        .flag("requester_pays")
        .unwrap_or_else(|| paid_for.any(|name| name.trim() == bucket));
    let builder = builder(bucket, &endpoint, region, client)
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
    objects.unsigned = Some(Arc::new(build(builder, None)?));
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

/// The endpoint, and whether the bucket's name is in its host.
fn address(
    bucket: &str,
    region: &str,
    endpoint: Option<String>,
    style: Option<&str>,
) -> Attempt<(String, bool)> {
    let fits_host = bucket.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    let is_virtual = match style {
        None | Some("auto") => endpoint.is_none() && fits_host,
        Some("virtual") => true,
        Some("path") => false,
        Some(_) => {
            return Err(Failure::invalid("`addressing_style` must be auto, path or virtual"));
        }
    };
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    let endpoint =
        endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com{country}"));
    Ok((
        if is_virtual { endpoint.replacen("://", &format!("://{bucket}."), 1) } else { endpoint },
        is_virtual,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_those_of_boto3() {
        for (bucket, region, endpoint, style, expected) in [
            ("data", "eu-west-1", None, None, "https://data.s3.eu-west-1.amazonaws.com"),
            ("my.data", "us-east-1", None, None, "https://s3.us-east-1.amazonaws.com"),
            ("data", "cn-north-1", None, Some("path"), "https://s3.cn-north-1.amazonaws.com.cn"),
            ("data", "auto", Some("http://host:9000"), None, "http://host:9000"),
            ("data", "auto", Some("https://host"), Some("virtual"), "https://data.host"),
        ] {
            assert_eq!(
                address(bucket, region, endpoint.map(String::from), style).unwrap().0,
                expected
            );
        }
    }
}
