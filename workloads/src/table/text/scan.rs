//! The result of scanning a stretch of text, apart from its numbers.

pub(super) const UNCLOSED_QUOTE: &str = "the cell's opening quote is never closed";

/// Lines count from 0 at the start of the scan, and so do columns.
#[derive(Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Scan {
    pub(super) lines: u64,
    /// The first row that ended. Later rows were checked against its width.
    pub(super) first_row: Option<Row>,
    /// How many rows ended.
    pub(super) rows: u64,
    pub(super) blank_lines: Gaps,
    /// The lines that hold only separators.
    pub(super) empty_rows: Gaps,
    /// The cell that settled the decimal mark, and the mark.
    pub(super) point: Option<(Place, u8)>,
    /// The first cell before that one whose comma could also group thousands.
    pub(super) doubt: Option<Place>,
    /// The error that stopped the scan.
    pub(super) error: Option<ScanError>,
}

#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) struct Row {
    pub line: u64,
    /// The row's number of cells, without and with the empty ones at its end.
    pub filled: u64,
    pub cells: u64,
}

/// A cell, with its text or with what is wrong with it.
#[derive(Clone, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) struct Place {
    pub line: u64,
    pub column: u64,
    pub text: String,
}

#[derive(Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) enum ScanError {
    Cell(Place),
    Empty {
        line: u64,
        column: u64,
    },
    Width(Row),
    /// The text ended where it cannot be cut.
    CutShort(Place),
}

/// Lines without values. They are harmless below the data, but between rows they may be missing
/// rows.
#[derive(Clone, Copy, Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) struct Gaps {
    pub first_line: Option<u64>,
    /// How many have a row after them, and how many have none so far.
    pub inner: u64,
    pub trailing: u64,
}

impl Scan {
    /// Whether it ended within a quoted cell or a remark, so that a scan from there on is void.
    pub fn is_cut_short(&self) -> bool {
        matches!(self.error, Some(ScanError::CutShort(_)))
    }

    #[inline]
    pub(super) fn add_row(&mut self, row: Row) -> Result<(), ScanError> {
        if self.first_row.get_or_insert(row).filled != row.filled {
            return Err(ScanError::Width(row));
        }
        self.rows += 1;
        if self.blank_lines.trailing | self.empty_rows.trailing != 0 {
            self.blank_lines.close();
            self.empty_rows.close();
        }
        Ok(())
    }
}

impl Gaps {
    pub fn add(&mut self, line: u64) {
        self.first_line.get_or_insert(line);
        self.trailing += 1;
    }

    /// Records that a row has followed the gaps so far.
    pub fn close(&mut self) {
        self.inner += std::mem::take(&mut self.trailing);
    }

    /// Adds the gaps of the next scan, which began at `line`.
    pub fn append(&mut self, next: Self, line: u64, has_rows: bool) {
        if has_rows {
            self.close();
        }
        self.first_line = self.first_line.or(next.first_line.map(|first| line + first));
        self.inner += next.inner;
        self.trailing += next.trailing;
    }
}
