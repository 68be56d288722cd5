//! What the first lines of a text table say about the rest: how it is written, where its data
//! starts, and which columns are read.

use std::borrow::Cow;

use super::heading::Heading;
use super::marks::Marks;
use super::sample::{self, Kind, Row, Sample};
use super::scan::UNCLOSED_QUOTE;
use super::{Dialect, after, doubts, is_line_end, line_from};
use crate::fault::Fault;
use crate::table::selection::NOT_UTF8;
use crate::table::{Options, Selection, Totals};

/// How much is read to see what follows a first row of `0,1,2` and so on. A longer one is data.
const LONGEST_COUNTING_HEADER: usize = 4 << 20;
/// Until a first row ends, this much of it shows all that the rest would.
const START_OF_ROW: usize = 32 << 10;

#[derive(Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Layout {
    pub dialect: Dialect,
    pub(super) marks: Marks,
    /// Where in the file the data starts, and on which line.
    pub start: u64,
    pub(super) first_line: u64,
    /// The line that names the columns, and all their names.
    pub(super) header: Option<(u64, Vec<String>)>,
    /// The selected columns. This is `Some` whenever the dialect has whole rows.
    pub selection: Option<Selection>,
    pub(super) skip_missing: bool,
    pub(super) totals: Totals,
    /// Whether lines end in CR CR LF, as Python's csv module can write them on Windows.
    pub(super) double_spaced: bool,
    /// The columns that hold text in the first rows, and those that hold numbers beside them.
    pub(super) text_columns: Vec<usize>,
    pub(super) number_columns: Vec<usize>,
    /// Of the rows before the data that might have been data too.
    pub(super) notes: Vec<String>,
}

impl Layout {
    /// Detects the layout from `head`, the start of a file. Returns `None` if more text is needed,
    /// which cannot happen if `head` is the `whole` file.
    pub fn detect(head: &[u8], whole: bool, options: &Options) -> Result<Option<Self>, Fault> {
        if head.contains(&0) {
            return Err("it is neither text nor .npy; export it as CSV".into());
        }
        let text = match memchr::memchr2(b'\n', b'\r', head) {
            _ if whole => Cow::Owned([head, b"\n"].concat()),
            None => Cow::Borrowed(&head[..head.len().min(START_OF_ROW)]),
            Some(_) => Cow::Borrowed(head),
        };
        let (top, dialect) = top(&text, options);
        let sample = Sample::read(&text, top, dialect);
        let is_final = whole || sample.is_full;
        if let Some(row) = sample.rows.last().filter(|row| whole && row.end.is_none()) {
            return Err(sample.fault(row.start, row.cells.len(), UNCLOSED_QUOTE));
        }
        let shows_numbers =
            |row: &Row| row.has(Kind::Number) && (row.end.is_some() || row.cells.len() > 2);
        if !is_final && !sample.rows.iter().any(shows_numbers) {
            return Ok(None);
        }
        if sample.rows.is_empty() {
            return Err(sample.no_numbers());
        }

        let heading = Heading::find(&sample, options)?;
        let data = &sample.rows[heading.first..];
        let Some(first) = data.first() else {
            return if is_final { Err(sample.no_numbers()) } else { Ok(None) };
        };
        let quotes_separator =
            |row: &Row| row.cells.iter().any(|entry| entry.field.text.contains(&dialect.separator));
        let whole_rows =
            options.selects() || options.skip_missing || data.iter().any(quotes_separator);
        let needs_second_row = options.header.is_none()
            && head.len() < LONGEST_COUNTING_HEADER
            && data.get(1).is_none_or(|second| second.cells.len() < 2)
            && doubts::may_be_counting(&sample, first);
        if !is_final && (needs_second_row || (whole_rows && first.end.is_none())) {
            return Ok(None);
        }

        let names = heading.names.as_ref().map_or(&[][..], |(_, names)| names);
        let width = match names.len() {
            0 => width_of(data, options),
            named => named,
        };
        let selection = whole_rows.then(|| options.select(names, width)).transpose()?;
        if let Some((at, names)) = &heading.names {
            refuse_index(&sample, *at, names, options, selection.as_ref())?;
        }
        let mask = selection.as_ref().map(Selection::mask);
        let is_read =
            |column: usize| mask.as_ref().is_none_or(|mask| mask.get(column) == Some(&true));
        let cells = data.iter().flat_map(|row| row.cells.iter().enumerate());
        let cells = cells.filter(|(column, _)| is_read(*column)).map(|(_, entry)| &*entry.text);
        let (number_columns, text_columns) = columns_by_kind(&sample, width);

        let start = match heading.first > heading.titles {
            true => sample.rows[heading.titles].end.expect("a row follows it"),
            false => first.remarks.map_or(first.start, |(remarks, _)| remarks),
        };
        // The remark that holds the names is no row, whatever it looks like.
        let start = if heading.names.as_ref().is_some_and(|(at, _)| *at >= start) {
            first.start
        } else {
            start
        };
        let after_first = &text[first.start + line_from(&text[first.start..]).len()..];
        Ok(Some(Self {
            dialect: Dialect { whole_rows, ..dialect },
            marks: Marks::of(options.point, cells),
            start: start as u64,
            first_line: sample.line_at(start),
            notes: notes(&sample, &heading, options),
            header: heading.names.map(|(at, names)| (sample.line_at(at), names)),
            selection,
            skip_missing: options.skip_missing,
            totals: options.totals,
            double_spaced: after_first.starts_with(b"\r\r\n"),
            text_columns,
            number_columns,
        }))
    }

