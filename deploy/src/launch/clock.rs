//! The launcher's clock, which leaves out the time during which the launcher itself was not
//! running.

use std::time::{Duration, Instant};

/// The event loop runs several times within this time, unless the process is stopped.
const GAP: Duration = Duration::from_secs(1);

pub struct Clock {
    start: Instant,
    last_turn: Instant,
    /// For how long the whole job has been suspended.
    suspended: Duration,
    /// For how long the launcher alone has been stopped or starved, in all.
    absent: Duration,
    /// When the launcher's latest absence ended, and how long it lasted.
    last_absence: Option<(Instant, Duration)>,
}

impl Clock {
    pub fn new() -> Self {
        let (start, none) = (Instant::now(), Duration::ZERO);
        Self { start, last_turn: start, suspended: none, absent: none, last_absence: None }
    }

    /// To be called at each turn of the event loop.
    pub fn turn(&mut self) {
        let gap = std::mem::replace(&mut self.last_turn, Instant::now()).elapsed();
        if gap >= GAP {
            self.absent += gap - GAP;
            self.last_absence = Some((self.last_turn, gap));
        }
    }

    /// Records that the job has been suspended since the last turn.
    pub fn resume(&mut self) {
        self.suspended += std::mem::replace(&mut self.last_turn, Instant::now()).elapsed();
    }

    /// Returns the time for the supervisor. It does not advance while the launcher could not have
    /// heard from any rank.
    pub fn now(&self) -> Instant {
        self.last_turn - self.suspended - self.absent
    }

    /// For how long the job has run.
    pub fn run_time(&self) -> Duration {
        (self.last_turn - self.start).saturating_sub(self.suspended)
    }

    /// For how long the launcher was away, if it has only just come back.
    pub fn recent_absence(&self) -> Option<Duration> {
        self.last_absence.filter(|(back, _)| back.elapsed() < 10 * GAP).map(|(_, gap)| gap)
    }
}
