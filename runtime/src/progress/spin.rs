//! How long a waiter goes on polling.

use std::time::{Duration, Instant};

/// The clock is read once in this many turns.
const UNTIMED: u32 = 3;
/// About what one turn in vain costs, with its yield.
const TURN: Duration = Duration::from_micros(3);
/// A waiter that seldom gets its core goes on for at most this many times its share of time.
const STRETCH: u32 = 10;
/// An idle waiter looks for new peers and deaths at this interval, for each rank on its core.
const LOOK: Duration = Duration::from_micros(15);
/// After this long the executor gets its thread back, even if there is more to do.
const SLICE: Duration = Duration::from_micros(500);

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Poll,
    PollThoroughly,
    /// Return to the executor, and come back at once.
    GiveWay,
    Sleep,
}

/// The state of one wait.
pub(super) struct SpinPolicy {
    spin: Duration,
    ranks_per_core: u32,
    turns: u32,
    idle_turns: u32,
    /// The first reading of the clock, the first since any work, and that of the last look.
    times: Option<[Instant; 3]>,
}

impl SpinPolicy {
    #[inline]
    pub(super) fn new(spin: Duration, ranks_per_core: usize) -> Self {
        Self { spin, ranks_per_core: ranks_per_core as u32, turns: 0, idle_turns: 0, times: None }
    }

    /// An idle turn has taken as long as many, so the clock is read after it.
    pub(super) fn note_block(&mut self) {
        (self.turns, self.idle_turns) = (UNTIMED - 1, self.idle_turns.max(UNTIMED));
    }

    /// What to do after a turn.
    #[inline]
    pub(super) fn after(&mut self, worked: bool, clock: impl FnOnce() -> Instant) -> Next {
        self.turns = (self.turns + 1) % UNTIMED;
        self.idle_turns = if worked { 0 } else { self.idle_turns.saturating_add(1) };
        if self.turns == 0 { self.judge(clock()) } else { Next::Poll }
    }

    fn judge(&mut self, now: Instant) -> Next {
        let [started, idle_since, looked] = self.times.get_or_insert([now; 3]);
        if self.idle_turns < UNTIMED {
            *idle_since = now;
            return if now - *started >= SLICE { Next::GiveWay } else { Next::Poll };
        }
        // Time in which other ranks had the core is no sign that nothing will come. A rank that
        // slept then would have to be woken for each message, which slows all the others.
        let (idle, share) = (now - *idle_since, self.spin.saturating_mul(self.ranks_per_core));
        let has_had_its_turns = TURN * self.idle_turns >= self.spin;
        if idle >= share.saturating_mul(if has_had_its_turns { 1 } else { STRETCH }) {
            Next::Sleep
        } else if now - *looked >= LOOK * self.ranks_per_core {
            *looked = now;
            Next::PollThoroughly
        } else {
            Next::Poll
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How a wait ends, and after how many microseconds, if each turn takes `micros`.
    fn end(ranks_per_core: usize, micros: u64, works: impl Fn(u64) -> bool) -> (Next, u64) {
        let (mut policy, start) =
            (SpinPolicy::new(Duration::from_micros(100), ranks_per_core), Instant::now());
        let mut turns = (1..).map(|turn| {
            let clock = || start + Duration::from_micros(turn * micros);
            (policy.after(works(turn), clock), turn * micros)
        });
        turns.find(|(next, _)| matches!(next, Next::GiveWay | Next::Sleep)).unwrap()
    }

    #[test]
    fn an_idle_waiter_sleeps_after_its_share_of_polling() {
        assert!(matches!(end(1, 4, |_| false), (Next::Sleep, 100..150)));
        assert!(matches!(end(32, 500, |_| false), (Next::Sleep, 15_000..20_000)));
        assert!(matches!(end(1, 3000, |_| false), (Next::Sleep, ..=18_000)));
    }

    #[test]
    fn a_busy_waiter_gives_way_whichever_turns_bring_work() {
        for nth in 0..3 {
            assert!(matches!(end(1, 4, |turn| turn % 3 == nth), (Next::GiveWay, 500..550)));
        }
    }
}
