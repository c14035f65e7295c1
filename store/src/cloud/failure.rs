//! Why one request failed, in words that hold no secret.

use std::error::Error as StdError;
use std::fmt::Display;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use object_store::client::{HttpError, HttpErrorKind};

use crate::ErrorKind;

pub type Attempt<T> = Result<T, Failure>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
    pub status: Option<u16>,
    /// The service's own name for the fault, such as `SlowDown`.
    pub code: Option<String>,
    /// Where S3 says that the bucket is.
    pub region: Option<String>,
    /// How long the server asks to be left alone.
    pub wait: Option<Duration>,
    /// Whether it came of another failure, which was of the network or of a service.
    is_of_outage: bool,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            status: None,
            code: None,
            region: None,
            wait: None,
            is_of_outage: false,
        }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn stalled(timeout: Duration) -> Self {
        Self::new(ErrorKind::TimedOut, format_args!("timed out, with no progress for {timeout:?}"))
    }

    /// A response that isn't a success. Its body may quote our token, so only names are taken.
    pub fn refusal(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let field = |header: &str, tag: &str| {
            let in_body = || Some(body.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
            let text =
                headers.get(header).and_then(|value| value.to_str().ok()).or_else(in_body)?;
            let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            (is_name && (1..64).contains(&text.len())).then(|| text.to_owned())
        };
        let kind = match status {
            StatusCode::NOT_FOUND | StatusCode::GONE => ErrorKind::NotFound,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::Denied,
            _ => ErrorKind::Other,
        };
        let code = field("x-ms-error-code", "Code");
        let named = code.as_ref().map(|code| format!(" ({code})")).unwrap_or_default();
        let message = format!("the server answered {status}{named}");
        Self {
            kind,
            message,
            status: Some(status.as_u16()),
            code,
            region: field("x-amz-bucket-region", "Region"),
            wait: super::throttle::wanted_wait(headers),
            is_of_outage: false,
        }
    }

    /// Whether the server asks for fewer requests.
    pub fn is_throttling(&self) -> bool {
        matches!(self.status, Some(429 | 503))
    }

    /// Whether the network or the service is at fault, and not the request.
    pub fn may_pass(&self) -> bool {
        let is_of_service = self.status.is_none_or(|status| matches!(status, 408 | 429 | 500..));
        self.is_of_outage || (self.kind == ErrorKind::Other && is_of_service)
    }

    pub fn has_code(&self, codes: &[&str]) -> bool {
        self.code.as_deref().is_some_and(|code| codes.contains(&code))
    }

    /// A failure to get credentials, which must not pass for a missing file.
    pub fn of_credentials(self, source: &str) -> Self {
        let kind = if self.kind == ErrorKind::Invalid { self.kind } else { ErrorKind::Denied };
        let is_of_outage = self.may_pass() || self.kind == ErrorKind::TimedOut;
        Self {
            is_of_outage,
            ..Self::new(kind, format_args!("no credentials from {source}: {self}"))
        }
    }
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let root = causes(&error).last().map(ToString::to_string).unwrap_or_default();
        match () {
            _ if error.is_builder() => {
                Self::invalid(format_args!("no request can be made: {root}"))
            }
            _ if error.is_connect() => {
                Self::new(ErrorKind::Other, format_args!("can't connect: {root}"))
            }
            _ => Self::new(ErrorKind::Other, format_args!("the connection failed: {root}")),
        }
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        if let Some(own) = causes(&error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return own.clone();
        }
        // Its messages quote URLs, whose queries may hold signatures.
        let text = error.to_string();
        let words = text.split(' ').map(|word| word.split('?').next().unwrap_or_default());
        Self::new(ErrorKind::Other, Vec::from_iter(words).join(" "))
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self::new(error.kind(), error)
    }
}

impl From<Failure> for HttpError {
    fn from(failure: Failure) -> Self {
        Self::new(HttpErrorKind::Unknown, failure)
    }
}

impl From<Failure> for object_store::Error {
    fn from(failure: Failure) -> Self {
        Self::Generic { store: "mds", source: Box::new(failure) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_that_an_outage_holds_up_may_come_later() {
        let refused =
            |status| Failure::refusal(status, &HeaderMap::new(), "").of_credentials("a service");
        assert!(
            refused(StatusCode::BAD_GATEWAY).may_pass()
                && !refused(StatusCode::FORBIDDEN).may_pass()
        );
    }
}
