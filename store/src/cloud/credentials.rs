//! Credentials that are looked up again before they expire.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use object_store::aws::AwsCredential;
use object_store::azure::AzureCredential;
use object_store::gcp::GcpCredential;
use object_store::{CredentialProvider, StaticCredentialProvider};
use tokio::sync::Mutex;

use super::failure::{Attempt, Failure};
use super::settings::Settings;
use crate::{CredentialSource, Credentials, ErrorKind, Lookup, Provider};

/// All that a connection to a cloud is made from, besides its address.
pub struct Access {
    pub settings: Settings,
    /// Asked for credentials where the settings have none.
    pub source: Option<Arc<dyn CredentialSource>>,
}

pub type Signer<T> = Arc<dyn CredentialProvider<Credential = T>>;

/// A person may have to answer a prompt, so a lookup gets longer than a request.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(120);

/// One cloud's form of [`Credentials`].
pub trait Form: fmt::Debug + Send + Sync + 'static {
    const PROVIDER: Provider;

    fn new(credentials: Credentials) -> Self;
}

impl Form for AwsCredential {
    const PROVIDER: Provider = Provider::Aws;

    fn new(Credentials { key_id, secret, token, .. }: Credentials) -> Self {
        Self { key_id, secret_key: secret, token }
    }
}

impl Form for GcpCredential {
    const PROVIDER: Provider = Provider::Google;

    fn new(credentials: Credentials) -> Self {
        Self { bearer: credentials.token.unwrap_or_default() }
    }
}

impl Form for AzureCredential {
    const PROVIDER: Provider = Provider::Azure;

    fn new(credentials: Credentials) -> Self {
        Self::BearerToken(credentials.token.unwrap_or_default())
    }
}

/// object_store panics on a credential that can't go into a header.
fn checked<T: Form>(credentials: Credentials) -> Attempt<T> {
    let is_plain = |text: &String| text.chars().all(|c| c.is_ascii_graphic());
    if is_plain(&credentials.key_id) && credentials.token.iter().all(is_plain) {
        Ok(T::new(credentials))
    } else {
        Err(Failure::invalid("a key or token has a space or a special character in it"))
    }
}

pub fn fixed<T: Form>(key_id: &str, secret: &str, token: Option<&str>) -> Attempt<Signer<T>> {
    let key_id = key_id.into();
    let secret = secret.into();
    let token = token.map(String::from);
    let credential = checked(Credentials { key_id, secret, token, ..Credentials::default() })?;
    Ok(Arc::new(StaticCredentialProvider::new(credential)))
}

/// Signs with what `look_up` gives. `source` names it in errors.
pub fn refreshing<T: Form>(
    source: impl Into<String>,
    look_up: impl Fn() -> BoxFuture<'static, Attempt<Credentials>> + Send + Sync + 'static,
) -> Arc<Refreshing<T>> {
    Arc::new(Refreshing {
        source: source.into(),
        look_up: Box::new(look_up),
        latest: Mutex::new(None),
    })
}

/// Runs a lookup that blocks. One that never ends is left behind.
pub async fn blocking<T: Send + 'static>(
    look_up: impl FnOnce() -> Attempt<T> + Send + 'static,
) -> Attempt<T> {
    match tokio::time::timeout(LOOKUP_TIMEOUT, tokio::task::spawn_blocking(look_up)).await {
        Ok(result) => result.map_err(|cause| Failure::new(ErrorKind::Other, cause))?,
        Err(_) => Err(Failure::stalled(LOOKUP_TIMEOUT)),
    }
}

/// What the caller's own source says: a signer or none, unless it can't tell.
pub async fn from_source<T: Form>(
    source: Option<&Arc<dyn CredentialSource>>,
    profile: Option<&str>,
) -> Attempt<Option<Option<Signer<T>>>> {
    const NAME: &str = "the cloud's SDK";
    let Some(source) = source.cloned() else { return Ok(None) };
    let profile = profile.map(String::from);
    let ask = move || {
        let source = source.clone();
        let profile = profile.clone();
        blocking(move || Ok(source.look_up(T::PROVIDER, profile.as_deref())?))
    };
    Ok(match ask().await.map_err(|failure| failure.of_credentials(NAME))? {
        Lookup::Unavailable => None,
        Lookup::Anonymous => Some(None),
        Lookup::Found(first) => {
            let signer = refreshing(NAME, move || {
                let asked = ask();
                Box::pin(async {
                    match asked.await? {
                        Lookup::Found(credentials) => Ok(credentials),
                        _ => Err(Failure::new(ErrorKind::Denied, "it has none any more")),
                    }
                })
            });
            *signer.latest.lock().await = Some(Latest::new(first)?);
            Some(Some(signer))
        }
    })
}

/// One of object_store's own signers, with its failures marked as those of credentials.
pub fn named<T: Form>(source: &'static str, signer: &Signer<T>) -> Signer<T> {
    Arc::new(Named(source, signer.clone()))
}

/// The signer, if it can sign.
pub async fn if_working<T: Form>(signer: Signer<T>) -> Option<Signer<T>> {
    let tried = signer.get_credential().await;
    tried.map_err(|error| log::debug!("{}", Failure::from(error))).ok().map(|_| signer)
}

struct Latest<T> {
    credential: Arc<T>,
    since: Instant,
    valid_for: Duration,
}

impl<T: Form> Latest<T> {
    fn new(found: Credentials) -> Attempt<Self> {
        Ok(Self {
            valid_for: found.valid_for,
            since: Instant::now(),
            credential: Arc::new(checked(found)?),
        })
    }
}

pub struct Refreshing<T> {
    source: String,
    look_up: Box<dyn Fn() -> BoxFuture<'static, Attempt<Credentials>> + Send + Sync>,
    latest: Mutex<Option<Latest<T>>>,
}

#[async_trait]
impl<T: Form> CredentialProvider for Refreshing<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let mut latest = self.latest.lock().await;
        if let Some(latest) =
            latest.as_ref().filter(|latest| latest.since.elapsed() < latest.valid_for)
        {
            return Ok(latest.credential.clone());
        }
        let found =
            (self.look_up)().await.map_err(|failure| failure.of_credentials(&self.source))?;
        Ok(latest.insert(Latest::new(found)?).credential.clone())
    }
}

impl<T> fmt::Debug for Refreshing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

#[derive(Debug)]
struct Named<T>(&'static str, Signer<T>);

#[async_trait]
impl<T: Form> CredentialProvider for Named<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let found = self.1.get_credential().await;
        found.map_err(|error| Failure::from(error).of_credentials(self.0).into())
    }
}
