//! What a table's first row says about the keys: which columns they name, and whether they exist.

use super::fields::Splitter;
use super::options::{Bound, Error};
use super::{Fields, Options};
use crate::table::column_called;
use crate::table::text::excerpt;

impl Options {
    /// Whether a key is a column's name, and so the first line is a header.
    pub fn names_columns(&self) -> bool {
        self.keys.iter().any(|key| key.column.is_some())
    }

    /// Gives numbers to the columns that keys name, by the first `row` of a table. Fails if a key
    /// has no column, or if the row shows that the table is not what the options say.
    pub fn fit(&mut self, row: &[u8]) -> Result<(), Error> {
        if row.starts_with(b"\xff\xfe") || row.starts_with(b"\xfe\xff") {
            let advice = "it is UTF-16. Pipe it in from `iconv -f UTF-16 -t UTF-8 FILE`";
            return Err(Error(advice.into()));
        }
        let cells = Splitter::cells(self.fields, row);
        if matches!(self.fields, Fields::Csv(_)) {
            check_first_row(row)?;
        }
        // With the wrong separator, a row is one cell.
        let other = [(b';', "';'"), (b'\t', r"'\t'"), (b'|', "'|'"), (b',', ",")]
            .into_iter()
            .find(|(byte, _)| cells.len() == 1 && row.contains(byte));
        let advice = match other {
            Some((_, typed)) => format!(". For another separator, give -t {typed}"),
            None if cells.len() == 1 => ". If the first line is a title, remove it".into(),
            None => String::new(),
        };
        for key in &mut self.keys {
            if let Some(name) = key.column.take() {
                let field = column_called(&name, &cells).map_err(|cause| Error(cause + &advice))?;
                key.start.field = field;
                key.end = Some(Bound { field, ..Bound::default() });
            } else if matches!(self.fields, Fields::Csv(_)) && key.start.field >= cells.len() {
                let (row, column) = (excerpt(&String::from_utf8_lossy(row)), key.start.field + 1);
                return Err(Error(format!("its first row, {row}, has no column {column}{advice}")));
            }
        }
        Ok(())
    }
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
