//! Puts scans back in order. It assigns line numbers, checks that all rows have the same width and
//! decimal mark, and finds the first fault.

use super::cell::{Cell, NOT_A_NUMBER};
use super::scan::{Gaps, Place, Row, Scan, ScanError};
use super::{Layout, marks};
use crate::fault::Fault;
use crate::table::selection;

pub(crate) struct Tally<'a> {
    layout: &'a Layout,
    /// The line on which the next scan starts.
    line: u64,
    width: Option<u64>,
    rows: u64,
    blank_lines: Gaps,
    empty_rows: Gaps,
    point: Option<u8>,
    /// The fault to report, unless some cell shows that commas mark decimals.
    doubt: Option<Fault>,
    notes: Vec<String>,
    remedy: &'static str,
    labelled: bool,
}

/// A table that has been read to its end.
pub(crate) struct Shape {
    /// Rows of empty cells below the data may have been reported, but do not count.
    pub rows: usize,
    /// The number of columns in the file, whichever are selected.
    pub columns: usize,
    /// The notes on what was skipped.
    pub notes: Vec<String>,
}

impl<'a> Tally<'a> {
    pub fn new<C: Cell>(layout: &'a Layout) -> Self {
        let named = layout.header.as_ref().map(|(_, names)| names.len());
        let width = layout.selection.as_ref().map(|selection| selection.width).or(named);
        Self {
            layout,
            line: layout.first_line,
            width: width.map(|width| width as u64),
            rows: 0,
            blank_lines: Gaps::default(),
            empty_rows: Gaps::default(),
            point: None,
            doubt: None,
            notes: layout.notes.clone(),
            remedy: C::REMEDY,
            labelled: C::LABELLED,
        }
    }

    /// Takes the scan that comes next in the file.
    pub fn add(&mut self, scan: &Scan) -> Result<(), Fault> {
        self.blank_lines.append(scan.blank_lines, self.line, scan.rows > 0);
        self.empty_rows.append(scan.empty_rows, self.line, scan.rows > 0);
        if let Some(row) = scan.first_row {
            self.refuse_empty_rows_above(self.line + row.line)?;
            self.check_marks(scan, row.line)?;
            self.check(row)?;
            self.rows += scan.rows;
        }
        self.check_marks(scan, u64::MAX)?;
        if scan.error.is_some() || self.empty_rows.inner > 0 {
            self.refuse_empty_rows_above(u64::MAX)?;
        }
        match &scan.error {
            Some(ScanError::Cell(place) | ScanError::CutShort(place)) => {
                return Err(self.bad_cell(place));
            }
            Some(ScanError::Empty { line, column }) => return Err(self.empty_cell(*line, *column)),
            Some(ScanError::Width(row)) => self.check(*row)?,
            None => {}
        }
        self.line += scan.lines;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Shape, Fault> {
        let width = self.width.filter(|_| self.rows > 0).ok_or_else(Fault::no_numbers)?;
        if let Some(doubt) = self.doubt.filter(|_| self.point != Some(b',')) {
            return Err(doubt);
        }
        // That is how a spreadsheet saves the empty cell of a single column.
        if let Some(line) = self.blank_lines.first_line.filter(|_| self.blank_lines.inner > 0)
            && width == 1
            && !(self.layout.skip_missing || self.layout.double_spaced)
        {
            let cause = "the line is blank, so a value may be missing; remove the line, or pass \
                         --skip-missing";
            return Err(Fault::at(line, 1, cause));
        }
        if let Some(line) = self.empty_rows.first_line.filter(|_| self.empty_rows.inner == 0) {
            self.notes.push(format!("line {line}: rows of empty cells below the data are skipped"));
        }
        let rows = (self.rows + self.empty_rows.inner) as usize;
        Ok(Shape { rows, columns: width as usize, notes: self.notes })
    }

    fn refuse_empty_rows_above(&self, line: u64) -> Result<(), Fault> {
        match self.empty_rows.first_line {
            Some(first) if first < line && !self.layout.skip_missing => {
                let remedy = self.remedy;
                let cause = format!(
                    "the row's cells are all empty; remove it, pass --skip-missing, or for each \
                     cell {remedy}"
                );
                Err(Fault::at(first, 1, cause))
            }
            _ => Ok(()),
        }
    }

    /// Each scan has settled the decimal mark for itself, and all have to agree. This looks at the
    /// scan as far as its line `last`, so that faults are found in the file's order.
    fn check_marks(&mut self, scan: &Scan, last: u64) -> Result<(), Fault> {
        let doubt = scan.doubt.iter().map(|place| (place, None));
        let point = scan.point.iter().map(|(place, point)| (place, Some(*point)));
        for (place, point) in doubt.chain(point).filter(|(place, _)| place.line <= last) {
            self.refuse_empty_rows_above(self.line + place.line)?;
            let conflict = self.at(place.line, place.column, &marks::conflict(&place.text));
            match point {
                None => _ = self.doubt.get_or_insert(conflict),
                Some(point) if *self.point.get_or_insert(point) != point => return Err(conflict),
                Some(_) => {}
            }
            if let Some(doubt) = self.doubt.take_if(|_| self.point == Some(b'.')) {
                return Err(doubt);
            }
        }
        Ok(())
    }

    fn check(&mut self, row: Row) -> Result<(), Fault> {
        if self.width.is_none() && row.cells > row.filled {
            let line = self.line + row.line;
            self.notes.push(format!("line {line}: empty cells at the ends of rows are skipped"));
        }
        let width = *self.width.get_or_insert(row.filled);
        if row.filled == width {
            return Ok(());
        }
        if row.filled < width && row.cells >= width {
            return Err(self.empty_cell(row.line, row.filled));
        }
        let count = |n: u64, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
        let cells = count(row.filled, "cell");
        let mut cause = match &self.layout.header {
            Some((line, _)) if self.rows == 0 => format!(
                "the row has {cells} but line {line} names {}; put # before a title, or give each \
                 column a name",
                count(width, "column"),
            ),
            _ => format!("the row is ragged: it has {cells} where the rows before it have {width}"),
        };
        if self.layout.dialect.separator == b',' && row.filled + width == 3 {
            cause += "; if commas mark decimals, pass --decimal-comma";
        }
        Err(self.at(row.line, row.filled.min(width), &cause))
    }

    /// Says how to leave the cell out, if its whole column is text.
    fn bad_cell(&self, Place { line, column, text }: &Place) -> Fault {
        let mut cause = text.clone();
        if cause.ends_with(NOT_A_NUMBER) && self.layout.text_columns.contains(&(*column as usize)) {
            let numbers = &self.layout.number_columns;
            cause += &match self.labelled {
                true => format!(
                    "; to read only the columns of numbers, pass --columns {}",
                    selection::spell(numbers)
                ),
                // The stencil, which has no labels, takes only one column of several rows.
                false => {
                    format!("; to read a column of numbers, pass --columns {}", numbers[0] + 1)
                }
            };
            if self.labelled && self.layout.selection.as_ref().is_none_or(|s| s.labels.is_none()) {
                cause += &format!(", and --labels {} to name the rows", column + 1);
            }
        }
        self.at(*line, *column, &cause)
    }

    fn empty_cell(&self, line: u64, column: u64) -> Fault {
        self.at(
            line,
            column,
            &format!("the cell is empty; {}, or pass --skip-missing", self.remedy),
        )
    }

    fn at(&self, line: u64, column: u64, cause: &str) -> Fault {
        Fault::at(self.line + line, column + 1, cause)
    }
}
