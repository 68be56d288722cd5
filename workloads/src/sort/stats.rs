//! Where a rank's time goes, and how far it has come.

use std::fmt;
use std::time::{Duration, Instant};

use rankwire::Request;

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
#[non_exhaustive]
pub struct Progress {
    /// The phase.
    pub phase: Phase,
    /// The bytes that the rank has handled in it.
    pub done: u64,
    /// The bytes that it will have handled, if that is known.
    pub total: Option<u64>,
}

/// What one rank did. Bytes count newlines.
#[derive(Clone, Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Lines of input that it read.
    pub lines_read: u64,
    /// Bytes of input that it read.
    pub bytes_read: u64,
    /// Lines in its share of the sorted whole, repeats included.
    pub lines: u64,
    /// Bytes in its share of the sorted whole, repeats included.
    pub bytes: u64,
    /// Bytes that it wrote to temporary files.
    pub bytes_spilled: u64,
    work: [Duration; Phase::ALL.len()],
    wait: [Duration; Phase::ALL.len()],
}

impl Stats {
    /// The time that passed while it computed or did file I/O in `phase`.
    pub fn work(&self, phase: Phase) -> Duration {
        self.work[phase as usize]
    }

    /// The time that it waited for other ranks or for the network in `phase`.
    pub fn wait(&self, phase: Phase) -> Duration {
        self.wait[phase as usize]
    }
}

pub type Observer = Box<dyn Fn(Progress) + Send + Sync>;

/// A stopwatch that gives every moment to one phase, as work or as waiting.
pub struct Meter {
    pub stats: Stats,
    lap_start: Instant,
    observer: Option<Observer>,
}

impl Meter {
    pub fn new(observer: Option<Observer>) -> Self {
        Self { stats: Stats::default(), lap_start: Instant::now(), observer }
    }

    /// Counts the time since the last call as work.
    pub fn worked(&mut self, phase: Phase) {
        let lap = self.lap();
        self.stats.work[phase as usize] += lap;
    }

    pub async fn wait<T>(&mut self, phase: Phase, request: Request<T>) -> rankwire::Result<T> {
        self.worked(phase);
        let result = request.await;
        let lap = self.lap();
        self.stats.wait[phase as usize] += lap;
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
