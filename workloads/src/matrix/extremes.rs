//! The results.

use std::fmt;

use crate::table::Number;

/// The results that were wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extremes {
    row_max: Option<Vec<Extreme>>,
    col_min: Option<Vec<Extreme>>,
}

impl Extremes {
    /// The maximum of each row, if that was wanted.
    pub fn row_max(&self) -> Option<&[Extreme]> {
        self.row_max.as_deref()
    }

    /// The minimum of each column, if that was wanted.
    pub fn col_min(&self) -> Option<&[Extreme]> {
        self.col_min.as_deref()
    }
}

/// One maximum or minimum: a double, or a signed or unsigned 64-bit integer that is kept exact.
///
/// It prints as it would be typed: `3`, `3.0`, `1e300`, `NaN`, `-inf`. Two are equal if they print
/// alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extreme(Number);

impl Extreme {
    /// The exact value if this is an integer. A double gives `None` even if it is whole.
    pub fn as_integer(self) -> Option<i128> {
        self.0.as_integer()
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        self.0.to_f64()
    }
}

impl fmt::Display for Extreme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Extreme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// [`Extremes`] as ranks send and combine them.
pub(super) struct Found {
    /// Empty unless wanted, as a matrix has at least one row and one column.
    pub row_max: Vec<Number>,
    pub col_min: Vec<Number>,
    pub columns: u64,
}

impl Found {
    pub fn publish(self) -> Extremes {
        let [row_max, col_min] = [self.row_max, self.col_min].map(|numbers| {
            (!numbers.is_empty()).then(|| numbers.into_iter().map(Extreme).collect())
        });
        Extremes { row_max, col_min }
    }
}
