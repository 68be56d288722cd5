//! Where the fields of a line are, and so where a key is.

use memchr::memchr;

use super::options::{Bound, Error, Key};
use super::search::find_all;

/// Selects how a line is split into fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fields {
    /// A field is a run of blanks and the run of other characters after it.
    #[default]
    Blanks,
    /// `-t`: this byte separates the fields, and is part of none of them.
    Separated(u8),
    /// The fields are CSV cells with this separator. A cell that starts with a quote may contain
    /// separators, line endings and doubled quotes. A key is a cell's contents, without its quotes
    /// and without a CR at the end of the row.
    Csv(u8),
}

impl Fields {
    /// Parses the argument of `-t`, which is a single byte, `\0` for NUL, or `\t` for a tab.
    pub fn parse_separator(text: &[u8]) -> Result<u8, Error> {
        match text {
            [byte] => Ok(*byte),
            br"\0" => Ok(0),
            br"\t" => Ok(b'\t'),
            _ => Err(Error(format!(
                "the separator {:?} is not one byte; write a tab as '\\t'",
                String::from_utf8_lossy(text)
            ))),
        }
    }
}

/// Passes on what the quotes at the start of `text` hold, and says how long they are with it. Gives
/// `None` if they are not closed.
pub(super) fn quoted(text: &[u8], mut content: impl FnMut(&[u8])) -> Option<usize> {
    let mut at = 1;
    loop {
        let Some(len) = memchr(b'"', &text[at..]) else {
            content(&text[at..]);
            return None;
        };
        let is_doubled = text.get(at + len + 1) == Some(&b'"');
        content(&text[at..at + len + usize::from(is_doubled)]);
        at += len + 1 + usize::from(is_doubled);
        if !is_doubled {
            return Some(at);
        }
    }
}

#[inline]
pub(super) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n')
}

#[inline]
pub(super) fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().position(|&byte| !is_blank(byte)).unwrap_or(text.len())..]
}

/// Cuts lines into fields, once for all keys and only as far as they reach.
#[derive(Clone, Debug)]
pub(super) struct Splitter {
    fields: Fields,
    needed: usize,
    ends: Vec<usize>,
    /// A row of CSV without its quoting.
    unquoted: Vec<u8>,
}

/// A line and where its first fields end. Later ones are empty, at the end of the line.
pub(super) struct Split<'a> {
    text: &'a [u8],
    ends: &'a [usize],
    separator_len: usize,
    /// Whether a cell of CSV has blanks and then a quote, and ends before that is closed.
    pub has_padded_quote: bool,
}

impl Splitter {
    pub fn new(fields: Fields, keys: &[Key]) -> Self {
        let reach = |key: &Key| key.start.field.max(key.end.map_or(0, |end| end.field)) + 1;
        let needed = keys.iter().map(reach).max().unwrap_or(0);
        Self { fields, needed, ends: Vec::new(), unquoted: Vec::new() }
    }

    /// Makes it find at least so many ends.
    pub fn reaching(self, ends: usize) -> Self {
        Self { needed: self.needed.max(ends), ..self }
    }

    /// What each field of `line` holds.
    pub fn contents(fields: Fields, line: &[u8]) -> Vec<Vec<u8>> {
        let mut splitter = Self { needed: usize::MAX, ..Self::new(fields, &[]) };
        let split = splitter.split(line);
        (0..split.ends.len() + split.separator_len).map(|at| split.field(at).to_vec()).collect()
    }

    /// The same as text, without blanks around it.
    pub fn cells(fields: Fields, line: &[u8]) -> Vec<String> {
        let text = |cell: &Vec<u8>| String::from_utf8_lossy(cell).trim().to_owned();
        Self::contents(fields, line).iter().map(text).collect()
    }

    #[inline]
    pub fn split<'a>(&'a mut self, mut line: &'a [u8]) -> Split<'a> {
        self.ends.clear();
        let mut has_padded_quote = false;
        if matches!(self.fields, Fields::Csv(_)) {
            line = line.strip_suffix(b"\r").unwrap_or(line);
        }
        match self.fields {
            Fields::Blanks => {
                let mut rest = line;
                while self.ends.len() < self.needed && !rest.is_empty() {
                    rest = skip_blanks(rest);
                    rest =
                        &rest[rest.iter().position(|&byte| is_blank(byte)).unwrap_or(rest.len())..];
                    self.ends.push(line.len() - rest.len());
                }
            }
            Fields::Csv(separator) if memchr(b'"', line).is_some() => {
                has_padded_quote = self.unquote(line, separator);
                line = &self.unquoted;
            }
            Fields::Separated(separator) | Fields::Csv(separator) => {
                find_all(separator, line, self.needed, &mut self.ends);
            }
        }
        Split {
            text: line,
            ends: &self.ends,
            separator_len: usize::from(self.fields != Fields::Blanks),
            has_padded_quote,
        }
    }

    /// Says whether the row [has a padded quote](Split::has_padded_quote).
    fn unquote(&mut self, mut row: &[u8], separator: u8) -> bool {
        self.unquoted.clear();
        let mut has_padded_quote = false;
        loop {
            if row.starts_with(b"\"") {
                let len = quoted(row, |content| self.unquoted.extend_from_slice(content));
                row = &row[len.unwrap_or(row.len())..];
            }
            let Some(len) = memchr(separator, row) else {
                self.unquoted.extend_from_slice(row);
                return has_padded_quote;
            };
            let rest = row[..len].trim_ascii_start();
            has_padded_quote |= rest.starts_with(b"\"") && quoted(rest, |_| {}).is_none();
            self.ends.push(self.unquoted.len() + len);
            self.unquoted.extend_from_slice(&row[..=len]);
            row = &row[len + 1..];
        }
    }
}

impl Split<'_> {
    #[inline]
    pub fn field(&self, field: usize) -> &[u8] {
        let end = self.ends.get(field).copied().unwrap_or(self.text.len());
        &self.text[self.locate(Bound { field, ..Bound::default() })..end]
    }

    /// Whether a cell after the first `count` holds anything.
    #[inline]
    pub fn has_more_than(&self, count: usize) -> bool {
        let rest = self.ends.get(count - 1).map_or(&[][..], |&end| &self.text[end..]);
        rest.iter().any(|&byte| byte != rest[0] && !is_blank(byte))
    }

    /// The text of `key`. A count of characters may reach beyond its field, up to the line's end.
    #[inline]
    pub fn text_of(&self, key: &Key) -> &[u8] {
        let end = match key.end {
            None => self.text.len(),
            Some(end) if end.characters == 0 => {
                self.ends.get(end.field).copied().unwrap_or(self.text.len())
            }
            Some(end) => self.locate(end),
        };
        self.text.get(self.locate(key.start)..end).unwrap_or_default()
    }

    #[inline]
    fn locate(&self, bound: Bound) -> usize {
        let len = self.text.len();
        let start = match bound.field {
            0 => 0,
            field => self.ends.get(field - 1).map_or(len, |end| end + self.separator_len),
        };
        let start =
            if bound.skips_blanks { len - skip_blanks(&self.text[start..]).len() } else { start };
        start.saturating_add(bound.characters).min(len)
    }
}
