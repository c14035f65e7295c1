//! `mds_streaming._native`: the Rust core, as Python sees it.

#[cfg(panic = "abort")]
compile_error!("a panic must unwind, so that Python gets it as an exception");

mod arguments;
mod arrays;
mod arrow;
mod batch_options;
mod batches;
mod bfloat16;
mod blocking;
mod callback;
mod cells;
mod codecs;
mod dataset;
mod decode;
mod derive;
mod dlpack;
mod encode;
mod error;
mod format;
mod function;
mod gate;
mod helpers;
mod hook;
mod image_transforms;
mod job;
mod job_file;
mod location;
mod logs;
mod merge;
mod mixture;
mod peers;
mod position;
mod processes;
mod raised;
mod record;
mod samples;
mod scan;
mod shard;
mod show;
mod storage;
mod stream;
mod subset;
mod token_plan;
mod torch_memory;
mod transforms;
mod uploader;
mod user_call;
mod wire;
mod writer;

use pyo3::prelude::*;

// Mutexes here are held only with the GIL, which is what makes them safe across a fork.
#[pymodule(name = "_native", gil_used = true)]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrow::infer_columns,
        batch_options::share_of_cores,
        batches::{Batches, Stopper, batch_of, ids_of_step, ids_where, steps_in_epochs},
        cells::ImageList,
        codecs::{
            compress, compression_extension, compression_levels, decompress, hash_names, hex_digest,
        },
        dataset::Dataset,
        decode::{decode_value, forget_codecs},
        derive::Derivation,
        dlpack::DeviceArray,
        encode::encode_value,
        format::{
            encoded_size, join_list, pack_image, parse_bytes, parse_count, split_list, unpack_image,
        },
        gate::refuse_callbacks,
        helpers::provide,
        job::{
            Job, OrderSettings, Start, WeightUpdates, detect_world, node_rank, replicate_world,
            samples_per_shard,
        },
        job_file::JobFile,
        location::{
            check_one_server, is_native, is_same_folder, join_location, make_private, printable,
            scheme_of, scratch_root, server_of, split_hub_url, split_location,
        },
        merge::{MergedIndex, find_parts},
        peers::slurm_peers,
        position::{HandedOut, Position},
        processes::{Processes, serve_functions},
        record::{RankRecord, choose_on_mismatch, lacks_lanes, merge_states, with_fixed_keys},
        samples::{Count, Samples},
        scan::read_shard,
        shard::{SampleDecoder, Shard},
        show::show_step,
        storage::{Store, write_whole},
        stream::pattern_of,
        token_plan::token_plan,
        transforms::{Model, Tokenizer, Transform},
        uploader::{Upload, Uploader},
        writer::{Writer, clear_output},
    };

    /// Runs the `mds` command, and gives its exit code.
    #[pyfunction]
    fn run_command(
        py: Python<'_>,
        arguments: Vec<std::ffi::OsString>,
        package: std::path::PathBuf,
    ) -> u8 {
        py.detach(|| mds_cli::run_with(arguments, crate::storage::open_for_command, Some(&package)))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        if cfg!(debug_assertions) {
            let category = module.py().get_type::<pyo3::exceptions::PyRuntimeWarning>();
            PyErr::warn(module.py(), &category, c"mds_streaming is a debug build, and slow", 1)?;
        }
        module.add("DEFAULT_HASH", mds_format::HashAlgorithm::DEFAULT.name())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
