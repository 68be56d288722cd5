//! Stall reports for a job that has no launcher: its first living rank stands in for one.

use std::time::Instant;

use super::shared::Shared;
use crate::bootstrap::control::Waits;
use crate::bootstrap::stall::Stalls;

pub(crate) struct StallCollector {
    on_stall: fn(&str),
    /// The rank that has been told that this one is stalled.
    told: Option<usize>,
    /// What the others have said, once this rank has heard anything.
    stalls: Option<Stalls>,
}

impl StallCollector {
    pub(crate) fn new(shared: &Shared) -> Option<Self> {
        let on_stall = shared.settings.on_stall.filter(|_| shared.launcher.is_none())?;
        Some(Self { on_stall, told: None, stalls: None })
    }

    /// `stalled_ms` is for how long this rank has been stalled, if it is.
    pub(crate) fn tick(&mut self, shared: &Shared, stalled_ms: Option<u64>) {
        let mut core = shared.lock();
        let (engine, now) = (&mut core.engine, Instant::now());
        let leader = engine.leader();
        let to_tell = stalled_ms.map(|_| leader);
        if std::mem::replace(&mut self.told, to_tell) != to_tell {
            let waits = stalled_ms.map(|_| Waits { stalled_ms, waits: engine.waits() });
            engine.tell_stall(leader, waits);
        }
        for (rank, waits) in engine.stalls.drain() {
            let stalls = self.stalls.get_or_insert_with(|| Stalls::new(shared.roster.size()));
            match waits {
                Some(waits) => stalls.waits(now, rank, waits),
                None => stalls.moving(rank),
            }
        }
        let Some(stalls) = &mut self.stalls else { return };
        for (rank, _) in engine.losses() {
            stalls.set_ended(now, rank, true);
        }
        drop(core);
        if stalls.warn(now) {
            // It may block, and the timer must go on ticking.
            let (on_stall, report) = (self.on_stall, stalls.describe(now));
            let _ = std::thread::Builder::new().spawn(move || on_stall(&report));
        }
    }
}
