//! What the first lines of a text table say about the rest: the separator, and where data starts.

use std::ops::Range;

use super::{cell, excerpt, is_line_end, is_space};
use crate::table::Fault;

/// What a user has said about a text.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spelling {
    pub header: bool,
    pub decimal_comma: bool,
}

/// How cells are written.
#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Dialect {
    /// A comma, semicolon or tab; or a space, which stands for any run of spaces and tabs.
    pub(super) separator: u8,
    /// What stands before the decimals.
    pub(super) point: u8,
}

#[derive(Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Layout {
    pub dialect: Dialect,
    /// Where in the file the first row of data starts, and on which line.
    pub start: u64,
    pub(super) first_line: u64,
    /// The header's line and how many columns it names.
    pub(super) header: Option<(u64, u64)>,
    /// Of the rows before the data that might have been data too.
    pub(super) notes: Vec<String>,
}

impl Layout {
    /// Reads the layout off `head`, the start of a file. Gives `None` if that is not enough, which
    /// cannot happen if it is the `whole` file.
    pub fn detect(head: &[u8], whole: bool, spelling: Spelling) -> Result<Option<Self>, Fault> {
        if head.contains(&0) {
            return Err("it is neither text nor .npy; export it as CSV, uncompressed".into());
        }
        let point = if spelling.decimal_comma { b',' } else { b'.' };
        let more = || if whole { Err(Fault::no_numbers()) } else { Ok(None) };
        let layout = |dialect, start, header, notes| {
            let first_line = line_at(head, start);
            Ok(Some(Self { dialect, start: start as u64, first_line, header, notes }))
        };

        let after_mark = if head.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let Some(first) = next_row(head, after_mark, true) else { return more() };
        let dialect = Dialect::of(&head[first..], point);
        let (cells, len) = dialect.record(&head[first..]);
        let complete = |end: usize| whole || end < head.len();
        if !spelling.header && !are_names(&cells, point) {
            if cells.first().is_some_and(String::is_empty) {
                let cause = "the cell is empty; fill it in or, if this row is a header and the column \
                             holds row labels, remove the column and pass --header";
                return Err(Fault::at(line_at(head, first), 1, cause));
            }
            let settled = complete(first + len) || cells.len() > 2;
            let notes = dialect.empty_rows(head, after_mark..first).into_iter().collect();
            return if settled { layout(dialect, first, None, notes) } else { Ok(None) };
        }

        let after_header = first + len;
        let Some(second) = next_row(head, after_header, false) else { return more() };
        // Names may hold anything, so the numbers say what the separator is.
        let dialect = Dialect::of(&head[second..], point);
        let (cells, len) = dialect.record(&head[second..]);
        if !complete(second + len) && cells.len() <= 2 {
            return Ok(None);
        }
        let line = line_at(head, first);
        let text = excerpt(&String::from_utf8_lossy(line_from(&head[first..])));
        if are_names(&cells, point) {
            let cause = format!(
                "{text} is followed by more text on line {}; remove titles and units, so that at \
                 most one header row is left",
                line_at(head, second),
            );
            return Err(Fault::at(line, 1, cause));
        }
        let (names, _) = dialect.record(&head[first..]);
        let is_unnamed = names.first().is_some_and(String::is_empty);
        if !spelling.header && is_unnamed {
            let cause = "the column has no name, so it may hold row labels; remove it, or pass \
                         --header to read it as data";
            return Err(Fault::at(line, 1, cause));
        }

        let doubt = if !spelling.header {
            Some("pass --header to confirm it")
        } else if !are_names(&names, point) && head[..first].contains(&b'#') {
            Some("leave out --header if the names are in the remark above it")
        } else {
            None
        };
        let notes = [
            dialect.empty_rows(head, after_mark..first),
            doubt.map(|advice| format!("line {line}: {text} is taken for a header; {advice}")),
            is_unnamed.then(|| format!("line {line}: column 1 has no name and is read as data; does it hold row labels?")),
dialect.empty_rows(head, after_header..second),
        ];
        let one_column = dialect.separator == b' ' && cells.len() == 1;
        let header = (line, if one_column { 1 } else { names.len() as u64 });
        layout(dialect, second, Some(header), notes.into_iter().flatten().collect())
    }
}

