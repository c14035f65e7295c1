//! A user's exception, on its way through Rust's threads.

use std::fmt;

use pyo3::PyErr;

/// An exception that can be shown without the GIL.
pub struct Raised {
    pub exception: PyErr,
    pub message: String,
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Raised {}
