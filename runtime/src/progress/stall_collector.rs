//! Stall reports for a job that has no launcher: its first living rank stands in for one.

use std::time::{Duration, Instant};

use super::shared::Shared;
use super::standstill::{Standstill, State};
use crate::bootstrap::stall::Stalls;

/// A busy rank says so again after this long, since its use of the processor may have changed.
const REFRESH: Duration = Duration::from_secs(8);

pub(super) struct StallCollector {
    on_stall: fn(&str),
    /// The rank that has been told that this one is not moving, and what.
    told: Option<(usize, State)>,
    told_at: Instant,
    /// What the others have said, once this rank has heard anything.
    stalls: Option<Stalls>,
}

impl StallCollector {
    pub(super) fn new(shared: &Shared) -> Option<Self> {
        let on_stall = shared.settings.on_stall.filter(|_| shared.launcher.is_none())?;
        Some(Self { on_stall, told: None, told_at: Instant::now(), stalls: None })
    }

    pub(super) fn tick(&mut self, shared: &Shared, standstill: &Standstill) {
        let (leader, state, now) = (shared.lock().leader(), standstill.state(), Instant::now());
        let to_tell = (state != State::Moving).then_some((leader, state));
        let is_stale = state == State::Busy && now - self.told_at >= REFRESH;
        if std::mem::replace(&mut self.told, to_tell) != to_tell || is_stale {
            let waits = to_tell.map(|_| standstill.describe(shared));
            shared.lock().tell_stall(leader, waits);
            self.told_at = now;
        }
        let mut core = shared.lock();
        for (rank, waits) in core.take_stalls() {
            let stalls = self.stalls.get_or_insert_with(|| Stalls::new(shared.roster.size()));
            match waits {
                Some(waits) => stalls.waits(now, rank, waits),
                None => stalls.moving(rank),
            }
        }
        let Some(stalls) = &mut self.stalls else { return };
        for &rank in core.lost() {
            stalls.set_ended(now, rank, true);
        }
        drop(core);
        if let Some(report) = stalls.warning(now) {
            // It may block, and the timer thread must go on ticking.
            let on_stall = self.on_stall;
            let _ = std::thread::Builder::new().spawn(move || on_stall(&report));
        }
    }
}