impl Dialect {
    /// The dialect of the line that `text` starts with.
    fn of(text: &[u8], point: u8) -> Self {
        let stretches = line_from(text).trim_ascii().split(|&byte| byte == b'"');
        let unquoted = stretches.step_by(2).collect::<Vec<_>>().join(&b'"');
        let has = |mark: &[u8]| memchr::memmem::find(&unquoted, mark).is_some();
        let separator = if has(b";") {
            b';'
        } else if point != b',' && has(b",") && (!has(b"\t") || has(b",\t")) {
            b','
        } else if has(b"\t") {
            b'\t'
        } else {
            b' '
        };
        Self { separator, point }
    }

    /// The trimmed cells of the record that `text` starts with, without the empty ones at its end,
    /// and the bytes that it takes.
    pub(super) fn record(self, text: &[u8]) -> (Vec<String>, usize) {
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(self.separator)
            .has_headers(false)
            .from_reader(text);
        let mut record = csv::ByteRecord::new();
        reader.read_byte_record(&mut record).expect("one record in memory can always be read");
        let spaced = self.separator == b' ';
        let mut cells: Vec<String> = (record.iter())
            .flat_map(|cell| cell.split(|&byte| spaced && byte == b'\t'))
            .map(|cell| unquote(&String::from_utf8_lossy(cell)).to_owned())
            .filter(|cell| !(spaced && cell.is_empty()))
            .collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        (cells, reader.position().byte() as usize)
    }

    /// A note if the lines that were `skipped` in `head` include rows of empty cells.
    fn empty_rows(self, head: &[u8], skipped: Range<usize>) -> Option<String> {
        let starts_line = |&at: &usize| at == skipped.start || is_line_end(head[at - 1]);
        let start = skipped.clone().filter(starts_line).find(|&at| {
            let line = line_from(&head[at..]);
            is_blank(line) && self.separator != b' ' && line.contains(&self.separator)
        })?;
        Some(format!(
            "line {}: rows of empty cells above the data are skipped",
            line_at(head, start)
        ))
    }

    pub(super) fn separates(self, byte: u8) -> bool {
        byte == self.separator || (self.separator == b' ' && byte == b'\t')
    }
}

/// A cell without the space and the pair of quotes around it.
pub(super) fn unquote(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(cell, str::trim)
}

/// Whether a row is a header. It takes a word to make one and a single number to rule it out, so a
/// damaged first row of data is refused rather than skipped.
fn are_names(cells: &[String], point: u8) -> bool {
    let is_number = |cell: &String| cell.replace(char::from(point), ".").parse::<f64>().is_ok();
    let is_word = |cell: &String| {
        !cell::is_missing(cell)
            && cell.chars().find(|c| c.is_alphanumeric()).is_some_and(|c| !c.is_numeric())
    };
    !cells.iter().any(is_number) && cells.iter().any(is_word)
}

/// Where the first line from `at` on starts that is not blank, nor a remark if those are allowed:
/// `# text` as NumPy writes it, or Excel's `sep=;`.
fn next_row(head: &[u8], mut at: usize, remarks: bool) -> Option<usize> {
    while at < head.len() {
        let line = line_from(&head[at..]);
        let remark = line == b"#"
            || line.starts_with(b"# ")
            || (line.starts_with(b"sep=") && line.len() == 5);
        if !(is_blank(line) || (remarks && remark)) {
            return Some(at);
        }
        at += line.len() + 1;
    }
    None
}

fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|&byte| is_space(byte) || byte == b',' || byte == b';')
}

fn line_from(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())]
}

/// The number of the line that starts at `at`.
fn line_at(head: &[u8], at: usize) -> u64 {
    let ends_line = |&i: &usize| is_line_end(head[i]) && !head[i..].starts_with(b"\r\n");
    1 + (0..at).filter(ends_line).count() as u64
}
