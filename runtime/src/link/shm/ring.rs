//! A queue of records from one process to another, and the handshake by which either sleeps.
//!
//! A record starts on a cache line with a word that names its position, so the reader finds a
//! small record and its data in one cache miss. Before sleeping, a side sets its flag and looks
//! once more; after making work, a side looks at the other's flag. A full fence stands between
//! the two steps on both sides, so one of them always sees the other.

use std::ops::Range;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use crate::memory::prefetch::{self, LINE};
use crate::wire::Malformed;

/// Both sides ask for lines at least this far ahead, so that they have them by the time that they get there.
const AHEAD: usize = 4;
/// They ask for at most this many at a time.
const PREFETCHED: usize = 32;
const READER_ASLEEP: usize = 0;
/// How many lines the reader is done with.
const TAIL: usize = 2 * LINE;
const WRITER_ASLEEP: usize = TAIL + 8;
const RECORDS: usize = 4 * LINE;
/// The kind of a record that only fills the ring up to its end.
const SKIP: u8 = 0;

/// The memory that a ring lives in. It starts as zeroes.
pub(super) trait Memory {
    /// How many lines its records have, a power of two.
    const LINES: usize;

    fn load(&self, at: usize, order: Ordering) -> u64;
    fn store(&self, at: usize, word: u64, order: Ordering);
    fn swap(&self, at: usize, word: u64) -> u64;
    fn fence(&self);
    /// Where a byte lies, for prefetching.
    fn address(&self, at: usize) -> usize;
    fn write(&self, at: usize, len: usize, with: impl FnOnce(&mut [u8]));
    fn read<R>(&self, at: usize, len: usize, with: impl FnOnce(&[u8]) -> R) -> R;
}

/// The bytes that a ring of `lines`, a power of two, takes.
pub(super) const fn size(lines: usize) -> usize {
    RECORDS + lines * LINE
}

fn lines_for(len: usize) -> usize {
    (8 + len).div_ceil(LINE)
}

/// What the first word of the record at `position` starts with. It is never 0.
fn mark(position: usize) -> u64 {
    (position as u64) << 25 | 1 << 24
}

/// The address of the line at a position.
#[inline(always)]
fn address<M: Memory>(memory: &M, position: usize) -> usize {
    memory.address(RECORDS + position % M::LINES * LINE)
}

/// The lines to prefetch, if the next record is at `position` and records have `stride` lines.
#[inline(always)]
fn ahead(position: usize, stride: usize) -> Range<usize> {
    let start = position + stride.max(AHEAD);
    start..start + stride.min(PREFETCHED)
}

#[inline(always)]
fn needs_waking(memory: &impl Memory, flag: usize) -> bool {
    memory.fence();
    memory.load(flag, Relaxed) != 0 && memory.swap(flag, 0) != 0
}

pub(super) struct Writer<M> {
    memory: M,
    head: usize,
    tail: usize,
    /// The lines of the last record.
    stride: usize,
    /// For each line, whether its first word may be mistaken for the start of a record.
    dirty: Box<[bool]>,
}

impl<M: Memory> Writer<M> {
    pub(super) fn new(memory: M) -> Self {
        Self { memory, head: 0, tail: 0, stride: 1, dirty: vec![false; M::LINES].into() }
    }

    /// Adds a record of a `kind` above 0, if there is room. It must be under a third of the ring.
    pub(super) fn push(&mut self, kind: u8, parts: [&[u8]; 2]) -> bool {
        self.push_with(kind, parts[0].len() + parts[1].len(), |record| {
            let (first, second) = record.split_at_mut(parts[0].len());
            first.copy_from_slice(parts[0]);
            second.copy_from_slice(parts[1]);
        })
    }

    /// The same, with `fill` writing the `len` bytes.
    #[inline(always)]
    pub(super) fn push_with(&mut self, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let (lines, left) = (lines_for(len), M::LINES - self.index());
        let skipped = if lines > left { left } else { 0 };
        // One more line must be free, since its first word may need clearing.
        let fits = |ring: &Self| {
            ring.head.wrapping_sub(ring.tail).saturating_add(skipped + lines) < M::LINES
        };
        if !(fits(self) || self.has_tail_moved() && fits(self)) {
            return false;
        }
        if skipped > 0 {
            self.skip(skipped);
        }
        self.publish(kind, len, lines, fill);
        true
    }

    #[cold]
    fn skip(&mut self, lines: usize) {
        self.publish(SKIP, 0, lines, |_| {});
    }

