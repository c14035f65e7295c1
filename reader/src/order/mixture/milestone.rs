//! The keys of a mixture's schedule.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::invalid;
use crate::{Error, Result};

/// How far a run has come when a phase of its [`Mixture`](super::Mixture) begins.
///
/// Steps and tokens hold through changes of the batch size and the rows' length.
///
/// ```
/// use mds_reader::order::Milestone;
///
/// assert_eq!("50m".parse::<Milestone>()?, Milestone::Position(50_000_000));
/// assert_eq!("1.5k steps".parse::<Milestone>()?, Milestone::Step(1500));
/// # Ok::<(), mds_reader::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Milestone {
    /// Samples or packed rows, of all ranks together.
    Position(u64),
    /// Global batches that were handed out. Skipped ones don't count.
    Step(u64),
    /// Packed rows times their length. Only a run that packs has them.
    Tokens(u64),
}

impl Milestone {
    pub(super) fn count(self) -> u64 {
        let (Self::Position(count) | Self::Step(count) | Self::Tokens(count)) = self;
        count
    }

    /// Whether its position depends on the batch size or the rows' length.
    pub(super) fn needs_clock(self) -> bool {
        !matches!(self, Self::Position(_))
    }
}

impl From<u64> for Milestone {
    fn from(position: u64) -> Self {
        Self::Position(position)
    }
}

impl FromStr for Milestone {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = text.trim().to_ascii_lowercase().replace('_', "");
        let singular = plain.strip_suffix('s').unwrap_or(&plain);
        let count_in = |number| u64::try_from(mds_format::parse_count(number).ok()?).ok();
        let milestone = match (singular.strip_suffix("step"), singular.strip_suffix("token")) {
            (Some(number), _) => count_in(number).map(Self::Step),
            (_, Some(number)) => count_in(number).map(Self::Tokens),
            _ => count_in(&plain).map(Self::Position),
        };
        milestone.ok_or_else(|| {
            invalid!(
                "a mixture's keys are non-negative counts below 2**53, such as 0, \"50m\" (samples), \"1000 steps\" or \"900b tokens\", but one is {text:?}"
            )
        })
    }
}

impl fmt::Display for Milestone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position(position) => write!(f, "{position}"),
            Self::Step(steps) => write!(f, "{steps} steps"),
            Self::Tokens(tokens) => write!(f, "{tokens} tokens"),
        }
    }
}

impl TryFrom<String> for Milestone {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Milestone> for String {
    fn from(milestone: Milestone) -> Self {
        milestone.to_string()
    }
}
