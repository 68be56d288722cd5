//! Scanning a stretch of rows that hold only numbers. It may begin and end in the middle of a row.

use super::cell::Cell;
use super::dialect::Field;
use super::marks::{self, Evidence, Marks, UNSETTLED};
use super::pieces::LONGEST_PIECE;
use super::records::Plan;
use super::scan::{Place, Row, Scan, ScanError, UNCLOSED_QUOTE};
use super::{Dialect, Layout, is_line_end};

/// A consumer of a scan's numbers. Columns are numbered as in the file, whichever are selected.
pub(crate) trait Rows {
    type Cell: Cell;

    fn cell(&mut self, column: usize, cell: Self::Cell);
    /// Names the row that is about to end.
    fn label(&mut self, _label: &str) {}
    fn end_row(&mut self);
}

pub(crate) struct Scanner {
    reader: Reader,
    /// How to treat each cell, if rows may hold more than numbers.
    plan: Option<Plan>,
    /// The numbers so far in the current row, and the empty cells after them.
    numbers: usize,
    empty: usize,
    /// The last line that had a remark.
    remark: Option<u64>,
    /// The last line whose cells cannot be counted by its separators, as a cut in it requires.
    irregular: Option<u64>,
}

/// The state that both kinds of scan need to read a cell and to record their result.
pub(super) struct Reader {
    pub dialect: Dialect,
    pub marks: Marks,
    pub scan: Scan,
}

impl Scanner {
    /// A scanner for text that begins at `column`.
    pub fn new(layout: &Layout, column: u64) -> Self {
        Self {
            reader: Reader { dialect: layout.dialect, marks: layout.marks, scan: Scan::default() },
            plan: Plan::of(layout),
            numbers: column as usize,
            empty: 0,
            remark: None,
            irregular: None,
        }
    }

    /// Scans the next piece and says whether all is well so far.
    pub fn feed(&mut self, piece: &[u8], rows: &mut impl Rows) -> bool {
        let outcome = match &self.plan {
            Some(plan) => plan.scan(&mut self.reader, piece, rows),
            None => self.cells(piece, rows),
        };
        self.reader.scan.error = outcome.err();
        self.reader.scan.error.is_none()
    }

    pub fn finish(self) -> Scan {
        // The next scan takes each separator before its start for the end of a number.
        let error = if self.empty > 0 {
            Some(self.empty_cell())
        } else {
            let cause = "the row is too long to mix separators or to quote them; write it one way";
            (self.irregular == Some(self.reader.scan.lines))
                .then(|| ScanError::CutShort(self.reader.place(self.numbers, cause)))
        };
        let mut scan = self.reader.scan;
        scan.error = scan.error.or(error);
        scan
    }

    fn cells<R: Rows>(&mut self, mut text: &[u8], rows: &mut R) -> Result<(), ScanError> {
        let (separator, mut point) = (self.reader.dialect.separator, self.reader.bare_point());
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
                _ => {
                    let len = self.unusual_cell(text, rows)?;
                    point = self.reader.bare_point();
                    len
                }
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
    fn unusual_cell<R: Rows>(&mut self, text: &[u8], rows: &mut R) -> Result<usize, ScanError> {
        let (dialect, line) = (self.reader.dialect, Some(self.reader.scan.lines));
        let cut_short = || self.reader.cut_short(self.numbers + self.empty, text);
        let mut field = dialect.number_field(text).ok_or_else(cut_short)?;
        if field.quoted && field.text.contains(&dialect.separator) {
            self.irregular = line;
        } else if dialect.separator == b'\t' && !field.quoted && holds_several(field) {
            let spaced = Dialect { separator: b' ', ..dialect };
            field = spaced.number_field(text).ok_or_else(cut_short)?;
            self.irregular = line;
        }
        if field.remark {
            self.remark = line;
        }

        if self.empty > 0 && !field.text.is_empty() {
            return Err(self.empty_cell());
        }
        let Some(cell) = self.reader.number(self.numbers, text, field)? else {
            // `""` alone on a line is how a single column shows a missing value.
            let is_alone = self.numbers + self.empty == 0 && is_line_end(text[field.len]);
            if field.quoted && (dialect.is_spaced() || is_alone) {
                return Err(self.empty_cell());
            }
            self.empty += usize::from(!dialect.is_spaced());
            return Ok(field.len);
        };
        rows.cell(self.numbers, cell);
        self.numbers += 1;
        Ok(field.len)
    }

    #[inline]
    fn end_line(&mut self, rows: &mut impl Rows) -> Result<(), ScanError> {
        let scan = &mut self.reader.scan;
        if self.numbers > 0 {
            let (filled, cells) = (self.numbers as u64, (self.numbers + self.empty) as u64);
            scan.add_row(Row { line: scan.lines, filled, cells })?;
            rows.end_row();
        } else if self.empty > 1 {
            scan.empty_rows.add(scan.lines);
        } else if self.remark != Some(scan.lines) {
            scan.blank_lines.add(scan.lines);
        }
        (self.numbers, self.empty) = (0, 0);
        scan.lines += 1;
        Ok(())
    }

    fn empty_cell(&self) -> ScanError {
        ScanError::Empty { line: self.reader.scan.lines, column: self.numbers as u64 }
    }
}

/// Whether a cell between tabs is several numbers with spaces between them.
fn holds_several(field: Field) -> bool {
    field.text.contains(&b' ') && {
        let text = String::from_utf8_lossy(field.text);
        text.split_whitespace().all(marks::is_number) && !marks::is_number(&text)
    }
}

impl Reader {
    /// The decimal mark of cells without quotes. A comma that separates cells is not one.
    #[inline]
    pub fn bare_point(&self) -> u8 {
        if self.marks.point == self.dialect.separator { UNSETTLED } else { self.marks.point }
    }

    /// Reads `field`, which `text` starts with. Gives `None` if it is empty.
    #[inline]
    pub fn number<C: Cell>(
        &mut self,
        column: usize,
        text: &[u8],
        field: Field,
    ) -> Result<Option<C>, ScanError> {
        if let Some((cell, len)) = C::plain(&text[field.start..], self.marks.point)
            && len == field.text.len()
        {
            return Ok(Some(cell));
        }
        let written = String::from_utf8_lossy(field.text);
        let written = written.trim();
        if written.is_empty() {
            return Ok(None);
        }
        let read = self.marks.read(written);
        let (cell, evidence) = read.map_err(|cause| ScanError::Cell(self.place(column, &cause)))?;
        match evidence {
            Some(Evidence::Point(point)) => {
                self.scan.point = Some((self.place(column, written), point))
            }
            Some(Evidence::Doubt) if self.scan.doubt.is_none() => {
                self.scan.doubt = Some(self.place(column, written));
            }
            _ => {}
        }
        Ok(Some(cell))
    }

    /// The error of a `text` that ends within its first cell.
    pub fn cut_short(&self, column: usize, text: &[u8]) -> ScanError {
        let cause = match text.trim_ascii_start().starts_with(b"\"") {
            true => UNCLOSED_QUOTE.to_owned(),
            false => {
                format!("the line is longer than {} MiB and cannot be cut", LONGEST_PIECE >> 20)
            }
        };
        ScanError::CutShort(self.place(column, &cause))
    }

    pub fn place(&self, column: usize, text: &str) -> Place {
        Place { line: self.scan.lines, column: column as u64, text: text.to_owned() }
    }
}
