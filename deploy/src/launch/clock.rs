//! The launcher's time, which knows when the launcher itself did not run.

use std::time::{Duration, Instant};

/// The event loop turns several times in this long, unless it is stopped.
const GAP: Duration = Duration::from_secs(1);

pub struct Clock {
    start: Instant,
    last_turn: Instant,
    /// For how long the whole job has been suspended.
    suspended: Duration,
    /// For how long the launcher alone has been stopped or starved, in all.
    absent: Duration,
    /// When it last came back from that, and after how long.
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

    /// The job has been suspended since the last turn.
    pub fn resume(&mut self) {
        self.suspended += std::mem::replace(&mut self.last_turn, Instant::now()).elapsed();
    }

    /// The supervisor's time. It stands still while no rank could have been heard.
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
