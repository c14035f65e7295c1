//! How a [`Server`](super::Server) and its clients show that they know a token, without sending it.
//!
//! | Header | Value |
//! |---|---|
//! | a request's `Authorization` | `MDS TIME:NONCE:HMAC("request", METHOD, PATH, TIME, NONCE)` |
//! | its answer's `MDS-Proof` | `HMAC("answer", the request's Authorization, ETag)` |
//!
//! The HMAC is SHA-256's, in hexadecimal, of the parts with line breaks between them.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use http::{HeaderMap, header};
use ring::hmac;
use subtle::ConstantTimeEq;

pub const HEADER: &str = "mds-proof";

/// How far clocks may differ, and so how long an overheard request can be repeated. It is S3's limit.
const MOST_SKEW_SECONDS: u64 = 15 * 60;

/// The secret that peers share.
pub struct PeerToken(hmac::Key);

impl PeerToken {
    /// Takes the token's text.
    pub fn new(token: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()))
    }

    /// The `Authorization` of a new request.
    pub fn authorization(&self, method: &str, path: &str) -> String {
        let nonce = RandomState::new().hash_one(std::process::id());
        self.authorization_at(method, path, now(), nonce)
    }

    fn authorization_at(&self, method: &str, path: &str, time: u64, nonce: u64) -> String {
        let proof = self.sign(&format!("request\n{method}\n{path}\n{time}\n{nonce}"));
        format!("MDS {time}:{nonce}:{proof}")
    }

    pub(super) fn admits(&self, method: &str, path: &str, authorization: &str) -> bool {
        let expected = || {
            let mut numbers = authorization.strip_prefix("MDS ")?.split(':').map(str::parse::<u64>);
            let (time, nonce) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
            (time.abs_diff(now()) <= MOST_SKEW_SECONDS)
                .then(|| self.authorization_at(method, path, time, nonce))
        };
        expected().is_some_and(|own| own.as_bytes().ct_eq(authorization.as_bytes()).into())
    }

    /// The proof for an answer that has these headers.
    pub(super) fn proof(&self, authorization: &str, answer: &HeaderMap) -> String {
        let etag = answer.get(header::ETAG).and_then(|value| value.to_str().ok());
        self.sign(&format!("answer\n{authorization}\n{}", etag.unwrap_or_default()))
    }

    pub(super) fn is_proven(&self, authorization: &str, answer: &HeaderMap) -> bool {
        let own = self.proof(authorization, answer);
        answer.get(HEADER).is_some_and(|given| own.as_bytes().ct_eq(given.as_bytes()).into())
    }

    fn sign(&self, text: &str) -> String {
        let tag = hmac::sign(&self.0, text.as_bytes());
        tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
