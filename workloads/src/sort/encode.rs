//! Reads the lines of an input as [records](super::key), encoded on all cores.

use std::io::{self, Read};

use super::format::{Format, LONGEST_LINE, check_line_length};
use super::key::{BYTE_ORDER_MARK, Encoder, LineEnds, Position, State, unclosed_quote};
use crate::cores::Cores;

/// Where some whole lines come from.
#[derive(Clone)]
pub struct Origin {
    /// The input, as errors call it.
    pub name: String,
    /// Of the first line.
    pub position: Position,
    /// Whether the input is a later rank's file of a path with `{rank}`.
    pub is_continuation: bool,
}

impl Origin {
    /// For errors.
    pub fn action(&self) -> String {
        format!("read {}", self.name)
    }
}

/// Gives the records of one source after another, and keeps its buffers between them.
pub struct RecordReader<'a> {
    format: &'a Format,
    cores: &'a Cores,
    text: Vec<u8>,
    /// One for each core, in the order of their lines.
    workers: Vec<Worker>,
    /// Bytes of all sources.
    consumed: u64,
}

struct Worker {
    encoder: Encoder,
    records: Vec<u8>,
    given: usize,
}

/// The records of one source. Where lines are their own records, the last may lack its newline.
pub struct Records<'r, 'a> {
    reader: &'r mut RecordReader<'a>,
    source: &'r mut dyn Read,
    /// Of the start of the reader's text.
    position: Position,
    is_continuation: bool,
    ends: LineEnds,
    /// How much of the reader's text is the start of a line.
    carried: usize,
    has_ended: bool,
    has_skipped_header: bool,
}

impl<'a> RecordReader<'a> {
    pub fn new(format: &'a Format, cores: &'a Cores) -> Self {
        let worker = |_| Worker { encoder: format.encoder.clone(), records: Vec::new(), given: 0 };
        let workers = (0..cores.count()).map(worker).collect();
        Self { format, cores, text: Vec::new(), workers, consumed: 0 }
    }

    pub fn open<'r>(&'r mut self, source: &'r mut dyn Read, origin: &Origin) -> Records<'r, 'a> {
        self.workers.iter_mut().for_each(|worker| worker.given = worker.records.len());
        Records {
            ends: self.format.ends.at_line(origin.position.offset),
            reader: self,
            source,
            position: origin.position,
            is_continuation: origin.is_continuation,
            carried: 0,
            has_ended: false,
            has_skipped_header: false,
        }
    }
}

impl Records<'_, '_> {
    /// How many bytes have been read, of this source and the earlier ones.
    pub fn consumed(&self) -> u64 {
        self.reader.consumed
    }

    pub fn has_skipped_header(&self) -> bool {
        self.has_skipped_header
    }

    /// Reads once, and encodes the lines that this completes.
    fn refill(&mut self) -> io::Result<()> {
        let cuts = self.read_text()?;
        let RecordReader { format, cores, text, workers, .. } = &mut *self.reader;
        if self.carried > LONGEST_LINE {
            let mut ends = format.ends.at_line(self.position.offset);
            check_line_length(ends.first(&text[..self.carried]).unwrap_or(self.carried), ends)?;
        }
        let Some(&whole) = cuts.last() else { return Ok(()) };
        let mut start = match self.position.offset {
            0 => format.top_len(&text[..whole], self.is_continuation)?,
            _ => 0,
        };
        self.has_skipped_header |= start > 0 && text[start - 1] == format.ends.terminator;
        let jobs = workers.iter_mut().zip(cuts);
        let jobs = jobs.map(|(worker, end)| (worker, std::mem::replace(&mut start, end)..end));
        let first = self.position;
        let results = cores.map(jobs, |(Worker { encoder, records, given }, range)| {
            let position = Position { offset: first.offset + range.start as u64, ..first };
            records.clear();
            *given = 0;
            encoder.encode_lines(&text[range], position, records);
            encoder.check_rows()
        });
        results.into_iter().collect::<Result<(), _>>().map_err(io::Error::other)?;
        text.copy_within(whole..self.carried, 0);
        self.carried -= whole;
        self.position.offset += whole as u64;
        Ok(())
    }

    /// Adds to the text, and gives up to one end of a line for each core.
    fn read_text(&mut self) -> io::Result<Vec<usize>> {
        let RecordReader { format, cores, text, consumed, .. } = &mut *self.reader;
        // One core keeps text and records in its cache. Several need more, to be worth waking.
        let step = if cores.count() == 1 { 64 << 10 } else { cores.count() << 19 };
        let fresh = self.carried;
        if text.len() < fresh + step {
            text.try_reserve_exact(fresh + step - text.len())?;
            text.resize(fresh + step, 0);
        }
        let read = self.source.read(&mut text[fresh..fresh + step])?;
        *consumed += read as u64;
        self.carried += read;
        if read == 0 {
            self.has_ended = true;
            let is_mark = format.is_table && self.position.offset == 0;
            if fresh == 0 || is_mark && text[..fresh] == *BYTE_ORDER_MARK {
                return Ok(Vec::new());
            }
            if self.ends.state == State::Quoted {
                return Err(io::Error::other(unclosed_quote(&text[..fresh])));
            }
            // A file may be cut between the CR and the LF.
            let has_half = format.line_end == b"\r\n" && text[fresh - 1] == b'\r';
            let line_end = &format.line_end[has_half.into()..];
            self.carried += line_end.len();
            text[fresh..self.carried].copy_from_slice(line_end);
        }
        let stride = (self.carried - fresh).div_ceil(cores.count());
        let pieces = text[fresh..self.carried].chunks(stride).zip((fresh..).step_by(stride));
        Ok(pieces.filter_map(|(piece, at)| Some(at + self.ends.last(piece)? + 1)).collect())
    }
}

impl Read for Records<'_, '_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        if self.reader.format.is_verbatim() {
            return self.source.read(room).inspect(|&read| self.reader.consumed += read as u64);
        }
        loop {
            let mut filled = 0;
            for Worker { records, given, .. } in &mut self.reader.workers {
                let len = (&records[*given..]).read(&mut room[filled..])?;
                (*given, filled) = (*given + len, filled + len);
            }
            if filled > 0 || self.has_ended || room.is_empty() {
                return Ok(filled);
            }
            self.refill()?;
        }
    }
}
