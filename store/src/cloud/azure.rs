//! Azure Blob Storage. Data Lake accounts answer to the same API.

use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::azure::{AzureAccessKey, AzureCredential, MicrosoftAzureBuilder, split_sas};
use reqwest::redirect::Policy;

use super::client::{Client, no_retries};
use super::credentials::{self, Access, Signer};
use super::failure::{Attempt, Failure};
use super::objects::Objects;
use super::settings::Settings;

pub const SETTINGS: &[&str] = &[
    "account_key",
    "account_name",
    "anonymous",
    "ca_bundle",
    "endpoint_url",
    "sas_token",
    "token",
];

/// Each variable with a secret, and those that name its account, the closest first.
const SECRET_VARIABLES: [(&str, [&str; 2]); 3] = [
    ("AZURE_ACCOUNT_ACCESS_KEY", ["AZURE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"]),
    ("AZURE_STORAGE_KEY", ["AZURE_STORAGE_ACCOUNT", "AZURE_ACCOUNT_NAME"]),
    ("AZURE_STORAGE_SAS_TOKEN", ["AZURE_STORAGE_ACCOUNT", "AZURE_ACCOUNT_NAME"]),
];

/// A storage account, and the host that serves its blobs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Account {
    pub name: String,
    pub host: String,
}

impl Account {
    /// An account in Azure's public cloud.
    pub fn public(name: &str) -> Self {
        Self { name: name.into(), host: format!("{name}.blob.core.windows.net") }
    }

    /// The account of a host like `NAME.blob.SUFFIX` or `NAME.dfs.SUFFIX`, in any of the clouds.
    pub fn at_host(host: &str) -> Option<Self> {
        let host = host.to_ascii_lowercase().replacen(".dfs.", ".blob.", 1);
        let (name, _) = host.split_once('.').filter(|_| host.contains(".blob."))?;
        Some(Self { name: name.into(), host })
    }

    /// A URL's own account wins over the variables. A setting that contradicts it is a mistake.
    pub fn agreeing_with(self, settings: &Settings) -> Attempt<Self> {
        match settings.given("account_name") {
            Some(other) if !other.eq_ignore_ascii_case(&self.name) => {
                Err(Failure::invalid(format_args!(
                    "the URL names the account {:?}, but `account_name` is {other:?}",
                    self.name
                )))
            }
            _ => Ok(self),
        }
    }

    /// The secret in the variables, unless they say that it is another account's.
    fn secret_in<'a>(&self, settings: &'a Settings) -> Option<&'a str> {
        SECRET_VARIABLES.iter().find_map(|(secret, owners)| {
            let owner = settings.variable(owners);
            let is_ours = owner.is_none_or(|owner| owner.eq_ignore_ascii_case(&self.name));
            settings.variable(&[secret]).filter(|_| is_ours)
        })
    }
}

pub async fn connect(access: &Access, account: &Account, container: &str) -> Attempt<Objects> {
    let settings = &access.settings;
    let endpoint = settings.endpoint(&["AZURE_STORAGE_ENDPOINT"], None)?;
    let builder = MicrosoftAzureBuilder::new()
        .with_account(&account.name)
        .with_container_name(container)
        .with_endpoint(endpoint.unwrap_or_else(|| format!("https://{}", account.host)))
        .with_retry(no_retries())
        .with_http_connector(Client::new(settings, Policy::none())?);
    let signer = match settings.flag("anonymous") {
        Some(true) => None,
        _ => find_signer(access, account, builder.clone()).await?,
    };
    let is_signed = signer.is_some();
    let signer = signer.map_or_else(|| credentials::fixed("", "", None), Ok)?;
    Ok(Objects::new(
        builder.with_skip_signature(!is_signed).with_credentials(signer).build()?,
        is_signed,
    ))
}

async fn find_signer(
    access: &Access,
    account: &Account,
    builder: MicrosoftAzureBuilder,
) -> Attempt<Option<Signer<AzureCredential>>> {
    let settings = &access.settings;
    if let Some(token) = settings.given("token") {
        return credentials::fixed("", "", Some(token)).map(Some);
    }
    let given = settings.given("sas_token").or(settings.given("account_key"));
    if let Some(secret) = given.or(account.secret_in(settings)) {
        // Azure's SDK takes either kind of secret in one place, and so do upstream's users.
        let credential = if secret.contains("sig=") {
            split_sas(secret).map(AzureCredential::SASToken)
        } else {
            AzureAccessKey::try_new(secret).map(AzureCredential::AccessKey).map_err(Into::into)
        };
        let credential = credential.map_err(|_| {
            Failure::invalid("Azure's secret is neither a key in Base64 nor a SAS token")
        })?;
        return Ok(Some(Arc::new(StaticCredentialProvider::new(credential))));
    }
    if let Some(answer) = credentials::from_source(access.source.as_ref(), None).await? {
        return Ok(answer);
    }

    let variable = |name| settings.variable(&[name]);
    let identity = [
        "AZURE_CLIENT_ID",
        "AZURE_TENANT_ID",
        "AZURE_CLIENT_SECRET",
        "AZURE_FEDERATED_TOKEN_FILE",
        "AZURE_AUTHORITY_HOST",
    ];
    let mut builder = builder;
    for (name, value) in identity.into_iter().filter_map(|name| Some((name, variable(name)?))) {
        builder = builder.with_config(name.to_ascii_lowercase().parse()?, value);
    }
    let signer = |builder: MicrosoftAzureBuilder, kind, name| {
        Ok(credentials::named(name, builder.with_credential_type(kind).build()?.credentials()))
    };
    if variable("AZURE_CLIENT_SECRET").is_some() {
        return signer(builder, "client_secret", "the service principal").map(Some);
    }
    if variable("AZURE_FEDERATED_TOKEN_FILE").is_some() {
        return signer(builder, "workload_identity", "workload identity").map(Some);
    }
    if let Some(signer) =
        credentials::if_working(signer(builder.clone(), "azure_cli", "the `az` command")?).await
    {
        return Ok(Some(signer));
    }
    let of_pod = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST")
        .map(|host| format!("{host}/metadata/identity/oauth2/token"));
    if let Some(endpoint) = variable("IDENTITY_ENDPOINT").or(of_pod.as_deref()) {
        builder = builder.with_msi_endpoint(endpoint);
    }
    let builder = builder.with_http_connector(Client::for_metadata(settings)?);
    Ok(credentials::if_working(signer(builder, "managed_identity", "managed identity")?).await)
}
