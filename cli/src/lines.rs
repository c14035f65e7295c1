//! Samples as JSON Lines, and the choice of their columns.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use anyhow::Context;
use mds_format::json::{self, TypeNotes};
use mds_format::{Column, Encoding, Schema, ShardSettings};
use mds_reader::Sample;
use mds_reader::transform::{Cell, Row, Tokenizer};

/// The columns whose arrays are taken for a tokenizer's ids.
const OF_TOKENS: [&str; 2] = ["tokens", "input_ids"];

/// Makes samples of some of their columns, with tokens as text.
pub struct View {
    columns: Option<Vec<String>>,
    tokenizer: Option<Tokenizer>,
    /// The latest shard's settings, and the schema that its samples get.
    latest: Option<(Arc<ShardSettings>, Schema)>,
}

impl View {
    pub fn new(columns: Option<Vec<String>>, tokenizer: Option<Tokenizer>) -> Self {
        Self { columns, tokenizer, latest: None }
    }

    fn is_decoded(&self, column: &Column) -> bool {
        let is_named = OF_TOKENS.contains(&column.name())
            || self.columns.as_ref().is_some_and(|all| all.len() == 1);
        self.tokenizer.is_some()
            && is_named
            && matches!(column.encoding(), Some(Encoding::Array { .. }))
    }

    fn schema_for(&self, stored: &Schema) -> anyhow::Result<Schema> {
        let names = Vec::from_iter(stored.columns().iter().map(Column::name));
        if let Some(name) =
            self.columns.iter().flatten().find(|name| !names.contains(&name.as_str()))
        {
            anyhow::bail!("there is no column {name:?}, but {names:?}");
        }
        let is_chosen = |column: &&Column| {
            self.columns.as_ref().is_none_or(|all| all.iter().any(|name| name == column.name()))
        };
        let chosen = Vec::from_iter(stored.columns().iter().filter(is_chosen));
        anyhow::ensure!(
            self.tokenizer.is_none() || chosen.iter().any(|column| self.is_decoded(column)),
            "no column of arrays is named like {OF_TOKENS:?}: choose the one to decode with --columns"
        );
        let shown = chosen.into_iter().map(|column| {
            if self.is_decoded(column) {
                Column::new(column.name(), "str")
            } else {
                Ok(column.clone())
            }
        });
        Ok(Schema::from_columns(shown.collect::<Result<_, _>>()?)?)
    }

    /// A sample as it is shown, and its schema.
    pub fn of<'a>(&'a mut self, sample: &'a Sample) -> anyhow::Result<(&'a Schema, Cow<'a, [u8]>)> {
        if self.columns.is_none() && self.tokenizer.is_none() {
            return Ok((sample.schema(), sample.as_mds()?.into()));
        }
        let latest = match self
            .latest
            .take()
            .filter(|(settings, _)| Arc::ptr_eq(settings, sample.settings()))
        {
            Some(latest) => latest,
            None => (sample.settings().clone(), self.schema_for(sample.schema())?),
        };
        let mut shown = Vec::new();
        latest.1.encode_with(&mut shown, |at, out| {
            let (column, bytes) = sample.field(latest.1.columns()[at].name())?;
            match self.tokenizer.as_ref().filter(|_| self.is_decoded(column)) {
                Some(tokenizer) => {
                    let text = decode(tokenizer, column, bytes)
                        .with_context(|| format!("sample {}", sample.id()))?;
                    out.extend_from_slice(text.as_bytes());
                }
                None => out.extend_from_slice(bytes),
            }
            anyhow::Ok(())
        })?;
        let (_, schema) = self.latest.insert(latest);
        Ok((schema, shown.into()))
    }
}

fn decode(tokenizer: &Tokenizer, column: &Column, bytes: &[u8]) -> anyhow::Result<String> {
    let mut row = Row::default();
    row.set(column.name(), Cell::Stored(column, bytes));
    row.parse_numbers(column.name())?;
    let numbers = row.require(column.name())?.numbers()?.context("its tokens are no numbers")?;
    let ids = numbers.cast(mds_format::DType::U32)?;
    let ids = ids.bytes.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id));
    Ok(tokenizer.decode(&Vec::from_iter(ids))?)
}

/// With `is_whole`, `mds convert` can make the same samples of the lines again. Otherwise they are for
/// a person to read, without notes of their types and with bytes shortened.
pub fn write_lines(
    samples: impl Iterator<Item = mds_reader::Result<Sample>>,
    mut view: View,
    is_whole: bool,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let mut notes = is_whole.then(TypeNotes::default);
    let render = if is_whole { json::render_sample } else { json::render_sample_briefly };
    let mut line = Vec::new();
    for sample in samples {
        let sample = sample?;
        let (schema, shown) = view.of(&sample)?;
        line.clear();
        render(schema, &shown, &mut line)
            .and_then(|()| {
                notes.iter_mut().try_for_each(|notes| notes.write(schema, &shown, &mut line))
            })
            .map_err(|cause| sample.blame(cause))?;
        line.push(b'\n');
        out.write_all(&line)?;
    }
    Ok(out.flush()?)
}
