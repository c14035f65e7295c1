use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, ensure};
use mds_format::About;
use mds_reader::Scan;
use mds_reader::transform::map_in_order;
use mds_store::{Cancel, Location, StagedFile, Store};
use mds_writer::origin::Origin;

use crate::lines::{View, write_lines};
use crate::storage::{Opener, Storage};
use crate::terminal::{self, count, plain};

/// Write a data set as Parquet or JSON Lines. `mds convert` makes the same samples of those again.
///
/// JSON has no place for the encodings, so they are white space at the first line's end. If a program
/// such as jq has dropped that, give `mds convert` the original with --like.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    /// A file that ends in .parquet or .jsonl; or else a folder or URL, which gets a file for each shard.
    #[arg(long, value_name = "PATH")]
    out: String,

    /// For a folder. [default: parquet]
    #[arg(long)]
    format: Option<Format>,

    /// Only these columns, with commas between them.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    columns: Option<Vec<String>>,

    /// Keep the files that an earlier try has written into the folder.
    #[arg(long)]
    resume: bool,

    #[command(flatten)]
    storage: Storage,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Parquet,
    Jsonl,
}

impl Format {
    fn extension(self) -> &'static str {
        if self == Self::Parquet { ".parquet" } else { ".jsonl" }
    }
}

/// What each file is written from, and to.
struct Export {
    scan: Scan,
    #[cfg_attr(not(feature = "arrow"), allow(dead_code))]
    about: About,
    columns: Option<Vec<String>>,
    format: Format,
    store: Store,
}

impl Args {
    pub fn run(mut self, opener: Opener) -> anyhow::Result<()> {
        let places = [&self.dataset, &self.out].map(Location::new);
        self.storage = self
            .storage
            .only_for_all(&places, "use each cloud's variables, or export to a folder")?;
        let scan = self.storage.scan(opener, &self.dataset)?;
        let samples = scan.index().samples();
        ensure!(samples > 0, "{} has no samples", Location::new(&self.dataset));
        let out = Location::new(&self.out);
        let (parent, name) = out.split();
        let named = [Format::Parquet, Format::Jsonl]
            .into_iter()
            .find(|format| name.ends_with(format.extension()));
        ensure!(
            named.zip(self.format).is_none_or(|(named, given)| named == given),
            "{out} is named for another format"
        );
        let other_endings =
            [".csv", ".tsv", ".json", ".txt", ".arrow", ".gz", ".zst", ".bz2", ".xz"];
        ensure!(
            !other_endings.iter().any(|ending| name.ends_with(ending)),
            "{out} is named like a file that can't be exported: end it in .parquet or .jsonl, or name a folder"
        );
        let format = named.or(self.format).unwrap_or(Format::Parquet);
        let folder = if named.is_some() { &parent } else { &out };
        let store = self.storage.open(opener, folder.as_str(), true)?;
        let mut files = if named.is_some() {
            vec![(name, 0..samples)]
        } else {
            file_for_each_shard(&scan, format)
        };
        let present: HashSet<String> = match (named, out.as_path()) {
            (Some(_), Some(path)) => {
                path.exists().then(|| files[0].0.clone()).into_iter().collect()
            }
            (None, Some(path)) if !path.exists() => HashSet::new(),
            _ => store
                .list(&Cancel::never())?
                .into_iter()
                .filter(|own| named.is_none() || *own == files[0].0)
                .collect(),
        };
        ensure!(named.is_none() || present.is_empty(), "{out} is there already: delete it");
        let has_results = present.iter().any(|name| !name.starts_with('.'));
        ensure!(
            self.resume || !has_results,
            "{out} is there already: delete it, or pass --resume to finish an export that was stopped"
        );
        if named.is_none() {
            let columns =
                self.columns.as_ref().map_or("all columns".into(), |names| names.join(","));
            let origin = Origin {
                data: vec![scan.index().identity()],
                spot_digest: scan.spot_digest()?,
                output: format!("{columns}, as {}", format.extension()),
                function: None,
            };
            if let Some(path) = out.as_path() {
                std::fs::create_dir_all(path).with_context(|| out.to_string())?;
            }
            origin.claim(&store, has_results, &Cancel::never())?;
        }
        let all = files.len() as u64;
        files.retain(|(name, _)| !present.contains(name));
        let kept = match all - files.len() as u64 {
            0 => String::new(),
            kept => format!("; an earlier run had written {kept} of them"),
        };

        let export = Export { about: scan.about()?, scan, columns: self.columns, format, store };
        let bar = terminal::steps_bar(files.len() as u64);
        let has_failed = AtomicBool::new(false);
        let written = map_in_order(files, mds_store::cores(), |(name, ids)| {
            let written =
                if has_failed.load(Relaxed) { Ok(()) } else { export.write_file(&name, ids) };
            has_failed.fetch_or(written.is_err(), Relaxed);
            bar.inc(1);
            written
        });
        bar.finish_and_clear();
        written.into_iter().collect::<anyhow::Result<()>>()?;
        Ok(writeln!(
            io::stdout(),
            "wrote {} in {} to {}{kept}",
            count(samples, "sample"),
            count(all, "file"),
            plain(out)
        )?)
    }
}

