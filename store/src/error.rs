use std::fmt::Display;
use std::io;
use std::path::Path;

/// The result of a store's operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such file.
    NotFound,
    /// The folder already holds something.
    Exists,
    /// Credentials are missing or were refused, or the file system is read-only.
    Denied,
    /// The other side stopped answering.
    TimedOut,
    /// A URL or an option can't be used.
    Invalid,
    /// The caller's [`Cancel`](crate::Cancel) asked to stop.
    Cancelled,
    /// Anything else.
    Other,
}

/// How a server said no. It is the [cause](Error::cause) of such an error.
#[derive(Debug, Clone, thiserror::Error)]
#[error("status {status}")]
#[non_exhaustive]
pub struct Refusal {
    /// The HTTP status.
    pub status: u16,
    /// The service's own name for the fault, such as `NoSuchKey`.
    pub code: Option<String>,
    /// Whether the service speaks S3's protocol.
    pub is_s3: bool,
}

impl Refusal {
    /// The status by which our own server says that a file is on its way.
    pub const NOT_YET: u16 = 425;
}

/// A failure, with its place and cause in the message.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    may_pass: bool,
    // Not the `source`, since the message already tells it.
    cause: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error with no cause beneath it.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: crate::redact(&message.to_string()),
            may_pass: kind == ErrorKind::TimedOut,
            cause: None,
        }
    }

    /// An error from the file system, at `path`.
    pub fn at_path(path: &Path, cause: io::Error) -> Self {
        Self::from_io(path.display(), cause)
    }

    /// An I/O error at `place`. One of our own that travelled through `Read` or `Write` comes
    /// back as itself.
    pub fn from_io(place: impl Display, cause: io::Error) -> Self {
        cause.downcast().unwrap_or_else(|cause: io::Error| {
            let kind = match cause.kind() {
                io::ErrorKind::NotFound => ErrorKind::NotFound,
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                    ErrorKind::Denied
                }
                io::ErrorKind::TimedOut => ErrorKind::TimedOut,
                _ => ErrorKind::Other,
            };
            Self::new(kind, format_args!("{place}: {cause}")).caused_by(cause)
        })
    }

    /// Keeps the error beneath, for [`Self::cause`].
    pub fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Box::new(cause)), ..self }
    }

    /// The same error, with more at the end of its message.
    pub fn adding(self, more: impl Display) -> Self {
        Self { message: crate::redact(&format!("{}{more}", self.message)), ..self }
    }

    /// The same error, as one of an outage.
    pub fn passing(self) -> Self {
        Self { may_pass: true, ..self }
    }

    /// Whether the network or the service failed, so that the same request may work some minutes later.
    pub fn may_pass(&self) -> bool {
        self.may_pass
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The error beneath, if it has type `E`.
    pub fn cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.cause.as_ref()?.downcast_ref()
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
