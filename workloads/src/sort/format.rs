//! What the ranks agree on before they read: how lines become records, and which header comes
//! first.

use std::io::{self, Read};

use rankwire::Comm;

use super::key::{BYTE_ORDER_MARK, Encoder, Fields, LineEnds, Options, State};
use super::line::Order;
use super::sources::Sources;
use super::stats::{Meter, Phase};
use crate::agree;
use crate::fault::{Fault, IoContext};
use crate::table::text::excerpt;

/// The longest line, so that a splitter always fits in a `Value`.
pub const LONGEST_LINE: usize = 256 << 20;

/// The format of the lines and records, which is the same on all ranks.
pub struct Format {
    pub encoder: Encoder,
    fields: Fields,
    /// The state of the search for line ends at the start of an input.
    pub ends: LineEnds,
    /// The order of the records.
    pub order: Order,
    pub unique: bool,
    /// Whether the input has a header or is CSV. Only then is a byte-order mark no part of a line.
    pub is_table: bool,
    /// The header, without a byte-order mark or a line end.
    pub header: Option<Vec<u8>>,
    /// What comes before the sorted lines.
    pub top: Vec<u8>,
    /// The terminator to add to a last line that has none.
    pub line_end: Vec<u8>,
}

impl Format {
    /// Agrees on the format. For a table, this reads the first line of the first input that has
    /// one.
    pub async fn negotiate(
        comm: &mut Comm,
        mut options: Options,
        header: bool,
        sources: &mut Sources,
        meter: &mut Meter,
    ) -> Result<Self, Fault> {
        let (ends, has_header) = (LineEnds::new(&options), header || options.names_columns());
        let is_table = has_header || ends.has_quotes();
        let (mut top, mut header, mut line_end) = (Vec::new(), None, vec![ends.terminator]);
        if is_table {
            match first_of_all(comm, sources.first_line(ends)?, meter).await? {
                None => options.keys.clear(),
                Some((action, first)) => {
                    let row = content(first.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&first), ends);
                    options.fit(row, has_header).map_err(io::Error::other).to(action)?;
                    if first.ends_with(b"\r\n") && matches!(options.fields, Fields::Csv(_)) {
                        line_end = b"\r\n".into();
                    }
                    header = has_header.then(|| row.to_vec());
                    top = top_of(first, has_header, ends);
                }
            }
        }
        let encoder = Encoder::new(&options).map_err(io::Error::other).to("sort")?;
        let order = if encoder.is_descending() { Order::Descending } else { Order::Ascending };
        // The first row may have shown another separator.
        let (ends, Options { fields, unique, .. }) = (LineEnds::new(&options), options);
        Ok(Self { encoder, fields, ends, order, unique, is_table, header, top, line_end })
    }

    /// Whether the input's own bytes are its records.
    pub fn is_verbatim(&self) -> bool {
        self.encoder.is_identity() && !self.is_table
    }

    /// Returns the length of the text above the lines to sort, given the whole lines that begin an
    /// input. A `continuation` of another input may omit the header, but must not have a different
    /// one.
    pub fn top_len(&self, text: &[u8], continuation: bool) -> io::Result<usize> {
        let has_mark = self.is_table && text.starts_with(BYTE_ORDER_MARK);
        let mark = if has_mark { BYTE_ORDER_MARK.len() } else { 0 };
        let Some(header) = &self.header else { return Ok(mark) };
        let len = self.ends.at_line(0).first(text).map_or(text.len(), |end| end + 1);
        match content(&text[mark..len], self.ends) {
            first if self.fields.are_alike(first, header) => Ok(len),
            first if continuation && !self.fields.shares_names(first, header) => Ok(mark),
            first => Err(io::Error::other(format!(
                "it begins with {}, but the header is {}. Every input must begin with the same header",
                shown(first),
                shown(header)
            ))),
        }
    }
}

/// A part of the input, for an error.
fn shown(text: &[u8]) -> String {
    excerpt(&String::from_utf8_lossy(&text[..text.len().min(256)]))
}

/// Fails for a line of `len` bytes or more, of which `ends` has seen the start.
pub fn check_line_length(len: usize, ends: LineEnds) -> io::Result<()> {
    if len <= LONGEST_LINE {
        return Ok(());
    }
    let hint = if ends.state == State::Quoted { "; perhaps a quote is never closed" } else { "" };
    let limit = LONGEST_LINE >> 20;
    Err(io::Error::other(format!("a line is longer than the limit of {limit} MiB{hint}")))
}

/// Reads at least one line, if there is any. Gives all that it has read, that line's length with its
/// end, and whether it has met the end of `text`.
pub fn read_line(text: &mut dyn Read, mut ends: LineEnds) -> io::Result<(Vec<u8>, usize, bool)> {
    const STEP: usize = 16 << 10;
    let mut head = Vec::new();
    loop {
        let seen = head.len();
        check_line_length(seen, ends)?;
        let read = text.take(STEP as u64).read_to_end(&mut head)?;
        match ends.first(&head[seen..]) {
            Some(end) => return Ok((head, seen + end + 1, read < STEP)),
            None if read < STEP => return Ok((head, seen + read, true)),
            None => {}
        }
    }
}

/// Gives all ranks the line with the least number, and the action that names its input.
async fn first_of_all(
    comm: &mut Comm,
    mine: Option<(u64, String, Vec<u8>)>,
    meter: &mut Meter,
) -> Result<Option<(String, Vec<u8>)>, Fault> {
    let least = meter.wait(Phase::Read, agree::least(comm, mine.as_ref().map(|it| it.0))).await?;
    let mine = mine.filter(|it| Some(it.0) == least);
    let root = meter.wait(Phase::Read, agree::lowest_rank(comm, mine.is_some())).await?;
    let Some(root) = root else { return Ok(None) };
    let mine = mine.map(|(_, action, line)| comm.value(&(action, line))).transpose()?;
    Ok(Some(meter.wait(Phase::Read, comm.bcast(root, mine)).await?.deserialize()?))
}

fn content(line: &[u8], ends: LineEnds) -> &[u8] {
    let line = line.strip_suffix(&[ends.terminator]).unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn top_of(mut first: Vec<u8>, is_header: bool, ends: LineEnds) -> Vec<u8> {
    if !is_header {
        first.truncate(if first.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 });
    } else if first.last() != Some(&ends.terminator) {
        first.push(ends.terminator);
    }
    first
}
