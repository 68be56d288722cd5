//! A caller's own way to the core and a link, for a few steps in a row.
//!
//! A small send goes straight to the link, and a receive takes its message straight from there if it is
//! the next that the link has. The steps of one collective share their locks. The core's is released
//! whenever the link works.

use std::task::Poll;

use parking_lot::MutexGuard;

use super::Shared;
use super::links::State;
use crate::core::{
    Arrival, Engine, Expected, Group, Label, NETWORK, Next, Outcome, Outgoing, SHARED_MEMORY,
    Ticket,
};
use crate::error::Result;
use crate::link::Sendable;
use crate::memory::Bytes;
use crate::wire::{Body, Command, Frame, Head, OpId};

/// A receive reads the link at most this often.
const MOST_READS: usize = 5;
/// The looks at one ring that take under a microsecond.
const LINGERING_LOOKS: u32 = 32;

/// Dropping it does what the core has left to be done, if the last step was the core's.
pub(crate) struct Access<'a> {
    shared: &'a Shared,
    link: Option<(usize, MutexGuard<'a, State>)>,
    core: Option<MutexGuard<'a, Engine>>,
}

impl Shared {
    /// Takes some steps, and releases the locks.
    #[inline(always)]
    pub(crate) fn with_access<T>(&self, steps: impl FnOnce(&mut Access) -> T) -> T {
        let mut access = self.access();
        let output = steps(&mut access);
        access.release();
        // It holds nothing, and a call of its drop would cost as much as a step.
        std::mem::forget(access);
        output
    }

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
    pub(crate) fn send(
        &mut self,
        group: &Group,
        message: &Outgoing,
        body: &(impl Sendable + ?Sized),
    ) -> Result<Option<OpId>> {
        if let Some(&peer) = group.members.get(message.to) {
            self.shared.links.next_lines.prefetch(peer);
        }
        let (mut head, shared) =
            (Head { len: body.as_ref().len(), ..Head::default() }, self.shared);
        let core = self.core();
        let admitted = core.admit(message, &mut head)?;
        let Some(state) = core.idle_link(admitted, &head).and_then(|link| self.switch_to(link))
        else {
            let body = Body::Bytes(body.to_bytes());
            return Ok(Some(self.core().queue_send(message, admitted, &head, body)));
        };
        if !state.try_send(admitted.peer, &head, body) {
            let id = shared.lock_bare().await_link(message, admitted);
            self.queue(admitted.peer, &head, body.to_bytes(), id);
            return Ok(Some(id));
        }
        if state.outruns_driver() {
            shared.poller.wake();
        }
        // That one encrypts, so others get their turn between two sends.
        if self.link.take_if(|(link, _)| *link == NETWORK).is_some() {
            shared.links.attend_to_network();
        }
        Ok(None)
    }

    #[inline(never)]
    fn queue(&mut self, peer: usize, &head: &Head, body: Bytes, id: OpId) {
        let (index, mut state) = self.link.take().expect("it has just refused the frame");
        let frame = Frame { head, body: Body::Bytes(body) };
        state.carry_out(Command::Send(peer, frame, Some(id)));
        self.shared.settle_link(index, state);
    }

    /// Receives a member's next message with no operation, if it is there and the receive admits it. It may
    /// be in the core's queue, or be next in the link. The last step is the core's.
    #[inline(always)]
    pub(crate) fn try_receive(
        &mut self,
        expected: Expected,
        suits: impl Fn(&Label) -> bool,
        mut may_linger: bool,
    ) -> Option<Arrival> {
        let mut looks = 1;
        for _ in 0..MOST_READS {
            if !self.shared.poller.is_taken() {
                self.keep_links();
            }
            let (peer, link) = match self.core().next_message(expected, &suits)? {
                Next::Queued(arrival) => return Some(arrival),
                Next::Link(peer, link) => (peer, link),
            };
            let mut head = Head::default();
            let Some(body) = self.read(peer, link, &mut head, std::mem::replace(&mut looks, 1))
            else {
                looks = may_linger.then(|| self.wait_a_moment())??;
                may_linger = looks == 1;
                continue;
            };
            let core = self.core();
            if suits(&Label::of(expected.from, &head))
                && core.accept_if_expected(expected, None, peer, &head, body.len())
            {
                return Some(Arrival::taken(expected.from, &head, body, core.progress()));
            }
            core.on_unexpected(peer, &mut head, body);
        }
        self.core();
        None
    }

