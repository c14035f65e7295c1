//! Numbers in a table's cells.

use std::borrow::Cow;

use jiter::Jiter;

/// A cell as it would be with a decimal point. With a decimal comma, a point makes it no number,
/// unless it stands between thousands.
pub fn with_point(cell: &str, has_comma: bool) -> Cow<'_, str> {
    if !has_comma {
        cell.into()
    } else if is_grouped(cell) {
        cell.replace('.', "").replace(',', ".").into()
    } else {
        cell.replace('.', "'").replace(',', ".").into()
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

/// Words in the names of columns whose cells only look like numbers.
const OF_IDENTIFIERS: [&str; 9] =
    ["id", "ids", "code", "version", "arxiv", "doi", "icd", "icd9", "sku"];

/// The digits around the point, in a column's cells.
#[derive(Debug, Clone)]
pub struct Decimals {
    fewest: usize,
    most: usize,
    /// Whether all have four digits before the point, and four or five after it, as arXiv's ids do.
    are_like_ids: bool,
    /// The first cell like `1.10`.
    ending_in_zero: Option<String>,
}

impl Decimals {
    pub fn of(number: &str) -> Option<Self> {
        let (whole, digits) =
            number.trim().split_once('.').filter(|_| !number.contains(['e', 'E']))?;
        let ending_in_zero = (digits.len() > 1 && digits.ends_with('0')).then(|| number.into());
        let are_like_ids =
            whole.len() == 4 && !whole.starts_with('-') && matches!(digits.len(), 4 | 5);
        Some(Self { fewest: digits.len(), most: digits.len(), are_like_ids, ending_in_zero })
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            fewest: self.fewest.min(other.fewest),
            most: self.most.max(other.most),
            are_like_ids: self.are_like_ids && other.are_like_ids,
            ending_in_zero: self.ending_in_zero.or(other.ending_in_zero),
        }
    }

    /// A cell whose last zero means something, as in a version or an id. Prices and measurements
    /// are padded to equally many digits.
    pub fn with_telling_zero(&self, column: &str) -> Option<&str> {
        let is_of_ids = || words_of(column).iter().any(|word| OF_IDENTIFIERS.contains(&&**word));
        let cell = self.ending_in_zero.as_deref()?;
        (self.fewest != self.most || self.are_like_ids || is_of_ids()).then_some(cell)
    }

    /// Whether a later cell would have made this column text, had it been among the first.
    pub fn would_lose_zero(&self, cell: &str, column: &str) -> bool {
        let is_padded = self.ending_in_zero.is_some();
        !is_padded
            && cell.trim_end().ends_with('0')
            && Self::of(cell)
                .is_some_and(|own| own.and(self.clone()).with_telling_zero(column).is_some())
    }
}

/// The words of a name such as `paper_id` or `paperId`, in lower case.
pub fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for c in name.chars() {
        spaced.extend((follows_lower_case && c.is_uppercase()).then_some(' '));
        spaced.extend(if c.is_alphanumeric() { c } else { ' ' }.to_lowercase());
        follows_lower_case = c.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}
