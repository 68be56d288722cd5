//! Cutting text between cells, so that pieces and ranks' shares can be scanned apart.
//!
//! Cuts fall at line ends where there are any nearby. Otherwise they fall after a separator, so a
//! table of one long row is shared as fairly, and read in as little memory, as any other. Rows
//! that may hold text are never cut, since a separator in them need not end a cell.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rankwire::even_part;

use super::{Dialect, Layout, after, is_space};

/// Small enough to stay in the cache between being read and being scanned.
const PIECE: usize = 256 << 10;
/// How far to look for a line end before cutting a line.
const NEARBY: usize = 64 << 10;
/// How far a piece grows to hold a row or a remark that cannot be cut.
pub(super) const LONGEST_PIECE: usize = 64 << 20;

/// Reads a stream in pieces that end between cells.
pub(crate) struct Pieces<R> {
    stream: R,
    dialect: Dialect,
    bytes: Vec<u8>,
    /// How many of `bytes` were the last piece.
    given: usize,
    /// Whether the stream's end is the table's, where a missing line end is to be added.
    ends_table: bool,
}

impl<R: Read> Pieces<R> {
    pub fn new(stream: R, dialect: Dialect, ends_table: bool) -> Self {
        Self { stream, dialect, bytes: Vec::with_capacity(PIECE + 1), given: 0, ends_table }
    }

    /// The next piece, which is empty only after the end.
    pub fn next(&mut self) -> io::Result<&[u8]> {
        self.bytes.drain(..self.given);
        let mut size = PIECE.max((self.bytes.len() + 1).next_power_of_two());
        self.given = loop {
            let room = size - self.bytes.len();
            self.stream.by_ref().take(room as u64).read_to_end(&mut self.bytes)?;
            if self.bytes.len() < size {
                if std::mem::take(&mut self.ends_table) {
                    self.bytes.push(b'\n');
                }
                break self.bytes.len();
            }
            // The last byte may be the first half of a CRLF.
            match self.dialect.last_cut(&self.bytes[..size - 1]) {
                Some(at) => break after(&self.bytes, at),
                None if size < LONGEST_PIECE => size *= 2,
                None => break size,
            }
        };
        Ok(&self.bytes[..self.given])
    }
}

impl Dialect {
    /// The last line end or separator after which `text` can be cut.
    fn last_cut(self, text: &[u8]) -> Option<usize> {
        if self.whole_rows {
            return self.last_row_end(text);
        }
        memchr::memrchr2(b'\n', b'\r', text).or_else(|| match memchr::memchr(b'#', text) {
            Some(_) => None,
            None => text.iter().rposition(|&byte| self.separates(byte)),
        })
    }

    /// The last line end that is not within a quoted cell.
    fn last_row_end(self, text: &[u8]) -> Option<usize> {
        let (mut last, mut at) = (None, 0);
        loop {
            let quote = memchr::memchr(b'"', &text[at..]).map_or(text.len(), |len| at + len);
            last = memchr::memrchr2(b'\n', b'\r', &text[at..quote]).map(|len| at + len).or(last);
            if quote == text.len() {
                return last;
            }
            let before =
                text[..quote].iter().rfind(|&&byte| self.ends_cell(byte) || !self.pads(byte));
            if !before.is_none_or(|&byte| self.ends_cell(byte)) {
                at = quote + 1;
                continue;
            }
            let Some(field) = self.field(&text[quote..]) else { return last };
            at = quote + field.len;
        }
    }

    /// The column at which text goes on after `piece`, which began at `column`.
    pub fn column_after(self, column: u64, piece: &[u8]) -> u64 {
        match memchr::memrchr2(b'\n', b'\r', piece) {
            Some(end) => self.cells_closed(&piece[end + 1..]),
            None => column + self.cells_closed(piece),
        }
    }

    /// How many cells end within a stretch of one line.
    fn cells_closed(self, stretch: &[u8]) -> u64 {
        let count = match self.separator {
            b' ' => stretch.windows(2).filter(|two| !is_space(two[0]) && is_space(two[1])).count(),
            separator => memchr::memchr_iter(separator, stretch).count(),
        };
        count as u64
    }
}

/// The bytes of a file of `len` bytes that `rank` scans, and the column at which they begin.
///
/// A cut is made without reading what precedes it, so it may fall within a quoted cell or a long
/// remark. The scan of the share before it then [says so](super::Scan::is_cut_short).
pub(crate) fn share_of(
    file: &File,
    len: u64,
    layout: &Layout,
    rank: usize,
    ranks: usize,
) -> io::Result<(Range<u64>, u64)> {
    let even = even_part((len - layout.start) as usize, rank, ranks);
    let cut = |at: usize| cut_after(file, layout.start + at as u64..len, layout.dialect);
    let start = if rank == 0 { layout.start } else { cut(even.start)? };
    let end = cut(even.end)?;
    Ok((start..end, column_at(file, layout.start..start, layout.dialect)?))
}

/// The first good place to cut within `range`, or its end. A later start never gives an earlier cut.
fn cut_after(file: &File, range: Range<u64>, dialect: Dialect) -> io::Result<u64> {
    for start in range.clone().step_by(NEARBY) {
        // One byte more shows whether a carriage return is half of a CRLF.
        let bytes = read(file, start..range.end.min(start + NEARBY as u64 + 1))?;
        let searched = &bytes[..bytes.len().min(NEARBY)];
        let line_end = memchr::memchr2(b'\n', b'\r', searched);
        let is_near = start == range.start && (line_end.is_some() || bytes.len() <= NEARBY);
        let found = if is_near || dialect.whole_rows {
            line_end
        } else {
            searched.iter().position(|&byte| dialect.ends_cell(byte))
        };
        if let Some(at) = found {
            return Ok(start + after(&bytes, at) as u64);
        }
    }
    Ok(range.end)
}

/// The column at the end of `before`, found by counting back to the start of its line.
fn column_at(file: &File, mut before: Range<u64>, dialect: Dialect) -> io::Result<u64> {
    let mut column = 0;
    while !before.is_empty() {
        let start = before.end.saturating_sub(NEARBY as u64).max(before.start);
        let bytes = read(file, start..before.end)?;
        column += dialect.column_after(0, &bytes);
        if start == before.start || memchr::memchr2(b'\n', b'\r', &bytes).is_some() {
            break;
        }
        // A cell that ends in spaces is counted from two bytes, which may lie on both sides.
        before.end = start + u64::from(dialect.separator == b' ');
    }
    Ok(column)
}

fn read(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}
