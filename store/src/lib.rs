//! Where data sets are kept. A [`Store`] is a folder, named by a path or a URL, whose files can be
//! fetched, stored and listed through blocking calls.
//!
//! ```
//! use std::io::Read;
//! use mds_store::{Cancel, Options, Store};
//!
//! let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("hello"), "hi")?;
//!
//! let store = Store::open(folder.path().to_str().unwrap(), &Options::default())?;
//! let mut text = String::new();
//! store.get("hello", None, &Cancel::never())?.body.read_to_string(&mut text)?;
//! assert_eq!(text, "hi");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cancel;
#[cfg(feature = "cloud")]
mod cloud;
mod direct;
mod disk;
mod error;
mod folder;
pub mod fork;
mod location;
mod machine;
mod model;
mod object_mount;
mod observer;
mod options;
mod redact;
mod replacing;
mod retry;
mod revision;
mod staged;
mod store;

pub use cancel::Cancel;
#[cfg(feature = "cloud")]
pub use cloud::{Answer, PeerToken, Server};
pub use direct::DirectWriter;
pub use disk::is_on_local_disk;
pub use error::{Error, ErrorKind, Refusal, Result};
pub use location::Location;
pub use machine::{advise_huge_pages, cores, keep_freed_memory, large_buffer};
pub use model::ModelFiles;
pub use observer::Observer;
pub use options::{CredentialSource, Credentials, Lookup, Options, Provider, check_one_server};
pub use redact::redact;
pub use retry::{Attempts, outage_budget};
pub use revision::{Extent, Revision};
pub use staged::{StagedFile, sync_folder};
pub use store::{Backend, Download, Stat, Store};
