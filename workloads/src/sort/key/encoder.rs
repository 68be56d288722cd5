//! Encodes lines as records, and decodes them again.
//!
//! A record is the code of each key, a NUL, the line's position if ties keep the input's order, and
//! the line. So the line itself settles the remaining ties, and is kept only once. With no keys, a
//! record is only the line.

use super::code::{self, END_OF_KEYS};
use super::fields::{Splitter, is_blank, skip_blanks};
use super::quotes::{check_quotes, padded_quote, too_wide};
use super::search::find_near;
use super::{Error, Fields, Key, LineEnds, Modifiers, Options, decimal, float, misread, version};

/// The position of a line in the input. Any numbers that increase from line to line will do, so
/// ranks need not count each other's lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The number of the file, or of the part of a file, that contains the line.
    pub part: u64,
    /// The offset of the line's first byte in that part.
    pub offset: u64,
}

/// An encoder turns lines into records and back. It holds scratch space, so each thread needs its
/// own clone.
#[derive(Clone, Debug)]
pub struct Encoder {
    keys: Vec<Key>,
    fields: Fields,
    ends: LineEnds,
    has_positions: bool,
    is_descending: bool,
    splitter: Splitter,
    /// A key after `d`, `f` or `i`.
    filtered: Vec<u8>,
    /// The keys that read a whole cell of CSV as a number.
    number_keys: Vec<Key>,
    named_cells: Option<usize>,
    /// The first error found in a CSV row.
    fault: Option<Error>,
}

impl Encoder {
    /// Creates an encoder for `options`. It fails if [`Options::check`] does, or if a key names a
    /// column and [`Options::fit`] has not been called.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let keys = options.effective_keys()?;
        let has_positions = !keys.is_empty() && (options.stable || options.unique);
        if options.names_columns() {
            return Err(Error("a key names a column, and no header has been read".into()));
        }
        let is_number = |key: &&Key| {
            let Modifiers { numeric, human_numeric, general_numeric, .. } = key.modifiers;
            matches!(options.fields, Fields::Csv(_))
                && (numeric || human_numeric || general_numeric)
                && key.start.characters == 0
                && key.end.is_none_or(|end| end.characters == 0)
        };
        Ok(Self {
            number_keys: keys.iter().filter(is_number).cloned().collect(),
            fault: None,
            fields: options.fields,
            splitter: Splitter::new(options.fields, &keys)
                .reaching(options.named_cells.unwrap_or(0)),
            named_cells: options.named_cells,
            keys,
            ends: LineEnds::new(options),
            has_positions,
            is_descending: options.modifiers.reverse && !has_positions,
            filtered: Vec::new(),
        })
    }

    /// Returns whether the records must be sorted in descending order. This lets `-r` reverse whole
    /// lines without storing a second, inverted copy of each.
    pub fn is_descending(&self) -> bool {
        self.is_descending
    }

    /// Returns whether each line is its own record, so that nothing needs encoding.
    pub fn is_identity(&self) -> bool {
        self.keys.is_empty() && !self.lines_hold_newlines()
    }

    /// Returns whether two different lines can compare as equal.
    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Checks the CSV rows that have been encoded so far. It fails if a row has a stray quote, or
    /// has more cells than the header in which a key is named. It also fails if a cell that was
    /// read as a number is not a plain number, such as `1,5` or `$20`. In text other than CSV, such
    /// a field is no error, and is ordered as GNU sort orders it.
    pub fn check_rows(&self) -> Result<(), Error> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    fn lines_hold_newlines(&self) -> bool {
        self.ends.terminator != b'\n' || self.ends.has_quotes()
    }

    /// Appends a record and a newline for each complete line of `text`, which begins at position
    /// `start`. Returns the number of bytes that those lines take in `text`.
    ///
    /// The remaining bytes are an incomplete line. At the end of the input, pass them to
    /// [`encode`](Self::encode).
    pub fn encode_lines(&mut self, text: &[u8], start: Position, records: &mut Vec<u8>) -> usize {
        let (mut at, mut ends) = (0, self.ends.at_line(start.offset));
        while let Some(len) = ends.first(&text[at..]) {
            let position = Position { offset: start.offset + at as u64, ..start };
            self.encode(&text[at..at + len], position, records);
            records.push(b'\n');
            at += len + 1;
        }
        at
    }

    /// Appends the record of one line. The line must not include its terminator, and the record
    /// gets none.
    pub fn encode(&mut self, line: &[u8], position: Position, record: &mut Vec<u8>) {
        if !self.keys.is_empty() {
            let split = self.splitter.split(line);
            for key in &self.keys {
                let start = record.len();
                let text = filter(split.text_of(key), key.modifiers, &mut self.filtered);
                encode_key(text, key.modifiers, record);
                if key.modifiers.reverse != self.is_descending {
                    code::invert(record, start);
                }
            }
            record.push(END_OF_KEYS);
            if split.has_padded_quote {
                self.fault.get_or_insert_with(|| padded_quote(line));
            }
            if let Some(cells) = self.named_cells.filter(|&cells| split.has_more_than(cells)) {
                self.fault.get_or_insert_with(|| too_wide(line, cells));
            }
            for key in &self.number_keys {
                if self.fault.is_none() {
                    let field = key.start.field;
                    self.fault = misread::check(split.field(field), field, key.modifiers).err();
                }
            }
        }
        if self.has_positions {
            code::count(position.part, record);
            code::count(position.offset, record);
        }
        if !self.lines_hold_newlines() {
            return record.extend_from_slice(line);
        }
        let unescaped_end = record.len() + line.len();
        code::escape_newlines(line, record);
        if let Fields::Csv(separator) = self.fields
            && record.len() > unescaped_end
            && self.fault.is_none()
        {
            self.fault = check_quotes(line, separator).err();
        }
    }

    /// Returns the prefix of `record` that all lines with equal keys share. `-u` keeps the first of
    /// the records with the same prefix, and `-c` compares this prefix under `-s` or `-u`.
    #[inline]
    pub fn keys_of<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        match self.keys.is_empty() {
            true => record,
            false => &record[..find_near(END_OF_KEYS, record).unwrap_or(record.len())],
        }
    }

    /// Appends the line of one record, and its terminator.
    ///
    /// # Panics
    ///
    /// This may panic if `record` was encoded with different options.
    #[inline]
    pub fn decode(&self, record: &[u8], lines: &mut Vec<u8>) {
        let record = self.line_of(record);
        match self.lines_hold_newlines() {
            true => code::restore_newlines(record, lines),
            false => lines.extend_from_slice(record),
        }
        lines.push(self.ends.terminator);
    }

    /// Returns the number of bytes that [`decode`](Self::decode) would append.
    #[inline]
    pub(crate) fn decoded_len(&self, record: &[u8]) -> u64 {
        let line = self.line_of(record);
        1 + if self.lines_hold_newlines() { code::restored_len(line) } else { line.len() } as u64
    }

    /// Returns the number of bytes that [`decode_lines`](Self::decode_lines) would append.
    pub(crate) fn decoded_lines_len(&self, records: &[u8]) -> u64 {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', records);
        ends.map(|end| self.decoded_len(&records[std::mem::replace(&mut start, end + 1)..end]))
            .sum()
    }

    /// Returns the line of `record`, with its newlines still escaped.
    #[inline]
    fn line_of<'a>(&self, mut record: &'a [u8]) -> &'a [u8] {
        if !self.keys.is_empty() {
            record = &record[self.keys_of(record).len() + 1..];
        }
        if self.has_positions {
            record = code::after_count(code::after_count(record));
        }
        record
    }

    /// [Decodes](Self::decode) each record in `records`. Every record must end in a newline.
    pub fn decode_lines(&self, records: &[u8], lines: &mut Vec<u8>) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', records) {
            self.decode(&records[start..end], lines);
            start = end + 1;
        }
    }
}

