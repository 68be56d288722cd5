//! Stall reports for a job that has no launcher: its first living rank stands in for one.

use std::time::Instant;

use super::shared::Shared;
use crate::bootstrap::control::Waits;
use crate::bootstrap::stall::Stalls;

pub(super) struct StallCollector {
    on_stall: fn(&str),
    /// The rank that has been told that this one is stalled.
    told: Option<usize>,
    /// What the others have said, once this rank has heard anything.
    stalls: Option<Stalls>,
}

impl StallCollector {
    pub(super) fn new(shared: &Shared) -> Option<Self> {
        let on_stall = shared.settings.on_stall.filter(|_| shared.launcher.is_none())?;
        Some(Self { on_stall, told: None, stalls: None })
    }

    /// `stalled_ms` is for how long this rank has been stalled, if it is.
    pub(super) fn tick(&mut self, shared: &Shared, stalled_ms: Option<u64>) {
        let mut core = shared.lock();
        let (leader, now) = (core.leader(), Instant::now());
        let to_tell = stalled_ms.map(|_| leader);
        if std::mem::replace(&mut self.told, to_tell) != to_tell {
            let waits = stalled_ms.map(|_| Waits { stalled_ms, waits: core.waits() });
            core.tell_stall(leader, waits);
        }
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
        if stalls.warn(now) {
            // It may block, and the timer thread must go on ticking.
            let (on_stall, report) = (self.on_stall, stalls.describe(now));
            let _ = std::thread::Builder::new().spawn(move || on_stall(&report));
        }
    }
}
