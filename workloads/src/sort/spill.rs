//! Sorted runs on disk, one after another in a single file that has no name.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rankwire::{Buffer, Comm};
use rustix::fs::{FallocateFlags, fallocate};

use super::arena::Arena;
use super::budget::Budget;
use super::key::Encoder;
use super::line::{self, Order, whole_lines};
use super::merge::Merger;
use super::temp_dir::TempDir;
use crate::cores::Cores;
use crate::fault::Fault;

/// Space is given back in whole blocks of the file system, which are usually of this size.
const DISK_BLOCK: u64 = 4 << 10;
/// A reader gives back the space that it has passed at this size, or at a 16th of what is left.
const HOLE: u64 = 2 << 20;

pub struct Spill {
    file: File,
    folder: TempDir,
    /// Oldest first.
    runs: Vec<Range<u64>>,
    written: u64,
    encoder: Encoder,
    /// For each block of records, its offset and the decoded size of the records before it.
    marks: Vec<Mark>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    offset: u64,
    decoded: u64,
}

impl Spill {
    pub fn new(folder: TempDir, encoder: &Encoder) -> Result<Self, Fault> {
        let (file, encoder, marks) =
            (folder.create_file()?, encoder.clone(), vec![Mark::default()]);
        Ok(Self { file, folder, runs: Vec::new(), written: 0, encoder, marks })
    }

    pub fn runs(&self) -> &[Range<u64>] {
        &self.runs
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Adds the lines of a sorted arena as a run.
    pub fn append(&mut self, arena: &Arena, budget: &Budget) -> Result<(), Fault> {
        let (mut block, mut offset) = (Vec::new(), 0);
        let mut marks = std::mem::take(&mut self.marks);
        while offset < arena.bytes() {
            block.resize(arena.block_len(offset..arena.bytes(), budget.block() * 4), 0);
            arena.copy_sorted(offset, &mut block, &budget.cores);
            self.write(&block, self.written + offset, &mut marks)?;
            offset += block.len() as u64;
        }
        self.close_run(offset, marks);
        Ok(())
    }

    /// Merges the oldest runs, and no more of them than it must, until `most` are left.
    pub fn reduce_to(
        &mut self,
        most: usize,
        comm: &Comm,
        order: Order,
        budget: &Budget,
    ) -> Result<(), Fault> {
        while self.runs.len() > most {
            let count = (self.runs.len() - most + 1).min(budget.disk_readers());
            let merged: Vec<_> = self.runs.drain(..count).collect();

            let mut marks = std::mem::take(&mut self.marks);
            let mut reader = self.reader(merged, order, budget.disk_block(count));
            let mut offset = 0;
            loop {
                let block = reader.next(comm, budget.block() * 4, &budget.cores)?;
                if block.is_empty() {
                    break;
                }
                self.write(&block, self.written + offset, &mut marks)?;
                offset += block.len() as u64;
            }
            self.close_run(offset, marks);
        }
        Ok(())
    }

    /// The line that holds byte `offset`, and where it starts.
    pub fn line_at(&self, offset: u64) -> Result<(u64, Vec<u8>), Fault> {
        let run = &self.runs[self.runs.partition_point(|run| run.end <= offset)];
        let mut reach = 256;
        loop {
            let from = offset.saturating_sub(reach).max(run.start);
            let mut window = vec![0; ((offset + reach).min(run.end) - from) as usize];
            self.folder.context(self.file.read_exact_at(&mut window, from))?;
            let line = line::around(&window, (offset - from) as usize);
            if (line.start > 0 || from == run.start) && line.end < window.len() {
                return Ok((from + line.start as u64, window[line].to_vec()));
            }
            reach *= 4;
        }
    }

    /// Reads sorted ranges of the file as one sorted text, `step` bytes of each at a time.
    /// What it has read is gone from the file, so the output can take its place on the disk.
    pub fn reader(&self, ranges: Vec<Range<u64>>, order: Order, step: usize) -> SpillReader<'_> {
        let merger = Merger::new(ranges.iter().map(|range| range.end - range.start), order, false);
        let kept = ranges.iter().map(|range| range.start.next_multiple_of(DISK_BLOCK)).collect();
        SpillReader { spill: self, ranges, kept, step, merger }
    }

    /// Returns the decoded size of the records before `offset`. No reader may have passed them.
    pub fn decoded_before(&self, offset: u64) -> Result<u64, Fault> {
        let mark = self.marks[self.marks.partition_point(|mark| mark.offset <= offset) - 1];
        let mut rest = vec![0; (offset - mark.offset) as usize];
        self.folder.context(self.file.read_exact_at(&mut rest, mark.offset))?;
        Ok(mark.decoded + self.encoder.decoded_lines_len(&rest))
    }

    fn write(&self, block: &[u8], offset: u64, marks: &mut Vec<Mark>) -> Result<(), Fault> {
        if !self.encoder.is_identity() {
            let decoded = marks[marks.len() - 1].decoded + self.encoder.decoded_lines_len(block);
            marks.push(Mark { offset: offset + block.len() as u64, decoded });
        }
        self.folder.context(self.file.write_all_at(block, offset))
    }

    fn close_run(&mut self, bytes: u64, marks: Vec<Mark>) {
        self.marks = marks;
        self.runs.push(self.written..self.written + bytes);
        self.written += bytes;
    }
}

pub struct SpillReader<'a> {
    spill: &'a Spill,
    /// What is left to read of each range.
    ranges: Vec<Range<u64>>,
    /// Where the disk space that each range still takes begins.
    kept: Vec<u64>,
    step: usize,
    merger: Merger,
}

impl SpillReader<'_> {
    /// The next whole lines: up to `size` bytes, or one longer line. Empty after the end.
    pub fn next(&mut self, comm: &Comm, size: usize, cores: &Cores) -> Result<Buffer<u8>, Fault> {
        self.refill(comm)?;
        let mut block = comm.buffer_for_overwrite(size.max(self.merger.longest_head()));
        let mut filled = 0;
        while let Some(written) = self.merger.merge(&mut block[filled..], cores) {
            filled += written;
            self.refill(comm)?;
        }
        Ok(block.freeze().slice(..filled))
    }

    fn refill(&mut self, comm: &Comm) -> Result<(), Fault> {
        for (lane, range) in self.ranges.iter_mut().enumerate() {
            let mut step = self.step as u64;
            while self.merger.queued(lane) == 0 && !range.is_empty() {
                let mut block =
                    comm.buffer_for_overwrite(step.min(range.end - range.start) as usize);
                self.spill
                    .folder
                    .context(self.spill.file.read_exact_at(&mut block, range.start))?;
                let whole = whole_lines(&block);
                self.merger.push(lane, block.freeze().slice(..whole));
                range.start += whole as u64;
                step *= 2;
            }
            let (kept, spent) = (&mut self.kept[lane], range.start / DISK_BLOCK * DISK_BLOCK);
            if spent > *kept + HOLE.min((range.end - range.start) / 16) {
                // A file system without holes merely keeps the space until the end.
                let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                let _ = fallocate(&self.spill.file, hole, *kept, spent - *kept);
                *kept = spent;
            }
        }
        Ok(())
    }
}
