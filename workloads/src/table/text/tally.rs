//! Putting scans back in order: line numbers, one width for all rows, and the first fault.

use super::{
    Layout,
    scan::{EMPTY_CELL, Flaw, Row, Scan},
};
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
}

impl Tally {
    pub fn new(layout: &Layout) -> Self {
        let only_named = layout.header.is_some();
        Self { line: layout.first_line, width: layout.header, only_named, gap: None }
    }

    /// Takes the scan that comes next in the file.
    pub fn add(&mut self, scan: &Scan) -> Result<(), Fault> {
        if let Some(row) = scan.first_row {
            self.refuse_gap()?;
            self.check(row)?;
        }
        self.gap = self.gap.or(scan.gap.map(|line| self.line + line));
        if scan.flaw.is_some() {
            self.refuse_gap()?;
        }
        match &scan.flaw {
            Some(Flaw::Cell { line, column, cause }) => return Err(self.at(*line, *column, cause)),
            Some(Flaw::Width(row)) => self.check(*row)?,
            Some(Flaw::RowAfterGap) | None => {}
        }
        self.line += scan.lines;
        Ok(())
    }

    /// The number of columns.
    pub fn finish(self) -> Result<usize, Fault> {
        let width = self.width.filter(|_| !self.only_named);
        width.map(|(_, width)| width as usize).ok_or_else(Fault::no_numbers)
    }

    fn refuse_gap(&self) -> Result<(), Fault> {
        let Some(line) = self.gap else { return Ok(()) };
        let cause = "the row's cells are all empty; remove it, or give numbers, or NaN in a matrix";
        Err(format!("line {line}, column 1: {cause}").into())
    }

    fn check(&mut self, row: Row) -> Result<(), Fault> {
        let (line, width) = *self.width.get_or_insert((self.line + row.line, row.numbers));
        let first_after_header = std::mem::take(&mut self.only_named);
        if row.numbers == width {
            return Ok(());
        }
        let count = |n: u64, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
        let numbers = count(row.numbers, "number");
        let cause = if row.numbers < width && row.cells >= width {
            EMPTY_CELL.to_owned()
        } else if first_after_header {
            format!(
                "the row has {numbers} but line {line} names {}; remove that line if it is a \
                 title, or pass --decimal-comma if commas mark decimals",
                count(width, "column"),
            )
        } else {
            format!("the row is ragged: it has {numbers} where the rows before it have {width}")
        };
        Err(self.at(row.line, row.numbers.min(width), &cause))
    }

    fn at(&self, line: u64, column: u64, cause: &str) -> Fault {
        format!("line {}, column {}: {cause}", self.line + line, column + 1).into()
    }
}
