/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. This crate sees bytes and not files, so callers add the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The index is not JSON at all.
    #[error("{0}")]
    IndexSyntax(String),
    /// Stored bytes break the format's rules.
    #[error("{0}")]
    Corrupt(String),
    /// A setting or value from the caller can't be used.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// The same kind of error, with its place put before the cause.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::IndexSyntax(cause) => Self::IndexSyntax(format!("{place}: {cause}")),
            Self::Corrupt(cause) => Self::Corrupt(format!("{place}: {cause}")),
            Self::Invalid(cause) => Self::Invalid(format!("{place}: {cause}")),
        }
    }
}

macro_rules! corrupt {
    ($($message:tt)*) => { $crate::Error::Corrupt(format!($($message)*)) };
}

macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}

pub(crate) use {corrupt, invalid};
