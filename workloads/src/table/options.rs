//! The options that resolve an ambiguous table, or select a part of it.

use super::Input;

#[derive(Clone, Default, Hash)]
pub(crate) struct Options {
    /// Whether the first row names the columns. `None` leaves it to the contents.
    pub header: Option<bool>,
    /// The decimal mark. With `None`, it is detected from the contents.
    pub point: Option<u8>,
    /// Empty for all columns but the labels.
    pub columns: Vec<String>,
    pub labels: Option<String>,
    pub skip_missing: bool,
    pub totals: Totals,
    pub no_remarks: bool,
}

/// Selects how to treat a row of totals. That is a row whose first cell is not read as a number and
/// says `Total` or `Sum`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
#[non_exhaustive]
pub enum Totals {
    /// The row is an error, since it may or may not be data.
    #[default]
    Refuse,
    /// The row is skipped.
    Skip,
    /// The row is read as data.
    Keep,
}

impl Input {
    /// Treats the first row as column names, even if they look like numbers.
    #[must_use]
    pub fn header(mut self, header: bool) -> Self {
        set_or_clear(&mut self.options.header, true, header);
        self
    }

    /// Treats the first row as data, even if it looks like column numbers or years.
    #[must_use]
    pub fn no_header(mut self, no_header: bool) -> Self {
        set_or_clear(&mut self.options.header, false, no_header);
        self
    }

    /// Treats a comma as the decimal mark, so that both `1,5` and `1,500` are one and a half.
    #[must_use]
    pub fn decimal_comma(mut self, decimal_comma: bool) -> Self {
        set_or_clear(&mut self.options.point, b',', decimal_comma);
        self
    }

    /// Never treats a comma as the decimal mark. A comma then separates cells or, within a cell,
    /// groups thousands.
    #[must_use]
    pub fn decimal_point(mut self, decimal_point: bool) -> Self {
        set_or_clear(&mut self.options.point, b'.', decimal_point);
        self
    }

    /// Reads only these columns, in this order. The other columns may contain any text.
    ///
    /// Each entry is a name from the header, a column number counted from 1, or a range such as
    /// `2-5` or `2-`. An entry that is one column's name and another column's number is an error:
    /// write `name:2` or `number:2` instead. An empty list selects all columns.
    #[must_use]
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.columns = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Takes the names of the rows from `column`, which is written as in
    /// [`columns`](Self::columns). That column is also read as numbers only if `columns` lists it.
    #[must_use]
    pub fn labels(mut self, column: impl Into<String>) -> Self {
        self.options.labels = Some(column.into());
        self
    }

    /// Skips cells that are empty, NaN or marked as missing, such as `NA` or `#DIV/0!`.
    #[must_use]
    pub fn skip_missing(mut self, skip_missing: bool) -> Self {
        self.options.skip_missing = skip_missing;
        self
    }

    /// Sets how a row of totals is treated.
    #[must_use]
    pub fn totals(mut self, totals: Totals) -> Self {
        self.options.totals = totals;
        self
    }

    /// Treats `#` as ordinary text and not as the start of a remark. Labels such as `#ff0000` need
    /// this.
    #[must_use]
    pub fn no_remarks(mut self, no_remarks: bool) -> Self {
        self.options.no_remarks = no_remarks;
        self
    }
}

/// Sets `setting` to `answer` if `given` is true. Otherwise clears it, unless it holds the opposite
/// answer.
fn set_or_clear<T: PartialEq>(setting: &mut Option<T>, answer: T, given: bool) {
    if given {
        *setting = Some(answer);
    } else {
        setting.take_if(|current| *current == answer);
    }
}
