//! The times at which the router has something to do.
//!
//! The user's executor may be any, or none, so a thread keeps them. It starts with the first alarm.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Condvar;
use rankwire_runtime::error;

use super::router::Router;
use super::timer::Tick;
use crate::Result;

/// When an alarm is due, and its number.
type Key = (Instant, u64);

pub(super) enum Alarm {
    /// The time limit of the call with this number.
    Deadline(u64),
    /// The handler of this actor may have waited for long.
    Probe(u64),
    Tick(Tick),
    /// The finish looks whether its patience is over.
    Look,
}

pub(super) struct Clock {
    router: Weak<Router>,
    order: BTreeMap<Key, Alarm>,
    due: BTreeMap<u64, Instant>,
    last: u64,
    /// It is there once the thread is.
    bell: Option<Arc<Condvar>>,
    /// When the thread will look again by itself.
    wakes_at: Option<Instant>,
}

pub(super) fn now() -> Instant {
    #[cfg(test)]
    if let Some(now) = super::simulated::now() {
        return now;
    }
    Instant::now()
}

/// The moment `delay` from now. One too far off for the system is as good as never.
pub(super) fn after(delay: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    now() + delay.min(CENTURY)
}

impl Clock {
    pub(super) fn new(router: Weak<Router>) -> Self {
        let (order, due) = (BTreeMap::new(), BTreeMap::new());
        Self { router, order, due, last: 0, bell: None, wakes_at: None }
    }

    /// Gives the alarm's number.
    pub(super) fn set(&mut self, at: Instant, alarm: Alarm) -> Result<u64> {
        if self.bell.is_none() {
            self.bell = Some(self.start_thread()?);
        }
        self.last += 1;
        self.set_again(self.last, at, alarm);
        Ok(self.last)
    }

    /// Sets an alarm that has rung, under the same number.
    pub(super) fn set_again(&mut self, number: u64, at: Instant, alarm: Alarm) {
        self.order.insert((at, number), alarm);
        self.due.insert(number, at);
        if self.wakes_at.is_none_or(|wakes_at| at < wakes_at) {
            self.wakes_at = Some(at);
            self.ring();
        }
    }

    pub(super) fn cancel(&mut self, number: u64) {
        if let Some(at) = self.due.remove(&number) {
            self.order.remove(&(at, number));
        }
    }

    pub(super) fn cancel_timers(&mut self) {
        for ((_, number), _) in
            self.order.extract_if(.., |_, alarm| matches!(alarm, Alarm::Tick(_)))
        {
            self.due.remove(&number);
        }
    }

    /// Wakes the thread.
    pub(super) fn ring(&self) {
        self.bell.iter().for_each(|bell| _ = bell.notify_one());
    }

    /// Takes the first alarm that is due, with its number and its time.
    pub(super) fn take_due(&mut self, now: Instant) -> Option<(u64, Instant, Alarm)> {
        let first = self.order.first_entry().filter(|first| first.key().0 <= now)?;
        let ((at, number), alarm) = first.remove_entry();
        self.due.remove(&number);
        Some((number, at, alarm))
    }

    /// Until when the thread may sleep.
    pub(super) fn plan_sleep(&mut self) -> Option<Instant> {
        self.wakes_at = self.order.first_key_value().map(|(&(at, _), _)| at);
        self.wakes_at
    }

    fn start_thread(&self) -> Result<Arc<Condvar>> {
        let (bell, router) = (Arc::new(Condvar::new()), self.router.upgrade());
        #[cfg(test)]
        if super::simulated::adopt(&self.router) {
            return Ok(bell);
        }
        let heard = bell.clone();
        let keep_time = move || router.iter().for_each(|router| router.keep_time(&heard));
        match std::thread::Builder::new().name("rankwire-alarms".into()).spawn(keep_time) {
            Ok(_) => Ok(bell),
            Err(cause) => Err(error::limit(error::name_limit(format!(
                "cannot start the thread that keeps the actors' time: {cause}"
            )))),
        }
    }
}
