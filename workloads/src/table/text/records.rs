//! Scanning whole rows of a known width, in which cells may be missing and columns may hold text.

use super::cell::{self, Cell};
use super::dialect::Field;
use super::sample::{self, Kind};
use super::scan::{Row, ScanError};
use super::scanner::{Reader, Rows};
use super::{Layout, after, excerpt, is_line_end, line_from, lines_in};
use crate::table::Totals;

/// What to do with each cell of a row.
pub(super) struct Plan {
    /// For each column, whether it is read as numbers.
    chosen: Vec<bool>,
    labels: Option<usize>,
    skip_missing: bool,
    totals: Totals,
}

/// What a row has shown so far.
#[derive(Default)]
struct Record<'a> {
    /// Its cells, with and without the empty ones at its end.
    cells: usize,
    filled: usize,
    /// The first chosen column whose cell is empty.
    empty: Option<usize>,
    label: Option<Field<'a>>,
    has_quotes: bool,
    is_skipped: bool,
}

impl Plan {
    pub fn of(layout: &Layout) -> Option<Self> {
        let selection = layout.selection.as_ref()?;
        Some(Self {
            chosen: selection.mask(),
            labels: selection.labels,
            skip_missing: layout.skip_missing,
            totals: layout.totals,
        })
    }

    pub fn scan(
        &self,
        reader: &mut Reader,
        mut text: &[u8],
        rows: &mut impl Rows,
    ) -> Result<(), ScanError> {
        while let Some(&first) = text.first() {
            let may_be_remark = first == b'#' || reader.dialect.pads(first);
            let len = match may_be_remark && reader.dialect.is_remark(text) {
                true => self.remark(reader, text)?,
                false => self.row(reader, text, rows)?,
            };
            text = &text[after(text, len)..];
            reader.scan.lines += 1;
        }
        Ok(())
    }

    /// Says how long a remark is, unless it may be a row whose label begins with `#`.
    fn remark(&self, reader: &Reader, text: &[u8]) -> Result<usize, ScanError> {
        let line = line_from(text);
        if !self.chosen[0] && !line.trim_ascii_start().starts_with(b"# ") {
            let dialect = super::Dialect { remarks: false, ..reader.dialect };
            let row = sample::Row::read(&text[..=line.len()], 0, dialect);
            if row.cells.len() >= self.chosen.len() && row.has(Kind::Number) {
                let cause = format!(
                    "{} may be a remark or a row; pass --no-remarks if it is a row, or put a space \
                     after the #",
                    excerpt(&String::from_utf8_lossy(line)),
                );
                return Err(ScanError::Cell(reader.place(0, &cause)));
            }
        }
        Ok(line.len())
    }

    /// Reads the row that `text` starts with, and says how long it is.
    fn row<R: Rows>(
        &self,
        reader: &mut Reader,
        text: &[u8],
        rows: &mut R,
    ) -> Result<usize, ScanError> {
        let (line, mut record, mut at) = (reader.scan.lines, Record::default(), 0);
        loop {
            let rest = &text[at..];
            let is_chosen = self.chosen.get(record.cells) == Some(&true) && !record.is_skipped;
            let ends_cell = |&byte: &u8| reader.dialect.ends_cell(byte);
            if is_chosen
                && self.labels != Some(record.cells)
                && let Some((cell, len)) = R::Cell::plain(rest, reader.bare_point())
                && rest.get(len).is_some_and(ends_cell)
            {
                rows.cell(record.cells, cell);
                record.cells += 1;
                record.filled = record.cells;
                at += len;
            } else {
                at += self.other_cell(reader, rest, is_chosen, &mut record, rows)?;
            }
            if is_line_end(text[at]) {
                self.end_row(reader, line, &record, rows)?;
                return Ok(at);
            }
            at += 1;
        }
    }

    /// Reads a cell that is not a plain number, and says how long it is.
    fn other_cell<'a, R: Rows>(
        &self,
        reader: &mut Reader,
        text: &'a [u8],
        is_chosen: bool,
        record: &mut Record<'a>,
        rows: &mut R,
    ) -> Result<usize, ScanError> {
        let (dialect, column) = (reader.dialect, record.cells);
        let field = match is_chosen || column >= self.chosen.len() {
            true => dialect.number_field(text),
            false => dialect.field(text),
        };
        let field = field.ok_or_else(|| reader.cut_short(column, text))?;
        if field.text.is_empty() && !field.quoted && dialect.is_spaced() {
            return Ok(field.len);
        }

        if is_chosen && !(self.skip_missing && is_missing(field)) {
            match reader.number(column, text, field)? {
                Some(cell) => rows.cell(column, cell),
                None => record.empty = record.empty.or(Some(column)),
            }
        } else if column == 0 && self.totals != Totals::Keep && is_total(field) {
            if self.totals == Totals::Refuse {
                let cause = "may be a row of totals; pass --totals skip to leave it out, or --totals \
                             keep if it is data";
                let cause = format!("{} {cause}", excerpt(&field.name()));
                return Err(ScanError::Cell(reader.place(0, &cause)));
            }
            record.is_skipped = true;
        }
        if self.labels == Some(column) {
            record.label = Some(field);
        }
        if field.quoted {
            record.has_quotes = true;
            reader.scan.lines += lines_in(&text[..field.len]);
        }
        record.cells += 1;
        if !field.text.is_empty() {
            record.filled = record.cells;
        }
        Ok(field.len)
    }

    fn end_row(
        &self,
        reader: &mut Reader,
        line: u64,
        record: &Record,
        rows: &mut impl Rows,
    ) -> Result<(), ScanError> {
        let (scan, width) = (&mut reader.scan, self.chosen.len());
        if record.is_skipped {
            return Ok(());
        }
        if record.filled == 0 && record.cells <= 1 && !record.has_quotes {
            scan.blank_lines.add(line);
            return Ok(());
        }
        if record.filled == 0 && record.cells > 1 {
            scan.empty_rows.add(line);
        } else if record.cells < width || record.filled > width {
            let cells = if record.cells < width { record.cells } else { record.filled } as u64;
            return Err(ScanError::Width(Row { line, filled: cells, cells }));
        } else if let Some(column) = record.empty.filter(|_| !self.skip_missing) {
            return Err(ScanError::Empty { line, column: column as u64 });
        } else {
            scan.add_row(Row { line, filled: width as u64, cells: width as u64 })?;
        }
        if self.labels.is_some() {
            rows.label(&record.label.map(Field::name).unwrap_or_default());
        }
        rows.end_row();
        Ok(())
    }
}

fn is_missing(field: Field) -> bool {
    let text = String::from_utf8_lossy(field.text);
    let text = text.trim();
    cell::is_missing(text) || text.trim_start_matches(['+', '-']).eq_ignore_ascii_case("nan")
}

fn is_total(field: Field) -> bool {
    let words = ["total", "totals", "subtotal", "grand total", "sum", "summe", "gesamt"];
    let text = field.text.strip_suffix(b":").unwrap_or(field.text);
    words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}
