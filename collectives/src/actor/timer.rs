//! Tells that are sent later, or again and again.

use std::fmt;
use std::time::{Duration, Instant};

use rankwire_runtime::payload::Bundle;
use rankwire_runtime::{Site, error};

use super::Address;
use super::address::Home;
use super::clock::{self, Alarm, after};
use super::frame::Op;
use super::router::State;
use super::sender::{ActorId, Outgoing};
use crate::{Archivable, Error, Result};

/// A handle to a scheduled tell, from [`Address::tell_after`] or [`Address::tell_every`].
///
/// Dropping the handle cancels the timer. An actor that keeps its timers in its own fields
/// therefore loses them when it is restarted.
///
/// A timer ends without an error when the actor that it sends to has stopped, or when this rank
/// finishes.
#[must_use = "dropping a timer cancels it; keep it, or call detach()"]
pub struct Timer(Option<(Home, u64)>);

/// What a timer sends.
pub(super) struct Tick {
    to: ActorId,
    capacity: usize,
    message: Bundle,
    period: Option<Duration>,
    site: Site,
}

impl Timer {
    /// Gives up the handle and lets the timer keep running.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some((home, alarm)) = &self.0
            && let Ok(router) = home.router()
        {
            router.change(|state| state.io.clock.cancel(*alarm));
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

impl<M: Archivable, R: Archivable> Address<M, R> {
    /// Sends `message` to the actor as a tell, once `delay` has passed. Dropping the returned
    /// [`Timer`] cancels the tell.
    ///
    /// # Errors
    /// Fails if the message cannot be archived or is too large, or if this rank's job has ended.
    #[track_caller]
    pub fn tell_after(&self, delay: Duration, message: &M) -> Result<Timer> {
        self.set_timer(delay, None, message).map_err(|error| error::during(error, "tell_after"))
    }

    /// Sends `message` to the actor as a tell, at the end of every `period`, until the returned
    /// [`Timer`] is dropped. If the mailbox is full when a tell is due, that tell is skipped.
    ///
    /// # Errors
    /// Fails in the same cases as [`tell_after`](Self::tell_after), or if `period` is zero.
    #[track_caller]
    pub fn tell_every(&self, period: Duration, message: &M) -> Result<Timer> {
        if period.is_zero() {
            return Err(error::invalid("tell_every: the period must be longer than zero"));
        }
        (self.set_timer(period, Some(period), message))
            .map_err(|error| error::during(error, "tell_every"))
    }

    #[track_caller]
    fn set_timer(&self, delay: Duration, period: Option<Duration>, message: &M) -> Result<Timer> {
        let (to, message) = (self.id()?, self.archive(message)?);
        let tick = Tick { to, capacity: self.capacity, message, period, site: Site::caller() };
        let alarm = self.home.router()?.change(|State { io, .. }| {
            io.check_open()?;
            io.clock.set(after(delay), Alarm::Tick(tick))
        })?;
        Ok(Timer(Some((self.home.clone(), alarm))))
    }
}

/// The alarm with this number, which was due `at`, has rung.
pub(super) fn on_alarm(State { io, sender, .. }: &mut State, number: u64, at: Instant, tick: Tick) {
    let tell = Outgoing {
        body: Some(tick.message.clone()),
        may_wait: tick.period.is_none(),
        ..Outgoing::new(Op::Tell, tick.to, tick.capacity, tick.site)
    };
    if let (Ok(()) | Err(Error::Limit { .. }), Some(period)) =
        (sender.start(io, tell, |_| None), tick.period)
    {
        // It keeps its beat, but does not make up for ticks that it was too late for.
        let next = at.checked_add(period).filter(|&next| next > clock::now());
        io.clock.set_again(number, next.unwrap_or_else(|| after(period)), Alarm::Tick(tick));
    }
}
