//! From a batch's rows to the types and shapes of its arrays.

use std::borrow::Cow;

use mds_format::{DType, Scalar};
use mds_transform::{
    ArrayType, BFloat16Array, Cell, Deferred, IGNORED, INPUT_IDS, LABELS, List, Row, labels_of,
};

use crate::Result;
use crate::error::invalid;
use crate::pipeline::collate::array_plan::{ArrayPlan, Blame, Content, Filling, Stretch};
use crate::pipeline::fetch::touch;
use crate::pipeline::options::{BatchOptions, Padding, Ragged};

pub(super) const OTHER_COLUMNS: &str =
    "its columns differ from others' in its batch: choose some with `columns`";

/// A batch's arrays, and the columns that stay lists.
pub(crate) fn plan<'a>(
    rows: &'a [Row<'_>],
    options: &BatchOptions,
    blame: Blame<'a>,
) -> Result<(Vec<ArrayPlan<'a>>, Vec<String>)> {
    let mut layout = Layout { rows, options, blame, arrays: Vec::new() };
    let mut lists = Vec::new();
    if let Some(odd) = rows.iter().position(|row| row.names().len() != rows[0].names().len()) {
        return Err(layout.other_columns(odd));
    }
    for name in rows[0].names() {
        if layout.is_array(layout.cell(0, name)?) {
            layout.add_column(name)?;
            continue;
        }
        for number in 0..rows.len() {
            // Now, so that the trainer's thread never waits for the disk.
            if let Cell::Stored(_, bytes) = layout.cell(number, name)? {
                touch(&[bytes]);
            }
        }
        lists.push(name.to_owned());
    }
    Ok((layout.arrays, lists))
}

pub(crate) fn check_names(
    arrays: &[ArrayPlan<'_>],
    lists: &[String],
    options: &BatchOptions,
) -> Result<()> {
    let mut names = Vec::from_iter(arrays.iter().map(|array| &array.name));
    let mut named_in_options = options.ragged.keys().chain(options.casts.0.keys());
    // A batch of text alone has none of these.
    let is_of_images = |name| options.media.as_ref().is_some_and(|own| own.arrays.contains(name));
    if let Some(name) = named_in_options.find(|name| !names.contains(name) && !is_of_images(name)) {
        return Err(invalid!(
            "{name:?} can't be padded, flattened or cast: the batch's arrays are {names:?}"
        ));
    }
    names.extend(lists);
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(invalid!(
            "the batch would have two values named {:?}: give the mask or the offsets another name",
            pair[0]
        )),
        None => Ok(()),
    }
}

struct Layout<'a, 'shard, 'options> {
    rows: &'a [Row<'shard>],
    options: &'options BatchOptions,
    blame: Blame<'a>,
    arrays: Vec<ArrayPlan<'a>>,
}

/// One column's numbers in all rows.
struct ColumnValues<'a> {
    stretches: Vec<Stretch<'a>>,
    /// Each row's first axis, if that may vary.
    lengths: Vec<usize>,
    /// The other axes, in which all rows agree.
    common_axes: Vec<usize>,
    dtype: DType,
}

impl<'a> Layout<'a, '_, '_> {
    fn other_columns(&self, row: usize) -> crate::Error {
        let [own, others] = [row, 0].map(|at| Vec::from_iter(self.rows[at].names()));
        let cause = format!("{OTHER_COLUMNS}. It has {own:?}, and another {others:?}");
        (self.blame)(row, mds_format::Error::Invalid(cause))
    }

    fn cell(&self, row: usize, name: &str) -> Result<&'a Cell<'a>> {
        self.rows[row].get(name).ok_or_else(|| self.other_columns(row))
    }

    fn is_array(&self, cell: &Cell<'_>) -> bool {
        let Some((column, _)) = cell.stored() else { return cell.is_numeric() };
        let family = column.encoding_name().split(':').next();
        let mut listed = self.options.listed_encodings.iter();
        cell.is_numeric() && !listed.any(|encoding| Some(&**encoding) == family)
    }

