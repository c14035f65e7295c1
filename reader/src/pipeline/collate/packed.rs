//! The arrays of a batch of packed rows.

use std::borrow::Cow;

use mds_format::DType;
use mds_transform::{
    Cell, Document, Pack, PackLayout, PackedArray, PackedRow, Row, count_labels, cumulative_lengths,
};

use super::array_plan::{ArrayPlan, Blame, Content, Stretch};
use super::{Collator, array_of_marks, layout, media};
use crate::Result;
use crate::error::invalid;
use crate::pipeline::batch::{Columns, Constant};
use crate::pipeline::options::{BatchOptions, Ragged};
use crate::pipeline::sink::Sink;
use crate::stats::Counter;

type Constants = Vec<(&'static str, Constant)>;

impl<S: Sink> Collator<S> {
    /// `is_marked` adds `is_padding`.
    pub(super) fn of_packed(
        &self,
        rows: &[PackedRow],
        pack: &Pack,
        is_marked: bool,
    ) -> Result<Columns<S::Array>> {
        let ids = Vec::from_iter(rows.iter().flat_map(PackedRow::ids));
        let blame = |piece: usize, cause| self.transformer.blame(ids[piece], cause);
        let marks = Vec::from_iter(rows.iter().map(|row| u8::from(row.tokens() == 0)));
        let example = rows.iter().find_map(PackedRow::example);
        let documents = || rows.iter().flat_map(PackedRow::pieces).map(|(document, _)| document);
        let mut others = Vec::new();
        if documents().any(|own| own.others.names().len() > 0) {
            others.extend(documents().map(|own| own.others.clone()));
        }
        let mut of_example = [example.map(|own| own.others.clone()).unwrap_or_default()];
        let of_media = || self.options.media.iter().flat_map(|own| own.names());
        let of_images = media::take(&mut others, of_media());
        media::take(&mut of_example, of_media());
        let with_others = others.iter().filter(|own| own.names().len() > 0).count();
        if with_others > 0 && with_others < ids.len() {
            return Err(blame(0, mds_format::Error::Invalid(layout::OTHER_COLUMNS.into())));
        }

        let (mut plans, constants) = self.arrays_of_tokens(rows, pack)?;
        let is_just_for_model = pack.layout == Some(PackLayout::Transformers);
        self.plan_media_of_tokens(rows, pack, &mut plans)?;
        plans.extend(media::plan_arrays(&of_images, &self.options, !is_just_for_model, &blame)?);
        let is_marked = is_marked && !is_just_for_model;
        plans.extend(is_marked.then(|| array_of_marks(&marks)));
        let shape = pack.shape();
        let pieces = rows.iter().flat_map(|row| {
            let padded =
                |(id, tokens)| [(Some(id), tokens), (None, shape.room_for(tokens) - tokens)];
            let pieces = row.ids().zip(row.lengths()).flat_map(padded);
            pieces.chain([(None, pack.length - row.room_taken(shape))])
        });
        plans.extend(self.arrays_of_ids(vec![rows.len(), pack.length], pieces));
        let mut lists = Vec::new();
        let of_value = |_, cause| invalid!("packing the samples {ids:?}: {cause}");
        if let Some(example) = example {
            for number in 0..pack.per_token.len() {
                plans.push(self.per_token(rows, pack, (number, example), &of_value)?);
            }
            lists = self.plan_others(&others, &of_example[0], &blame, &mut plans)?;
        }
        layout::check_names(&plans, &lists, &self.options)?;

        self.count_in_streams(rows.iter().flat_map(|row| row.ids().zip(row.lengths())));
        let tokens: usize = rows.iter().map(PackedRow::tokens).sum();
        self.count(Counter::Tokens, tokens);
        self.count(Counter::Padding, rows.len() * pack.length - tokens);
        let arrays = self.place(plans)?;
        let cells = |name| others.iter_mut().filter_map(|row| row.remove(name)).collect();
        let made = lists.iter().cloned().zip(lists.iter().map(String::as_str).map(cells)).collect();
        Ok(Columns { arrays, lists, made, constants, ..Columns::none() })
    }

    /// The ids, their labels, and all that tells a model where each piece is.
    fn arrays_of_tokens<'a>(
        &self,
        rows: &'a [PackedRow],
        pack: &'a Pack,
    ) -> Result<(Vec<ArrayPlan<'a>>, Constants)> {
        let plan = |name: &str, dtype, shape, content| ArrayPlan {
            name: name.into(),
            kind: self.options.type_of(name, dtype),
            shape,
            content,
        };
        let of_tokens = |array: PackedArray, dtype| {
            let content = Content::Packed { array, rows, pack };
            plan(array.name(), dtype, vec![rows.len(), pack.length], content)
        };
        let ends = cumulative_lengths(rows, pack);
        // FlashAttention takes these as `int32`.
        let of_ends =
            |name| plan(name, DType::I32, vec![ends.len()], Content::Offsets(ends.clone()));
        let common = [PackedArray::InputIds, PackedArray::Labels, PackedArray::PositionIds];
        let mut plans = Vec::from(common.map(|array| of_tokens(array, DType::I64)));
        // A compiled model takes this for a constant too.
        let longest = Constant::Int(match pack.max_pieces {
            Some(_) => pack.length as u64,
            None => ends.windows(2).map(|it| it[1] - it[0]).max().unwrap_or(0),
        });
        if pack.layout != Some(PackLayout::Transformers) {
            plans.extend([of_tokens(PackedArray::SequenceId, DType::I64), of_ends("cu_seq_lens")]);
            if pack.layout.is_none() {
                return Ok((plans, Vec::new()));
            }
            plans.push(of_tokens(PackedArray::LossMask, DType::F32));
            let labels = count_labels(rows, pack).map_err(|cause| invalid!("packing: {cause}"))?;
            return Ok((
                plans,
                vec![("max_seqlen", longest), ("num_labels", Constant::Int(labels as u64))],
            ));
        }
        plans.push(of_tokens(PackedArray::SeqIdx, DType::I32));
        plans.extend(["cu_seq_lens_q", "cu_seq_lens_k"].map(of_ends));
        // With a cache, models don't look at `position_ids` to tell documents apart.
        let constants = [
            ("max_length_q", longest),
            ("max_length_k", longest),
            ("use_cache", Constant::Bool(false)),
        ];
        Ok((plans, constants.into()))
    }

    /// One of [`Pack::per_token`], by its number. It has the type and the further axes of the example's.
    fn per_token<'a>(
        &self,
        rows: &'a [PackedRow],
        pack: &Pack,
        (number, example): (usize, &Document),
        blame: Blame<'a>,
    ) -> Result<ArrayPlan<'a>> {
        let (name, first) = (&pack.per_token[number], &example.per_token[number]);
        let axes = &first.shape[1..];
        let elements: usize = axes.iter().product();
        let zeros = |tokens: usize| {
            (tokens > 0)
                .then(|| Stretch { dtype: DType::U8, bytes: vec![0; tokens * elements].into() })
        };
        let mut stretches = Vec::new();
        for row in rows {
            for (document, tokens) in row.pieces() {
                let own = &document.per_token[number];
                let is_cast = self.options.cast_of(name).is_some();
                if own.shape[1..] != *axes || own.dtype != first.dtype && !is_cast {
                    let cause = format!(
                        "column {name:?} has {} of the shape {:?}, unlike others in its batch",
                        own.dtype, own.shape
                    );
                    return Err(self
                        .transformer
                        .blame(document.id, mds_format::Error::Invalid(cause)));
                }
                let size = elements * own.dtype.size();
                let bytes = Cow::Borrowed(&own.bytes[tokens.start * size..tokens.end * size]);
                stretches.push(Stretch { dtype: own.dtype, bytes });
                stretches.extend(zeros(pack.shape().room_for(tokens.len()) - tokens.len()));
            }
            stretches.extend(zeros(pack.length - row.room_taken(pack.shape())));
        }
        Ok(ArrayPlan {
            name: name.clone(),
            kind: self.options.type_of(name, first.dtype),
            shape: [&[rows.len(), pack.length], axes].concat(),
            content: Content::Rows { rows: stretches, padding: None, blame },
        })
    }

    /// The columns that come once for each piece. Gives the names of those that are lists.
    fn plan_others<'a>(
        &self,
        of_pieces: &'a [Row<'static>],
        example: &'a Row<'static>,
        blame: Blame<'a>,
        plans: &mut Vec<ArrayPlan<'a>>,
    ) -> Result<Vec<String>> {
        if example.names().len() == 0 {
            return Ok(Vec::new());
        }
        let is_array = |cell: &Cell<'_>| cell.is_numeric() && cell.length().is_some();
        let flat = example.iter().filter(|(_, cell)| is_array(cell));
        let flat = flat
            .map(|(name, _)| (name.into(), Ragged::Flat { offsets: format!("{name}_offsets") }));
        let options = BatchOptions { ragged: flat.collect(), ..self.options.clone() };
        let rows = if of_pieces.is_empty() { std::slice::from_ref(example) } else { of_pieces };
        let (mut own, lists) = layout::plan(rows, &options, blame)?;
        // A batch of nothing but padding has the same arrays, for no piece.
        for plan in own.iter_mut().filter(|_| of_pieces.is_empty()) {
            (plan.shape[0], plan.content) = match plan.content {
                Content::Offsets(_) => (1, Content::Offsets(vec![0])),
                _ => (0, Content::Bytes(&[])),
            };
        }
        plans.append(&mut own);
        Ok(lists)
    }
}
