//! Reads tables of numbers from text.
//!
//! The first lines determine the [`Layout`]. The rest can be cut into pieces between rows or cells,
//! and the pieces can be scanned in any order and on any rank. A [`Tally`] then puts the scans back
//! in order. It gives faults their line numbers, and checks that all rows have the same width.

mod cell;
mod dialect;
mod doubts;
mod heading;
mod layout;
mod marks;
mod pieces;
mod records;
mod sample;
mod scan;
mod scanner;
mod tally;

pub(crate) use dialect::Dialect;
pub(crate) use layout::Layout;
pub(crate) use pieces::{Pieces, share_of};
pub(crate) use scan::Scan;
pub(crate) use scanner::{Rows, Scanner};
pub(crate) use tally::{Shape, Tally};

fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

fn is_space(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

/// The line that `text` starts with, without its end.
fn line_from(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())]
}

/// The position after the separator or line end at `at`.
#[inline]
fn after(bytes: &[u8], at: usize) -> usize {
    at + 1 + usize::from(bytes[at..].starts_with(b"\r\n"))
}

/// How many lines end in `text`.
fn lines_in(text: &[u8]) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text);
    ends.filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}

/// The start of a user's text, safe to show on a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 40;
    let visible = |c: char| match c {
        '\t' => ' ',
        _ if c.is_control() => '\u{fffd}',
        _ => c,
    };
    let shown = text.chars().take(LONGEST).map(visible);
    let more = if text.chars().nth(LONGEST).is_some() { "..." } else { "" };
    format!("`{}{more}`", shown.collect::<String>())
}
