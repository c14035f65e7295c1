//! `mds_streaming._native`: the Rust core, as Python sees it.

mod arguments;
mod arrays;
mod blocking;
mod dataset;
mod decode;
mod encode;
mod error;
mod format;
mod job;
mod record;
mod samples;
mod writer;

use pyo3::prelude::*;

// Mutexes here are held only with the GIL, which is what makes them safe across a fork.
#[pymodule(name = "_native", gil_used = true)]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        dataset::Dataset,
        decode::{decode_value, forget_codecs},
        encode::encode_value,
        format::{
            encoded_size, is_url, join_list, join_location, pack_image, parse_bytes, parse_count,
            split_list, unpack_image,
        },
        job::{Job, OrderSettings, Start, detect_world},
        record::RankRecord,
        samples::Samples,
        writer::Writer,
    };

    /// Runs the `mds` command, and gives its exit code.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| mds_cli::run(arguments))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        if cfg!(debug_assertions) {
            let category = module.py().get_type::<pyo3::exceptions::PyRuntimeWarning>();
            PyErr::warn(module.py(), &category, c"mds_streaming is a debug build, and slow", 1)?;
        }
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