fn file_for_each_shard(scan: &Scan, format: Format) -> Vec<(String, Range<u64>)> {
    let shards = Vec::from_iter(scan.index().shards.iter().filter(|entry| entry.samples > 0));
    let width = shards.len().to_string().len().max(5);
    let mut end = 0;
    let files = shards.iter().enumerate().map(|(number, entry)| {
        let start = end;
        end += u64::from(entry.samples);
        (
            format!("part-{number:0width$}-of-{:0width$}{}", shards.len(), format.extension()),
            start..end,
        )
    });
    files.collect()
}

impl Export {
    fn write_file(&self, name: &str, ids: Range<u64>) -> anyhow::Result<()> {
        let place = self.store.location().join(name);
        let Some(path) = place.as_path() else {
            let mut file = tempfile::NamedTempFile::new()?;
            self.write(ids, &mut file).with_context(|| place.to_string())?;
            return Ok(self.store.put(name, file.path(), &Cancel::never())?);
        };
        path.parent()
            .map(std::fs::create_dir_all)
            .transpose()
            .with_context(|| place.to_string())?;
        let mut file = StagedFile::create(path)?;
        self.write(ids, &mut file).with_context(|| place.to_string())?;
        file.sync()?;
        Ok(file.publish().map(drop)?)
    }

    fn write(&self, ids: Range<u64>, out: impl Write + Send) -> anyhow::Result<()> {
        let view = View::new(self.columns.clone(), None);
        match self.format {
            Format::Jsonl => write_lines(
                self.scan.samples_at(ids),
                view,
                true,
                &mut BufWriter::with_capacity(1 << 18, out),
            ),
            Format::Parquet => self.write_parquet(ids, view, out),
        }
    }

    #[cfg(feature = "arrow")]
    fn write_parquet(
        &self,
        ids: Range<u64>,
        mut view: View,
        out: impl Write + Send,
    ) -> anyhow::Result<()> {
        let mut samples = self.scan.samples_at(ids);
        let Some(first) = samples.next().transpose()? else { return Ok(()) };
        let schema = view.of(&first)?.0.clone();
        let mut writer = mds_writer::export::ParquetWriter::new(out, schema.clone(), &self.about);
        for sample in [Ok(first)].into_iter().chain(samples) {
            let sample = sample?;
            let (own, shown) = view.of(&sample)?;
            ensure!(
                *own == schema,
                "sample {} has other columns than the first: export into a folder",
                sample.id()
            );
            writer.write(&shown)?;
        }
        Ok(writer.finish()?)
    }

    #[cfg(not(feature = "arrow"))]
    fn write_parquet(&self, _: Range<u64>, _: View, _: impl Write + Send) -> anyhow::Result<()> {
        anyhow::bail!("this build can't write Parquet: turn on the feature `arrow`")
    }
}
