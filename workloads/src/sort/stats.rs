//! The statistics and the progress of one rank's part in a sort.

use std::fmt;
use std::time::{Duration, Instant};

/// A phase of the sort. Reading alternates with sorting and spilling, and exchanging alternates
/// with merging and writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// The rank opens the files, reads the input and finds its lines.
    Read,
    /// The rank sorts lines in memory.
    Sort,
    /// The rank writes sorted runs to disk.
    Spill,
    /// The ranks choose the splitters.
    Split,
    /// The rank packs and sends the other ranks' shares, and receives its own.
    Exchange,
    /// The rank merges the lines that it has received.
    Merge,
    /// The rank writes the output.
    Write,
}

impl Phase {
    /// The list of all phases, in order.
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

/// The progress of one rank in one phase.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    phase: Phase,
    done: u64,
    total: Option<u64>,
}

impl Progress {
    /// Returns the phase that the rank is in.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Returns the number of bytes that the rank has processed in this phase.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// Returns the number of bytes that the rank will have processed when the phase ends, if that
    /// is known.
    pub fn total(&self) -> Option<u64> {
        self.total
    }
}

/// The statistics of one rank. Byte counts include newlines and, in a sort by keys, the encoded
/// keys. A header is not counted.
#[derive(Clone, Debug)]
pub struct Stats(pub(super) Counters);

impl Stats {
    /// Returns the number of input lines that the rank read.
    pub fn lines_read(&self) -> u64 {
        self.0.lines_read
    }

    /// Returns the number of input bytes that the rank read.
    pub fn bytes_read(&self) -> u64 {
        self.0.bytes_read
    }

    /// Returns the number of lines in the rank's share of the sorted data, including duplicates.
    pub fn lines(&self) -> u64 {
        self.0.lines
    }

    /// Returns the number of bytes in the rank's share of the sorted data, including duplicates.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    /// Returns the number of bytes that the rank wrote to temporary files.
    pub fn bytes_spilled(&self) -> u64 {
        self.0.bytes_spilled
    }

    /// Returns the elapsed time that the rank spent on computation and file I/O in `phase`.
    pub fn work(&self, phase: Phase) -> Duration {
        self.0.work[phase as usize]
    }

    /// Returns the time that the rank waited for other ranks or for the network in `phase`.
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
