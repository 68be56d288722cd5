//! The results of a matrix reduction.

use std::fmt;

use crate::table::{Number, Selection};

/// The row maxima and column minima of a matrix, as selected by [`Wanted`](super::Wanted).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extremes {
    row_max: Option<Vec<Extreme>>,
    col_min: Option<Vec<Extreme>>,
    row_names: Option<Vec<String>>,
    col_names: Option<Vec<String>>,
}

impl Extremes {
    /// Returns the maximum of each row, or `None` if the maxima were not requested.
    pub fn row_max(&self) -> Option<&[Extreme]> {
        self.row_max.as_deref()
    }

    /// Returns the minimum of each column, or `None` if the minima were not requested.
    pub fn col_min(&self) -> Option<&[Extreme]> {
        self.col_min.as_deref()
    }

    /// Returns the name of each row in [`row_max`](Self::row_max), if the input was given a column
    /// of [labels](crate::table::Input::labels).
    pub fn row_names(&self) -> Option<&[String]> {
        self.row_names.as_deref()
    }

    /// Returns the name of each column in [`col_min`](Self::col_min), if the table has a header.
    pub fn col_names(&self) -> Option<&[String]> {
        self.col_names.as_deref()
    }
}

/// One maximum or minimum. It is either a double or an exact 64-bit integer, signed or unsigned.
///
/// It is displayed as it would be typed: `3`, `3.0`, `1e300`, `NaN` or `-inf`. Two values are equal
/// if they are displayed alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extreme(Number);

impl Extreme {
    /// Returns the exact value of an integer. A double gives `None`, even if it is a whole number.
    pub fn as_integer(self) -> Option<i128> {
        self.0.as_integer()
    }

    /// Returns the double that is nearest to the value.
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
pub(super) struct RawExtremes {
    /// Empty unless wanted, as a matrix has at least one row and one column.
    pub row_max: Vec<Number>,
    pub col_min: Vec<Number>,
    pub columns: u64,
    pub row_names: Option<Vec<String>>,
    pub col_names: Option<Vec<String>>,
}

impl RawExtremes {
    /// Keeps the minima of the chosen columns, in their order.
    pub fn pick(mut self, selection: Option<&Selection>) -> Self {
        if let Some(selection) = selection {
            self.columns = selection.chosen.len() as u64;
            if !self.col_min.is_empty() {
                self.col_min = selection.pick(&self.col_min);
            }
        }
        self
    }

    pub fn publish(self) -> Extremes {
        // If all cells of a row or column were skipped, its extreme is still the initial value.
        let extreme = |number| match number {
            Number::LOWEST | Number::HIGHEST => Extreme(Number::NAN),
            _ => Extreme(number),
        };
        let [row_max, col_min] = [self.row_max, self.col_min].map(|numbers| {
            (!numbers.is_empty()).then(|| numbers.into_iter().map(extreme).collect::<Vec<_>>())
        });
        let row_names = self.row_names.filter(|_| row_max.is_some());
        let col_names = self.col_names.filter(|_| col_min.is_some());
        Extremes { row_max, col_min, row_names, col_names }
    }
}