    #[inline]
    fn index(&self) -> usize {
        self.head & (M::LINES - 1)
    }

    #[inline(always)]
    fn publish(&mut self, kind: u8, len: usize, lines: usize, fill: impl FnOnce(&mut [u8])) {
        let (start, word) = (self.index(), mark(self.head) | (len as u64) << 8 | u64::from(kind));
        self.dirty[start] = false;
        if lines > 1 {
            self.dirty[start + 1..start + lines].fill(true);
        }
        self.head += lines;
        let next = self.index();
        if std::mem::take(&mut self.dirty[next]) {
            self.memory.store(RECORDS + next * LINE, 0, Relaxed);
        }
        self.stride = lines;
        self.memory.write(RECORDS + start * LINE + 8, len, fill);
        self.memory.store(RECORDS + start * LINE, word, Release);
    }

    /// Asks for the lines of a later record, supposing that all are like the last. The reader polls the next one's.
    /// It comes after [`Self::must_wake_reader`], whose fence would wait for them.
    #[inline(always)]
    pub(super) fn write_ahead(&self) {
        let Range { start, end } = ahead(self.head, self.stride);
        (start..end.min(self.tail.wrapping_add(M::LINES)))
            .for_each(|line| prefetch::for_writing(address(&self.memory, line)));
    }

    /// The address of the next record.
    #[inline(always)]
    pub(super) fn next_line(&self) -> usize {
        address(&self.memory, self.head)
    }

    fn has_tail_moved(&mut self) -> bool {
        let tail = self.memory.load(TAIL, Acquire) as usize;
        std::mem::replace(&mut self.tail, tail) != tail
    }

    /// To be asked after pushing.
    #[inline]
    pub(super) fn must_wake_reader(&self) -> bool {
        needs_waking(&self.memory, READER_ASLEEP)
    }

    /// Asks to be woken when there is more room than at the last failed push. Returns whether it
    /// is safe to sleep.
    pub(super) fn fall_asleep(&mut self) -> bool {
        self.memory.store(WRITER_ASLEEP, 1, Relaxed);
        self.memory.fence();
        !self.has_tail_moved()
    }
}

pub(super) struct Reader<M> {
    memory: M,
    tail: usize,
    /// The tail as the writer can know it.
    told: usize,
    /// The lines of the last record.
    stride: usize,
    /// How many records in a row it has found at the first look.
    run: usize,
}

impl<M: Memory> Reader<M> {
    pub(super) fn new(memory: M) -> Self {
        Self { memory, tail: 0, told: 0, stride: 1, run: 0 }
    }

    #[inline]
    fn peek(&self) -> Option<u64> {
        let word = self.memory.load(RECORDS + (self.tail & (M::LINES - 1)) * LINE, Acquire);
        (word >> 24 == mark(self.tail) >> 24).then_some(word)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.peek().is_none()
    }

    /// Whether there is a record at the first look. Then the reader may be behind, and asks for later records,
    /// supposing that all are like the last. It looks far ahead only once it has found several in a row.
    #[inline(always)]
    pub(super) fn look_ahead(&mut self) -> bool {
        self.run = if self.is_empty() { 0 } else { self.run + 1 };
        let lines = match self.run {
            0 => return false,
            1..AHEAD => self.tail + self.stride..self.tail + self.stride + self.stride.min(2),
            _ => ahead(self.tail, self.stride),
        };
        lines.for_each(|line| prefetch::for_reading(address(&self.memory, line)));
        true
    }

    /// Shows the next record's kind and bytes to `take`, if there is one. It stays if `take` gives `None`.
    #[inline(always)]
    pub(super) fn pop<R>(
        &mut self,
        take: impl FnOnce(u8, &[u8]) -> Result<Option<R>, Malformed>,
    ) -> Result<Option<R>, Malformed> {
        while let Some(word) = self.peek() {
            let (kind, len, index) =
                (word as u8, usize::from((word >> 8) as u16), self.tail & (M::LINES - 1));
            if kind == SKIP {
                self.tail += M::LINES - index;
                continue;
            }
            if index + lines_for(len) > M::LINES {
                return Err(Malformed("past the end of the ring"));
            }
            let taken =
                self.memory.read(RECORDS + index * LINE + 8, len, |bytes| take(kind, bytes))?;
            if taken.is_some() {
                self.stride = lines_for(len);
                self.tail += self.stride;
            }
            return Ok(taken);
        }
        Ok(None)
    }

