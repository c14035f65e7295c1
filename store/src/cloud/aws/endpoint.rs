//! Where AWS's services are. Tests hold both us and botocore to `endpoints.txt`.

use super::profile::Profile;
use crate::cloud::failure::{Attempt, Failure};
use crate::cloud::settings::{Settings, parse_flag};

const USUAL_DOMAIN: &str = "amazonaws.com";

/// How the regions' names begin in each of AWS's other partitions, and that one's domain.
const DOMAINS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
];

#[derive(Clone)]
pub struct Region {
    pub name: String,
    is_fips: bool,
    is_dual_stack: bool,
}

pub struct Address {
    pub endpoint: String,
    /// Whether the bucket's name is in the endpoint's host.
    pub is_virtual: bool,
    /// Whether it is a directory bucket, whose requests are signed with a session's keys.
    pub is_express: bool,
}

impl Region {
    pub fn new(name: &str, settings: &Settings, profile: &Profile) -> Attempt<Self> {
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            return Err(Failure::invalid(format_args!("{name:?} is not a region")));
        }
        let is_on = |variable, key| {
            let in_profile = || profile.get(&format!("s3.{key}")).or(profile.get(key));
            settings.variable(&[variable]).or_else(in_profile).and_then(parse_flag) == Some(true)
        };
        let of_fips = name.strip_prefix("fips-").or(name.strip_suffix("-fips"));
        Ok(Self {
            name: of_fips.unwrap_or(name).into(),
            is_fips: of_fips.is_some() || is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"),
            is_dual_stack: is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"),
        })
    }

    pub fn or_moved_to(&self, name: Option<&str>) -> Self {
        Self { name: name.unwrap_or(&self.name).into(), ..*self }
    }

    fn domain(&self) -> &'static str {
        DOMAINS
            .iter()
            .find(|(start, _)| self.name.starts_with(start))
            .map_or(USUAL_DOMAIN, |(_, domain)| domain)
    }

    pub fn sts_endpoint(&self) -> String {
        // All of GovCloud's are validated already.
        let fips = if self.is_fips && !self.name.starts_with("us-gov-") { "-fips" } else { "" };
        format!("https://sts{fips}.{}.{}", self.name, self.domain())
    }

    /// `given` is the user's own endpoint, and `style` their `addressing_style`.
    pub fn address(
        &self,
        bucket: &str,
        given: Option<String>,
        style: Option<&str>,
    ) -> Attempt<Address> {
        let zone = bucket.strip_suffix("--x-s3").or(bucket.strip_suffix("--xa-s3"));
        let zone = zone.and_then(|name| name.rsplit_once("--")).filter(|_| given.is_none());
        let fits_host = bucket.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        let is_virtual = match style {
            _ if zone.is_some() => true,
            None | Some("auto") => given.is_none() && fits_host,
            Some("virtual") => true,
            Some("path") => false,
            Some(_) => {
                return Err(Failure::invalid("`addressing_style` must be auto, path or virtual"));
            }
        };
        let service = match zone {
            // object_store asks for a session at the usual address, whatever the endpoint is.
            Some(_) if self.is_fips || self.domain() != USUAL_DOMAIN => {
                return Err(Failure::invalid(
                    "a directory bucket can't be reached with FIPS, or outside amazonaws.com",
                ));
            }
            Some((_, zone)) => format!("s3express-{zone}"),
            None if self.is_fips => "s3-fips".into(),
            None => "s3".into(),
        };
        let stack = if self.is_dual_stack { ".dualstack" } else { "" };
        let endpoint = given
            .unwrap_or_else(|| format!("https://{service}{stack}.{}.{}", self.name, self.domain()));
        let endpoint = if is_virtual {
            endpoint.replacen("://", &format!("://{bucket}."), 1)
        } else {
            endpoint
        };
        Ok(Address { endpoint, is_virtual, is_express: zone.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_those_of_the_table() {
        for line in include_str!("endpoints.txt").lines().skip(1) {
            let [bucket, name, switches, host] = Vec::from_iter(line.split_whitespace())[..] else {
                panic!("{line}")
            };
            let region = Region {
                name: name.into(),
                is_fips: switches.contains("fips"),
                is_dual_stack: switches.contains("dualstack"),
            };
            let address = region.address(bucket, None, None).unwrap();
            assert_eq!(address.endpoint, format!("https://{host}"));
        }
    }

    #[test]
    fn the_users_own_endpoint_has_the_bucket_in_its_path_unless_asked() {
        let region = Region { name: "auto".into(), is_fips: true, is_dual_stack: false };
        for (bucket, style, expected) in [
            ("data", None, "https://host"),
            ("data", Some("virtual"), "https://data.host"),
            ("data--usw2-az1--x-s3", None, "https://host"),
        ] {
            let address = region.address(bucket, Some("https://host".into()), style).unwrap();
            assert_eq!((&*address.endpoint, address.is_express), (expected, false));
        }
    }
}
