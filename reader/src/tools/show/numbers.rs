//! A value's numbers, their range, and how one is written.

use mds_format::DType;
use mds_transform::Cell;

/// A value's numbers, if it has any.
pub(super) fn floats(cell: &Cell<'_>) -> Vec<f64> {
    let cast = cell.numbers().ok().flatten().and_then(|own| own.cast(DType::F64).ok());
    cast.map(|own| bytemuck::pod_collect_to_vec(&own.bytes)).unwrap_or_default()
}

/// The least and the most of those that are finite.
pub(super) fn range_of<'a>(values: impl IntoIterator<Item = &'a f64>) -> Option<[f64; 2]> {
    let finite = values.into_iter().filter(|value| value.is_finite()).map(|&value| [value; 2]);
    finite.reduce(|[least, most], [value, _]| [least.min(value), most.max(value)])
}

/// With about four digits, unless it is whole.
pub(super) fn number(value: f64) -> String {
    match value.abs() {
        ..1e15 if value.fract() == 0.0 => {
            format!(
                "{}{}",
                if value < 0.0 { "-" } else { "" },
                indicatif::HumanCount(value.abs() as u64)
            )
        }
        0.01..1e4 => format!("{value:.3}"),
        _ => format!("{value:.3e}"),
    }
}
