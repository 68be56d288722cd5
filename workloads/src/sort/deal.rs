//! Deals out a stream that only rank 0 can read, a block of whole lines to each rank in turn.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use rankwire::op::Max;
use rankwire::{Buffer, Comm};

use super::arena::check_line_length;
use super::budget::Budget;
use super::error::{Attempt, Fault};
use super::input::reading;
use super::line::whole_lines;
use super::runs::Collector;
use super::stats::{Meter, Phase};

pub enum Stream {
    Open(Box<dyn Read + Send>),
    /// Opened in its turn, since opening a pipe waits for its writer.
    Path(PathBuf),
}

pub async fn deal(
    comm: &mut Comm,
    stream: Stream,
    collector: &mut Collector<'_>,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<(), Fault> {
    let reading = match &stream {
        Stream::Open(_) => "read the input".into(),
        Stream::Path(path) => reading(path),
    };
    let reader: Option<Box<dyn Read + Send>> = match stream {
        _ if comm.rank() != 0 => None,
        Stream::Open(reader) => Some(reader),
        Stream::Path(path) => Some(Box::new(File::open(path).to(&reading)?)),
    };
    let mut blocks = reader.map(|reader| Blocks { reader, carried: Vec::new(), ended: false });
    loop {
        let hand = blocks.as_mut().map(|blocks| {
            (0..comm.size()).map(|_| blocks.next(comm, budget.block())).collect::<io::Result<_>>()
        });
        let mine = comm.scatter(0, hand.transpose().to(&reading)?);
        // All ranks join in this, which keeps rank 0 from reading ahead of the slowest.
        let more = blocks.as_ref().is_some_and(|blocks| !blocks.ended);
        let more = comm.allreduce_one(u8::from(more), Max);
        let mine = meter.wait(Phase::Read, mine).await?;
        collector.take(&mut &mine[..], &reading, meter)?;
        if meter.wait(Phase::Read, more).await? == 0 {
            return Ok(());
        }
    }
}

struct Blocks {
    reader: Box<dyn Read + Send>,
    /// The start of the line that the last block cut off.
    carried: Vec<u8>,
    ended: bool,
}

impl Blocks {
    /// About `size` bytes of whole lines, or one longer line. Empty after the end.
    fn next(&mut self, comm: &Comm, size: usize) -> io::Result<Buffer<u8>> {
        while !self.ended {
            check_line_length(self.carried.len())?;
            let mut block = comm.buffer(size.max((2 * self.carried.len()).next_power_of_two()));
            let mut filled = self.carried.len();
            block[..filled].copy_from_slice(&self.carried);
            while filled < block.len() && !self.ended {
                match self.reader.read(&mut block[filled..]) {
                    Ok(0) => self.ended = true,
                    Ok(read) => filled += read,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            let whole = if self.ended { filled } else { whole_lines(&block) };
            self.carried = block[whole..filled].to_vec();
            if whole > 0 {
                return Ok(block.freeze().slice(..whole));
            }
        }
        Ok(Buffer::default())
    }
}
