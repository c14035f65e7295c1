//! Why a record can't be used, and how to make it fit.

use std::fmt;

use jiter::{JiterError, JiterErrorType, JsonErrorType};
use mds_format::json;

/// A record's fault. Its place is added later.
#[derive(Debug)]
pub struct BadRecord {
    pub cause: String,
    /// The column and the encoding that would make it fit. The cause then leads up to them.
    pub cure: Option<(String, String)>,
    pub misfit: Misfit,
}

/// How a value differs from what its column holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Misfit {
    /// The key is in some records only, or its value is null or empty.
    Absent,
    /// It is a table's empty cell.
    Blank,
    /// It is of the same kind, such as a fraction among integers.
    Wider,
    /// It is of another kind, or no value at all.
    Clash,
}

impl BadRecord {
    pub fn new(cause: String) -> Self {
        Self { cause, cure: None, misfit: Misfit::Clash }
    }

    pub fn cured_by(column: &str, encoding: &str, misfit: Misfit, cause: String) -> Self {
        Self { cause, cure: Some((column.into(), encoding.into())), misfit }
    }

    pub fn syntax(record: &[u8], cause: &JiterError) -> Self {
        if let Err(bad) = utf8(record) {
            return bad;
        }
        use JsonErrorType::*;
        let hint = match &cause.error_type {
            JiterErrorType::JsonError(RecursionLimitExceeded) => {
                return Self::new(format!("the JSON is nested more than {} deep", json::MAX_DEPTH));
            }
            JiterErrorType::JsonError(TrailingCharacters) if record.contains(&b'\r') => {
                ". Lines must end in LF or CRLF, not in CR alone"
            }
            JiterErrorType::JsonError(TrailingCharacters) => {
                ". Each line must hold one object and nothing more"
            }
            JiterErrorType::JsonError(
                LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape,
            ) => ". Half of a surrogate pair can't be stored as UTF-8",
            _ if cause.index >= record.len() => {
                ". The record is cut short, or spread over several lines (`jq -c .` joins those)"
            }
            _ => "",
        };
        Self::new(format!(
            "not valid JSON: {}, at byte {}{hint}",
            cause.error_type,
            cause.index + 1
        ))
    }
}

impl From<mds_format::Error> for BadRecord {
    fn from(cause: mds_format::Error) -> Self {
        Self::new(cause.to_string())
    }
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.cure.iter().try_for_each(|(name, encoding)| write!(f, " {}", flag(name, encoding)))
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str, BadRecord> {
    simdutf8::compat::from_utf8(bytes).map_err(|invalid| {
        let at = invalid.valid_up_to() + 1;
        BadRecord::new(format!(
            "byte {at} is not UTF-8. Save the file as UTF-8, for example with `iconv`"
        ))
    })
}

/// The start of some input, safe to print.
pub fn excerpt(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(60)]);
    let start = start.replace('\t', r"\t").replace('\n', r"\n");
    let mut shown: String =
        start.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    if text.len() > 60 {
        shown.push_str("...");
    }
    shown
}

/// The flag that gives a column an encoding.
pub fn flag(name: &str, encoding: &str) -> String {
    quoted_flag("--column", &format!("{name}={encoding}"))
}

/// A flag and its value, quoted so that a shell takes the value as text.
pub fn quoted_flag(flag: &str, value: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.=:,".contains(c);
    if value.chars().all(is_plain) && !value.starts_with('-') {
        return format!("{flag} {value}");
    }
    if !value.contains(char::is_control) {
        return format!("{flag}='{}'", value.replace('\'', r"'\''"));
    }
    let escape = |byte: u8| {
        if is_plain(byte.into()) { char::from(byte).to_string() } else { format!("\\x{byte:02x}") }
    };
    format!("{flag}=$'{}'", String::from_iter(value.bytes().map(escape)))
}
