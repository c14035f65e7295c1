//! How to reach a store.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// How to reach a store.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// How often a request is tried again after failures in a row: 2 unless set.
    pub retries: u32,
    /// How long a request may go without sending or receiving anything: a minute unless set.
    pub timeout: Duration,
    /// Endpoints, keys and the like, such as `endpoint_url` or `profile`. They win over the
    /// environment's variables. A name that the store doesn't know is an error.
    pub settings: BTreeMap<String, String>,
    /// Asked for credentials when neither the settings nor the variables hold keys.
    pub credentials: Option<Arc<dyn CredentialSource>>,
    /// Whether to pass by any proxy and follow no redirect, as suits a server in the same cluster.
    pub is_direct: bool,
    /// The token of one of our own `Server`s. Each side proves that it knows it, and neither sends it.
    pub peer_token: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            retries: 2,
            timeout: Duration::from_secs(60),
            settings: BTreeMap::new(),
            credentials: None,
            is_direct: false,
            peer_token: None,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("retries", &self.retries)
            .field("timeout", &self.timeout)
            .field("settings", &self.settings.keys())
            .finish_non_exhaustive()
    }
}

/// Refuses to give the same settings to several [servers](crate::Location::server), since a key that is
/// meant for one would reach the others.
pub fn check_one_server<'a>(
    mut names: impl Iterator<Item = &'a String>,
    servers: impl IntoIterator<Item = String>,
    way_on: &str,
) -> Result<()> {
    let mut servers = servers.into_iter();
    let first = servers.next();
    let other = servers.find(|server| Some(server) != first.as_ref());
    match first.zip(other) {
        Some((first, other)) if names.any(|name| name != "anonymous" && name != "ca_bundle") => {
            let cause = format!("the storage options would go to two servers, {first} and {other}");
            Err(Error::new(
                ErrorKind::Invalid,
                format_args!("{cause}, and may hold the key of one: {way_on}"),
            ))
        }
        _ => Ok(()),
    }
}

/// Finds credentials, such as through a cloud's own SDK. It is called on a thread that may block.
pub trait CredentialSource: Send + Sync {
    /// The current credentials for a cloud. `profile` is the setting of that name.
    fn look_up(&self, provider: Provider, profile: Option<&str>) -> Result<Lookup>;
}

/// A cloud that wants credentials.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Provider {
    Aws,
    Google,
    Azure,
}

/// What a [`CredentialSource`] found.
pub enum Lookup {
    /// It can't look, so the store's own search goes on.
    Unavailable,
    /// It looked everywhere, and there are none. Requests go unsigned, which suits public data.
    Anonymous,
    /// These are to be used.
    Found(Credentials),
}

/// A key pair for AWS, or a bearer token for the others.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The access key's id.
    pub key_id: String,
    /// The secret key.
    pub secret: String,
    /// The session token, or the bearer token.
    pub token: Option<String>,
    /// How long they can be used before they are looked up again.
    pub valid_for: Duration,
}