    /// To be asked after popping. Room is given back a quarter of the ring at a time, which keeps
    /// the fence off the path of most messages.
    #[inline]
    pub(super) fn must_wake_writer(&mut self) -> bool {
        if self.tail - self.told < M::LINES / 4 {
            return false;
        }
        self.told = self.tail;
        self.memory.store(TAIL, self.tail as u64, Release);
        needs_waking(&self.memory, WRITER_ASLEEP)
    }

    /// Asks to be woken by the next record. Returns whether it is safe to sleep.
    pub(super) fn fall_asleep(&self) -> bool {
        self.memory.store(READER_ASLEEP, 1, Relaxed);
        self.memory.fence();
        self.is_empty()
    }

    pub(super) fn wake_up(&self) {
        self.memory.store(READER_ASLEEP, 0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::atomic::AtomicU64;
    use loom::sync::{Arc, Condvar, Mutex};

    use super::*;

    const LINES: usize = 4;

    /// Data is relaxed atomics too, so that loom shows stale words if an ordering is too weak.
    #[derive(Clone)]
    struct Model(Arc<Vec<AtomicU64>>);

    impl Memory for Model {
        const LINES: usize = LINES;

        fn load(&self, at: usize, order: Ordering) -> u64 {
            self.0[at / 8].load(order)
        }

        fn store(&self, at: usize, word: u64, order: Ordering) {
            // As a swap, since loom does not order a plain store with a concurrent swap.
            self.0[at / 8].swap(word, order);
        }

        fn swap(&self, at: usize, word: u64) -> u64 {
            self.0[at / 8].swap(word, Relaxed)
        }

        fn address(&self, _: usize) -> usize {
            0
        }

        fn fence(&self) {
            loom::sync::atomic::fence(Ordering::SeqCst);
        }

        fn write(&self, at: usize, len: usize, with: impl FnOnce(&mut [u8])) {
            let mut bytes = vec![0; len];
            with(&mut bytes);
            for (at, word) in (at..).step_by(8).zip(bytes.as_chunks().0) {
                self.store(at, u64::from_le_bytes(*word), Relaxed);
            }
        }

        fn read<R>(&self, at: usize, len: usize, with: impl FnOnce(&[u8]) -> R) -> R {
            with(
                &(at..at + len)
                    .step_by(8)
                    .flat_map(|at| self.load(at, Relaxed).to_le_bytes())
                    .collect::<Vec<_>>(),
            )
        }
    }

    /// A byte on a socket: it stays until it is read. loom fails the test if one never comes.
    #[derive(Default)]
    struct Bell(Mutex<bool>, Condvar);

    impl Bell {
        fn ring(&self) {
            *self.0.lock().unwrap() = true;
            self.1.notify_one();
        }

        fn wait(&self) {
            let mut rung = self.0.lock().unwrap();
            while !std::mem::take(&mut *rung) {
                rung = self.1.wait(rung).unwrap();
            }
        }
    }

    fn check(records: Vec<Vec<u8>>) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(move || {
            let memory = Model(Arc::new((0..size(LINES) / 8).map(|_| AtomicU64::new(0)).collect()));
            let (mut writer, mut reader) = (Writer::new(memory.clone()), Reader::new(memory));
            let bells = Arc::new([Bell::default(), Bell::default()]);
            let (sent, writers_bells) = (records.clone(), bells.clone());
            let writing = loom::thread::spawn(move || {
                for record in sent {
                    while !writer.push(1, [&record, &[]]) {
                        if writer.fall_asleep() {
                            writers_bells[0].wait();
                        }
                    }
                    if writer.must_wake_reader() {
                        writers_bells[1].ring();
                    }
                }
            });
            for record in &records {
                while reader
                    .pop(|_, bytes| Ok(Some(bytes == record)))
                    .unwrap()
                    .inspect(|same| assert!(same))
                    .is_none()
                {
                    if reader.fall_asleep() {
                        bells[1].wait();
                    }
                    reader.wake_up();
                }
                if reader.must_wake_writer() {
                    bells[0].ring();
                }
            }
            writing.join().unwrap();
            assert!(reader.is_empty());
        });
    }

    #[test]
    fn no_record_and_no_wake_up_is_lost_when_the_ring_fills() {
        check((1..=4).map(|byte| vec![byte; 8]).collect());
    }

    #[test]
    fn old_data_is_never_taken_for_a_record() {
        // Its last word lies at the start of line 1, and looks like the record due there next lap.
        let forged = [&[7; 56][..], &(mark(LINES + 1) | 1).to_le_bytes()].concat();
        check(vec![forged, vec![2; 8], vec![3; 8], vec![4; 8]]);
    }
}
