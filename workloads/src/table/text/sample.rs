//! The first rows of a table, cut into cells, and what they show: the separator, the width, and
//! which columns hold numbers.

use std::borrow::Cow;

use super::dialect::Field;
use super::{Dialect, after, cell, excerpt, is_line_end, line_from, lines_in, marks};
use crate::fault::Fault;

/// The sample ends after this many rows, or once this many cells lie in rows that have numbers.
const MOST_ROWS: usize = 1000;
const ENOUGH_CELLS: usize = 1000;

pub(super) struct Sample<'a> {
    pub text: &'a [u8],
    pub dialect: Dialect,
    /// The rows that are neither blank nor remarks.
    pub rows: Vec<Row<'a>>,
    /// Whether reading more of the file would add nothing to the sample.
    pub is_full: bool,
    /// How many cells the rows of numbers commonly have.
    pub width: usize,
    /// For each column, whether it holds a number at least as often as text.
    numeric: Vec<bool>,
    /// Where the first line of bare separators starts.
    pub empty_row: Option<usize>,
    /// Where the first remark with a digit starts.
    numeric_remark: Option<usize>,
}

pub(super) struct Row<'a> {
    pub start: usize,
    /// Where the next line starts, unless the text ends within this row.
    pub end: Option<usize>,
    pub cells: Vec<Entry<'a>>,
    /// Whether a blank line lies between it and the row before.
    pub is_set_apart: bool,
    /// Where the first and the last of the remarks start that stand right above it.
    pub remarks: Option<(usize, usize)>,
}

pub(super) struct Entry<'a> {
    pub field: Field<'a>,
    pub text: Cow<'a, str>,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Empty,
    Missing,
    Number,
    /// Text that begins with a letter.
    Word,
    /// Any other text, such as a date or a mistyped number.
    Other,
}

impl<'a> Sample<'a> {
    /// Reads the rows of `text` from `at` on.
    pub fn read(text: &'a [u8], mut at: usize, dialect: Dialect) -> Self {
        let (mut rows, mut empty_row, mut numeric_remark) = (Vec::new(), None, None);
        let (mut is_set_apart, mut remarks) = (false, None);
        let (mut numeric_rows, mut cells) = (0, 0);
        let mut is_full = false;
        while at < text.len() && !is_full {
            if dialect.is_remark(&text[at..]) {
                remarks = Some((remarks.map_or(at, |(first, _)| first), at));
                let line = line_from(&text[at..]);
                numeric_remark =
                    numeric_remark.or(line.iter().any(u8::is_ascii_digit).then_some(at));
                at = after(text, at + line.len());
                continue;
            }
            let row = Row { is_set_apart, remarks: remarks.take(), ..Row::read(text, at, dialect) };
            at = row.end.unwrap_or(text.len());
            is_set_apart = row.filled() == 0 && row.end.is_some() && !row.is_one_empty_quote();
            if is_set_apart {
                empty_row = empty_row.or((row.cells.len() > 1).then_some(row.start));
                continue;
            }
            if row.has(Kind::Number) {
                (numeric_rows, cells) = (numeric_rows + 1, cells + row.cells.len());
            }
            is_full = row.end.is_some()
                && (rows.len() == MOST_ROWS || (numeric_rows > 2 && cells > ENOUGH_CELLS));
            rows.push(row);
        }

        let mut data: Vec<_> = rows.iter().filter(|row| row.has(Kind::Number)).collect();
        if data.len() > 1 {
            data.pop_if(|row| row.end.is_none());
        }
        let count = |width: &usize| data.iter().filter(|row| row.cells.len() == *width).count();
        let width = data.iter().map(|row| row.cells.len()).max_by_key(count);
        let width = width.or(rows.last().map(|row| row.cells.len())).unwrap_or(0);
        data.retain(|row| row.cells.len() == width);
        let is_numeric = |column: usize| {
            let count = |test: fn(&Entry) -> bool| {
                data.iter().filter(|row| test(&row.cells[column])).count()
            };
            count(|entry| entry.kind == Kind::Number) >= count(|entry| entry.is_text())
        };
        let numeric = (0..width).map(is_numeric).collect();
        Self { text, dialect, rows, is_full, width, numeric, empty_row, numeric_remark }
    }

    /// The fault of a table without data, whose rows may all have been taken for remarks.
    pub fn no_numbers(&self) -> Fault {
        let Some(at) = self.numeric_remark else { return Fault::no_numbers() };
        let (line, text) = (self.line_at(at), self.excerpt(at));
        format!("it holds no numbers outside remarks; pass --no-remarks if {text} on line {line} is a row").into()
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        self.numeric.get(column).is_some_and(|&numeric| numeric)
    }

    /// The first cell of `row` that is text although its column holds numbers.
    pub fn misfit(&self, row: &Row) -> Option<usize> {
        (0..row.cells.len()).find(|&column| row.cells[column].is_text() && self.is_numeric(column))
    }

    /// The number of the line that starts at `at`.
    pub fn line_at(&self, at: usize) -> u64 {
        1 + lines_in(&self.text[..at])
    }

    /// The line that starts at `at`, to show in a message.
    pub fn excerpt(&self, at: usize) -> String {
        excerpt(&String::from_utf8_lossy(line_from(&self.text[at..])))
    }

