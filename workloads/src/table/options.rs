//! What a user can say about a table, where its contents leave a doubt or only a part is wanted.

use super::Input;

#[derive(Clone, Default, Hash)]
pub(crate) struct Options {
    /// Whether the first row names the columns. `None` leaves it to the contents.
    pub header: Option<bool>,
    /// What stands before the decimals. `None` leaves it to the contents.
    pub point: Option<u8>,
    /// Empty for all columns but the labels.
    pub columns: Vec<String>,
    pub labels: Option<String>,
    pub skip_missing: bool,
    pub totals: Totals,
    pub no_remarks: bool,
}

/// What becomes of a row whose first cell is not read as a number and says `Total` or `Sum`.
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
    /// It is an error, since it may or may not be data.
    #[default]
    Refuse,
    /// It is left out.
    Skip,
    /// It is a row like any other.
    Keep,
}

impl Input {
    /// Takes the first row for column names, even if they look like numbers.
    #[must_use]
    pub fn header(mut self, header: bool) -> Self {
        set_or_clear(&mut self.options.header, true, header);
        self
    }

    /// Takes the first row for data, even if it looks like column numbers or years.
    #[must_use]
    pub fn no_header(mut self, no_header: bool) -> Self {
        set_or_clear(&mut self.options.header, false, no_header);
        self
    }

    /// Reads `1,5` as one and a half, and `1,500` too.
    #[must_use]
    pub fn decimal_comma(mut self, decimal_comma: bool) -> Self {
        set_or_clear(&mut self.options.point, b',', decimal_comma);
        self
    }

    /// Says that no comma marks decimals: it separates cells or, within one, groups thousands.
    #[must_use]
    pub fn decimal_point(mut self, decimal_point: bool) -> Self {
        set_or_clear(&mut self.options.point, b'.', decimal_point);
        self
    }

    /// Reads only these columns, in this order. The others may hold any text.
    ///
    /// Each is a name from the header, a number that counts from 1, or a range such as `2-5` or
    /// `2-`. A word that is one column's name and another's number is an error; write `name:2` or
    /// `number:2` for it. An empty list stands for all columns.
    #[must_use]
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.columns = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Takes the names of the rows from a column, which is named as in [`columns`](Self::columns).
    /// It is read as numbers only if that lists it.
    #[must_use]
    pub fn labels(mut self, column: impl Into<String>) -> Self {
        self.options.labels = Some(column.into());
        self
    }

    /// Leaves out the cells that are empty, NaN or marked as missing, as by `NA` or `#DIV/0!`.
    #[must_use]
    pub fn skip_missing(mut self, skip_missing: bool) -> Self {
        self.options.skip_missing = skip_missing;
        self
    }

    /// Says what becomes of a row of totals.
    #[must_use]
    pub fn totals(mut self, totals: Totals) -> Self {
        self.options.totals = totals;
        self
    }

    /// Reads `#` as text, for labels such as `#ff0000`.
    #[must_use]
    pub fn no_remarks(mut self, no_remarks: bool) -> Self {
        self.options.no_remarks = no_remarks;
        self
    }
}

/// Gives an answer or takes it back. Taking it back leaves the opposite answer in place.
fn set_or_clear<T: PartialEq>(setting: &mut Option<T>, answer: T, given: bool) {
    if given {
        *setting = Some(answer);
    } else {
        setting.take_if(|current| *current == answer);
    }
}
