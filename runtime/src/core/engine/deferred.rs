//! Receives that are not posted until something could tell the difference.
//!
//! A program often starts several receives and then waits for them in order. If each message is the next in its
//! sender's ring by then, [prediction](super::prediction) takes it, and the receive never needs an operation.
//! All are posted before a later receive is, before a message is matched, and before a sender is told what is wanted.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Engine, Expected};
use crate::core::SHARED_MEMORY;
use crate::core::operations::{Route, Selector};
use crate::core::transfer::Label;
use crate::memory::Bytes;
use crate::wire::{Head, OpId};

/// It bounds the work of posting them.
const MOST_DEFERRED: usize = 256;

/// Names a receive that has been deferred, whether or not it has been posted since.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
pub(super) struct Deferred {
    /// Oldest first, with the ticket of the first.
    unposted: VecDeque<Receive>,
    first: u64,
    posted: FxHashMap<Ticket, OpId>,
}

#[derive(Clone, Copy)]
struct Receive {
    route: Route,
    from: usize,
    tag: Option<u64>,
    peer: usize,
}

impl Deferred {
    #[inline(always)]
    fn if_first(&self, ticket: Ticket) -> Option<&Receive> {
        self.unposted.front().filter(|_| ticket.0 == self.first)
    }
}

impl Engine {
    /// Starts a receive of any type and length with no operation, if its message is yet to be read from a ring.
    #[inline(always)]
    pub(crate) fn defer(&mut self, route: Route, from: usize, tag: Option<u64>) -> Option<Ticket> {
        let (comm, Deferred { unposted, first, .. }) =
            (self.comms.get(route.comm)?, &mut self.deferred);
        let &peer = comm.group().members.get(from)?;
        let may_wait = self.outbox.link(peer) == Some(SHARED_MEMORY)
            && !comm.matcher(route.lane).has_queued(from)
            && !self.receiver.is_asking()
            && unposted.len() < MOST_DEFERRED;
        may_wait.then(|| {
            self.progress += 1;
            unposted.push_back(Receive { route, from, tag, peer });
            Ticket(*first + unposted.len() as u64 - 1)
        })
    }

    /// The peer whose next frame may end a receive, if no other is deferred before that.
    #[inline(always)]
    pub(crate) fn sender_of(&self, ticket: Ticket) -> Option<usize> {
        self.deferred.if_first(ticket).map(|receive| receive.peer)
    }

    /// Ends a deferred receive if a frame from its sender is its message. Otherwise the frame must be given to
    /// [`Self::on_unexpected`].
    #[inline(always)]
    pub(crate) fn end_deferred(
        &mut self,
        ticket: Ticket,
        head: &Head,
        body: &Bytes,
    ) -> Option<Label> {
        let receive @ Receive { route, from, tag, peer } = *self.deferred.if_first(ticket)?;
        // Accepting a message may post the others.
        self.deferred.unposted.pop_front();
        self.deferred.first += 1;
        if self.accept_if_expected(Expected::new(route, from, tag), None, peer, head, body) {
            return Some(Label::of(from, head));
        }
        self.deferred.unposted.push_front(receive);
        self.deferred.first -= 1;
        None
    }

    /// Trades a ticket for the operation of its receive.
    pub(crate) fn redeem(&mut self, ticket: Ticket) -> OpId {
        self.post_deferred();
        self.deferred.posted.remove(&ticket).expect("a ticket is used once")
    }

    #[inline(always)]
    pub(super) fn post_deferred(&mut self) {
        if !self.deferred.unposted.is_empty() {
            self.post_all();
        }
    }

    #[inline(never)]
    fn post_all(&mut self) {
        // With the list taken out, posting one does not post the later ones first.
        let mut unposted = std::mem::take(&mut self.deferred.unposted);
        for Receive { route, from, tag, .. } in unposted.drain(..) {
            let id = self.receive_or_fail(route, Selector::new(Some(from), tag));
            self.deferred.posted.insert(Ticket(self.deferred.first), id);
            self.deferred.first += 1;
        }
        self.deferred.unposted = unposted;
    }
}
