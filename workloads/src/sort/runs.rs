//! A rank's input as sorted runs: one in memory if it fits, and otherwise several on disk.
//!
//! Either way a run reads as a sorted text, and a place in it is a byte offset.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use rankwire::{Buffer, Comm};
use tracing::info_span;

use super::arena::{Arena, ReadOutcome, WORST_GROWTH};
use super::budget::Budget;
use super::encode::Records;
use super::format::{Format, check_line_length};
use super::key::Encoder;
use super::line::Order;
use super::spill::{Spill, SpillReader};
use super::stats::{Meter, Phase};
use crate::fault::{Fault, IoContext};

/// Less than this would leave most of a huge page unused.
const SMALL_INPUT: u64 = 512 << 10;

/// Turns input into runs.
pub struct Collector<'a> {
    format: &'a Format,
    budget: &'a Budget,
    arena: Arena,
    spill: Option<Spill>,
    expected: Option<u64>,
}

impl<'a> Collector<'a> {
    pub fn new(
        format: &'a Format,
        budget: &'a Budget,
        expected: Option<u64>,
    ) -> Result<Self, Fault> {
        // The margin is for the line that reaches past the end of this rank's part.
        let enough = expected
            .map_or(usize::MAX, |bytes| (bytes as usize).saturating_mul(WORST_GROWTH).max(1 << 30));
        let size = budget.for_lines().min(enough);
        let arena = Arena::new(size).to(format_args!("reserve {size} bytes of memory"))?;
        if expected.is_some_and(|bytes| bytes < SMALL_INPUT) {
            arena.use_small_pages();
        }
        Ok(Self { format, budget, arena, spill: None, expected })
    }

    /// Takes all the lines of `source`.
    pub fn take(
        &mut self,
        source: &mut Records,
        action: &str,
        meter: &mut Meter,
    ) -> Result<(), Fault> {
        loop {
            match self.arena.read(source, &self.budget.cores) {
                Ok(ReadOutcome::Bytes(_)) => {
                    // A line that is encoded has been measured already, without its keys.
                    if self.format.is_verbatim() {
                        check_line_length(self.arena.longest(), self.format.ends).to(action)?;
                    }
                    meter.reached(Phase::Read, source.consumed(), self.expected);
                }
                Ok(ReadOutcome::Full) => {
                    self.sort(meter);
                    self.spill(meter)?;
                }
                Ok(ReadOutcome::End) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error).to(action),
            }
        }
    }

    pub fn finish(mut self, comm: &Comm, meter: &mut Meter) -> Result<Runs, Fault> {
        meter.reached(Phase::Sort, 0, Some(self.arena.bytes()));
        self.sort(meter);
        if self.spill.is_some() && self.arena.lines() > 0 {
            self.spill(meter)?;
        }
        let Self { format, budget, arena, spill, .. } = self;
        let (order, longest) = (format.order, arena.longest());
        let Some(mut spill) = spill else {
            return Ok(Runs { order, longest, store: Store::Memory(arena) });
        };
        drop(arena);
        // The exchange reads every run at one place for each rank.
        let most = (budget.disk_readers() / comm.size()).max(1);
        info_span!("spill").in_scope(|| spill.reduce_to(most, comm, order, budget))?;
        meter.counters.bytes_spilled += spill.written();
        meter.worked(Phase::Spill);
        Ok(Runs { order, longest, store: Store::Disk(Box::new(spill)) })
    }

    fn sort(&mut self, meter: &mut Meter) {
        meter.worked(Phase::Read);
        let _span = info_span!("sort", lines = self.arena.lines()).entered();
        self.arena.sort(self.format.order, &self.budget.cores);
        meter.counters.lines_read += self.arena.lines();
        meter.counters.bytes_read += self.arena.bytes();
        meter.worked(Phase::Sort);
    }

    fn spill(&mut self, meter: &mut Meter) -> Result<(), Fault> {
        let _span = info_span!("spill", bytes = self.arena.bytes()).entered();
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Spill::new(self.budget.temp_dir.clone(), &self.format.encoder)?),
        };
        spill.append(&self.arena, self.budget)?;
        self.arena.clear();
        meter.worked(Phase::Spill);
        Ok(())
    }
}

pub struct Runs {
    pub order: Order,
    /// The length of the longest line.
    pub longest: usize,
    store: Store,
}

enum Store {
    Memory(Arena),
    Disk(Box<Spill>),
}

impl Runs {
    /// The offsets of each run.
    pub fn extents(&self) -> Vec<Range<u64>> {
        match &self.store {
            Store::Memory(arena) => std::iter::once(0..arena.bytes()).collect(),
            Store::Disk(spill) => spill.runs().to_vec(),
        }
    }

    /// The line that holds byte `offset`, and where it starts.
    pub fn line_at(&self, offset: u64) -> Result<(u64, Cow<'_, [u8]>), Fault> {
        match &self.store {
            Store::Memory(arena) => Ok(arena.line_at(offset)).map(|(at, line)| (at, line.into())),
            Store::Disk(spill) => spill.line_at(offset).map(|(at, line)| (at, line.into())),
        }
    }

    /// How many bytes the records in `ranges` take once they are lines again.
    pub fn decoded_len(
        &self,
        ranges: &[Range<u64>],
        encoder: &Encoder,
        budget: &Budget,
    ) -> Result<u64, Fault> {
        let len = |range: &Range<u64>| match &self.store {
            _ if encoder.is_identity() => Ok(range.end - range.start),
            Store::Memory(arena) => {
                Ok(arena.sum(range.clone(), &budget.cores, |record| encoder.decoded_len(record)))
            }
            Store::Disk(spill) => {
                Ok(spill.decoded_before(range.end)? - spill.decoded_before(range.start)?)
            }
        };
        ranges.iter().map(len).sum()
    }

    /// The memory that the runs take while each of `ranks` has a reader of them.
    pub fn footprint(&self, ranks: usize, budget: &Budget) -> usize {
        match &self.store {
            Store::Memory(arena) => arena.footprint(),
            Store::Disk(spill) => {
                let readers = ranks * spill.runs().len();
                readers * budget.disk_block(readers)
            }
        }
    }

    /// Reads one range of each run as a single sorted text. Each of `ranks` gets such a reader.
    pub fn reader(&self, ranges: Vec<Range<u64>>, ranks: usize, budget: &Budget) -> Reader<'_> {
        match &self.store {
            Store::Memory(arena) => Reader::Memory(arena, ranges[0].clone()),
            Store::Disk(spill) => {
                let step = budget.disk_block(ranks * ranges.len());
                Reader::Disk(spill.reader(ranges, self.order, step))
            }
        }
    }
}

pub enum Reader<'a> {
    Memory(&'a Arena, Range<u64>),
    Disk(SpillReader<'a>),
}

impl Reader<'_> {
    /// The next whole lines: up to `size` bytes, or one longer line. Empty after the end.
    pub fn next(&mut self, comm: &Comm, size: usize, budget: &Budget) -> Result<Buffer<u8>, Fault> {
        match self {
            Self::Memory(_, range) if range.is_empty() => Ok(Buffer::default()),
            Self::Memory(arena, range) => {
                let len = arena.block_len(range.clone(), size);
                // Blocks of one size reuse each other's pages.
                let mut block = comm.buffer_for_overwrite(len.next_power_of_two());
                block.truncate(len);
                arena.copy_sorted(range.start, &mut block, &budget.cores);
                range.start += len as u64;
                Ok(block.freeze())
            }
            Self::Disk(reader) => reader.next(comm, size, &budget.cores),
        }
    }
}
