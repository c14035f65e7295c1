//! What the `mds` command does with a data set, besides training on it.

pub mod checkup;
pub mod forecast;
pub mod html;
pub mod job_file;
pub(crate) mod scan;
pub mod show;
