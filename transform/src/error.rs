/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a transform can't be made, or can't take a row. The caller adds which row that was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting can't be used, whatever the row.
    #[error("{0}")]
    Invalid(String),
    /// This row can't be used, though others may be.
    #[error("{0}")]
    BadRow(String),
    /// None of this row's tokens is trained on. It is always skipped, since its loss would be 0/0.
    #[error("{0}")]
    NothingToLearn(String),
    /// A user's own transform failed on this row.
    #[error("{0}")]
    Foreign(Box<dyn std::error::Error + Send + Sync>),
    /// A user's own transform failed for a cause that isn't this row, such as a lack of memory.
    #[error("{0}")]
    Fatal(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Whether going on with other rows makes sense.
    pub fn is_of_one_row(&self) -> bool {
        !matches!(self, Self::Invalid(_) | Self::Fatal(_))
    }
}

impl From<mds_format::Error> for Error {
    fn from(cause: mds_format::Error) -> Self {
        Self::BadRow(cause.to_string())
    }
}

#[cfg(feature = "images")]
impl Error {
    pub(crate) fn undecodable(format: &str, cause: impl std::fmt::Display) -> Self {
        Self::BadRow(format!("the {format} can't be decoded: {cause}"))
    }
}