    /// A waiter that finds its messages with no poll must poll now and then, or the driver takes the links.
    /// That is as it should be if the rank has other work.
    #[cold]
    fn keep_links(&mut self) {
        if self.shared.may_keep_links() && self.has_no_other_work(0) {
            self.release();
            self.shared.keep_links();
        }
    }

    /// Whether all that the rank has to do is to wait for one message, with so many `operations` of its own.
    #[inline(always)]
    fn has_no_other_work(&mut self, operations: usize) -> bool {
        self.shared.has_no_work_but_rings() && self.core().is_quiet(operations)
    }

    /// Whether looking at one ring may take the place of polling.
    #[inline(always)]
    fn may_linger(&mut self, operations: usize) -> bool {
        self.shared.may_linger() && self.has_no_other_work(operations)
    }

    /// Gives how often to look again for a collective's message, if at all. With no core to spare, its sender may
    /// need this one first.
    #[inline(always)]
    fn wait_a_moment(&mut self) -> Option<u32> {
        self.may_linger(0).then(|| {
            if self.shared.cores.ranks_per_core == 1 {
                return LINGERING_LOOKS;
            }
            self.release();
            self.shared.yield_core();
            1
        })
    }

    /// Lingers for the message of a receive that nobody has polled yet, and collects the receive if it has
    /// ended. Gives `None` if it has done neither.
    #[inline(always)]
    pub(crate) fn linger(&mut self, id: OpId, outcome: &mut Outcome) -> Option<Poll<Result<()>>> {
        let lingers = self.shared.cores.ranks_per_core == 1 && self.may_linger(1);
        let Some((peer, link)) = self.core().link_for(id).filter(|_| lingers) else {
            return Some(self.core().collect(id, None, outcome)).filter(Poll::is_ready);
        };
        let mut head = Head::default();
        let Some(body) = self.read(peer, link, &mut head, LINGERING_LOOKS) else {
            return Some(Poll::Pending);
        };
        Some(self.core().end_with(id, peer, &mut head, body, outcome))
    }

    /// Ends a deferred receive if its message is next in its ring within `looks` looks, and shows the body there to
    /// `read`. Any other frame stays.
    #[inline(always)]
    pub(crate) fn take_deferred(
        &mut self,
        ticket: Ticket,
        looks: u32,
        read: impl Fn(&[u8]),
    ) -> Option<Label> {
        let (shared, mut label, mut is_settled) = (self.shared, None, true);
        // A thread that has not polled for a while must go on to do so, or the driver takes the links.
        (shared.poller.is_taken() && !shared.process.has_forked_into_this()).then_some(())?;
        self.switch_to(SHARED_MEMORY)?.try_peek(ticket.peer, looks, &mut |head, body| {
            let mut core = shared.lock_bare();
            label = core.end_deferred(ticket, head);
            is_settled = core.is_settled();
            drop(core);
            label.is_some().then(|| read(body)).is_some()
        });
        if !is_settled {
            self.core();
        }
        label
    }

    /// The same for a message that may come within a moment.
    #[inline(always)]
    pub(crate) fn linger_for_deferred(
        &mut self,
        ticket: Ticket,
        read: impl Fn(&[u8]),
    ) -> Option<Label> {
        let lingers = self.shared.cores.ranks_per_core == 1
            && self.may_linger(0)
            && self.core().is_first(ticket);
        lingers.then(|| self.take_deferred(ticket, LINGERING_LOOKS, read))?
    }

    /// A peer's next frame, if the link has it whole within `looks` looks. The last step is the core's.
    #[inline(always)]
    fn read(&mut self, peer: usize, link: usize, head: &mut Head, looks: u32) -> Option<Bytes> {
        self.shared.links.can_be_read(link).then_some(())?;
        let body = self.switch_to(link)?.try_recv(peer, head, looks);
        self.core();
        body
    }

    /// Whether it holds no lock.
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.link.is_none() && self.core.is_none()
    }
}

impl Drop for Access<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}
