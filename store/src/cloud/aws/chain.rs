//! Finding AWS credentials, in the order that boto3 does.
//!
//! aws-config would do this and read profiles, but it runs `credential_process` through tokio's
//! `process` feature, whose signal state doesn't survive the fork of a DataLoader's worker.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};

use super::endpoint::Region;
use super::profile::Profile;
use crate::cloud::client::{Client, no_retries};
use crate::cloud::credentials::{self, Signer};
use crate::cloud::failure::{Attempt, Failure};
use crate::cloud::settings::Settings;
use crate::{CredentialSource, Credentials, ErrorKind};

type Found = Attempt<Option<Signer<AwsCredential>>>;

pub async fn find(
    settings: &Settings,
    profile: &Profile,
    source: Option<&Arc<dyn CredentialSource>>,
    client: &Client,
    region: &Region,
) -> Found {
    if let Some(signer) =
        keys(["access_key_id", "secret_access_key", "session_token"], |name| settings.given(name))?
    {
        return Ok(Some(signer));
    }
    let variable =
        |name: &str| settings.variable(&[name]).filter(|_| settings.given("profile").is_none());
    if let Some(signer) =
        keys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], variable)?
    {
        return Ok(Some(signer));
    }
    if let Some(answer) = credentials::from_source(source, settings.given("profile")).await? {
        return Ok(answer);
    }

    let builder = AmazonS3Builder::new().with_bucket_name("-").with_retry(no_retries());
    let of_role = |name, key| variable(name).or(profile.get(key));
    if let Some(token_file) = of_role("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file")
        && let Some(role) = of_role("AWS_ROLE_ARN", "role_arn")
    {
        let sts = region.sts_endpoint();
        let optional = [
            (Key::RoleSessionName, of_role("AWS_ROLE_SESSION_NAME", "role_session_name")),
            (
                Key::StsEndpoint,
                settings.variable(&["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"]).or(Some(&sts)),
            ),
        ];
        let given = optional.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let builder = given
            .chain([
                (Key::WebIdentityTokenFile, token_file),
                (Key::RoleArn, role),
                (Key::Region, &region.name),
            ])
            .fold(builder, |builder, (key, value)| builder.with_config(key, value));
        let store = builder.with_http_connector(client.clone()).build()?;
        return Ok(Some(credentials::named("web identity", store.credentials())));
    }
    if let Some(signer) = from_profile(profile)?
        .map_or_else(|| from_container(settings), |signer| Ok(Some(signer)))?
    {
        return Ok(Some(signer));
    }
    if settings.is_switched_on("AWS_EC2_METADATA_DISABLED") {
        return Ok(None);
    }
    let builder = match settings.variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"]) {
        Some(endpoint) => builder.with_metadata_endpoint(endpoint.trim_end_matches('/')),
        None => builder,
    };
    let store = builder
        .with_imdsv1_fallback()
        .with_http_connector(Client::for_metadata(settings)?)
        .build()?;
    Ok(credentials::if_working(credentials::named("instance metadata", store.credentials())).await)
}

/// A key's id, its secret and a session token, by these names.
pub fn keys<'a>(names: [&str; 3], get: impl Fn(&str) -> Option<&'a str>) -> Found {
    match names.map(get) {
        [None, None, _] => Ok(None),
        [Some(id), Some(secret), token] => credentials::fixed(id, secret, token).map(Some),
        _ => {
            Err(Failure::invalid(format_args!("only one of {} and {} is set", names[0], names[1])))
        }
    }
}

fn from_profile(profile: &Profile) -> Found {
    let name = &profile.name;
    if ["role_arn", "sso_session", "sso_start_url", "login_session"]
        .iter()
        .any(|key| profile.get(key).is_some())
    {
        let source =
            format!("the `aws` command, which profile {name:?} needs where botocore isn't at hand");
        let arguments =
            ["configure", "export-credentials", "--format", "process", "--profile", name];
        return Ok(Some(from_program(source, "aws", arguments.map(String::from).into())));
    }
    let stored =
        keys(["aws_access_key_id", "aws_secret_access_key", "aws_session_token"], |key| {
            profile.get(key)
        })?;
    Ok(stored.or_else(|| {
        let line = profile.get("credential_process")?;
        let source = format!("the credential_process of profile {name:?}");
        Some(from_program(source, "sh", vec!["-c".into(), line.into()]))
    }))
}

fn from_program(
    source: String,
    program: &'static str,
    arguments: Vec<String>,
) -> Signer<AwsCredential> {
    credentials::refreshing(source, move || {
        let mut command = Command::new(program);
        // What it has to tell the user goes straight to them, and into no log of ours.
        command.args(&arguments).stdin(Stdio::null()).stderr(Stdio::inherit());
        Box::pin(credentials::blocking(move || match command.output() {
            Ok(output) if output.status.success() => parse(&output.stdout),
            Ok(output) => Err(Failure::new(
                ErrorKind::Denied,
                format_args!("it ended with {}", output.status),
            )),
            Err(cause) => Err(Failure::invalid(format_args!("it can't be started: {cause}"))),
        }))
    })
}

/// The credentials of an ECS task or an EKS pod.
fn from_container(settings: &Settings) -> Found {
    let variable = |name| settings.variable(&[name]).map(String::from);
    let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    let url = relative.map(|path| format!("http://169.254.170.2{path}"));
    let Some(url) = url.or(variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) else { return Ok(None) };
    let token = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    let token_file = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    let client = Client::for_metadata(settings)?;
    Ok(Some(credentials::refreshing("the container's agent", move || {
        let client = client.clone();
        let mut request = client.inner.get(&url);
        let token = match &token_file {
            None => Ok(token.clone()),
            Some(path) => std::fs::read_to_string(path).map(Some).map_err(|cause| {
                Failure::new(
                    ErrorKind::Denied,
                    format!("its token in {path} can't be read: {cause}"),
                )
            }),
        };
        Box::pin(async move {
            if let Some(token) = token? {
                request = request.header("authorization", token.trim());
            }
            let body: Vec<_> =
                client.body(client.send(request.build()?).await?).try_collect().await?;
            parse(&body.concat())
        })
    })))
}

fn parse(json: &[u8]) -> Attempt<Credentials> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        access_key_id: String,
        secret_access_key: String,
        #[serde(alias = "Token")]
        session_token: Option<String>,
        expiration: Option<DateTime<Utc>>,
    }
    // serde's message could quote a secret.
    let answer: Answer = serde_json::from_slice(json).map_err(|_| {
        Failure::invalid("its answer is not JSON with AccessKeyId and SecretAccessKey")
    })?;
    let left = answer.expiration.map(|at| (at - Utc::now()).to_std().unwrap_or_default());
    Ok(Credentials {
        key_id: answer.access_key_id,
        secret: answer.secret_access_key,
        token: answer.session_token.filter(|token| !token.is_empty()),
        valid_for: left.map_or(Duration::MAX, |left| left / 2),
    })
}
