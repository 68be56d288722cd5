//! Deals out the streams that only rank 0 reads, a block of whole lines to each rank in turn.

use std::io::{self, Read};
use std::path::PathBuf;

use rankwire::op::Max;
use rankwire::{Buffer, Comm};

use super::arena::check_line_length;
use super::budget::Budget;
use super::line::whole_lines;
use super::runs::Collector;
use super::stats::{Meter, Phase};
use crate::fault::{Attempt, Fault};
use crate::files::compression::decompressed;
use crate::files::input::InputFile;
use crate::files::reading;

/// An input that is read from its start to its end.
pub enum Stream {
    Open {
        name: String,
        reader: Box<dyn Read + Send>,
    },
    /// Opened in its turn, since opening a pipe waits for its writer.
    Path(PathBuf),
}

impl Stream {
    /// The action that errors name, and the text, decompressed.
    pub fn open(self) -> Result<(String, Box<dyn Read + Send>), Fault> {
        let (action, text) = match self {
            Self::Open { name, reader } => (format!("read {name}"), decompressed(reader)),
            Self::Path(path) => (reading(&path), InputFile::open(&path).and_then(decompressed)),
        };
        text.to(&action).map(|text| (action, text))
    }
}

pub async fn deal(
    comm: &mut Comm,
    streams: Vec<Stream>,
    collector: &mut Collector<'_>,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<(), Fault> {
    let mut blocks = (comm.rank() == 0).then(|| Blocks::new(streams));
    loop {
        let hand = blocks.as_mut().map(|blocks| {
            (0..comm.size()).map(|_| blocks.next(comm, budget.block())).collect::<Result<_, _>>()
        });
        let mine = comm.scatter(0, hand.transpose()?);
        // All ranks join in this, which keeps rank 0 from reading ahead of the slowest.
        let more = blocks.as_ref().is_some_and(|blocks| !blocks.ended);
        let more = comm.allreduce_one(u8::from(more), Max);
        let mine = meter.wait(Phase::Read, mine).await?;
        collector.take(&mut &mine[..], "read the input", meter)?;
        if meter.wait(Phase::Read, more).await? == 0 {
            return Ok(());
        }
    }
}

/// The streams as one text, so that many small ones cost no more rounds than a large one.
struct Blocks {
    waiting: std::vec::IntoIter<Stream>,
    current: Option<Box<dyn Read + Send>>,
    /// For errors: "read" and the name of the current stream.
    action: String,
    mid_line: bool,
    /// The start of the line that the last block cut off.
    carried: Vec<u8>,
    ended: bool,
}

impl Blocks {
    fn new(streams: Vec<Stream>) -> Self {
        Self {
            waiting: streams.into_iter(),
            current: None,
            action: String::new(),
            mid_line: false,
            carried: Vec::new(),
            ended: false,
        }
    }

    /// About `size` bytes of whole lines, or one longer line. Empty after the end.
    fn next(&mut self, comm: &Comm, size: usize) -> Result<Buffer<u8>, Fault> {
        while !self.ended {
            check_line_length(self.carried.len()).to(&self.action)?;
            let mut block =
                comm.buffer_for_overwrite(size.max((2 * self.carried.len()).next_power_of_two()));
            let mut filled = self.carried.len();
            block[..filled].copy_from_slice(&self.carried);
            while filled < block.len() && !self.ended {
                filled += self.read(&mut block[filled..])?;
            }
            let whole = whole_lines(&block[..filled]);
            self.carried = block[whole..filled].to_vec();
            if whole > 0 {
                return Ok(block.freeze().slice(..whole));
            }
        }
        Ok(Buffer::default())
    }

    /// Reads some bytes, or turns to the next stream. A stream's last line gets its newline.
    fn read(&mut self, room: &mut [u8]) -> Result<usize, Fault> {
        let Some(current) = &mut self.current else {
            match self.waiting.next().map(Stream::open).transpose()? {
                Some((action, text)) => (self.action, self.current) = (action, Some(text)),
                None => self.ended = true,
            }
            return Ok(0);
        };
        match current.read(room) {
            Ok(0) => {
                (self.current, room[0]) = (None, b'\n');
                Ok(std::mem::take(&mut self.mid_line).into())
            }
            Ok(read) => {
                self.mid_line = room[read - 1] != b'\n';
                Ok(read)
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(0),
            Err(error) => Err(error).to(&self.action),
        }
    }
}
