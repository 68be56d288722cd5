//! Where a rank's time goes, and how far it has come.

use std::fmt;
use std::time::{Duration, Instant};

/// A part of the work. Reading alternates with sorting and spilling, and exchanging with merging
/// and writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Opening the files, reading the input and finding its lines.
    Read,
    /// Sorting the lines in memory.
    Sort,
    /// Writing sorted runs to disk.
    Spill,
    /// Agreeing on the splitters.
    Split,
    /// Packing and sending other ranks' shares, and receiving this rank's.
    Exchange,
    /// Merging what was received.
    Merge,
    /// Writing the output.
    Write,
}

impl Phase {
    /// Every phase, in order.
    pub const ALL: &[Self] = &[
        Self::Read,
        Self::Sort,
        Self::Spill,
        Self::Split,
        Self::Exchange,
        Self::Merge,
        Self::Write,
    ];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How far one rank is in a phase.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    phase: Phase,
    done: u64,
    total: Option<u64>,
}

impl Progress {
    /// The phase.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The bytes that the rank has handled in it.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// The bytes that it will have handled, if that is known.
    pub fn total(&self) -> Option<u64> {
        self.total
    }
}

/// What one rank did. Bytes count newlines and, where there are keys, their codes. A header is not
/// counted.
#[derive(Clone, Debug)]
pub struct Stats(pub(super) Counters);

impl Stats {
    /// Lines of input that it read.
    pub fn lines_read(&self) -> u64 {
        self.0.lines_read
    }

    /// Bytes of input that it read.
    pub fn bytes_read(&self) -> u64 {
        self.0.bytes_read
    }

    /// Lines in its share of the sorted whole, repeats included.
    pub fn lines(&self) -> u64 {
        self.0.lines
    }

    /// Bytes in its share of the sorted whole, repeats included.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    /// Bytes that it wrote to temporary files.
    pub fn bytes_spilled(&self) -> u64 {
        self.0.bytes_spilled
    }

    /// The time that passed while it computed or did file I/O in `phase`.
    pub fn work(&self, phase: Phase) -> Duration {
        self.0.work[phase as usize]
    }

    /// The time that it waited for other ranks or for the network in `phase`.
    pub fn wait(&self, phase: Phase) -> Duration {
        self.0.wait[phase as usize]
    }
}

/// [`Stats`] as they are counted and sent.
#[derive(Clone, Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Counters {
    pub lines_read: u64,
    pub bytes_read: u64,
    pub lines: u64,
    pub bytes: u64,
    pub bytes_spilled: u64,
    work: [Duration; Phase::ALL.len()],
    wait: [Duration; Phase::ALL.len()],
}

pub type Observer = Box<dyn Fn(Progress) + Send + Sync>;

/// A stopwatch that gives every moment to one phase, as work or as waiting.
pub struct Meter {
    pub counters: Counters,
    lap_start: Instant,
    observer: Option<Observer>,
}

impl Meter {
    pub fn new(observer: Option<Observer>) -> Self {
        Self { counters: Counters::default(), lap_start: Instant::now(), observer }
    }

    /// Counts the time since the last call as work.
    pub fn worked(&mut self, phase: Phase) {
        let lap = self.lap();
        self.counters.work[phase as usize] += lap;
    }

    pub async fn wait<T>(&mut self, phase: Phase, request: impl IntoFuture<Output = T>) -> T {
        self.worked(phase);
        let result = request.await;
        let lap = self.lap();
        self.counters.wait[phase as usize] += lap;
        result
    }

    pub fn reached(&self, phase: Phase, done: u64, total: Option<u64>) {
        if let Some(observer) = &self.observer {
            observer(Progress { phase, done, total });
        }
    }

    fn lap(&mut self) -> Duration {
        let now = Instant::now();
        now - std::mem::replace(&mut self.lap_start, now)
    }
}
