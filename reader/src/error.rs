use std::fmt::Display;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a data set could not be opened or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, a checkpoint or the launcher's variables can't be used.
    #[error("{0}")]
    Invalid(String),
    /// A file breaks the format, or doesn't match its index.
    #[error("{file}: {cause}")]
    Damaged {
        /// The file's path or URL.
        file: String,
        /// What is wrong with it.
        cause: mds_format::Error,
    },
    /// No batch came within [`BatchOptions::timeout`](crate::BatchOptions::timeout).
    #[error("no batch came within {} seconds", .0.as_secs_f64())]
    Timeout(std::time::Duration),
    /// A transform failed on a sample.
    #[error("{place}: {cause}")]
    BadSample {
        /// The sample's id, its stream and its shard.
        place: String,
        /// What went wrong.
        cause: mds_transform::Error,
    },
    /// There is nothing to read: no index, or no samples in it.
    #[error("{0}")]
    NoData(String),
    /// There is no sample or shard with this number.
    #[error("{0}")]
    OutOfRange(String),
    /// There is no GPU, or its driver refused something.
    #[error("{0}")]
    Gpu(String),
    /// A file could not be read, fetched or written.
    #[error(transparent)]
    Store(#[from] mds_store::Error),
}

impl Error {
    pub(crate) fn damaged(file: impl Display, cause: mds_format::Error) -> Self {
        Self::Damaged { file: file.to_string(), cause }
    }

    pub(crate) fn forked_iterator() -> Self {
        Self::Invalid("an iterator can't go on in a process that was forked after it began".into())
    }

    /// Whether a file is missing or damaged, which making it again would mend.
    pub(crate) fn is_curable(&self) -> bool {
        self.is_store(mds_store::ErrorKind::NotFound) || matches!(self, Self::Damaged { .. })
    }

    pub(crate) fn is_store(&self, kind: mds_store::ErrorKind) -> bool {
        matches!(self, Self::Store(error) if error.kind() == kind)
    }
}

impl From<mds_sources::stored::Error> for Error {
    fn from(error: mds_sources::stored::Error) -> Self {
        match error {
            mds_sources::stored::Error::Damaged { file, cause } => Self::Damaged { file, cause },
            mds_sources::stored::Error::Store(error) => Self::Store(error),
        }
    }
}

impl From<mds_sources::Error> for Error {
    fn from(error: mds_sources::Error) -> Self {
        let message = error.to_string();
        match error {
            mds_sources::Error::Store(error) => Self::Store(error),
            _ if message.contains(" --")
                && !message.contains("format_options")
                && !message.contains("`mds ") =>
            {
                Self::Invalid(format!(
                    "{message} (in Python, such flags are keys of `format_options`)"
                ))
            }
            _ => Self::Invalid(message),
        }
    }
}

macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}

pub(crate) use invalid;
