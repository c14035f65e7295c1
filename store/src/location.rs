//! Telling paths from URLs.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::redact::query_start;
use crate::{Error, ErrorKind, Result};

pub(crate) const AZURE_ACCOUNT_VARIABLES: [&str; 2] =
    ["AZURE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"];

/// A folder, as a path or a URL. It is displayed without the secrets that a URL may hold.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Location(String);

impl Location {
    /// Takes a path or a URL as it is.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text in full, secrets included.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The URL's scheme. A path has none, even if it has a colon in it.
    pub fn scheme(&self) -> Option<&str> {
        let (scheme, rest) = self.0.split_once(':')?;
        let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let has_path =
            rest.starts_with("//") || matches!(scheme, "dbfs" | "file") && rest.starts_with('/');
        (is_scheme && has_path).then_some(scheme)
    }

    /// The folder on this machine, for a path or a `file://` URL.
    pub fn as_path(&self) -> Option<&Path> {
        let path = match self.scheme() {
            None => &self.0,
            Some("file") => {
                let rest = &self.0["file:".len()..];
                match rest.strip_prefix("//localhost").filter(|path| path.starts_with('/')) {
                    Some(path) => path,
                    None => rest.strip_prefix("//").unwrap_or(rest),
                }
            }
            Some(_) => return None,
        };
        Some(Path::new(path))
    }

    /// Refuses a path that was surely meant as a URL, or data would go to this machine's disk.
    pub fn check_not_mistyped(&self) -> Result<()> {
        let text = self.0.trim_start().to_ascii_lowercase();
        let schemes = ["s3", "gs", "azure", "azure-dl", "oci", "hf", "sftp", "http", "https"];
        let mut rests = schemes.into_iter().filter_map(|scheme| text.strip_prefix(scheme));
        if self.scheme().is_none() && rests.any(|it| it.starts_with(':') || it.starts_with("//")) {
            let message = format!(
                "{self} looks like a mistyped URL: write it with `://`, or for a folder begin with `./`"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(())
    }

    /// Whether this is `folder`, under whatever name.
    pub fn is_folder(&self, folder: &Path) -> bool {
        self.as_path().is_some_and(|path| real_path(path) == real_path(folder))
    }

    /// The location of `name` below this one. The query of a web address stays at its end.
    pub fn join(&self, name: &str) -> Self {
        let (base, query) = self.split_query();
        let slash =
            if name.is_empty() || base.is_empty() || base.ends_with('/') { "" } else { "/" };
        Self(format!("{base}{slash}{name}{query}"))
    }

    /// The folder of a file, and the file's name there: what [`Self::join`] puts together.
    pub fn split(&self) -> (Self, String) {
        let (base, query) = self.split_query();
        let (folder, name) = base.rfind('/').map_or(("./", base), |at| base.split_at(at + 1));
        let name = match self.scheme() {
            Some("http" | "https") => percent_decode_str(name).decode_utf8_lossy(),
            _ => name.into(),
        };
        (Self(format!("{folder}{query}")), name.into())
    }

    /// The server that requests go to, given a store's settings. A folder has none. All buckets of
    /// a cloud count as one server, since one key serves them all.
    pub fn server(&self, settings: &BTreeMap<String, String>) -> Option<String> {
        let scheme = self.scheme().filter(|_| self.as_path().is_none())?;
        let scheme = scheme.strip_suffix("-dl").unwrap_or(scheme);
        let rest = self.0.split_once("://").map_or("", |(_, rest)| rest);
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default().to_ascii_lowercase();
        let is_server = match scheme {
            "s3" | "gs" | "hf" | "oci" | "dbfs" => false,
            "http" | "https" | "sftp" | "ftp" => true,
            // Where the account is named elsewhere, a bare name is a container's.
            "azure" => {
                let is_set = |name| std::env::var_os(name).is_some_and(|text| !text.is_empty());
                let is_named = settings.contains_key("account_name")
                    || AZURE_ACCOUNT_VARIABLES.into_iter().any(is_set);
                !is_named || authority.contains(['.', '@'])
            }
            _ => host.contains(['.', ':']),
        };
        Some(match settings.get("endpoint_url") {
            Some(endpoint) => {
                format!("{scheme}:// at {}", Self::new(endpoint.trim_end_matches('/')))
            }
            None if is_server => format!("{scheme}://{}", host.replacen(".dfs.", ".blob.", 1)),
            None => format!("{scheme}://"),
        })
    }

    /// The repository, revision and path in `hf://datasets/OWNER/NAME[@REVISION]/PATH`.
    pub fn hub_parts(&self) -> Result<(&str, &str, &str)> {
        let parts = || {
            let rest = self.0.strip_prefix("hf://datasets/")?;
            let end = rest.match_indices('/').nth(1).map_or(rest.len(), |(at, _)| at);
            let end = end + special_revision_len(&rest[..end], &rest[end..]).unwrap_or(0);
            let (repository, path) = rest.split_at(end);
            let (repository, revision) = repository.split_once('@').unwrap_or((repository, "main"));
            let is_name = |text: &str| {
                !text.is_empty()
                    && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            };
            let (owner, name) = repository.split_once('/')?;
            (is_name(owner) && is_name(name)).then_some((
                repository,
                revision,
                path.trim_matches('/'),
            ))
        };
        parts().ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "write it like hf://datasets/OWNER/NAME[@REVISION]/PATH")
        })
    }

    /// The same path on the Hugging Face Hub, as of a commit.
    pub fn at_commit(&self, commit: &str) -> Result<Self> {
        let (repository, _, path) = self.hub_parts()?;
        Ok(Self(format!("hf://datasets/{repository}@{commit}/{path}")))
    }

    /// The text before a web address's `?`, and the rest.
    pub(crate) fn split_query(&self) -> (&str, &str) {
        let query = self.0.find('?').filter(|_| matches!(self.scheme(), Some("http" | "https")));
        self.0.split_at(query.unwrap_or(self.0.len()))
    }
}

