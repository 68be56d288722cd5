//! Scanning a stretch of rows, which may begin and end in the middle of one.
//!
//! A number never holds a separator or a line end, so rows of data need no quoting state and can be
//! scanned from any cut. The csv crate reads what may hold them: headers, and cells to be refused.

use super::cell::{self, Cell};
use super::layout::unquote;
use super::{Dialect, excerpt, is_line_end};

/// What takes the numbers of a scan.
pub(crate) trait Rows {
    type Cell: Cell;

    fn cell(&mut self, column: usize, cell: Self::Cell);
    fn end_row(&mut self);
}

/// What a scan found, beside the numbers. Lines count from 0 at its start, and so do columns.
#[derive(Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Scan {
    pub(super) lines: u64,
    /// The first row that ended. Later ones were held to its width.
    pub(super) first_row: Option<Row>,
    /// How many rows ended, and the line of the last.
    pub(super) rows: u64,
    pub(super) last_row: u64,
    /// The first line of bare separators. Only more of them, or blank lines, may follow it.
    pub(super) gap: Option<u64>,
    /// What stopped the scan.
    pub(super) flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) struct Row {
    pub line: u64,
    pub numbers: u64,
    /// The numbers and the empty cells after them.
    pub cells: u64,
}

#[derive(Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) enum Flaw {
    Cell { line: u64, column: u64, cause: String },
    Empty { line: u64, column: u64 },
    Width(Row),
    RowAfterGap,
}

pub(crate) struct Scanner {
    dialect: Dialect,
    /// The numbers so far in the current row, and the empty cells after them.
    numbers: usize,
    empty: usize,
    scan: Scan,
}

impl Scanner {
    /// A scanner for text that begins at `column`.
    pub fn new(dialect: Dialect, column: u64) -> Self {
        Self { dialect, numbers: column as usize, empty: 0, scan: Scan::default() }
    }

    /// Scans the next piece and says whether all is well so far.
    pub fn feed(&mut self, piece: &[u8], rows: &mut impl Rows) -> bool {
        self.scan.flaw = self.cells(piece, rows).err();
        self.scan.flaw.is_none()
    }

    pub fn finish(mut self) -> Scan {
        // The next scan takes the cells before its start for numbers.
        if self.empty > 0 && self.scan.flaw.is_none() {
            self.scan.flaw = Some(self.empty_cell());
        }
        self.scan
    }

    fn cells<R: Rows>(&mut self, mut text: &[u8], rows: &mut R) -> Result<(), Flaw> {
        let Dialect { separator, point } = self.dialect;
        while let Some(&first) = text.first() {
            if first == b' ' || (first == b'\t' && separator != b'\t') {
                text = &text[1..];
                continue;
            }
            let ends_cell = |&byte: &u8| byte == separator || is_line_end(byte);
            let len = match R::Cell::plain(text, point) {
                Some((cell, len)) if self.empty == 0 && text.get(len).is_some_and(ends_cell) => {
                    rows.cell(self.numbers, cell);
                    self.numbers += 1;
                    len
                }
                _ => self.unusual_cell(text, rows)?,
            };
            let end = text[len];
            text = &text[len + 1..];
            if is_line_end(end) {
                if end == b'\r' {
                    text = text.strip_prefix(b"\n").unwrap_or(text);
                }
                self.end_line(rows)?;
            }
        }
        Ok(())
    }

    /// Reads a cell that is quoted, padded, empty, rare or wrong, and says how long it is.
    #[inline(never)]
    fn unusual_cell<R: Rows>(&mut self, text: &[u8], rows: &mut R) -> Result<usize, Flaw> {
        let ends_cell = |&byte: &u8| self.dialect.separates(byte) || is_line_end(byte);
        let Some(len) = text.iter().position(ends_cell) else {
            let start = excerpt(&String::from_utf8_lossy(text));
            return Err(self.flaw(format!("{start} is too long to be a number")));
        };
        let written = String::from_utf8_lossy(&text[..len]);
        let bare = unquote(&written);
        if bare.is_empty() {
            let quoted = written.contains('"');
            let spaced = self.dialect.separator == b' ';
            // `""` alone on a line is how a single column shows a missing value.
            if quoted && (spaced || (self.numbers + self.empty == 0 && is_line_end(text[len]))) {
                return Err(self.empty_cell());
            }
            self.empty += usize::from(!spaced);
            return Ok(len);
        }
        if self.empty > 0 {
            return Err(self.empty_cell());
        }
        let point = self.dialect.point;
        let cell = match R::Cell::plain(text.strip_prefix(b"\"").unwrap_or(text), point) {
            Some((cell, digits)) if digits == bare.len() => cell,
            _ => cell::read(bare, point).map_err(|cause| {
                self.flaw(self.quoted_cause::<R::Cell>(text, bare).unwrap_or(cause))
            })?,
        };
        rows.cell(self.numbers, cell);
        self.numbers += 1;
        Ok(len)
    }

    /// What is wrong with a cell such as `"1,234"`, of which `cut` is the part before the separator.
    fn quoted_cause<C: Cell>(&self, text: &[u8], cut: &str) -> Option<String> {
        let whole =
            cut.starts_with('"').then(|| self.dialect.record(text).0.into_iter().next())??;
        cell::read::<C>(&whole, self.dialect.point).err()
    }

    #[inline]
    fn end_line(&mut self, rows: &mut impl Rows) -> Result<(), Flaw> {
        if self.numbers > 0 {
            if self.scan.gap.is_some() {
                return Err(Flaw::RowAfterGap);
            }
            let (numbers, cells) = (self.numbers as u64, (self.numbers + self.empty) as u64);
            let row = Row { line: self.scan.lines, numbers, cells };
            if self.scan.first_row.get_or_insert(row).numbers != numbers {
                return Err(Flaw::Width(row));
            }
            (self.scan.rows, self.scan.last_row) = (self.scan.rows + 1, row.line);
            rows.end_row();
        } else if self.empty > 1 {
            self.scan.gap.get_or_insert(self.scan.lines);
        }
        (self.numbers, self.empty) = (0, 0);
        self.scan.lines += 1;
        Ok(())
    }

    fn empty_cell(&self) -> Flaw {
        Flaw::Empty { line: self.scan.lines, column: self.numbers as u64 }
    }

    fn flaw(&self, cause: String) -> Flaw {
        Flaw::Cell { line: self.scan.lines, column: self.numbers as u64, cause }
    }
}
