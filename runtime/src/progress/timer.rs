//! The thread that tells the core the time and listens to the launcher. It runs no user code,
//! so a rank answers pings however slow an operator is.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::shared::Shared;
use super::stall_collector::StallCollector;
use crate::bell::Woken;
use crate::bootstrap::control::{Notice, Order, Waits};
use crate::error;

const TICK: Duration = Duration::from_millis(200);
/// A rank tells the launcher once it has waited this long with nothing moving.
const STALL: Duration = Duration::from_secs(1);

struct Timer<'a> {
    shared: &'a Shared,
    progress: u64,
    stalled: Duration,
    has_told_stall: bool,
    stall_collector: Option<StallCollector>,
}

pub(super) fn run(shared: &Shared) {
    let tick = shared
        .settings
        .peer_timeout
        .map_or(TICK, |timeout| (timeout / 10).clamp(Duration::from_millis(1), TICK));
    let mut timer = Timer {
        shared,
        progress: 0,
        stalled: Duration::ZERO,
        has_told_stall: false,
        stall_collector: StallCollector::new(shared),
    };
    let (mut launcher, mut last_tick) = (shared.launcher.as_deref(), Instant::now());
    while !shared.is_closed() {
        let is_buffered = launcher.is_some_and(|launcher| launcher.has_buffered_order());
        let timeout = tick.saturating_sub(last_tick.elapsed());
        if is_buffered
            || shared.timer_bell.wait(launcher.map(|launcher| launcher.descriptor()), Some(timeout))
                == Woken::Readable
        {
            match launcher.map(|launcher| launcher.next_order()) {
                Some(Ok(order)) => timer.obey(order),
                _ => {
                    shared.lock().halt(error::closed("the launcher is gone"));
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

    fn tick(&mut self, passed: Duration) {
        let shared = self.shared;
        // A slow operator may hold the thread that should poll.
        if !shared.was_polled.swap(false, Relaxed) && !shared.poller.is_asleep() {
            shared.catch_up();
            shared.do_chores();
        }
        shared.links.tick(passed);
        let mut core = shared.lock();
        core.tick(passed);
        let (notices, progress) = (core.take_notices(), core.progress());
        drop(core);
        notices.iter().for_each(|notice| self.tell(notice));

        let is_stalled = std::mem::replace(&mut self.progress, progress) == progress
            && shared.user_threads.only_wait();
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
        let waits = self.shared.lock().waits();
        self.tell(&Notice::Waits(Waits { stalled_ms: self.stalled_ms(), waits }));
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Gone { rank, cause, exited } => {
                // What the rank sent before its end should still be received.
                self.shared.catch_up();
                self.shared.lock().lose(rank, cause, exited);
            }
            Order::Expelled => self.shared.lock().expelled(None),
            Order::Report => self.report(),
            Order::Roster { .. } | Order::Abandon { .. } => {}
        }
    }
}