    /// A fault in a `column`, counted from 0, of the row that starts at `at`.
    pub fn fault(&self, at: usize, column: usize, cause: impl std::fmt::Display) -> Fault {
        Fault::at(self.line_at(at), column as u64 + 1, cause)
    }
}

impl<'a> Row<'a> {
    pub fn read(text: &'a [u8], start: usize, dialect: Dialect) -> Self {
        let (mut cells, mut at, mut has_number) = (Vec::new(), start, false);
        let end = loop {
            let Some(entry) = Entry::read(&text[at..], dialect, has_number) else { break None };
            has_number |= entry.kind == Kind::Number;
            let stop = at + entry.field.len;
            at = after(text, stop);
            if !(dialect.is_spaced() && entry.kind == Kind::Empty && !entry.field.quoted) {
                cells.push(entry);
            }
            if is_line_end(text[stop]) {
                break Some(at);
            }
        };
        Self { start, end, cells, is_set_apart: false, remarks: None }
    }

    /// How many cells it has without the empty ones at its end.
    pub fn filled(&self) -> usize {
        self.cells.iter().rposition(|entry| entry.kind != Kind::Empty).map_or(0, |last| last + 1)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.cells.iter().any(|entry| entry.kind == kind)
    }

    pub fn begins_with(&self, kind: Kind) -> bool {
        self.cells.first().is_some_and(|entry| entry.kind == kind)
    }

    /// `""` alone on a line is how a single column shows a missing value.
    fn is_one_empty_quote(&self) -> bool {
        matches!(&self.cells[..], [only] if only.field.quoted)
    }
}

impl<'a> Entry<'a> {
    /// It is not yet known where numbers are due, so `#` begins a remark only after a number, or as
    /// a word of its own between spaces or in a row that `has_number`. `Item #`, `#ff0000` and a
    /// header's `# of items` stay text.
    fn read(text: &'a [u8], dialect: Dialect, has_number: bool) -> Option<Self> {
        let cut = Self::of(dialect.number_field(text)?);
        let is_own_word =
            || dialect.is_spaced() || (has_number && text[cut.field.start..].starts_with(b"# "));
        match cut.kind {
            _ if !cut.field.remark => Some(cut),
            Kind::Number => Some(cut),
            Kind::Empty if is_own_word() => Some(cut),
            _ => dialect.field(text).map(Self::of),
        }
    }

    fn of(field: Field<'a>) -> Self {
        let text = match String::from_utf8_lossy(field.text) {
            Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
            Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
        };
        let kind = match text.chars().find(|c| c.is_alphanumeric()) {
            _ if text.is_empty() => Kind::Empty,
            _ if marks::is_number(&text) => Kind::Number,
            _ if cell::is_missing(&text) => Kind::Missing,
            Some(first) if !first.is_numeric() => Kind::Word,
            _ => Kind::Other,
        };
        Self { field, text, kind }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Other)
    }
}

/// The separator under which most of the first lines are rows of numbers or, failing that, have a
/// number. Names and titles may hold anything, so lines without a digit have no say.
pub(super) fn separator(text: &[u8], point: Option<u8>, remarks: bool) -> u8 {
    const LINES: usize = 32;
    const START_OF_LINE: usize = 256;
    // If several separators tie, the last one wins.
    const SEPARATORS: [u8; 4] = *b" ,\t;";
    let mut votes =
        SEPARATORS.map(|separator| (Dialect { separator, remarks, whole_rows: false }, (0, 0)));
    let lines = text
        .split(|&byte| is_line_end(byte))
        .map(<[u8]>::trim_ascii)
        .filter(|line| line.iter().any(u8::is_ascii_digit) && !(remarks && line.starts_with(b"#")));
    for line in lines.take(LINES) {
        let (is_long, line) = (line.len() > START_OF_LINE, &line[..line.len().min(START_OF_LINE)]);
        let has = |mark: &[u8]| memchr::memmem::find(line, mark).is_some();
        let ended = [line, b"\n"].concat();
        for (dialect, (all_numbers, some_numbers)) in &mut votes {
            let mut cells = Row::read(&ended, 0, *dialect).cells;
            cells.pop_if(|_| is_long);
            let is_cut_by_it = match dialect.separator {
                b',' => cells.len() > 1 && (point != Some(b',') || has(b"\"")),
                b'\t' => cells.len() > 1 && !has(b",\t"),
                b';' => cells.len() > 1,
                _ => cells.len() > 1 && !has(b";"),
            };
            let is_plain = !has(b";") && (point == Some(b',') || !has(b",") || has(b"\""));
            if !cells.iter().any(|entry| entry.kind == Kind::Number) {
                continue;
            }
            *all_numbers += usize::from(is_cut_by_it && !cells.iter().any(Entry::is_text));
            *some_numbers += usize::from(if dialect.is_spaced() { is_plain } else { is_cut_by_it });
        }
    }
    let best = votes.iter().filter(|(_, votes)| *votes > (0, 0)).max_by_key(|(_, votes)| *votes);
    best.map_or_else(|| only_separator(text), |(dialect, _)| dialect.separator)
}

/// With no number to go by, the first separator that is not a space.
fn only_separator(text: &[u8]) -> u8 {
    let line = line_from(text.trim_ascii_start());
    line.iter().copied().find(|&byte| b",;\t".contains(&byte)).unwrap_or(b' ')
}
