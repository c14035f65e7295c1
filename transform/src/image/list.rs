//! Lists of images.

use std::cell::RefCell;
use std::sync::Arc;

use mds_format::Value;

use super::absent::Absent;
use crate::chain::mix;
use crate::{Cell, Context, Error, List, Named, Result};

/// The items of a list, each a [`Value::Bytes`] or a [`Value::Image`] if it is an image. `None` if
/// the value is no list.
pub(crate) fn listed_images<'a>(name: &str, cell: &'a Cell<'_>) -> Result<Option<Vec<Value<'a>>>> {
    if let Some(list) = List::of(cell) {
        let unfit = |item: &Cell<'_>| {
            Error::Invalid(format!("the list {name:?} holds {}, and no image", item.kind()))
        };
        let items = list.items.iter().map(|item| item.value()?.ok_or_else(|| unfit(item)));
        return items.collect::<Result<_>>().map(Some);
    }
    Ok(match cell.value()? {
        Some(Value::List(items)) => Some(items),
        _ => None,
    })
}

/// Applies a transform to values that are all lists, image by image, or else to them as they are.
/// Each place in the lists has its own draws, and its reports are lists too.
pub(super) fn for_each_image<'a>(
    values: Named<'a>,
    context: &Context<'_, '_>,
    apply: impl Fn(Named<'a>, &Context<'_, '_>) -> Result<Named<'a>>,
) -> Result<Named<'a>> {
    let Some((first, list)) = values.iter().find_map(|(name, cell)| Some((name, List::of(cell)?)))
    else {
        return apply(values, context);
    };
    let length = list.items.len();
    let lists = values.iter().map(|(name, cell)| match List::of(cell) {
        Some(own) if own.items.len() == length => Ok((name, own)),
        Some(own) => Err(Error::BadRow(format!(
            "{first:?} has {length} images and {name:?} has {}, so they can't share their draws",
            own.items.len()
        ))),
        None => Err(Error::Invalid(format!(
            "{first:?} is a list and {name:?} is not, so they can't share their draws: give each its own key in `transforms`"
        ))),
    });
    let lists: Vec<_> = lists.collect::<Result<_>>()?;
    let (mut results, mut reports) = (Vec::new(), Vec::new());
    for at in 0..length.max(1) {
        let item = |list: &List| {
            let own = list.items.get(at).or(list.example.as_ref()).cloned();
            own.unwrap_or_else(|| Cell::Deferred(Arc::new(Absent::new(false, false))))
        };
        let own = lists.iter().map(|(name, list)| (name.to_string(), item(list))).collect();
        let reported = RefCell::default();
        let seed = mix(mix(context.seed, b"listed"), &(at as u64).to_le_bytes());
        results.push(apply(own, &Context { seed, reports: &reported, ..*context })?);
        reports.push(reported.into_inner());
    }
    joined(reports, length == 0).into_iter().for_each(|(name, cell)| context.report(name, cell));
    Ok(joined(results, length == 0))
}

/// From each place's values to each value's list.
fn joined(places: Vec<Named<'_>>, are_examples: bool) -> Named<'static> {
    let mut lists: Vec<(String, List)> = Vec::new();
    for (name, cell) in places.into_iter().flatten() {
        let at = lists.iter().position(|(own, _)| *own == name).unwrap_or_else(|| {
            lists.push((name, List::new(Vec::new())));
            lists.len() - 1
        });
        if are_examples {
            lists[at].1.example = Some(cell.into_owned());
        } else {
            lists[at].1.items.push(cell.into_owned());
        }
    }
    lists.into_iter().map(|(name, list)| (name, list.into())).collect()
}
