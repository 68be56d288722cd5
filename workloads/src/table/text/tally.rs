//! Putting scans back in order: line numbers, one width for all rows, and the first fault.

use super::Layout;
use super::cell::{Cell, NOT_A_NUMBER};
use super::scan::{Flaw, Row, Scan};
use crate::table::Fault;

pub(crate) struct Tally {
    /// The line on which the next scan starts.
    line: u64,
    /// The line that set the width, and the width.
    width: Option<(u64, u64)>,
    /// Whether that line is a header which no row has yet matched.
    only_named: bool,
    /// The first line of bare separators, which is a row of empty cells if data follows.
    gap: Option<u64>,
    /// How many rows there are so far, and the line of the last.
    rows: u64,
    last_row: u64,
    has_header: bool,
    notes: Vec<String>,
    remedy: &'static str,
}

impl Tally {
    pub fn new<C: Cell>(layout: &Layout) -> Self {
        Self {
            line: layout.first_line,
            width: layout.header,
            only_named: layout.header.is_some(),
            gap: None,
            rows: 0,
            last_row: 0,
            has_header: layout.header.is_some(),
            notes: layout.notes.clone(),
            remedy: C::REMEDY,
        }
    }

    /// Takes the scan that comes next in the file.
    pub fn add(&mut self, scan: &Scan) -> Result<(), Fault> {
        if let Some(row) = scan.first_row {
            self.refuse_gap()?;
            self.check(row)?;
            (self.rows, self.last_row) = (self.rows + scan.rows, self.line + scan.last_row);
        }
        self.gap = self.gap.or(scan.gap.map(|line| self.line + line));
        if scan.flaw.is_some() {
            self.refuse_gap()?;
        }
        match &scan.flaw {
            Some(Flaw::Cell { line, column: 0, cause })
                if self.width.is_none() && cause.ends_with(NOT_A_NUMBER) =>
            {
                return Err(self.at(
                    *line,
                    0,
                    &format!("{cause}; if the row names the columns, pass --header"),
                ));
            }
            Some(Flaw::Cell { line, column, cause }) => return Err(self.at(*line, *column, cause)),
            Some(Flaw::Empty { line, column }) => return Err(self.empty_cell(*line, *column)),
            Some(Flaw::Width(row)) => self.check(*row)?,
            Some(Flaw::RowAfterGap) | None => {}
        }
        self.line += scan.lines;
        Ok(())
    }

    /// The number of columns, and notes on what was skipped.
    pub fn finish(mut self) -> Result<(usize, Vec<String>), Fault> {
        let (first, width) =
            self.width.filter(|_| !self.only_named).ok_or_else(Fault::no_numbers)?;
        // That is how a spreadsheet saves the empty cell of a single column.
        if width == 1 && self.last_row + 1 - first > self.rows + u64::from(self.has_header) {
            let note = "blank lines among the values are skipped; are values missing?";
            self.notes.push(format!("lines {first}-{}: {note}", self.last_row));
        }
        if let Some(line) = self.gap {
            self.notes.push(format!("line {line}: rows of empty cells below the data are skipped"));
        }
        Ok((width as usize, self.notes))
    }

    fn refuse_gap(&self) -> Result<(), Fault> {
        let Some(line) = self.gap else { return Ok(()) };
        let cause =
            format!("the row's cells are all empty; remove it, or for each cell {}", self.remedy);
        Err(Fault::at(line, 1, cause))
    }

    fn check(&mut self, row: Row) -> Result<(), Fault> {
        if self.width.is_none() && row.cells > row.numbers {
            let line = self.line + row.line;
            self.notes.push(format!("line {line}: empty cells at the ends of rows are skipped"));
        }
        let (line, width) = *self.width.get_or_insert((self.line + row.line, row.numbers));
        let first_after_header = std::mem::take(&mut self.only_named);
        if row.numbers == width {
            return Ok(());
        }
        if row.numbers < width && row.cells >= width {
            return Err(self.empty_cell(row.line, row.numbers));
        }
        let count = |n: u64, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
        let numbers = count(row.numbers, "number");
        let cause = if first_after_header {
            format!(
                "the row has {numbers} but line {line} names {}; remove a title or row labels, \
                 or pass --decimal-comma if commas mark decimals",
                count(width, "column"),
            )
        } else {
            format!("the row is ragged: it has {numbers} where the rows before it have {width}")
        };
        Err(self.at(row.line, row.numbers.min(width), &cause))
    }

    fn empty_cell(&self, line: u64, column: u64) -> Fault {
        self.at(line, column, &format!("the cell is empty; {}", self.remedy))
    }

    fn at(&self, line: u64, column: u64, cause: &str) -> Fault {
        Fault::at(self.line + line, column + 1, cause)
    }
}
