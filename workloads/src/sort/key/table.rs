//! What a table's first row says about the keys: which columns they name, and whether they exist.

use std::collections::HashSet;

use super::fields::Splitter;
use super::options::{Bound, Error};
use super::quotes::check_quotes;
use super::{Fields, Key, Options};
use crate::table::column_called;
use crate::table::text::excerpt;

impl Options {
    /// Returns whether any key names a column, which implies that the first line is a header.
    pub fn names_columns(&self) -> bool {
        self.keys.iter().any(|key| key.column.is_some())
    }

    /// Resolves the column names in the keys to field numbers, using the first `row` of a table. It
    /// fails if a key matches no column or is ambiguous, or if the row contradicts the options.
    pub fn fit(&mut self, row: &[u8], is_header: bool) -> Result<(), Error> {
        if row.starts_with(b"\xff\xfe") || row.starts_with(b"\xfe\xff") {
            let advice = "it is UTF-16. Pipe it in from `iconv -f UTF-16 -t UTF-8 FILE`";
            return Err(Error(advice.into()));
        }
        let cells = Splitter::cells(self.fields, row);
        if self.finds_separator && cells.len() == 1 {
            return self.fit_any_separator(row, is_header);
        }
        if let Fields::Csv(separator) = self.fields {
            check_first_row(row)?;
            check_quotes(row, separator)?;
        }
        if self.fields == Fields::Blanks && self.names_columns() && row.contains(&b'\t') {
            let cause = "its header has tabs, and without -t a space or an empty cell would shift \
                         the columns. Give -t '\\t', or give the keys as numbers";
            return Err(Error(cause.into()));
        }
        let advice = advice_on_separator(self.fields, row, cells.len());
        for key in &mut self.keys {
            if let Some(name) = key.column.take() {
                let field = column_called(&name, &cells).map_err(|cause| {
                    Error(cause + advice_on_name(&name, &cells).unwrap_or(&advice))
                })?;
                self.named_cells = matches!(self.fields, Fields::Csv(_)).then_some(cells.len());
                key.start.field = field;
                key.end = Some(Bound { field, ..Bound::default() });
                if self.fields == Fields::Blanks {
                    // The blanks that align a column are no part of what it holds.
                    key.inherit(self.modifiers);
                    key.start.skips_blanks = true;
                }
                continue;
            }
            let is_beyond = key.start.field >= cells.len();
            if is_header || is_beyond {
                check_not_a_name(key, &cells)?;
            }
            if matches!(self.fields, Fields::Csv(_)) && is_beyond {
                let (row, column) = (excerpt(&String::from_utf8_lossy(row)), key.start.field + 1);
                return Err(Error(format!("its first row, {row}, has no column {column}{advice}")));
            }
        }
        Ok(())
    }

    /// Takes the one other separator that the row has. If the keys also make sense for a single column, only a
    /// header shows that it separates anything.
    fn fit_any_separator(&mut self, row: &[u8], is_header: bool) -> Result<(), Error> {
        self.finds_separator = false;
        let separates = |&(byte, _): &(u8, _)| Splitter::cells(Fields::Csv(byte), row).len() > 1;
        let others =
            Vec::from_iter([(b';', "';'"), (b'\t', r"'\t'")].into_iter().filter(separates));
        if let [(separator, typed)] = others[..] {
            let fits_one = !self.keys.is_empty() && self.clone().fit(row, is_header).is_ok();
            if fits_one && !is_header {
                return Err(Error(format!(
                    "its first row, {}, may be one cell or several. Give -t {typed} for several, or -t , for one",
                    excerpt(&String::from_utf8_lossy(row))
                )));
            } else if !(fits_one && self.names_columns()) {
                self.fields = Fields::Csv(separator);
            }
        }
        self.fit(row, is_header)
    }
}

impl Fields {
    /// Whether two rows, without their line ends, hold the same. Only CSV can write that in two ways.
    pub(crate) fn are_alike(self, row: &[u8], other: &[u8]) -> bool {
        row == other
            || matches!(self, Self::Csv(_))
                && Splitter::contents(self, row) == Splitter::contents(self, other)
    }

    /// Whether `row` has most of the names in `header`, and several, in any order or letter case.
    pub(crate) fn shares_names(self, row: &[u8], header: &[u8]) -> bool {
        let words = |row| -> HashSet<String> {
            let cells = Splitter::cells(self, row).into_iter();
            cells
                .filter(|cell| cell.contains(char::is_alphabetic))
                .map(|it| it.to_lowercase())
                .collect()
        };
        let names = words(header);
        words(row).intersection(&names).count() > (names.len() / 2).max(1)
    }
}

/// Refuses a key such as `7d` or `2024n` if that, or its number, is the name of another column.
/// One with an end, such as `2,2n`, plainly counts fields.
fn check_not_a_name(key: &Key, cells: &[String]) -> Result<(), Error> {
    let (field, number) = (key.start.field, (key.start.field + 1).to_string());
    let is_meant = |name: &&String| **name == key.written || **name == number;
    if key.end.is_some() || cells.get(field).is_some_and(|own| is_meant(&own)) {
        return Ok(());
    }
    let Some(name) = cells.iter().find(is_meant) else { return Ok(()) };
    Err(Error(format!(
        "the key {} counts fields, but a column is called {name}. Write -k name:{name} for that \
         column, with any letters after another colon, or give the key an end, as in \
         -k {number},{number}",
        key.written
    )))
}

/// For a row in which another common separator would find more than its `cells`.
fn advice_on_separator(fields: Fields, row: &[u8], cells: usize) -> String {
    let count = |byte| memchr::memchr_iter(byte, row).count();
    let others = [(b',', ","), (b'|', "'|'"), (b'\t', r"'\t'"), (b';', "';'")];
    let best = others.into_iter().max_by_key(|(byte, _)| count(*byte));
    match best.filter(|(byte, _)| count(*byte) >= cells.max(1) && fields != Fields::Csv(*byte)) {
        Some((b',', _)) if !matches!(fields, Fields::Csv(_)) => ". For CSV, give --csv".into(),
        Some((_, typed)) => format!(". For another separator, give -t {typed}"),
        None if cells == 1 => ". If the first line is a title, remove it".into(),
        None => String::new(),
    }
}

/// For what starts with a column's name and goes on as in other tools.
fn advice_on_name(word: &str, names: &[String]) -> Option<&'static str> {
    let starts_with_name =
        |mark| word.split_once(mark).is_some_and(|(name, _)| column_called(name, names).is_ok());
    if starts_with_name(',') {
        return Some(". Give each column a -k of its own");
    }
    starts_with_name(':').then_some(
        ". Only letters for the order follow the colon, such as n for numbers and r to reverse",
    )
}

fn check_first_row(row: &[u8]) -> Result<(), Error> {
    if let Some([separator]) = row.strip_prefix(b"sep=") {
        return Err(Error(format!(
            "its first line is Excel's sep={0}, not a row. Pipe it in from `tail -n +2 FILE`, and \
             give -t '{0}'",
            separator.escape_ascii()
        )));
    }
    let mut outside_quotes = row.split(|&byte| byte == b'"').step_by(2);
    if outside_quotes.any(|text| text.contains(&b'\r')) {
        return Err(Error(r"its lines end with CR. Pipe it in from `tr '\r' '\n' <FILE`".into()));
    }
    Ok(())
}
