//! Quotes in CSV that would silently join rows or shift cells.

use memchr::memchr;

use super::Error;
use super::fields::quoted;
use crate::table::text::excerpt;

/// Refuses a row of CSV in which quotes hold a line end and more text follows them. Then the
/// closing quote most likely opens a cell of a later row, and the rows between would move as one.
pub(super) fn check_quotes(row: &[u8], separator: u8) -> Result<(), Error> {
    let mut rest = row;
    loop {
        let len =
            if rest.starts_with(b"\"") { quoted(rest, |_| {}).unwrap_or(rest.len()) } else { 0 };
        let end = memchr(separator, &rest[len..]).map_or(rest.len(), |end| len + end);
        if !rest[len..end].trim_ascii().is_empty() && rest[..len].contains(&b'\n') {
            return Err(unclosed_quote(row));
        }
        let Some(next) = rest.get(end + 1..) else { return Ok(()) };
        rest = next;
    }
}

/// The error for a `row` that has blanks before a quote, which shifts its cells.
pub(super) fn padded_quote(row: &[u8]) -> Error {
    Error(format!(
        "a quote follows a blank in the row {}, so it does not keep its cell together. Remove the \
         blanks between separators and quotes",
        first_line(row)
    ))
}

fn first_line(row: &[u8]) -> String {
    let line = row[..row.len().min(256)].split(|byte| b"\r\n".contains(byte)).next();
    excerpt(&String::from_utf8_lossy(line.unwrap_or_default()))
}

/// The error for a `row` of CSV that has swallowed the rows below it.
pub(crate) fn unclosed_quote(row: &[u8]) -> Error {
    Error(format!(
        "a quote is never closed in the row {}. Close it at the end of its cell, or use -t without \
         --csv if quotes are ordinary characters",
        first_line(row)
    ))
}

/// For a row in which the header's names may stand above the wrong cells.
#[cold]
pub(super) fn too_wide(row: &[u8], cells: usize) -> Error {
    Error(format!(
        "the row {} has more than the header's {cells} cells. Put quotes around a cell that holds the \
         separator, and double the quotes in it. To sort such rows as they are, give the keys as numbers",
        excerpt(&String::from_utf8_lossy(row))
    ))
}