    /// The names of the columns that are read, if they have any.
    pub fn names(&self) -> Option<Vec<String>> {
        let (_, names) = self.header.as_ref()?;
        Some(self.selection.as_ref().map_or_else(|| names.clone(), |chosen| chosen.pick(names)))
    }
}

/// Where the text starts after a byte-order mark and Excel's `sep=;`, and its dialect.
fn top(text: &[u8], options: &Options) -> (usize, Dialect) {
    let at = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let remarks = !options.no_remarks;
    let (at, separator) = match text[at..] {
        [b's', b'e', b'p', b'=', separator @ (b',' | b';' | b'\t' | b'|'), end, ..]
            if is_line_end(end) =>
        {
            (after(text, at + 5), separator)
        }
        _ => (at, sample::separator(&text[at..], options.point, remarks)),
    };
    (at, Dialect { separator, remarks, whole_rows: false })
}

/// The width of rows that no header names. Cells at their ends may be empty if they can be missing
/// or are not read.
fn width_of(data: &[Row], options: &Options) -> usize {
    let filled = match options.skip_missing || options.selects() {
        true => data.iter().map(Row::filled).max().unwrap_or(0),
        false => data[0].filled(),
    };
    filled.min(data[0].cells.len()).max(1)
}

/// The columns of numbers and those of text, or none if all are of one kind.
fn columns_by_kind(sample: &Sample, width: usize) -> (Vec<usize>, Vec<usize>) {
    let (numbers, text): (Vec<_>, Vec<_>) =
        (0..width.min(sample.width)).partition(|&column| sample.is_numeric(column));
    if numbers.is_empty() || text.is_empty() { (Vec::new(), Vec::new()) } else { (numbers, text) }
}

/// Refuses to read a first column without a name, as pandas and R write their index, unless the
/// user has listed it.
fn refuse_index(
    sample: &Sample,
    header: usize,
    names: &[String],
    options: &Options,
    selection: Option<&Selection>,
) -> Result<(), Fault> {
    let is_unnamed = names.len() > 1 && ["", "Unnamed: 0"].contains(&&*names[0]);
    let is_read = selection.is_none_or(|selection| selection.chosen.contains(&0));
    if is_unnamed && is_read && options.columns.is_empty() {
        let cause = "the column has no name, so it may hold row labels; pass --columns 2- to leave \
                     it out, or --columns 1- to read it as data";
        return Err(sample.fault(header, 0, cause));
    }
    Ok(())
}

fn notes(sample: &Sample, heading: &Heading, options: &Options) -> Vec<String> {
    let note = |at: usize, text: &str| format!("line {}: {text}", sample.line_at(at));
    let about = |at: usize, text: &str| note(at, &format!("{} {text}", sample.excerpt(at)));
    let (top, has_header) = (sample.rows[heading.titles].start, heading.first > heading.titles);
    let title = match heading.titles {
        0 => None,
        1 => Some("is taken for a title".to_owned()),
        rows => Some(format!("begins {rows} rows that are taken for titles")),
    };
    let is_guess = has_header && options.header.is_none() && !options.uses_names();
    let is_damaged = |row: &&Row| row.cells.iter().any(|it| str::from_utf8(it.field.text).is_err());
    let not_utf8 = options.selects().then(|| sample.rows.iter().find(is_damaged)).flatten();
    let notes = [
        not_utf8.map(|row| note(row.start, NOT_UTF8)),
        title.map(|text| about(sample.rows[0].start, &text)),
        (sample.empty_row.filter(|&at| at < top && !has_header))
            .map(|at| note(at, "rows of empty cells above the data are skipped")),
        is_guess.then(|| about(top, "is taken for a header; pass --header to confirm it")),
    ];
    notes.into_iter().flatten().collect()
}