    /// As numbers, a column of `bfloat16` shows as `float32`.
    fn type_of(&self, name: &str, dtype: DType) -> ArrayType {
        let is_bfloat16 = |row: &Row<'_>| row.get(name).and_then(BFloat16Array::of).is_some();
        if self.options.cast_of(name).is_none() && self.rows.iter().all(is_bfloat16) {
            return ArrayType::BFloat16;
        }
        self.options.type_of(name, dtype)
    }

    /// Labels that a transform made, and a processor's values for each token, go as their ids do, unless the options say otherwise.
    fn ragged(&self, name: &str) -> Option<Cow<'_, Ragged>> {
        if let Some(ragged) = self.options.ragged.get(name) {
            return Some(Cow::Borrowed(ragged));
        }
        let mut of_processor = self.options.media.iter().flat_map(|media| &media.per_token);
        let (of_ids, value) = if of_processor.any(|own| own == name) {
            (self.options.ragged.get(INPUT_IDS)?, 0)
        } else if name.ends_with(LABELS) && matches!(self.rows[0].get(name), Some(Cell::Numbers(_)))
        {
            (self.options.ragged.iter().find(|(ids, _)| labels_of(ids) == name)?.1, IGNORED)
        } else {
            return None;
        };
        let mut ragged = of_ids.clone();
        match &mut ragged {
            Ragged::Pad(padding) => padding.value = Scalar::I64(value),
            Ragged::Flat { offsets } => *offsets = format!("{name}_offsets"),
        }
        Some(Cow::Owned(ragged))
    }

    fn values_of(&self, name: &str, is_ragged: bool) -> Result<ColumnValues<'a>> {
        let is_cast = self.options.cast_of(name).is_some();
        let mut stretches: Vec<Stretch<'_>> = Vec::with_capacity(self.rows.len());
        let mut lengths = Vec::new();
        let mut common_axes = Vec::new();
        let mut axes_of_empty = None;
        let mut dtype = None;
        for row in 0..self.rows.len() {
            let refuse = |cause: &str| {
                (self.blame)(row, mds_format::Error::Invalid(format!("column {name:?} {cause}")))
            };
            let numbers =
                self.cell(row, name)?.numbers().map_err(|cause| (self.blame)(row, cause))?;
            let numbers =
                numbers.ok_or_else(|| refuse("holds no numbers, unlike others in its batch"))?;
            let axes = match &numbers.shape[..] {
                all if !is_ragged => all,
                [] => return Err(refuse("holds no arrays, so it can't be padded or flattened")),
                [length, others @ ..] => {
                    lengths.push(*length);
                    others
                }
            };
            match dtype {
                // An empty list has no type and no further axes to disagree in.
                _ if is_ragged && numbers.shape[0] == 0 => {
                    axes_of_empty.get_or_insert_with(|| axes.to_vec());
                }
                None => {
                    common_axes.extend(axes);
                    dtype = Some(numbers.dtype);
                }
                Some(first) if !is_cast && first != numbers.dtype => {
                    return Err(refuse(&format!(
                        "has {}, and others in its batch {}: cast them to one type",
                        numbers.dtype, first
                    )));
                }
                Some(_) if common_axes != axes => {
                    let remedy = match self.cell(row, name)? {
                        cell if List::of(cell).is_some() && !is_ragged => {
                            "name a list of images in `pad` or `flat`, and give its images one size"
                        }
                        cell @ Cell::Deferred(_) if BFloat16Array::of(cell).is_none() => {
                            "resize or crop the images to one size"
                        }
                        _ => "lengths can vary only if it is padded or flattened",
                    };
                    return Err(refuse(&format!(
                        "has the shape {:?}, unlike others in its batch: {remedy}",
                        numbers.shape
                    )));
                }
                Some(_) => {}
            }
            stretches.push(Stretch { dtype: numbers.dtype, bytes: numbers.bytes });
        }
        let common_axes = axes_of_empty.filter(|_| dtype.is_none()).unwrap_or(common_axes);
        let dtype = dtype.unwrap_or(stretches[0].dtype);
        Ok(ColumnValues { stretches, lengths, common_axes, dtype })
    }

    /// The plan for a column whose arrays are all deferred, and of one type and shape.
    fn deferred(&self, name: &str) -> Option<ArrayPlan<'a>> {
        let arrays = self.rows.iter().map(|row| match row.get(name)? {
            Cell::Deferred(array) => Some(&**array),
            _ => None,
        });
        let arrays: Vec<&dyn Deferred> = arrays.collect::<Option<_>>()?;
        let dtype = arrays[0].dtype();
        let shape = arrays[0].shape();
        arrays.iter().all(|array| array.dtype() == dtype && array.shape() == shape).then(|| {
            ArrayPlan {
                name: name.into(),
                kind: self.type_of(name, dtype),
                shape: [&[self.rows.len()], &shape[..]].concat(),
                content: Content::Deferred(arrays),
            }
        })
    }

    fn add_column(&mut self, name: &str) -> Result<()> {
        let ragged = self.ragged(name);
        if ragged.is_none()
            && let Some(plan) = self.deferred(name)
        {
            self.arrays.push(plan);
            return Ok(());
        }
        let mut values = self.values_of(name, ragged.is_some())?;
        let kind = self.type_of(name, values.dtype);
        let rows = self.rows.len();
        let (leading_axes, padding, companion) = match ragged.as_deref() {
            None => (vec![rows], None, None),
            Some(Ragged::Flat { offsets }) => {
                let ends = values.lengths.iter().scan(0, |end, &length| {
                    *end += length as u64;
                    Some(*end)
                });
                let content = Content::Offsets([0].into_iter().chain(ends).collect());
                let offsets = self.companion(offsets, vec![rows + 1], content);
                (vec![values.lengths.iter().sum()], None, Some(offsets))
            }
            Some(Ragged::Pad(padding)) => {
                let length = values.cut_to(padding);
                let stride = length * values.elements_per_step() * kind.size();
                let mask = self.mask(padding, length, std::mem::take(&mut values.lengths));
                (
                    vec![rows, length],
                    Some(Filling { stride, value: padding.value, is_left: padding.is_left }),
                    mask,
                )
            }
        };
        self.arrays.push(ArrayPlan {
            name: name.into(),
            kind,
            shape: [leading_axes, values.common_axes].concat(),
            content: Content::Rows { rows: values.stretches, padding, blame: self.blame },
        });
        self.arrays.extend(companion);
        Ok(())
    }

    /// Columns of equal lengths, such as tokens and labels, share one mask.
    fn mask(&self, padding: &Padding, length: usize, lengths: Vec<usize>) -> Option<ArrayPlan<'a>> {
        let name = padding.mask.as_ref()?;
        let shape = vec![lengths.len(), length];
        let is_planned = self.arrays.iter().any(|array| {
            array.name == *name
                && array.shape == shape
                && matches!(&array.content, Content::Mask { lengths: theirs, is_left } if *theirs == lengths && *is_left == padding.is_left)
        });
        (!is_planned).then(|| {
            self.companion(name, shape, Content::Mask { lengths, is_left: padding.is_left })
        })
    }

    /// A mask, or offsets.
    fn companion(&self, name: &str, shape: Vec<usize>, content: Content<'a>) -> ArrayPlan<'a> {
        ArrayPlan {
            name: name.into(),
            kind: self.options.type_of(name, DType::I64),
            shape,
            content,
        }
    }
}

impl ColumnValues<'_> {
    /// The elements for each step along the first axis.
    fn elements_per_step(&self) -> usize {
        self.common_axes.iter().product()
    }

    /// Cuts the rows that are too long, and gives the length that all are padded to.
    fn cut_to(&mut self, padding: &Padding) -> usize {
        let elements = self.elements_per_step();
        for (stretch, length) in self.stretches.iter_mut().zip(&mut self.lengths) {
            *length = padding.max_length.map_or(*length, |most| most.min(*length));
            let kept = *length * elements * stretch.dtype.size();
            let first = if padding.is_left { stretch.bytes.len() - kept } else { 0 };
            match &mut stretch.bytes {
                Cow::Borrowed(bytes) => *bytes = &bytes[first..first + kept],
                Cow::Owned(bytes) => {
                    bytes.drain(..first);
                    bytes.truncate(kept);
                }
            }
        }
        self.lengths.iter().max().map_or(0, |longest| longest.next_multiple_of(padding.multiple_of))
    }
}
