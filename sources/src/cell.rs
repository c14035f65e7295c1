//! Numbers in a table's cells.

use std::borrow::Cow;

use jiter::Jiter;

/// A cell as it would be with a decimal point. With a decimal comma, a point makes it no number,
/// unless it stands between thousands.
pub fn with_point(cell: &str, has_comma: bool) -> Cow<'_, str> {
    match has_comma {
        true if is_grouped(cell) => cell.replace('.', "").replace(',', ".").into(),
        true => cell.replace('.', "'").replace(',', ".").into(),
        false => cell.into(),
    }
}

/// `+007` as `7`, and `.5` as `0.5`, for a user who has said that these are numbers.
pub fn without_padding(cell: &str) -> Cow<'_, str> {
    let cell = cell.trim();
    let (sign, unsigned) = cell.split_at(usize::from(cell.starts_with(['+', '-'])));
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return cell.into();
    }
    let digits = unsigned.trim_start_matches('0');
    let zero = if digits.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
    format!("{}{zero}{digits}", sign.trim_matches('+')).into()
}

/// A cell in JSON's spelling, if it is plainly a number. `007` and `+1` are not.
pub fn as_number(cell: &[u8]) -> Option<&[u8]> {
    let text: &[u8] = match cell.trim_ascii() {
        b"nan" => b"NaN",
        b"inf" | b"Inf" => b"Infinity",
        b"-inf" | b"-Inf" => b"-Infinity",
        text => text,
    };
    let mut parser = Jiter::new(text).with_allow_inf_nan();
    let peek = parser.peek().ok().filter(|peek| peek.is_num())?;
    parser.known_skip(peek).and_then(|()| parser.finish()).ok().map(|()| text)
}

/// Whether a cell is like `1.234,5`.
fn is_grouped(cell: &str) -> bool {
    let Some((whole, _)) = cell.trim().trim_start_matches('-').split_once(',') else {
        return false;
    };
    let mut groups = whole.split('.');
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()))
        && groups.all(|group| group.len() == 3)
}

/// The digits after the point, in a column's cells.
#[derive(Clone)]
pub struct Decimals {
    fewest: usize,
    most: usize,
    /// The first cell like `1.10`.
    ending_in_zero: Option<String>,
}

impl Decimals {
    pub fn of(number: &str) -> Option<Self> {
        let (_, digits) = number.trim().split_once('.').filter(|_| !number.contains(['e', 'E']))?;
        let ending_in_zero = (digits.len() > 1 && digits.ends_with('0')).then(|| number.into());
        Some(Self { fewest: digits.len(), most: digits.len(), ending_in_zero })
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            fewest: self.fewest.min(other.fewest),
            most: self.most.max(other.most),
            ending_in_zero: self.ending_in_zero.or(other.ending_in_zero),
        }
    }

    /// A cell whose last zero means something, as in a version. Prices all have equally many digits.
    pub fn with_telling_zero(&self) -> Option<&str> {
        self.ending_in_zero.as_deref().filter(|_| self.fewest != self.most)
    }
}
