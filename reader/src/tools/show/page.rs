//! The page's parts in their order: lengths, batches, and a card for each sample.

use std::fmt::Write;

use indicatif::HumanCount;
use mds_transform::{Cell, Pack, Row};

use super::batched::Batched;
use super::meanings::Meanings;
use super::packed::{self, Piece};
use super::text::{caption, cut, fault};
use super::values::{RowView, Values};
use super::{Lengths, ShowOptions, images, tokens};
use crate::pipeline::fetch::SamplesById;
use crate::pipeline::{MadeRow, RankBatch, SampleTransformer};
use crate::tools::html::{escape, head};
use crate::{Batch, BatchOptions, Constant, Dataset, Result};

/// Of those that one sample gives.
const MOST_ROWS: usize = 4;
/// Of one packed row, whose bar has them all.
const MOST_PIECES: usize = 100;

pub(super) struct Page<'a> {
    dataset: &'a Dataset,
    show: &'a ShowOptions,
    samples: SamplesById<'a>,
    meanings: Meanings<'a>,
    values: Values,
    stored_lengths: Lengths,
    made_lengths: Lengths,
    /// What gets the rows.
    receiver: &'static str,
    /// The samples so far.
    shown: usize,
    body: String,
}

impl<'a> Page<'a> {
    pub fn new(
        dataset: &'a Dataset,
        options: &BatchOptions,
        show: &'a ShowOptions,
        samples: SamplesById<'a>,
    ) -> Self {
        let meanings = Meanings::new(dataset, options, show.tokenizer.clone());
        let (values, stored_lengths, made_lengths, shown, body) = Default::default();
        let receiver = if options.collate { "model" } else { "collate_fn" };
        Self {
            dataset,
            show,
            samples,
            meanings,
            values,
            stored_lengths,
            made_lengths,
            receiver,
            shown,
            body,
        }
    }

    pub fn add_sample(&mut self, id: u64, transformer: Option<&SampleTransformer>) -> Result<()> {
        let made = transformer.map(|own| own.rows_of(self.samples.get(id)?)).transpose()?;
        match made.unwrap_or(Ok(Vec::new())) {
            Ok(rows) => self.add_card(id, &rows, &Batched::default(), ""),
            Err(cause) => self.add_card(id, &[], &Batched::default(), &fault(cause)),
        }
    }

    pub fn add_batch(&mut self, batch: &RankBatch) -> Result<()> {
        let RankBatch { rank, rows, skipped, collated, options } = batch;
        let _ = write!(self.body, "<h2>Rank {rank}</h2>");
        self.body += &match collated {
            Ok(_) if !options.collate => caption("A `collate_fn` makes the batch of these rows."),
            Ok(batch) => arrays(batch),
            Err(message) => fault(format_args!("This batch fails: {message}")),
        };
        self.body.extend(skipped.iter().map(fault));
        let mut packed = Vec::new();
        for (row, pack) in rows.iter().zip(options.pack.iter().cycle()) {
            let MadeRow::Packed(row) = row else { continue };
            self.body += &packed::bar(packed.push_mut(packed::pieces_of(row, pack)?), pack);
        }
        let batched = Batched::of(batch);
        let mut packed = packed.into_iter().zip(options.pack.iter().cycle());
        for (number, row) in rows.iter().enumerate() {
            if self.shown >= self.show.samples {
                self.body += &cut(rows.len() - number, "rows");
                break;
            }
            self.samples.expect(row.ids().into_iter().take(MOST_PIECES))?;
            match row {
                MadeRow::Sample { id, row, is_padding } => {
                    let remark = "It fills up the batch, or stands in for another sample.";
                    let remark = if *is_padding { caption(remark) } else { String::new() };
                    self.add_card(*id, std::slice::from_ref(row), &batched, &remark)?;
                }
                MadeRow::Failed { id, message } => {
                    self.add_card(*id, &[], &batched, &fault(message))?;
                }
                MadeRow::Packed(_) => {
                    let Some((pieces, pack)) = packed.next() else { continue };
                    self.add_packed_row(number, &pieces, pack)?;
                }
            }
        }
        Ok(())
    }

    /// A sample as it is stored, beside the rows that it has become.
    fn add_card(
        &mut self,
        id: u64,
        rows: &[Row<'_>],
        batched: &Batched,
        remark: &str,
    ) -> Result<()> {
        let of_masks = rows.iter().flat_map(Row::iter).filter(|(_, cell)| images::is_mask(cell));
        let stored = self.stored(id, &Vec::from_iter(of_masks.map(|(name, _)| name.into())))?;
        let is_changed = |name: &str, cell: &Cell<'_>| {
            batched.padded(name).is_some()
                || cell.stored().is_none_or(|(column, _)| column.name() != name)
        };
        let mut made = String::new();
        for row in rows.iter().take(MOST_ROWS) {
            made += &self.made(id, row, batched, &is_changed)?;
        }
        made.extend((rows.len() > MOST_ROWS).then(|| cut(rows.len() - MOST_ROWS, "rows")));
        let values = if made.is_empty() {
            stored
        } else {
            format!(
                "<div class=sides><section class=stored><h4>Stored</h4>{stored}</section>\
                 <section class=made><h4>The {} gets</h4>{made}</section></div>",
                self.receiver
            )
        };
        let origin = self.origin(id)?;
        let _ = writeln!(self.body, "<article class=sample>{origin}{remark}{values}</article>");
        Ok(())
    }

