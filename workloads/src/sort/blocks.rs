//! Cuts the streams that only rank 0 reads into blocks of whole lines, to be [dealt out](crate::deal).

use std::collections::VecDeque;
use std::io::{self, Read};

use rankwire::{Buffer, Comm};

use super::budget::Budget;
use super::encode::Origin;
use super::format::check_line_length;
use super::key::LineEnds;
use super::sources::Take;
use super::stats::{Meter, Phase};
use super::stream::Stream;
use crate::deal::{Block, Round, Source};
use crate::fault::{Fault, IoContext};

/// The bytes of a block that come from one stream.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Segment {
    stream: usize,
    offset: usize,
    len: usize,
}

/// Deals out the `streams`, and passes this rank's lines to `take`.
pub async fn deal(
    comm: &mut Comm,
    streams: Vec<(Origin, Stream)>,
    ends: LineEnds,
    take: &mut Take<'_>,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<(), Fault> {
    let mut origins: Vec<_> = streams.iter().map(|(origin, _)| origin.clone()).collect();
    let mut blocks = (comm.rank() == 0).then(|| Blocks::new(streams, ends, budget.block()));
    loop {
        let mut round = Round::start(comm, blocks.as_mut())?;
        let block = meter.wait(Phase::Read, round.block()).await?;
        let mut rest = &block.text[..];
        for segment in block.positions.iter() {
            let origin = &mut origins[segment.stream];
            origin.position.offset = segment.offset as u64;
            take(&mut rest.split_off(..segment.len).expect("within the block"), origin, meter)?;
        }
        if !meter.wait(Phase::Read, round.finish()).await? {
            return Ok(());
        }
    }
}

/// Reads the streams as one sequence, so that many small streams cost no more rounds than a large
/// one.
struct Blocks {
    streams: Vec<(Origin, Stream)>,
    /// The size of a block, unless a line is longer.
    size: usize,
    /// Which stream is being read, and how far.
    stream: usize,
    offset: usize,
    reader: Option<Box<dyn Read + Send>>,
    ends: LineEnds,
    /// The start of the line that the last block cut off.
    carried: Vec<u8>,
    /// The segments that have been read but not yet dealt out.
    segments: VecDeque<Segment>,
}

impl Source for Blocks {
    type Position = Segment;
    type Error = Fault;

    fn next(&mut self, comm: &Comm) -> Result<Block<Segment>, Fault> {
        let text = self.next_lines(comm)?;
        Ok(Block { positions: self.take_segments(text.len()).into(), text })
    }

    fn has_ended(&self) -> bool {
        self.stream == self.streams.len()
    }
}

impl Blocks {
    fn new(streams: Vec<(Origin, Stream)>, ends: LineEnds, size: usize) -> Self {
        let (carried, segments) = (Vec::new(), VecDeque::new());
        Self { streams, size, stream: 0, offset: 0, reader: None, ends, carried, segments }
    }

    /// Reads about a block of whole lines, or more after a longer line. It is empty after the end.
    fn next_lines(&mut self, comm: &Comm) -> Result<Buffer<u8>, Fault> {
        let size = self.size;
        // The start of a line that has filled whole blocks.
        let mut long = Vec::new();
        while !self.has_ended() {
            let action = self.streams[self.stream].0.action();
            let mut block = comm.buffer_for_overwrite(size);
            let Some(whole) = self.fill(&mut block)? else {
                check_line_length(long.len() + size, self.ends).to(&action)?;
                long.try_reserve(size).map_err(io::Error::from).to(&action)?;
                long.append(&mut self.carried);
                continue;
            };
            if !long.is_empty() {
                long.try_reserve_exact(whole).map_err(io::Error::from).to(&action)?;
                long.extend_from_slice(&block[..whole]);
                return Ok(long.into());
            }
            return Ok(block.freeze().slice(..whole));
        }
        Ok(Buffer::default())
    }

    /// Fills `block` as far as there is input, and says where the last line in it ends. The end of
    /// a stream ends a line too.
    fn fill(&mut self, block: &mut [u8]) -> Result<Option<usize>, Fault> {
        let (mut filled, mut whole) = (self.carried.len(), None);
        block[..filled].copy_from_slice(&self.carried);
        while filled < block.len() && !self.has_ended() {
            match self.read(&mut block[filled..]) {
                Ok(0) => {
                    (self.stream, self.offset, self.reader) = (self.stream + 1, 0, None);
                    (self.ends, whole) = (self.ends.at_line(0), Some(filled));
                }
                Ok(read) => {
                    let end = self.ends.last(&block[filled..filled + read]);
                    whole = end.map(|end| filled + end + 1).or(whole);
                    filled += read;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error).to(self.streams[self.stream].0.action()),
            }
        }
        self.carried = block[whole.unwrap_or(0)..filled].to_vec();
        Ok(whole)
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(self.streams[self.stream].1.open()?),
        };
        let (len, stream) = (reader.read(room)?, self.stream);
        match self.segments.back_mut() {
            Some(last) if last.stream == stream => last.len += len,
            _ => self.segments.push_back(Segment { stream, offset: self.offset, len }),
        }
        self.offset += len;
        Ok(len)
    }

    /// The segments of the next `bytes`.
    fn take_segments(&mut self, mut bytes: usize) -> Vec<Segment> {
        let mut taken = Vec::new();
        while bytes > 0 {
            let first = self.segments.pop_front().expect("these bytes have been read");
            let len = first.len.min(bytes);
            if len < first.len {
                let (offset, len) = (first.offset + len, first.len - len);
                self.segments.push_front(Segment { offset, len, ..first });
            }
            taken.push(Segment { len, ..first });
            bytes -= len;
        }
        taken
    }
}
