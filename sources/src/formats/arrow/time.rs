//! Arrow's times, as text.

use arrow_array::Array;
use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, NaiveTime};

/// `None` for a value beyond the calendar or the clock.
pub fn iso_8601(array: &dyn Array, row: usize) -> Option<String> {
    use DataType::*;
    let data = array.to_data();
    let count = match array.data_type() {
        Date32 | Time32(_) => data.buffer::<i32>(0)[row].into(),
        _ => data.buffer::<i64>(0)[row],
    };
    let per_second = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000i64,
    };
    let nanos = |part: i64, unit| (part * (1_000_000_000 / per_second(unit))) as u32;
    let split = |unit| {
        (count.div_euclid(per_second(unit)), nanos(count.rem_euclid(per_second(unit)), unit))
    };
    let moment =
        |(seconds, nanos)| DateTime::from_timestamp(seconds, nanos).map(|time| time.naive_utc());
    Some(match array.data_type() {
        Timestamp(unit, zone) => {
            format!("{:?}{}", moment(split(unit))?, if zone.is_some() { "Z" } else { "" })
        }
        Date32 => moment((count * 86_400, 0))?.date().to_string(),
        Date64 => moment(split(&TimeUnit::Millisecond))?.date().to_string(),
        Time32(unit) | Time64(unit) => {
            let (seconds, nanos) = split(unit);
            NaiveTime::from_num_seconds_from_midnight_opt(seconds.try_into().ok()?, nanos)?
                .to_string()
        }
        Duration(unit) => {
            let seconds = count / per_second(unit);
            let part = (count % per_second(unit)).abs();
            let fraction = format!(".{:09}", nanos(part, unit));
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            format!("{}PT{}{fraction}S", if count < 0 { "-" } else { "" }, seconds.unsigned_abs())
        }
        _ => return None,
    })
}