/// Applies the modifiers `d`, `i` and `f`. If both `d` and `i` are set, only `d` applies.
#[inline]
fn filter<'a>(text: &'a [u8], modifiers: Modifiers, filtered: &'a mut Vec<u8>) -> &'a [u8] {
    filtered.clear();
    if modifiers.dictionary_order {
        filtered
            .extend(text.iter().filter(|&&byte| byte.is_ascii_alphanumeric() || is_blank(byte)));
    } else if modifiers.ignore_nonprinting {
        filtered.extend(text.iter().filter(|byte| matches!(byte, b' '..=b'~')));
    } else if modifiers.ignore_case {
        filtered.extend_from_slice(text);
    } else {
        return text;
    }
    if modifiers.ignore_case {
        filtered.make_ascii_uppercase();
    }
    filtered
}

#[inline]
fn encode_key(text: &[u8], modifiers: Modifiers, out: &mut Vec<u8>) {
    match modifiers {
        Modifiers { numeric: true, .. } => decimal::numeric(text, out),
        Modifiers { human_numeric: true, .. } => decimal::human(text, out),
        Modifiers { general_numeric: true, .. } => float::general(text, out),
        Modifiers { month: true, .. } => code::count(month(text), out),
        Modifiers { version: true, .. } => version::version(text, out),
        _ => code::text(text, out),
    }
}

/// Returns 1 for January, and 0 for text that is not a month.
fn month(text: &[u8]) -> u64 {
    const MONTHS: &[u8] = b"JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC";
    let Some(start) = skip_blanks(text).first_chunk::<3>() else { return 0 };
    let start = start.map(|byte| byte.to_ascii_uppercase());
    MONTHS.as_chunks().0.iter().position(|month| *month == start).map_or(0, |at| at as u64 + 1)
}
