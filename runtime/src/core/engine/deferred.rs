//! Receives that are not posted until something could tell the difference.
//!
//! A program often starts several receives and then waits for them in order. If each message is the next in its
//! sender's ring by then, [prediction](super::prediction) takes it, and the receive never needs an operation.
//! All are posted before a later receive is, before a message is matched, and before a sender is told what is wanted.

use rustc_hash::FxHashMap;

use super::{Engine, Expected};
use crate::core::SHARED_MEMORY;
use crate::core::operations::{Purpose, Route, Selector};
use crate::core::transfer::Label;
use crate::wire::{Head, OpId};

/// It bounds the work of posting them.
const MOST_DEFERRED: usize = 256;

/// Names a receive that has been deferred, whether or not it has been posted since.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    number: u64,
    /// Whom it waits for.
    pub peer: usize,
}

#[derive(Default)]
pub(super) struct Deferred {
    /// Oldest first. Those before `next` have ended or been posted.
    receives: Vec<Receive>,
    next: usize,
    /// How many tickets there have been.
    tickets: u64,
    posted: FxHashMap<u64, OpId>,
}

#[derive(Clone, Copy)]
struct Receive {
    ticket: Ticket,
    route: Route,
    from: usize,
    tag: Option<u64>,
}

impl Deferred {
    #[inline(always)]
    fn if_first(&self, ticket: Ticket) -> Option<&Receive> {
        self.receives.get(self.next).filter(|first| first.ticket.number == ticket.number)
    }
}

impl Engine {
    /// Starts a receive of any type and length with no operation, if its message is yet to be read from a ring.
    #[inline(always)]
    pub(crate) fn defer(&mut self, route: Route, from: usize, tag: Option<u64>) -> Option<Ticket> {
        let peer = match self.deferred.receives[self.deferred.next..] {
            // What held for that one still does, or it would have been posted.
            [.., last] if (last.route.comm, last.from) == (route.comm, from) => last.ticket.peer,
            [_, ..] => self.unread_peer(route, from)?,
            [] => {
                self.deferred.receives.clear();
                self.deferred.next = 0;
                self.unread_peer(route, from)?
            }
        };
        let Deferred { receives, tickets, .. } = &mut self.deferred;
        (receives.len() < MOST_DEFERRED).then_some(())?;
        let ticket = Ticket { number: *tickets, peer };
        receives.push(Receive { ticket, route, from, tag });
        *tickets += 1;
        self.progress += 1;
        Some(ticket)
    }

    /// A member as a peer, if its next message will come through a ring unasked.
    #[inline(always)]
    fn unread_peer(&self, route: Route, from: usize) -> Option<usize> {
        let comm = self.comms.get(route.comm)?;
        comm.group().members.get(from).copied().filter(|&peer| {
            self.outbox.link(peer) == Some(SHARED_MEMORY)
                && !comm.matcher(route.lane).has_queued(from)
                && !self.receiver.is_asking()
        })
    }

    /// Whether a receive is still deferred, and no other is before it.
    #[inline(always)]
    pub(crate) fn is_first(&self, ticket: Ticket) -> bool {
        self.deferred.if_first(ticket).is_some()
    }

    /// Ends a deferred receive if its peer's next frame, which is whole, is its message. Otherwise nothing changes.
    #[inline(always)]
    pub(crate) fn end_deferred(&mut self, ticket: Ticket, head: &Head) -> Option<Label> {
        let &Receive { route, from, tag, .. } = self.deferred.if_first(ticket)?;
        // Accepting a message may post the others.
        self.deferred.next += 1;
        if self.accept_if_expected(
            Expected::new(route, from, tag),
            None,
            ticket.peer,
            head,
            head.len,
        ) {
            return Some(Label::of(from, head));
        }
        self.deferred.next -= 1;
        None
    }

    /// Trades a ticket for the operation of its receive.
    pub(crate) fn redeem(&mut self, ticket: Ticket) -> OpId {
        self.post_deferred();
        self.deferred.posted.remove(&ticket.number).expect("a ticket is used once")
    }

    #[inline(always)]
    pub(super) fn post_deferred(&mut self) {
        if self.deferred.next < self.deferred.receives.len() {
            self.post_all();
        }
    }

    #[inline(never)]
    fn post_all(&mut self) {
        // They all count as gone at once, so that posting one does not post the later ones first.
        let end = self.deferred.receives.len();
        for place in std::mem::replace(&mut self.deferred.next, end)..end {
            let Receive { ticket, route, from, tag } = self.deferred.receives[place];
            let started = self.receive(route, Selector::new(Some(from), tag));
            let id =
                started.unwrap_or_else(|error| self.start_failed(route, Purpose::Nothing, error));
            self.deferred.posted.insert(ticket.number, id);
        }
    }
}
