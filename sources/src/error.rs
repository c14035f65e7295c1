/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why rows could not be read, or written. `mds-writer` has this same type.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A sample or an option doesn't fit the format. A writer can go on after a bad sample.
    #[error(transparent)]
    Format(#[from] mds_format::Error),
    /// A file could not be read, written or uploaded.
    #[error(transparent)]
    Store(#[from] mds_store::Error),
    /// The input of a conversion can't be used. The message names the place and the cure.
    #[error("{0}")]
    Input(String),
    /// The writer has finished or failed, and takes nothing more.
    #[error("{0}")]
    Closed(String),
}
