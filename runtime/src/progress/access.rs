//! A caller's own way to the core and a link, for a few steps in a row.
//!
//! A small send goes straight to the link, and a receive takes its message straight from there if it is
//! the next that the link has. The steps of one collective share their locks. The core's is released
//! whenever the link works.

use std::task::Poll;

use parking_lot::MutexGuard;

use super::Shared;
use super::links::State;
use crate::core::{Arrival, Engine, Expected, Label, Next, Outcome, Outgoing};
use crate::error::Result;
use crate::memory::Bytes;
use crate::wire::{Body, Command, Frame, Head, OpId};

/// A receive gives up after this many frames that were not its message.
const MOST_FRAMES: usize = 4;

/// Dropping it does what the core has left to be done, if the last step was the core's.
pub(crate) struct Access<'a> {
    shared: &'a Shared,
    link: Option<(usize, MutexGuard<'a, State>)>,
    core: Option<MutexGuard<'a, Engine>>,
}

impl Shared {
    #[inline(always)]
    pub(crate) fn access(&self) -> Access<'_> {
        Access { shared: self, link: None, core: None }
    }
}

impl Access<'_> {
    #[inline(always)]
    pub(crate) fn core(&mut self) -> &mut Engine {
        self.core.get_or_insert_with(|| self.shared.lock_core())
    }

    /// Releases both locks, and does what the core has left to be done.
    #[inline(always)]
    pub(crate) fn release(&mut self) {
        self.link = None;
        if let Some(core) = self.core.take()
            && !core.is_settled()
        {
            self.shared.settle(core);
        }
    }

    /// Trades the core's lock for a link's. That one comes first, so here it may only be tried.
    #[inline(always)]
    fn switch_to(&mut self, index: usize) -> Option<&mut State> {
        if self.link.as_ref().is_none_or(|(held, _)| *held != index) {
            self.link = Some((index, self.shared.links.try_lock(index)?));
        }
        self.core = None;
        self.link.as_mut().map(|(_, state)| &mut **state)
    }

    /// Starts a send. Returns `None` if it has already ended well.
    #[inline(always)]
    pub(crate) fn send(&mut self, message: &Outgoing, body: &Bytes) -> Result<Option<OpId>> {
        let (mut head, shared) = (Head { len: body.len(), ..Head::default() }, self.shared);
        let core = self.core();
        let admitted = core.admit(message, &mut head)?;
        let Some(state) = core.idle_link(admitted, &head).and_then(|link| self.switch_to(link))
        else {
            let body = Body::Bytes(body.clone());
            return Ok(Some(self.core().queue_send(message, admitted, &head, body)));
        };
        if !state.try_send(admitted.peer, &head, body) {
            let id = shared.lock_bare().await_link(message, admitted);
            self.queue(admitted.peer, &head, body, id);
            return Ok(Some(id));
        }
        if state.outruns_driver() {
            shared.poller.wake();
        }
        Ok(None)
    }

    #[inline(never)]
    fn queue(&mut self, peer: usize, &head: &Head, body: &Bytes, id: OpId) {
        let (index, mut state) = self.link.take().expect("it has just refused the frame");
        let frame = Frame { head, body: Body::Bytes(body.clone()) };
        state.carry_out(Command::Send(peer, frame, Some(id)));
        self.shared.settle_link(index, state);
    }

    /// Receives a member's next message with no operation, if it is there and the receive admits it. It may
    /// be in the core's queue, or be next in the link. The last step is the core's.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        expected: Expected,
        suits: impl Fn(&Label) -> bool,
        may_linger: bool,
    ) -> Option<Arrival> {
        if self.shared.is_due_to_poll() {
            self.release();
            self.shared.keep_links();
        }
        let mut frames = 0;
        loop {
            let (looks, core) =
                (if may_linger { self.shared.looks_before_waiting() } else { 1 }, self.core());
            let (peer, link) = match core.take(expected, &suits)? {
                Next::Queued(arrival) => return Some(arrival),
                // What the core has left to do may be what the peer waits for.
                Next::Link(..) if frames == MOST_FRAMES || looks > 1 && !core.is_settled() => {
                    return None;
                }
                Next::Link(peer, link) => (peer, link),
            };
            let mut head = Head::default();
            let body = self.read(peer, link, &mut head, looks)?;
            let core = self.core();
            if suits(&Label::of(expected.from, &head))
                && core.predict(expected, None, peer, &head, &body)
            {
                return Some(Arrival::taken(expected.from, &head, body, core.progress()));
            }
            core.on_unpredicted(peer, &mut head, body);
            frames += 1;
        }
    }

    /// Looks for the message of a receive that nobody has polled yet, and collects the receive if
    /// that ends it. Gives `None` if it is not one that a single link could end.
    #[inline(always)]
    pub(crate) fn pull(
        &mut self,
        id: OpId,
        looks: u32,
        outcome: &mut Outcome,
    ) -> Option<Poll<Result<()>>> {
        let Some((peer, link)) = self.core().link_for(id) else {
            return Some(self.core().collect(id, None, outcome)).filter(Poll::is_ready);
        };
        let mut head = Head::default();
        let Some(body) = self.read(peer, link, &mut head, looks) else {
            return Some(Poll::Pending);
        };
        Some(self.core().end_with(id, peer, &mut head, body, outcome))
    }

    /// A peer's next frame, if the link has it whole within `looks` looks. The last step is the core's.
    #[inline(always)]
    fn read(&mut self, peer: usize, link: usize, head: &mut Head, looks: u32) -> Option<Bytes> {
        let body = self.switch_to(link)?.try_recv(peer, head, looks);
        self.core();
        body
    }
}

impl Drop for Access<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}
