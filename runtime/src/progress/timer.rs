//! The thread that tells the core the time and listens to the launcher. It runs no user code,
//! so a rank answers pings however slow an operator is.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::shared::Shared;
use super::stall_collector::StallCollector;
use super::standstill::{Standstill, State};
use crate::bell::Woken;
use crate::bootstrap::control::{Notice, Order};
use crate::bootstrap::stall;
use crate::error;

const TICK: Duration = Duration::from_millis(200);

struct Timer<'a> {
    shared: &'a Shared,
    standstill: Standstill,
    /// What the launcher has last heard.
    told: State,
    has_timed_out: bool,
    stall_collector: Option<StallCollector>,
}

pub(super) fn run(shared: &Shared) {
    let tick = shared
        .settings
        .peer_timeout
        .map_or(TICK, |timeout| (timeout / 10).clamp(Duration::from_millis(1), TICK));
    let mut timer = Timer {
        shared,
        standstill: Standstill::new(shared),
        told: State::Moving,
        has_timed_out: false,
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
        let notices = core.take_notices();
        drop(core);
        notices.iter().for_each(|notice| self.tell(notice));

        self.standstill.tick(shared, passed);
        match self.standstill.state() {
            state if state == self.told || shared.launcher.is_none() => {}
            State::Moving => {
                self.told = State::Moving;
                self.tell(&Notice::Moving);
            }
            _ => self.report(),
        }
        if let Some(stall_collector) = &mut self.stall_collector {
            stall_collector.tick(shared, &self.standstill);
        }
        if let Some(limit) = shared.settings.wait_timeout
            && self.standstill.waited() >= limit
            && !std::mem::replace(&mut self.has_timed_out, true)
        {
            self.time_out(limit);
        }
        shared.pool.tick(passed);
    }

    fn report(&mut self) {
        self.told = self.standstill.state();
        self.tell(&Notice::Waits(self.standstill.describe(self.shared)));
    }

    /// A launcher ends the job. Without one, this rank can only fail.
    fn time_out(&self, limit: Duration) {
        let waits = self.standstill.describe(self.shared).waits;
        let what = format!("waited {} s{}", limit.as_secs_f64(), stall::oldest_wait(&waits));
        match self.shared.launcher {
            Some(_) => self.tell(&Notice::TimedOut { what }),
            None => self.shared.lock().halt(error::stalled(format!(
                "RANKWIRE_WAIT_TIMEOUT has passed: this rank {what}"
            ))),
        }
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
            Order::Roster { .. }
            | Order::Abandon { .. }
            | Order::Regroup
            | Order::Generation { .. } => {}
        }
    }
}
