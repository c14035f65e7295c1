//! A note in an output folder of what its files are made from. A later run that would keep those
//! files can then tell whether they are its own.

use mds_format::ORIGIN_NAME;
use mds_store::{Cancel, ErrorKind, Store};

use crate::{Error, Result};

/// Notes `origin` in a folder that has no results yet. If it has some, they must be of that origin.
pub fn claim(out: &Store, origin: &str, has_results: bool, cancel: &Cancel) -> Result<()> {
    if !has_results {
        return Ok(out.write(ORIGIN_NAME, origin.as_bytes(), cancel)?);
    }
    let noted = match out.read(ORIGIN_NAME, cancel) {
        Ok(noted) if noted == origin.as_bytes() => return Ok(()),
        Ok(noted) => format!("{:?}", String::from_utf8_lossy(&noted)),
        Err(error) if error.kind() == ErrorKind::NotFound => "something unknown".into(),
        Err(error) => return Err(error.into()),
    };
    Err(Error::Input(format!(
        "{} has files that were made from other data or with other columns: write to an empty folder. They are of {noted}, and this run is of {origin:?}",
        out.location()
    )))
}