/// How much of `path` belongs to a revision such as `refs/pr/7` or `refs/convert/parquet`. Any other
/// revision with a slash must spell that `%2F`, as for `huggingface_hub`.
fn special_revision_len(repository: &str, path: &str) -> Option<usize> {
    let mut parts = path.split('/').skip(1);
    let (kind, name) = (parts.next()?, parts.next().filter(|name| !name.is_empty())?);
    let is_special =
        kind == "convert" || kind == "pr" && name.bytes().all(|byte| byte.is_ascii_digit());
    (repository.ends_with("@refs") && is_special).then_some(kind.len() + name.len() + 2)
}

/// The path without links or dots, as far as it exists.
fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.to_owned())
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = query_start(&self.0).filter(|_| self.as_path().is_none()).map(|at| at - 1);
        let (base, query) = self.0.split_at(query.unwrap_or(self.0.len()));
        // Then the `?` may as well be part of a password, and nothing is sure to be no secret.
        if let Some((scheme, rest)) = base.split_once("://")
            && query.contains('@')
            && rest.split('/').next().is_some_and(|host| host.contains(':'))
        {
            return write!(f, "{scheme}://***");
        }
        let query = if query.is_empty() { "" } else { "?***" };
        let login = self.scheme().and_then(|_| {
            let (scheme, rest) = base.split_once("://")?;
            // A password may hold a slash, so a colon before the last `@` marks one too.
            let (login, rest) = rest.rsplit_once('@')?;
            let host_part = login.split('/').next()?;
            // In Azure's URLs, that place holds a container's name, and in Oracle's a bucket's.
            let is_name =
                matches!(scheme, "azure" | "azure-dl" | "oci") && !host_part.contains(':');
            (host_part == login && !is_name || host_part.contains(':')).then_some((scheme, rest))
        });
        match login {
            Some((scheme, rest)) => write!(f, "{scheme}://***@{rest}{query}"),
            None => write!(f, "{base}{query}"),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_told_from_urls() {
        for (text, path) in [
            ("data/run:1", Some("data/run:1")),
            ("a:/b", Some("a:/b")),
            ("file:///data", Some("/data")),
            ("file://localhost/data", Some("/data")),
            ("s3://bucket/data", None),
            ("dbfs:/Volumes/x", None),
        ] {
            assert_eq!(Location::new(text).as_path(), path.map(Path::new), "{text}");
        }
    }

    #[test]
    fn the_hubs_own_revisions_may_have_slashes() {
        for (text, revision, path) in [
            ("@refs/convert/parquet/default/train", "refs/convert/parquet", "default/train"),
            ("@refs/pr/7", "refs/pr/7", ""),
            ("@refs/pr/x", "refs", "pr/x"),
            ("/convert/parquet", "main", "convert/parquet"),
        ] {
            let location = Location::new(format!("hf://datasets/o/n{text}"));
            assert_eq!(location.hub_parts().unwrap(), ("o/n", revision, path));
        }
    }

    #[test]
    fn servers_are_told_apart() {
        for (one, other, setting, is_same) in [
            ("s3://a/x", "s3://b.c", "", true),
            ("s3://a", "gs://a", "endpoint_url", false),
            ("https://me:pw@a/x", "https://A?y", "", true),
            ("https://a/x", "http://a/x", "", false),
            ("https://a/x", "https://a:1/x", "", false),
            ("sftp://a", "sftp://b", "", false),
            ("azure://a.blob.core.windows.net/x", "azure-dl://y@a.dfs.core.windows.net", "", true),
            ("azure://a.blob.core.windows.net/x", "azure://b.blob.core.windows.net/x", "", false),
            ("azure://x", "azure://y", "account_name", true),
        ] {
            let settings = BTreeMap::from([(setting.into(), "value".into())]);
            let [first, second] = [one, other].map(|url| Location::new(url).server(&settings));
            assert_eq!(first == second, is_same, "{one} {other}");
        }
    }

    #[test]
    fn secrets_are_not_displayed() {
        for (text, shown) in [
            ("https://me:pw@host/data?sig=abc", "https://***@host/data/x?***"),
            ("sftp://me:p/w@host/data", "sftp://***@host/data/x"),
            ("https://me:p?w@host/data", "https://***"),
            ("hf://datasets/org/name@main/", "hf://datasets/org/name@main/x"),
            ("HTTP://host/data?abc", "HTTP://host/data?***"),
            ("azure://host/box?sv=1&sig=abc", "azure://host/box?***"),
            ("s3://bucket/part-?", "s3://bucket/part-?/x"),
            ("/data/what?", "/data/what?/x"),
        ] {
            assert_eq!(Location::new(text).join("x").to_string(), shown);
        }
    }
}
