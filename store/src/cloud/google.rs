//! Google Cloud Storage, through its XML API.

use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use reqwest::redirect::Policy;

use super::aws;
use super::client::{Client, no_retries};
use super::credentials::{self, Access, Signer};
use super::failure::{Attempt, Failure};
use super::objects::Objects;

pub const SETTINGS: &[&str] = &[
    "access_key_id",
    "anonymous",
    "ca_bundle",
    "credentials_file",
    "endpoint_url",
    "secret_access_key",
    "token",
];

pub async fn connect(access: &Access, bucket: &str) -> Attempt<Objects> {
    let settings = &access.settings;
    let endpoint = settings.endpoint(&["STORAGE_EMULATOR_HOST"], None)?;
    let endpoint = endpoint.as_deref().unwrap_or("https://storage.googleapis.com");
    let client = Client::new(settings, Policy::none())?;
    let is_anonymous = settings.flag("anonymous") == Some(true);

    let is_chosen =
        is_anonymous || settings.given("token").or(settings.given("credentials_file")).is_some();
    let hmac = match (settings.variable(&["GCS_KEY"]), settings.variable(&["GCS_SECRET"])) {
        (Some(id), Some(secret)) if !is_chosen => Some(credentials::fixed(id, secret, None)?),
        _ => None,
    };
    let given = aws::keys(["access_key_id", "secret_access_key", ""], |name| settings.given(name))?;
    if let Some(signer) = given.or(hmac) {
        return Ok(Objects::new(
            aws::build(aws::builder(bucket, endpoint, "auto", client), Some(signer))?,
            true,
        ));
    }

    let builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(bucket)
        .with_base_url(endpoint)
        .with_retry(no_retries())
        .with_http_connector(client);
    let signer = if is_anonymous { None } else { find_signer(access, builder.clone()).await? };
    let is_signed = signer.is_some();
    // object_store asks for a token on writes, even when told not to sign.
    let signer = signer.map_or_else(|| credentials::fixed("", "", None), Ok)?;
    Ok(Objects::new(
        builder.with_skip_signature(!is_signed).with_credentials(signer).build()?,
        is_signed,
    ))
}

/// Google's Application Default Credentials.
async fn find_signer(
    access: &Access,
    builder: GoogleCloudStorageBuilder,
) -> Attempt<Option<Signer<GcpCredential>>> {
    let settings = &access.settings;
    if let Some(token) = settings.given("token") {
        return credentials::fixed("", "", Some(token)).map(Some);
    }
    if settings.given("credentials_file").is_none()
        && let Some(answer) = credentials::from_source(access.source.as_ref(), None).await?
    {
        return Ok(answer);
    }
    let from_login = settings
        .file("CLOUDSDK_CONFIG", ".config/gcloud")
        .map(|folder| folder.join("application_default_credentials.json"))
        .filter(|path| path.exists());
    let named = settings.get("credentials_file", &["GOOGLE_APPLICATION_CREDENTIALS"]);
    if let Some(path) = named.or(from_login.as_deref().and_then(|path| path.to_str())) {
        // The parser's message could quote the key.
        let store = builder.with_application_credentials(path).build().map_err(|_| {
            Failure::invalid(format_args!(
                "{path} is missing, or holds no service account's or user's credentials; other kinds need google-auth"
            ))
        })?;
        return Ok(Some(credentials::named("Google's credentials file", store.credentials())));
    }
    if settings.is_switched_on("NO_GCE_CHECK") {
        return Ok(None);
    }
    let store = builder.with_http_connector(Client::for_metadata(settings)?).build()?;
    Ok(credentials::if_working(credentials::named("instance metadata", store.credentials())).await)
}
