//! The thread that tells the engine the time and listens to the launcher. It runs no user code,
//! so a rank answers pings however slow an operator is.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::body::BodyThread;
use super::shared::Shared;
use super::stall_collector::StallCollector;
use crate::bootstrap::control::{Notice, Order, Waits};
use crate::error;
use crate::link::Effort;

const TICK: Duration = Duration::from_millis(200);
/// A rank tells the launcher once it has waited this long with nothing moving.
const STALL: Duration = Duration::from_secs(1);
/// How many polls a neglected engine gets per tick.
const CATCH_UP: usize = 256;

struct Timer<'a> {
    shared: &'a Shared,
    turns: u64,
    moves: u64,
    stalled: Duration,
    has_told_stall: bool,
    stall_collector: Option<StallCollector>,
}

pub(crate) fn run(shared: &Shared) {
    let tick = shared
        .settings
        .peer_timeout
        .map_or(TICK, |timeout| (timeout / 10).clamp(Duration::from_millis(1), TICK));
    let mut timer = Timer {
        shared,
        turns: 0,
        moves: 0,
        stalled: Duration::ZERO,
        has_told_stall: false,
        stall_collector: StallCollector::new(shared),
    };
    let (mut launcher, mut last_tick) = (shared.launcher.as_deref(), Instant::now());
    while !shared.lock().is_closed {
        let is_buffered = launcher.is_some_and(|launcher| launcher.has_buffered_order());
        let timeout = tick.saturating_sub(last_tick.elapsed());
        if is_buffered
            || shared.timer_bell.wait(launcher.map(|launcher| launcher.descriptor()), Some(timeout))
        {
            match launcher.map(|launcher| launcher.next_order()) {
                Some(Ok(order)) => timer.obey(order),
                _ => {
                    shared.lock().engine.halt(error::closed("the launcher is gone"));
                    launcher = None;
                }
            }
        }
        if last_tick.elapsed() >= tick {
            // Time in which this rank was stopped or starved says nothing about its peers.
            timer.tick(std::mem::replace(&mut last_tick, Instant::now()).elapsed().min(2 * tick));
        }
    }
}

impl Timer<'_> {
    fn tell(&self, notice: &Notice) {
        if let Some(launcher) = &self.shared.launcher {
            launcher.tell(notice);
        }
    }

    /// Takes in what has arrived. That may use up the wake-up that the driver was to get.
    fn catch_up(&self) {
        for _ in 0..CATCH_UP {
            let mut core = self.shared.lock();
            if !core.engine.progress(Effort::Thorough) {
                break;
            }
        }
        self.shared.driver_bell.ring();
    }

    fn tick(&mut self, passed: Duration) {
        let core = self.shared.lock();
        let turns = core.waiter_turns + core.driver_turns;
        let is_neglected = std::mem::replace(&mut self.turns, turns) == turns
            && !self.shared.driver_is_asleep.load(Relaxed);
        drop(core);
        if is_neglected {
            self.catch_up();
        }

        let mut core = self.shared.lock();
        core.engine.tick(passed);
        core.engine.link.tick(passed);
        let (notices, moves) = (std::mem::take(&mut core.engine.notices), core.engine.moves);
        drop(core);
        notices.iter().for_each(|notice| self.tell(notice));

        let is_stalled = std::mem::replace(&mut self.moves, moves) == moves
            && self.shared.sleepers.load(Relaxed) > 0
            && !self.shared.body.get().and_then(Option::as_ref).is_some_and(BodyThread::is_running)
            && !self.shared.has_running_task.get().is_some_and(|is_running| is_running());
        self.stalled = if is_stalled { self.stalled + passed } else { Duration::ZERO };
        if self.stalled >= STALL && !self.has_told_stall {
            self.report();
        } else if !is_stalled && std::mem::take(&mut self.has_told_stall) {
            self.tell(&Notice::Moving);
        }
        let stalled_ms = self.stalled_ms();
        if let Some(stall_collector) = &mut self.stall_collector {
            stall_collector.tick(self.shared, stalled_ms);
        }
        self.shared.pool.tick(passed);
    }

    fn stalled_ms(&self) -> Option<u64> {
        (self.stalled >= STALL).then_some(self.stalled.as_millis() as u64)
    }

    fn report(&mut self) {
        self.has_told_stall = self.stalled >= STALL;
        let waits = self.shared.lock().engine.waits();
        self.tell(&Notice::Waits(Waits { stalled_ms: self.stalled_ms(), waits }));
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Gone { rank, cause, exited } => {
                // What the rank sent before its end should still be received.
                self.catch_up();
                self.shared.lock().engine.lose(rank, cause, exited);
            }
            Order::Expelled => self.shared.lock().engine.expelled(None),
            Order::Report => self.report(),
            Order::Roster { .. } | Order::Abandon { .. } => {}
        }
    }
}
