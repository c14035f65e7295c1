//! What a URL names: a service, and a folder in it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::failure::{Attempt, Failure};
use super::hub::Tree;
use super::settings::Settings;
use super::{aws, azure, google, web};
use crate::Location;
use crate::location::AZURE_ACCOUNT_VARIABLES;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Service {
    S3 { bucket: String },
    Google { bucket: String },
    Azure { account: azure::Account, container: String },
    Web { is_hub: bool },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    pub service: Service,
    /// A prefix of keys, or on the web an address.
    folder: Location,
    /// For a data set on the Hub.
    pub tree: Option<Tree>,
}

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// The settings that a scheme takes, if it is one of ours.
pub fn settings_of(scheme: &str) -> Option<&'static [&'static str]> {
    Some(match scheme {
        "s3" => aws::SETTINGS,
        "gs" => google::SETTINGS,
        "azure" | "azure-dl" => azure::SETTINGS,
        "http" | "https" => web::SETTINGS,
        "hf" => web::HUB_SETTINGS,
        _ => return None,
    })
}

impl Place {
    /// The place that is written to, and before it another that may be meant when reading.
    pub fn parse(location: &Location, settings: &Settings) -> Attempt<(Option<Self>, Self)> {
        let (scheme, rest) = location.as_str().split_once("://").unwrap_or_default();
        let (host, path) = split(rest);
        let place = match scheme {
            "s3" => Self::new(Service::S3 { bucket: name(host, "bucket")? }, path),
            "gs" => Self::new(Service::Google { bucket: name(host, "bucket")? }, path),
            "azure" | "azure-dl" => return Self::in_azure(scheme, host, path, settings),
            "hf" => Self::on_hub(location, settings)?,
            _ => {
                reqwest::Url::parse(location.as_str()).map_err(Failure::invalid)?;
                Self {
                    service: Service::Web { is_hub: false },
                    folder: location.clone(),
                    tree: None,
                }
            }
        };
        Ok((None, place))
    }

    fn new(service: Service, path: &str) -> Self {
        Self { service, folder: Location::new(path.trim_matches('/')), tree: None }
    }

    /// Upstream writes `azure://container/path`, and reads `azure://anything/container/path`.
    fn in_azure(
        scheme: &str,
        host: &str,
        path: &str,
        settings: &Settings,
    ) -> Attempt<(Option<Self>, Self)> {
        if [host, path].iter().any(|part| part.contains("?sig=") || part.contains("&sig=")) {
            return Err(Failure::invalid(
                "leave the signature out of the URL, and give it as the option `sas_token`, or in AZURE_STORAGE_SAS_TOKEN",
            ));
        }
        let named = settings.get("account_name", &AZURE_ACCOUNT_VARIABLES);
        let place_in = |account: azure::Account, (container, path)| {
            name(&account.name, "account")?;
            name(&account.host, "host")?;
            let container = name(container, "container")?;
            Attempt::Ok(Self::new(Service::Azure { account, container }, path))
        };
        if let Some((container, host)) = host.split_once('@') {
            let account = azure::Account::at_host(host);
            let account = account.unwrap_or_else(|| azure::Account::public(first_label(host)));
            return Ok((None, place_in(account.agreeing_with(settings)?, (container, path))?));
        }
        if let Some(account) = azure::Account::at_host(host) {
            return Ok((None, place_in(account.agreeing_with(settings)?, split(path))?));
        }
        let account = azure::Account::public(named.unwrap_or(first_label(host)));
        let place = |container_and_path| place_in(account.clone(), container_and_path);
        if host.contains('.') || named.is_none() {
            return Ok((None, place(split(path))?));
        }
        let first = split(path).0;
        let could_be_container = (3..=63).contains(&first.len())
            && first.split('-').all(|word| {
                !word.is_empty() && word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9'))
            });
        let as_read = (scheme == "azure" && could_be_container).then(|| place(split(path)));
        Ok((as_read.transpose()?, place((host, path))?))
    }

    fn on_hub(location: &Location, settings: &Settings) -> Attempt<Self> {
        let endpoint = settings.endpoint(&["HF_ENDPOINT"], None)?;
        let endpoint = endpoint.as_deref().unwrap_or("https://huggingface.co");
        let mut tree = None;
        let folder = if let Some(model) = location.as_str().strip_prefix("hf://models/") {
            let (model, revision) = model.split_once('@').unwrap_or((model, "main"));
            let revision = revision.replace('/', "%2F");
            format!("{endpoint}/{}/resolve/{revision}", utf8_percent_encode(model, ESCAPED))
        } else {
            let (repository, revision, path) = location.hub_parts()?;
            let revision = revision.replace('/', "%2F");
            let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
            let path = utf8_percent_encode(path, ESCAPED);
            let folder = format!("{endpoint}/api/datasets/{repository}/tree/{revision}/{path}");
            tree = Some(Tree {
                url: format!("{}?recursive=true", folder.trim_end_matches('/')),
                prefix,
                revision_url: format!(
                    "{endpoint}/api/datasets/{repository}/revision/{revision}?expand=sha"
                ),
            });
            format!("{endpoint}/datasets/{repository}/resolve/{revision}/{path}")
        };
        Ok(Self { service: Service::Web { is_hub: true }, folder: Location::new(folder), tree })
    }

