//! For how long a rank has waited, or has run its own code, without getting on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::shared::Shared;
use crate::bootstrap::control::Waits;

/// The use of the processor is measured over about this long.
const CPU_WINDOW: Duration = Duration::from_secs(2);

/// What is worth telling. A rank tells each change.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum State {
    #[default]
    Moving,
    /// It waits, although other messages come.
    Waiting,
    /// It waits, and nothing moves.
    Stalled,
    /// It runs its own code.
    Busy,
}

#[derive(Default)]
pub(super) struct Standstill {
    progress: u64,
    activity: [u64; 4],
    stalled: Duration,
    waited: Duration,
    busy: Duration,
    /// Recent readings of the process's CPU time.
    cpu: VecDeque<(Instant, Duration)>,
}

fn read_cpu() -> (Instant, Duration) {
    (Instant::now(), clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default())
}

impl Standstill {
    /// `progress` and `activity` are the core's.
    pub(super) fn tick(
        &mut self,
        shared: &Shared,
        passed: Duration,
        progress: u64,
        activity: [u64; 4],
    ) {
        let has_moved = std::mem::replace(&mut self.progress, progress) != progress;
        // Credit that comes back changes the activity too, but is no progress.
        let is_idle = std::mem::replace(&mut self.activity, activity) == activity || !has_moved;
        let only_waits = is_idle && shared.user_threads.only_wait();
        let count = |time: Duration, goes_on| if goes_on { time + passed } else { Duration::ZERO };
        self.stalled = count(self.stalled, only_waits && !has_moved);
        self.waited = count(self.waited, only_waits);
        self.busy = count(self.busy, is_idle && !only_waits);
        self.cpu.retain(|(at, _)| !self.busy.is_zero() && at.elapsed() < CPU_WINDOW);
        self.cpu.extend((!self.busy.is_zero()).then(read_cpu));
    }

    pub(super) fn state(&self) -> State {
        match self {
            _ if self.stalled >= Waits::LONG_WAIT => State::Stalled,
            _ if self.waited >= Waits::LONG_WAIT => State::Waiting,
            _ if self.busy >= Waits::LONG_WORK => State::Busy,
            _ => State::Moving,
        }
    }

    pub(super) fn waited(&self) -> Duration {
        self.waited
    }

    /// What the rank is doing now.
    pub(super) fn describe(&self, shared: &Shared) -> Waits {
        let millis = |time: Duration| time.as_millis() as u64;
        let mut status = shared.lock().status(!self.busy.is_zero());
        if let Some(busy) = &mut status.busy {
            (busy.ms, busy.cpu) = (millis(self.busy), self.cpu_percent());
        }
        Waits {
            stalled_ms: (self.stalled >= Waits::LONG_WAIT).then(|| millis(self.stalled)),
            waited_ms: (!self.waited.is_zero()).then(|| millis(self.waited)),
            host: shared.roster.host(shared.roster.rank).into(),
            pid: std::process::id(),
            ..status
        }
    }

    fn cpu_percent(&self) -> Option<u32> {
        let (&(then, before), (now, used)) = (self.cpu.front()?, read_cpu());
        let share = used.saturating_sub(before).div_duration_f64(now - then);
        (now - then >= CPU_WINDOW / 10).then_some((100.0 * share).round() as u32)
    }
}
