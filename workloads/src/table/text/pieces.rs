//! Cutting text between cells, so that pieces and ranks' shares can be scanned apart.
//!
//! Cuts fall at line ends where there are any nearby. Otherwise they fall after a separator, so a
//! table of one long row is shared as fairly, and read in as little memory, as any other.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rankwire::even_part;

use super::{Dialect, Layout, is_line_end, is_space};

/// Small enough to stay in the cache between being read and being scanned.
const PIECE: usize = 256 << 10;
/// How far to look for a line end before cutting a line.
const NEARBY: usize = 64 << 10;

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
        let room = PIECE - self.bytes.len();
        self.stream.by_ref().take(room as u64).read_to_end(&mut self.bytes)?;
        self.given = if self.bytes.len() == PIECE {
            // The last byte may be the first half of a CRLF.
            let searched = &self.bytes[..PIECE - 1];
            memchr::memrchr2(b'\n', b'\r', searched)
                .or_else(|| searched.iter().rposition(|&byte| self.dialect.separates(byte)))
                .map_or(PIECE, |at| after(&self.bytes, at))
        } else {
            if std::mem::take(&mut self.ends_table) {
                self.bytes.push(b'\n');
            }
            self.bytes.len()
        };
        Ok(&self.bytes[..self.given])
    }
}

/// The position after the separator or line end at `at`.
fn after(bytes: &[u8], at: usize) -> usize {
    at + 1 + usize::from(bytes[at..].starts_with(b"\r\n"))
}

impl Dialect {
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
        let found = if start == range.start && (line_end.is_some() || bytes.len() <= NEARBY) {
            line_end
        } else {
            searched.iter().position(|&byte| dialect.separates(byte) || is_line_end(byte))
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