    /// A file's key or address. For no name, what all keys in the folder start with.
    pub fn key(&self, name: &str) -> String {
        match (&self.service, self.folder.as_str()) {
            (Service::Web { .. }, _) => {
                self.folder.join(&utf8_percent_encode(name, ESCAPED).to_string()).as_str().into()
            }
            (_, "") => name.into(),
            (_, folder) => format!("{folder}/{name}"),
        }
    }
}

fn split(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

fn first_label(host: &str) -> &str {
    host.split_once('.').map_or(host, |(label, _)| label)
}

/// A name that goes into an address as it is.
fn name(text: &str, what: &str) -> Attempt<String> {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.$".contains(c)) {
        Ok(text.into())
    } else {
        Err(Failure::invalid(format_args!(
            "the {what}'s name is missing, or has a character that it can't have"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    fn read(url: &str, setting: (&str, &str)) -> Vec<String> {
        let mut options = Options::default();
        options.settings.insert(setting.0.into(), setting.1.into());
        let settings = Settings::new(&options, &[setting.0]).unwrap();
        let (first, last) = Place::parse(&Location::new(url), &settings).unwrap();
        let describe = |place: Place| match &place.service {
            Service::Azure { container, .. } => format!("{container}:{}", place.key("a b")),
            _ => place.key("a b"),
        };
        first.into_iter().chain([last]).map(describe).collect()
    }

    #[test]
    fn azure_has_both_of_upstreams_readings() {
        let read = |url| read(url, ("account_name", "me"));
        assert_eq!(read("azure://one/two/x/"), ["two:x/a b", "one:two/x/a b"]);
        assert_eq!(read("azure://one/Not_One"), ["one:Not_One/a b"]);
        assert_eq!(read("azure://me.blob.core.windows.net/two/x"), ["two:x/a b"]);
        assert_eq!(read("azure-dl://one/two"), ["one:two/a b"]);
        assert_eq!(read("azure-dl://one@me.dfs.core.windows.net"), ["one:a b"]);
    }

    #[test]
    fn an_azure_url_keeps_its_own_account_and_cloud() {
        let host_of = |url: &str, account_name: Option<&str>| {
            let mut options = Options::default();
            options.settings.extend(account_name.map(|name| ("account_name".into(), name.into())));
            let settings = Settings::new(&options, azure::SETTINGS).unwrap();
            match Place::parse(&Location::new(url), &settings) {
                Ok((_, Place { service: Service::Azure { account, .. }, .. })) => account.host,
                Ok(other) => panic!("{other:?}"),
                Err(failure) => failure.to_string(),
            }
        };
        for (url, host) in [
            ("azure://me.blob.core.usgovcloudapi.net/box", "me.blob.core.usgovcloudapi.net"),
            ("azure-dl://box@me.dfs.core.chinacloudapi.cn/x", "me.blob.core.chinacloudapi.cn"),
            ("azure://me.z7.blob.storage.azure.net/box", "me.z7.blob.storage.azure.net"),
            ("azure://dfs.dfs.core.windows.net/box", "dfs.blob.core.windows.net"),
            ("azure://box@me/x", "me.blob.core.windows.net"),
        ] {
            assert_eq!(host_of(url, None), host);
        }
        let conflict = host_of("azure://me.blob.core.windows.net/box", Some("you"));
        assert!(conflict.contains("`account_name` is \"you\""), "{conflict}");
    }

    #[test]
    fn names_are_escaped_on_the_web_alone() {
        let read = |url| read(url, ("endpoint_url", "http://hub/"));
        assert_eq!(read("s3://bucket/100%?/"), ["100%?/a b"]);
        assert_eq!(read("https://host/x%20y?sig=1"), ["https://host/x%20y/a%20b?sig=1"]);
        assert_eq!(
            read("hf://datasets/o/n@v1/x#"),
            ["http://hub/datasets/o/n/resolve/v1/x%23/a%20b"]
        );
        assert_eq!(
            read("hf://models/o/n@refs/pr/1"),
            ["http://hub/o/n/resolve/refs%2Fpr%2F1/a%20b"]
        );
        assert_eq!(read("hf://datasets/o/n"), ["http://hub/datasets/o/n/resolve/main/a%20b"]);
    }
}
