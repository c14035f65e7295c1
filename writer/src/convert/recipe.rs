//! Whether a conversion is the same as the one that a journal is of.

use std::hash::{Hash, Hasher};

use mds_sources::{InputFormat, ReadOptions, Unit};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::options::Conversion;

/// The release since which the same input and options give the same shards. Unlike the package's
/// version, it lets a conversion resume after an upgrade.
const SAME_OUTPUT_SINCE: &str = "0.1.0";

/// What must not change between two tries.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// Each option by its flag, and a hash of its value: a URL may hold a secret.
    options: Vec<(String, u64)>,
    input: u64,
    /// An input of which a change can't be seen.
    unversioned: Option<String>,
}

impl Recipe {
    /// `training_classes` are given where the labels depend on them.
    pub fn new(
        conversion: &Conversion,
        units: &[Unit],
        training_classes: &[String],
        tokenizer: Option<u64>,
    ) -> Self {
        let Conversion {
            read,
            select,
            rename,
            columns,
            tokenizing,
            rejects,
            part,
            append,
            output,
            ..
        } = conversion;
        let ReadOptions { format, delimiter, header_line, no_quotes, decimal_comma, .. } = read;
        let (format, delimiter) = match format {
            // As journals have always had it.
            Some(InputFormat::Tsv) => (Some(InputFormat::Csv), delimiter.or(Some(b'\t'))),
            _ => (*format, *delimiter),
        };
        let first_read_options = format!(
            "ReadOptions {{ format: {format:?}, delimiter: {delimiter:?}, header_line: {header_line:?}, no_quotes: {no_quotes:?}, decimal_comma: {decimal_comma:?} }}"
        );
        let options: [(_, &dyn std::fmt::Debug); _] = [
            ("the version of mds", &SAME_OUTPUT_SINCE),
            ("a flag on how to read", &format_args!("{first_read_options}")),
            ("--select", select),
            ("--rename", rename),
            ("--column", columns),
            ("a flag on tokens", tokenizing),
            ("the tokenizer", &tokenizer),
            ("--on-error or --rejects", rejects),
            ("--part", part),
            ("--append", append),
            ("--compression", &output.compression),
            ("--hashes", &Vec::from_iter(output.hashes.iter().flatten().map(|hash| hash.name()))),
            ("--size-limit", &output.size_limit),
        ];
        let preparing = &conversion.preparing;
        let shares = Vec::from_iter(preparing.splits.iter().map(|split| split.share));
        // A relative one means another folder, from another working directory.
        let root = read.root.as_ref().map(|root| root.canonicalize().unwrap_or(root.clone()));
        let later: [(_, &dyn std::fmt::Debug); _] = [
            ("--jpeg-tiles", &output.jpeg_tiles),
            ("--seekable", &output.seekable),
            ("--hashes", &output.hashes.as_ref().is_some_and(Vec::is_empty)),
            ("--trust-quotes", &read.trusts_quotes),
            ("--records", &read.records_key),
            ("--like", &read.printed_from),
            ("--unsorted", &read.is_unsorted),
            ("--bin-type", &read.bin_type),
            ("--input-split", &read.splits),
            ("--config", &read.config),
            ("--load", &conversion.load),
            ("--root", &root),
            ("--classes", &conversion.classes),
            ("the training split's list of classes", &training_classes),
            ("--strict", &conversion.strict),
            ("--where", &preparing.filter),
            ("--dedupe", &preparing.dedupe),
            ("what --dedupe knows of earlier samples", &(*append && preparing.dedupe.is_some())),
            ("--split", &shares),
            ("--split-by", &preparing.split_by),
            ("--shuffle", &preparing.shuffle),
            ("--limit", &preparing.limit),
        ];
        // Named only when they are set, so that a journal from before there were such flags still fits.
        let later = later
            .into_iter()
            .filter(|(_, value)| !["false", "None", "[]"].contains(&&*format!("{value:?}")));
        let mut input = Xxh3::new();
        for unit in units {
            unit.files().for_each(|file| {
                (file.place(), file.stat.size, &file.stat.version).hash(&mut input);
                // An earlier release took the class from the innermost folder.
                let class = file.class.as_ref().map(|(name, _)| name.as_str());
                let innermost =
                    file.name.rsplit('/').nth(1).filter(|name| !["", ".", ".."].contains(name));
                let is_named_media = file.is_media() && file.name == file.place();
                if (class.is_some() || is_named_media) && class != innermost {
                    class.hash(&mut input);
                }
                // It also took the name for the path.
                if file.is_media() && file.path.as_ref().is_some_and(|path| *path != file.name) {
                    file.path.hash(&mut input);
                }
            });
            if let Unit::Shard(_, entry) = unit {
                (unit.place(), entry.to_json()).hash(&mut input);
            }
        }
        Self {
            options: options
                .into_iter()
                .chain(later)
                .map(|(name, value)| (name.into(), xxh3_64(format!("{value:?}").as_bytes())))
                .collect(),
            input: input.finish(),
            unversioned: units
                .iter()
                .flat_map(Unit::files)
                .find(|file| file.stat.version.is_none())
                .map(|file| file.place()),
        }
    }

    pub fn difference(&self, earlier: &Self) -> Option<String> {
        let is_in_both = |option| self.options.contains(option) && earlier.options.contains(option);
        if let Some((name, _)) =
            self.options.iter().chain(&earlier.options).find(|option| !is_in_both(option))
        {
            return Some(format!("{name} has changed"));
        }
        let unseen = self
            .unversioned
            .as_ref()
            .map(|place| format!("there is no telling whether {place} has changed"));
        unseen.or((self.input != earlier.input)
            .then(|| "the input's files, or their sizes or times, have changed".into()))
    }
}
