//! Tables of numbers as text.
//!
//! The first lines settle the [`Layout`]. What follows can be cut into pieces anywhere between two
//! cells and scanned in any order, on any rank; a [`Tally`] then puts the scans back in order, which
//! gives faults their line numbers and holds all rows to one width.

mod cell;
mod layout;
mod pieces;
mod scan;
mod tally;

pub(crate) use layout::{Dialect, Layout, Spelling};
pub(crate) use pieces::{Pieces, share_of};
pub(crate) use scan::{Rows, Scan, Scanner};
pub(crate) use tally::Tally;

fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

fn is_space(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

/// The start of a user's text, safe to show on a terminal.
fn excerpt(text: &str) -> String {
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
