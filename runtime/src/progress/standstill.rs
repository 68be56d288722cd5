//! For how long a rank has waited, or has run its own code, without getting on.

use std::collections::VecDeque;
use std::time::Duration;

use super::sampler::{Reading, Sampler};
use super::shared::Shared;
use crate::bootstrap::control::Waits;

/// The use of the processor is measured over about this long.
const CPU_WINDOW: Duration = Duration::from_secs(2);

/// Work on threads that the rank does not know ends a wait once it has lasted this long. A shorter burst, as of a
/// thread that writes a log, only does not count towards it.
const BURST: Duration = Duration::from_secs(1);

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

pub(super) struct Standstill {
    sampler: Sampler,
    stalled: Duration,
    waited: Duration,
    busy: Duration,
    /// For how long threads that the rank does not know have computed.
    computed: Duration,
    /// Recent readings while it is busy.
    readings: VecDeque<Reading>,
}

impl Standstill {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            sampler: Sampler::new(shared),
            stalled: Duration::ZERO,
            waited: Duration::ZERO,
            busy: Duration::ZERO,
            computed: Duration::ZERO,
            readings: VecDeque::new(),
        }
    }

    pub(super) fn tick(&mut self, shared: &Shared, passed: Duration) {
        let look = self.sampler.look(shared);
        let count =
            |time: Duration, goes_on, more| if goes_on { time + more } else { Duration::ZERO };
        self.computed = count(self.computed, look.sample.has_computed, passed);
        let waits = look.is_idle && self.computed < BURST && look.known_threads_wait(shared);
        let waited = if self.computed.is_zero() { passed } else { Duration::ZERO };
        self.stalled = count(self.stalled, waits && !look.has_moved, waited);
        self.waited = count(self.waited, waits, waited);
        self.busy = count(
            self.busy.max(self.computed.saturating_sub(passed)),
            look.is_idle && !waits,
            passed,
        );
        self.readings.push_back(self.sampler.last());
        self.readings.retain(|reading| !self.busy.is_zero() && reading.at.elapsed() < CPU_WINDOW);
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
            (busy.ms, busy.cpu) = (millis(self.busy), self.cpu_percent(shared));
        }
        Waits {
            stalled_ms: (self.stalled >= Waits::LONG_WAIT).then(|| millis(self.stalled)),
            waited_ms: (!self.waited.is_zero()).then(|| millis(self.waited)),
            host: shared.roster.host(shared.roster.rank).into(),
            pid: std::process::id(),
            ..status
        }
    }

    fn cpu_percent(&self, shared: &Shared) -> Option<u32> {
        let (before, now) = (self.readings.front()?, Reading::of(shared));
        let share = now.cpu.saturating_sub(before.cpu).div_duration_f64(now.at - before.at);
        let is_telling = now.at - before.at >= CPU_WINDOW / 10 && !shared.settings.shares_process;
        is_telling.then_some((100.0 * share).round() as u32)
    }
}