    fn add_packed_row(&mut self, number: usize, pieces: &[Piece<'_>], pack: &Pack) -> Result<()> {
        let mut html = format!("<h3>Row {number}</h3>{}", packed::bar(pieces, pack));
        for piece in pieces.iter().take(MOST_PIECES) {
            let (id, others) = (piece.document.id, &piece.document.others);
            let meaning = self.meanings.of_sample(id)?;
            let tokenizer = self.values.tokenizer(&meaning, &pack.column);
            let runs = tokens::runs(&piece.ids, Some(&piece.labels), tokenizer);
            self.made_lengths.add("piece", "tokens", piece.ids.len() as f64);
            let others = self.made(id, others, &Batched::default(), &|_, _| true)?;
            let count = |values: &Values| values.chats + values.embedded.count;
            let before = count(&self.values);
            let stored = self.stored(id, &[])?;
            // A document's text would only repeat its tokens.
            let open = if count(&self.values) > before { " open" } else { "" };
            let _ = writeln!(
                html,
                "<div class='sample piece'>{}<div class=sides><section class=made>\
                 <div class=text>{runs}{}</div>{}{others}</section>\
                 <details class=stored{open}><summary>Stored</summary>{stored}</details></div></div>",
                self.origin(id)?,
                tokens::padding(piece.padding),
                caption(piece.describe()),
            );
        }
        html.extend(
            (pieces.len() > MOST_PIECES).then(|| cut(pieces.len() - MOST_PIECES, "pieces")),
        );
        let left =
            pack.length - pieces.iter().map(|own| own.ids.len() + own.padding).sum::<usize>();
        let _ = writeln!(self.body, "<article class=row>{html}{}</article>", tokens::padding(left));
        Ok(())
    }

    fn stored(&mut self, id: u64, masks: &[String]) -> Result<String> {
        let (sample, meaning) = (self.samples.get(id)?, self.meanings.of_sample(id)?);
        let mut row = Row::default();
        sample.read_row(self.dataset.columns(), &mut row)?;
        row.iter().for_each(|(name, cell)| self.stored_lengths.add_value(name, cell));
        self.shown += 1;
        let view = RowView { row: &row, meaning: &meaning, masks, batched: &Batched::default() };
        Ok(self.values.list(&view, &|_, _| true))
    }

    fn made(
        &mut self,
        id: u64,
        made: &Row<'_>,
        batched: &Batched,
        wanted: &dyn Fn(&str, &Cell<'_>) -> bool,
    ) -> Result<String> {
        let mut row = Row::default();
        for (name, cell) in made.iter() {
            match (cell, &self.show.objects) {
                (Cell::Foreign(_), Some(viewer)) => {
                    viewer(name, cell).into_iter().for_each(|(name, cell)| row.set(name, cell));
                }
                _ => row.set(name, cell.clone()),
            }
        }
        for (name, cell) in row.iter().filter(|(name, cell)| wanted(name, cell)) {
            self.made_lengths.add_value(name, cell);
        }
        let meaning = self.meanings.of_sample(id)?;
        Ok(self.values.list(&RowView { row: &row, meaning: &meaning, masks: &[], batched }, wanted))
    }

    /// A sample's id, stream and shard.
    fn origin(&self, id: u64) -> Result<String> {
        let (number, in_stream) = self.dataset.id_in_stream(id)?;
        let (shard, index) = self.dataset.shard_of(id)?;
        let name = self.dataset.cache().streams().nth(number).and_then(|it| it.0.name.clone());
        let own =
            if in_stream == id { String::new() } else { format!(", id_in_stream {in_stream}") };
        Ok(format!(
            "<header><b>id {id}</b><span>stream {}{own}</span><span>number {index} in {}</span></header>",
            escape(name.unwrap_or_else(|| number.to_string())),
            escape(&shard.stored().basename)
        ))
    }

    pub fn finish(self, what: &str, summary: &str) -> String {
        let place = || self.dataset.cache().streams().next().map(|(stream, _)| stream.place());
        let title =
            format!("{what} of {}", self.show.title.clone().or_else(place).unwrap_or_default());
        let mut html = head(&title, include_str!("page.css"));
        let _ = writeln!(html, "<h1>{}</h1><p>{}</p>", escape(&title), escape(summary));
        html.extend(self.show.warning.iter().map(fault));
        for cause in &self.values.lacking_tokenizers {
            html += &fault(format_args!("Ids stay numbers, since {cause}. Give a `tokenizer`."));
        }
        html.extend(self.values.has_tokens.then_some(tokens::LEGEND));
        let count = HumanCount(self.shown as u64);
        let stored = self.stored_lengths.draw(&format!("Stored, in these {count} samples"));
        let made = self.made_lengths.draw(&format!("As the {} gets them", self.receiver));
        format!(
            "{html}<div class=lengths><div>{stored}</div><div>{made}</div></div>\n{}</html>\n",
            self.body
        )
    }
}

/// The names, types and shapes in a batch.
fn arrays(batch: &Batch) -> String {
    let arrays =
        batch.arrays().map(|(name, it)| (name, format!("{} {:?}", it.kind().name(), it.shape())));
    let lists = batch.list_names().iter().map(|name| (&**name, "a list".into()));
    let constants = batch.constants().iter().map(|&(name, constant)| match constant {
        Constant::Int(number) => (name, number.to_string()),
        Constant::Bool(flag) => (name, flag.to_string()),
    });
    let entry = |(name, what): (&str, String)| format!("<li><b>{}</b> {what}", escape(name));
    format!(
        "<ul class=arrays>{}</ul>",
        String::from_iter(arrays.chain(lists).chain(constants).map(entry))
    )
}
