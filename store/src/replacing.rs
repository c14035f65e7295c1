//! A command may write over its own earlier output, and over nothing else.

use std::io::Read;
use std::sync::Arc;

use crate::{Cancel, Error, ErrorKind, Extent, Result, Store};

/// Enough to tell a file's kind.
const START_BYTES: u64 = 1 << 16;

impl Store {
    /// Refuses to replace a file unless it is absent, empty, or `kind`, which `is_kind` tells from
    /// its start.
    pub fn check_replaceable(
        &self,
        name: &str,
        kind: &str,
        is_kind: impl FnOnce(&[u8]) -> bool,
        cancel: &Cancel,
    ) -> Result<()> {
        let place = self.location().join(name);
        // Reading a pipe or a terminal would wait, and neither keeps what it is given.
        if place.as_path().is_some_and(|path| !path.is_file()) {
            return Ok(());
        }
        let body = match self.fetch(name, Extent::Start(START_BYTES), Arc::new(()), cancel) {
            Ok(download) => download.body,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            // Credentials for a bucket may allow nothing but writing.
            Err(error) if error.kind() == ErrorKind::Denied && place.as_path().is_none() => {
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let mut start = Vec::new();
        let read = body.take(START_BYTES).read_to_end(&mut start);
        read.map_err(|cause| Error::from_io(&place, cause))?;
        if start.is_empty() || is_kind(&start) {
            return Ok(());
        }
        let message = format!("{place} isn't {kind}, so it stays: move it, or write elsewhere");
        Err(Error::new(ErrorKind::Exists, message))
    }
}
