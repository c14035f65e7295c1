//! From a batch's samples to the types and shapes of its arrays.

use mds_format::{DType, Encoding, Value};

use super::array_plan::{ArrayPlan, Content, Row};
use super::{BatchOptions, Padding, Ragged};
use crate::error::invalid;
use crate::samples::touch;
use crate::{Error, Result, Sample};

/// A batch's arrays, and the columns that stay lists.
pub(crate) fn plan<'a>(
    samples: &'a [Sample],
    options: &BatchOptions,
) -> Result<(Vec<ArrayPlan<'a>>, Vec<String>)> {
    let (mut arrays, mut lists) = (Vec::new(), Vec::new());
    let all = samples[0].schema().columns();
    if options.columns.is_none()
        && let Some(odd) = samples.iter().find(|it| it.schema().columns().len() != all.len())
    {
        return Err(blame(
            odd,
            "its columns differ from others' in its batch: choose some with `columns`".into(),
        ));
    }
    let chosen = options.columns.iter().flatten().map(String::as_str);
    for name in chosen.chain(all.iter().map(|it| it.name()).filter(|_| options.columns.is_none())) {
        let (column, _) = samples[0].field(name)?;
        let family = column.encoding_name().split(':').next();
        let is_numeric = matches!(
            column.encoding(),
            Some(Encoding::Int | Encoding::Scalar(_) | Encoding::Array { .. })
        );
        if is_numeric && !options.listed_encodings.iter().any(|it| Some(&**it) == family) {
            plan_column(samples, name, options, &mut arrays)?;
        } else {
            // Now, so that the trainer's thread never waits for the disk.
            samples
                .iter()
                .try_for_each(|sample| sample.field(name).map(|(_, bytes)| touch(&[bytes])))?;
            lists.push(name.to_owned());
        }
    }
    let mut names: Vec<_> = arrays.iter().map(|it: &ArrayPlan<'_>| &it.name).collect();
    if let Some(name) =
        options.ragged.keys().chain(options.casts.keys()).find(|it| !names.contains(it))
    {
        return Err(invalid!(
            "{name:?} can't be padded, flattened or cast: the batch's arrays are {names:?}"
        ));
    }
    names.extend(&lists);
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(invalid!(
            "the batch would have two values named {:?}: give the mask or the offsets another name",
            pair[0]
        )),
        None => Ok((arrays, lists)),
    }
}

fn blame(sample: &Sample, cause: String) -> Error {
    sample.blame(mds_format::Error::Invalid(cause))
}

fn plan_column<'a>(
    samples: &'a [Sample],
    name: &str,
    options: &BatchOptions,
    arrays: &mut Vec<ArrayPlan<'a>>,
) -> Result<()> {
    let (ragged, cast) = (options.ragged.get(name), options.casts.get(name).copied());
    let (mut rows, mut lengths) = (Vec::<Row<'_>>::with_capacity(samples.len()), Vec::new());
    // The axes in which all rows must agree.
    let mut common = Vec::new();
    for sample in samples {
        let (column, bytes) = sample.field(name)?;
        let value = column.decode(bytes).map_err(|cause| sample.blame(cause))?;
        let refuse = |cause| blame(sample, format!("column {name:?} {cause}"));
        let (dtype, shape, bytes) = match &value {
            Value::Int(_) => (DType::I64, &[][..], bytes),
            Value::Scalar(number) => (number.dtype(), &[][..], bytes),
            Value::Array(array) => (array.dtype(), array.shape(), array.as_bytes()),
            _ => return Err(refuse("holds no numbers, unlike others in its batch".into())),
        };
        let axes = match (ragged, shape) {
            (None, _) => shape,
            (Some(_), []) => {
                return Err(refuse("holds no arrays, so it can't be padded or flattened".into()));
            }
            (Some(_), [length, rest @ ..]) => {
                lengths.push(*length);
                rest
            }
        };
        match rows.first() {
            None => common.extend(axes),
            Some(first) if cast.is_none() && first.dtype != dtype => {
                return Err(refuse(format!(
                    "has {dtype}, and others in its batch {}: cast them to one type",
                    first.dtype
                )));
            }
            Some(_) if common != axes => {
                return Err(refuse(format!(
                    "has the shape {shape:?}, unlike others in its batch: lengths can vary only if it is padded or flattened"
                )));
            }
            Some(_) => {}
        }
        rows.push(Row { sample, dtype, bytes });
    }

    let (dtype, count) = (cast.unwrap_or(rows[0].dtype), rows.len());
    let derived = |name: &String, shape, content| ArrayPlan {
        name: name.clone(),
        dtype: options.casts.get(name).copied().unwrap_or(DType::I64),
        shape,
        content,
    };
    let (leading, padding, beside) = match ragged {
        None => (vec![count], None, None),
        Some(Ragged::Flat { offsets }) => {
            let ends = lengths.iter().scan(0, |end, &length| {
                *end += length as u64;
                Some(*end)
            });
            let content = Content::Offsets([0].into_iter().chain(ends).collect());
            (vec![lengths.iter().sum()], None, Some(derived(offsets, vec![count + 1], content)))
        }
        Some(Ragged::Pad(Padding { value, max_length, multiple_of, mask })) => {
            let elements: usize = common.iter().product();
            for (row, length) in rows.iter_mut().zip(&mut lengths) {
                *length = max_length.map_or(*length, |max| max.min(*length));
                row.bytes = &row.bytes[..*length * elements * row.dtype.size()];
            }
            let length =
                lengths.iter().max().map_or(0, |longest| longest.next_multiple_of(*multiple_of));
            let is_made = |mask: &&String| {
                arrays.iter().any(|it| {
                    it.name == **mask
                        && it.shape == [count, length]
                        && matches!(&it.content, Content::Mask(theirs) if *theirs == lengths)
                })
            };
            // Columns of equal lengths, such as tokens and labels, share one mask.
            let mask = mask.as_ref().filter(|mask| !is_made(mask));
            let mask = mask.map(|mask| derived(mask, vec![count, length], Content::Mask(lengths)));
            (vec![count, length], Some((length * elements * dtype.size(), *value)), mask)
        }
    };
    let shape = [leading, common].concat();
    arrays.push(ArrayPlan {
        name: name.into(),
        dtype,
        shape,
        content: Content::Rows { rows, padding },
    });
    arrays.extend(beside);
    Ok(())
}
