mod display;
mod flags;
mod preparing;
mod schema;
mod tokens;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mds_format::{INDEX_NAME, Index};
use mds_store::{Cancel, ErrorKind, Location};
use mds_writer::convert::{Conversion, OutputSplit};
use mds_writer::{Part, WriterOptions};

use self::display::Display;
pub use self::schema::SchemaFlags;
use crate::storage::{Opener, Storage};

/// Convert a raw corpus into a data set.
///
/// Reads JSON, Parquet, Arrow, CSV, text, tars and zips, folders of images, audio or video, token
/// files, and MDS. Each key becomes a column, whose encoding is inferred from the first 10,000
/// records, and widened if later ones need it.
#[derive(clap::Args)]
#[command(after_long_help = include_str!("rules.txt"))]
pub struct Args {
    /// Files, folders, quoted patterns such as 'data/*.jsonl', URLs of any of these, or - for
    /// standard input. Files may be compressed with gzip, zstd, bzip2 or xz.
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The folder or URL to write. It must be empty or absent, unless resumed or appended to.
    #[arg(long, value_name = "DIR")]
    out: String,

    /// What to do with a record that is broken, or doesn't fit its columns.
    #[arg(long, default_value = "stop")]
    on_error: OnError,

    /// The file for skipped records. [default: DIR.rejects.jsonl]
    #[arg(long, value_name = "FILE", requires = "on_error")]
    rejects: Option<PathBuf>,

    /// Go on from the last whole shard of a run that was cut off, if there is one.
    #[arg(long)]
    resume: bool,

    /// Add to the data set in DIR.
    #[arg(long, conflicts_with = "part")]
    append: bool,

    /// Convert share I of N, counted from 0, into a folder below DIR. Then run `mds merge DIR`.
    #[arg(long, value_name = "I/N")]
    part: Option<Part>,

    /// Threads that parse and tokenise. The output is the same for any number. [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Print the result as JSON.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: flags::Reading,

    #[command(flatten)]
    tokens: tokens::Tokens,

    #[command(flatten)]
    preparing: preparing::Preparing,

    #[command(flatten)]
    shards: flags::Shards,

    #[command(flatten)]
    storage: Storage,

    /// Like --storage-option, for the inputs alone.
    #[arg(long = "input-option", value_name = "NAME=VALUE", help_heading = "Storage")]
    input_settings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnError {
    /// Stop, and name the record's place.
    Stop,
    /// Put it in the file of rejects, and go on.
    Skip,
}

impl Args {
    pub fn run(mut self, opener: Opener) -> anyhow::Result<()> {
        let root = Location::new(&self.out);
        let for_inputs = self.assign_settings(&root)?;
        let in_part =
            |folder: Location| self.part.map_or(folder.clone(), |part| folder.join(&part.folder()));
        let out = in_part(root.clone());
        let mut places =
            Vec::from_iter(self.preparing.split.iter().map(|(name, _)| in_part(root.join(name))));
        let splits = self.preparing.split.iter().zip(&places).map(|((_, share), place)| {
            Ok(OutputSplit { share: *share, output: self.output_at(place, opener)? })
        });
        let splits = splits.collect::<anyhow::Result<Vec<_>>>()?;
        places.extend(places.is_empty().then(|| out.clone()));
        // With splits, this only keeps what lies below it from being read as input.
        let whole = if splits.is_empty() { &out } else { &root };
        let output = self.output_at(whole, opener)?;
        let mut conversion = Conversion::new(self.inputs, output);
        conversion.preparing.splits = splits;
        conversion.resume = self.resume;
        conversion.append = self.append;
        conversion.part = self.part;
        conversion.threads = self.threads.map(usize::from);
        if self.on_error == OnError::Skip {
            conversion.rejects =
                Some(self.rejects.map_or_else(|| rejects_beside(&root, self.part), Ok)?);
        }
        conversion.opener = Arc::new(move |url| for_inputs.open(opener, url, false));

        self.reading.apply(&mut conversion)?;
        self.tokens.apply(&mut conversion)?;
        self.preparing.apply(&mut conversion)?;

        mds_store::keep_freed_memory();
        let mut display = Display::new(self.json);
        let report = conversion.run(&mut display);
        display.clear();
        Ok(display.finish(&report?, &places, conversion.rejects.as_deref())?)
    }

    /// Ties --storage-option to the output's server, or else to the inputs'. Gives how to open those.
    fn assign_settings(&mut self, out: &Location) -> anyhow::Result<Storage> {
        let inputs =
            Vec::from_iter(self.inputs.iter().map(|input| Location::new(input.to_string_lossy())));
        let way_on =
            "use each cloud's variables, or convert one server's files at a time, with --append";
        let is_for_inputs = out.as_path().is_some() && self.input_settings.is_empty();
        let places = if is_for_inputs { &inputs } else { std::slice::from_ref(out) };
        self.storage = self.storage.only_for_all(places, way_on)?;
        if self.input_settings.is_empty() {
            return Ok(self.storage.clone());
        }
        Ok(self.storage.with_settings(self.input_settings.clone()).only_for_all(&inputs, way_on)?)
    }

    fn output_at(&self, out: &Location, opener: Opener) -> anyhow::Result<WriterOptions> {
        let store = self.storage.open(opener, out.as_str(), true)?;
        let mut output =
            out.as_path().map_or_else(|| WriterOptions::for_remote(store), WriterOptions::new);
        let mut appended = None;
        if self.append {
            let reading = self.storage.open(opener, out.as_str(), false)?;
            appended = match reading.read(INDEX_NAME, &Cancel::never()) {
                // Where there is nothing to append to, the conversion says so.
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                json => {
                    Some(Index::from_json(&json?).map_err(|cause| cause.at(out.join(INDEX_NAME)))?)
                }
            };
        }
        let last = appended.as_ref().and_then(|index| index.shards.last());
        self.shards.apply(&mut output, last.map(|entry| &*entry.settings))?;
        Ok(output)
    }
}

/// Beside a folder, and for a URL in the working directory.
fn rejects_beside(out: &Location, part: Option<Part>) -> std::io::Result<PathBuf> {
    let folder = match out.as_path() {
        Some(path) if path.file_name().is_some() => path.components().collect(),
        Some(path) => path.canonicalize()?,
        None => Path::new(&out.to_string()).file_name().unwrap_or_default().into(),
    };
    let mut name = PathBuf::into_os_string(folder);
    name.push(
        part.map_or(".rejects.jsonl".into(), |part| format!(".{}.rejects.jsonl", part.folder())),
    );
    Ok(name.into())
}
