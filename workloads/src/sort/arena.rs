//! The memory in which a rank collects lines and sorts them.

use std::io::{self, Read};
use std::ops::Range;

use memchr::memchr_iter;
use memmap2::{Advice, MmapMut};

use super::line::{Line, Order, whole_lines};
use super::radix::{self, Entry, LOOKAHEAD};
use crate::cores::Cores;
use crate::host::reserve;

const ENTRY: usize = size_of::<Entry>();
/// The most memory that one byte of input can need, since it may be a whole line.
pub const WORST_GROWTH: usize = 1 + ENTRY;
const SMALLEST_READ: usize = 512;

/// Text grows from the front and its index from the back, so one size bounds both, whatever the
/// lines' lengths, and each run reuses the pages of the one before.
pub struct Arena {
    memory: MmapMut,
    /// Bytes of whole, indexed lines.
    indexed: usize,
    /// Bytes of text, with the start of a line whose end has not been read.
    filled: usize,
    lines: usize,
    longest: usize,
}

/// The outcome of [`Arena::read`].
#[derive(Debug, PartialEq, Eq)]
pub enum ReadOutcome {
    Bytes(usize),
    Full,
    End,
}

impl Arena {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let bytes = (bytes as u64).clamp(1 << 16, Entry::REACH) as usize;
        let memory = reserve(bytes.next_multiple_of(ENTRY))?;
        Ok(Self { memory, indexed: 0, filled: 0, lines: 0, longest: 0 })
    }

    /// For an arena that will stay nearly empty, where a huge page at each end would be most of
    /// the rank's memory, and clearing them most of its work.
    pub fn use_small_pages(&self) {
        // A kernel without huge pages refuses, and uses small ones anyway.
        let _ = self.memory.advise(Advice::NoHugePage);
    }

    /// Reads and indexes as much as stays in the cache meanwhile. A last line gets its newline.
    pub fn read(&mut self, source: &mut dyn Read, cores: &Cores) -> io::Result<ReadOutcome> {
        if self.room() < SMALLEST_READ {
            if self.lines > 0 {
                return Ok(ReadOutcome::Full);
            }
            self.grow()?;
        }
        let step = if cores.count() == 1 { 256 << 10 } else { cores.count() << 21 };
        let space = self.filled..self.filled + self.room().min(step);
        let read = source.read(&mut self.memory[space])?;
        let fresh = self.filled;
        self.filled += read;
        if read == 0 && self.filled > self.indexed {
            self.memory[self.filled] = b'\n';
            self.filled += 1;
        }
        match whole_lines(&self.memory[fresh..self.filled]) {
            0 => self.longest = self.longest.max(self.filled - self.indexed),
            whole => self.index(fresh + whole, cores),
        }
        Ok(if read == 0 { ReadOutcome::End } else { ReadOutcome::Bytes(read) })
    }

    /// Sorts the index. From then on an entry's key is its line's offset in the sorted text.
    pub fn sort(&mut self, order: Order, cores: &Cores) {
        let index_start = self.index_start();
        let (text, index) = self.memory.split_at_mut(index_start);
        let entries: &mut [Entry] = bytemuck::cast_slice_mut(index);
        radix::sort(text, entries, cores);
        if order == Order::Descending {
            entries.reverse();
        }
        let mut offset = 0;
        for entry in entries {
            entry.key = offset;
            offset += entry.line(text).len as u64 + 1;
        }
    }

    /// Forgets the indexed lines.
    pub fn clear(&mut self) {
        self.memory.copy_within(self.indexed..self.filled, 0);
        (self.filled, self.indexed, self.lines) = (self.filled - self.indexed, 0, 0);
    }

    pub fn bytes(&self) -> u64 {
        self.indexed as u64
    }

    pub fn lines(&self) -> u64 {
        self.lines as u64
    }

    /// The length of the longest line that it has ever held.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// The memory that text and index take.
    pub fn footprint(&self) -> usize {
        self.filled + self.lines * ENTRY
    }

    /// The line that holds byte `offset` of the sorted text, and where it starts.
    pub fn line_at(&self, offset: u64) -> (u64, &[u8]) {
        let entry = self.entries()[self.position(offset)];
        (entry.key, entry.line(&self.memory).bytes())
    }

    /// How many bytes of `range` to take for a block of whole lines: at most `limit`, or one line.
    pub fn block_len(&self, range: Range<u64>, limit: usize) -> usize {
        if range.end - range.start <= limit as u64 {
            return (range.end - range.start) as usize;
        }
        match self.line_at(range.start + limit as u64) {
            (start, line) if start == range.start => line.len() + 1,
            (start, _) => (start - range.start) as usize,
        }
    }

    /// Fills `block` with the sorted text from `offset`. Both its ends are ends of lines.
    pub fn copy_sorted(&self, offset: u64, mut block: &mut [u8], cores: &Cores) {
        let span = self.position(offset)..self.position(offset + block.len() as u64 - 1) + 1;
        let (text, entries) = (&self.memory[..], &self.entries()[span]);
        let parts = entries.chunks(entries.len().div_ceil(cores.count())).map(|part| {
            let last = part[part.len() - 1];
            let bytes = (last.key - part[0].key) as usize + last.line(text).len + 1;
            (part, block.split_off_mut(..bytes).expect("the block ends with a line"))
        });
        cores.map(parts, |(part, block)| {
            let mut at = 0;
            for (number, entry) in part.iter().enumerate() {
                if let Some(later) = part.get(number + LOOKAHEAD) {
                    later.prefetch(text, 0);
                }
                at += entry.line(text).copy_to(&mut block[at..]);
            }
        });
    }

    /// The sum of `measure` over the lines in a range of the sorted text.
    pub fn sum(
        &self,
        range: Range<u64>,
        cores: &Cores,
        measure: impl Fn(&[u8]) -> u64 + Sync,
    ) -> u64 {
        if range.is_empty() {
            return 0;
        }
        let span = self.position(range.start)..self.position(range.end - 1) + 1;
        let (text, entries) = (&self.memory[..], &self.entries()[span]);
        let sums = cores.map(entries.chunks(entries.len().div_ceil(cores.count())), |part| {
            let sizes = part.iter().enumerate().map(|(number, entry)| {
                if let Some(later) = part.get(number + 2 * LOOKAHEAD) {
                    later.prefetch_start(text);
                }
                measure(entry.line(text).bytes())
            });
            sizes.sum::<u64>()
        });
        sums.into_iter().sum()
    }

    fn index(&mut self, end: usize, cores: &Cores) {
        let index_start = self.index_start();
        let (text, free) = self.memory[..index_start].split_at_mut(self.filled);
        let (text, mut free) = (&*text, free);
        let stride = (end - self.indexed).div_ceil(cores.count());
        let mut parts = Vec::new();
        while self.indexed < end {
            let near = (self.indexed + stride).min(end) - 1;
            let stop = near + Line::first(&text[near..]).len + 1;
            parts.push(std::mem::replace(&mut self.indexed, stop)..stop);
        }
        let counts = cores.map(&parts, |part| memchr_iter(b'\n', &text[part.clone()]).count());
        self.lines += counts.iter().sum::<usize>();
        let jobs = parts.into_iter().zip(counts).map(|(part, count)| {
            let slots = free.split_off_mut(free.len() - count * ENTRY..).expect("room was left");
            (part, bytemuck::cast_slice_mut::<u8, Entry>(slots))
        });
        let longest = cores.map(jobs, |(part, slots)| {
            let (mut start, mut longest) = (part.start, 0);
            for slot in slots.iter_mut().rev() {
                let len = Line::first(&text[start..]).len;
                *slot = Entry::new(text, start, len);
                longest = longest.max(len);
                start += len + 1;
            }
            longest
        });
        self.longest = longest.into_iter().fold(self.longest, usize::max);
    }

    /// Makes room for a line that is longer than the arena.
    fn grow(&mut self) -> io::Result<()> {
        let mut larger = reserve(2 * self.memory.len())?;
        larger[..self.filled].copy_from_slice(&self.memory[..self.filled]);
        self.memory = larger;
        Ok(())
    }

    fn room(&self) -> usize {
        (self.index_start() - self.filled) / WORST_GROWTH
    }

    fn index_start(&self) -> usize {
        self.memory.len() - self.lines * ENTRY
    }

    fn entries(&self) -> &[Entry] {
        bytemuck::cast_slice(&self.memory[self.index_start()..])
    }

    fn position(&self, offset: u64) -> usize {
        self.entries().partition_point(|entry| entry.key <= offset) - 1
    }
}
