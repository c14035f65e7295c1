//! What must hold of our parsers on any input, beyond not panicking. The fuzzer and the seeded
//! tests run the same checks.

mod format;
mod images;
mod in_place;
mod inputs;
mod names;
mod peers;
mod states;

/// One parser.
pub struct Target {
    /// What `make fuzz` calls it.
    pub name: &'static str,
    /// Panics if the parser is wrong about these bytes.
    pub check: fn(&[u8]),
    /// Good inputs, to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub const TARGETS: [Target; 12] = [
    Target { name: "index", check: format::index, seeds: format::indexes },
    Target { name: "shard", check: format::shard, seeds: format::shards },
    Target { name: "encodings", check: format::value, seeds: format::values },
    Target { name: "seek-tables", check: format::seek_table, seeds: format::seekable_files },
    Target { name: "states", check: states::resume, seeds: states::states },
    Target { name: "sizes", check: names::size, seeds: names::sizes },
    Target { name: "urls", check: names::url, seeds: names::urls },
    Target { name: "inputs", check: inputs::any_file, seeds: inputs::files },
    Target { name: "token-files", check: in_place::tokens, seeds: in_place::token_files },
    Target { name: "saved-indexes", check: in_place::saved_index, seeds: in_place::saved_indexes },
    Target { name: "jpeg-tiles", check: images::tile, seeds: images::jpegs },
    Target { name: "peers", check: peers::request, seeds: peers::requests },
];
