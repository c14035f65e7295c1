//! Sizes and counts as people write them: `64mb`, `1.5k`.

use crate::Result;
use crate::error::invalid;

/// Reads a number of bytes such as `1000`, `500b`, `1.5gb` or `64MiB`. A kilobyte is 1,024 bytes.
pub fn parse_bytes(text: &str) -> Result<u128> {
    const SUFFIXES: [&str; 9] = ["b", "kb", "mb", "gb", "tb", "pb", "eb", "zb", "yb"];
    let lower = text.trim().to_ascii_lowercase().replace("ib", "b");
    scaled(&lower, &SUFFIXES[1..], 1024.0)
        .or_else(|| whole(lower.strip_suffix('b').unwrap_or(&lower)))
        .ok_or_else(|| unsupported(text, &SUFFIXES))
}

/// Reads a count such as `1000`, `10k` or `1.5b`, where `b` is a billion.
pub fn parse_count(text: &str) -> Result<u128> {
    const SUFFIXES: [&str; 4] = ["k", "m", "b", "t"];
    let lower = text.trim().to_ascii_lowercase();
    scaled(&lower, &SUFFIXES, 1000.0)
        .or_else(|| whole(&lower))
        .ok_or_else(|| unsupported(text, &SUFFIXES))
}

fn scaled(text: &str, suffixes: &[&str], base: f64) -> Option<u128> {
    let (power, number) = (1..)
        .zip(suffixes)
        .find_map(|(power, suffix)| Some((power, text.strip_suffix(suffix)?)))?;
    let value = number.trim().parse::<f64>().ok()? * base.powi(power);
    (0.0..u128::MAX as f64).contains(&value).then_some(value as u128)
}

fn whole(text: &str) -> Option<u128> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

fn unsupported(text: &str, suffixes: &[&str]) -> crate::Error {
    invalid!(
        "Unsupported value/suffix {text:?}: give a whole number, or a number followed by one of {}",
        suffixes.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes_and_counts() {
        for (text, bytes) in [("64mb", 1 << 26), (" 1.5 KB ", 1536), ("12b", 12), ("007", 7)] {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        assert_eq!(parse_count("1.5B"), Ok(1_500_000_000));
        assert_eq!(parse_count("42"), Ok(42));
    }

    #[test]
    fn refuses_what_is_no_size() {
        for text in ["", "b", "mb", "-1kb", "1.5", "1.5b", "nankb", "infgb", "12 parsecs", "+3"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
