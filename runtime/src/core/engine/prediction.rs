//! Header prediction, as in TCP: a receive checks whether the frame that it has read is the plain next
//! message that it expects. If so, matching has nothing to decide, and only the counts remain. Any other
//! frame takes the usual way.

use std::task::Poll;

use super::Engine;
use crate::core::operations::{Outcome, Route, Stage};
use crate::core::transfer::{Arrival, Label};
use crate::error::Result;
use crate::memory::Bytes;
use crate::wire::{Class, Head, Lane, OpId, Permit};

/// The message that a receive from one member expects.
#[derive(Clone, Copy)]
pub(crate) struct Expected {
    comm: u64,
    lane: Lane,
    pub from: usize,
    tag: Option<u64>,
}

/// Where a member's next message is.
pub(crate) enum Next {
    /// It has been taken from the queue.
    Queued(Arrival),
    /// It will come from this peer on this link.
    Link(usize, usize),
}

impl Expected {
    #[inline(always)]
    pub(crate) fn new(route: Route, from: usize, tag: Option<u64>) -> Self {
        Self { comm: route.comm, lane: route.lane, from, tag }
    }
}

impl Engine {
    /// Receives a member's oldest message with no operation, if all of it is there, it has this tag and it
    /// `suits` the receive. Gives `None` if it takes an operation to find out more.
    #[inline(always)]
    pub(crate) fn next_message(
        &mut self,
        expected: Expected,
        suits: impl FnOnce(&Label) -> bool,
    ) -> Option<Next> {
        let Expected { comm: id, lane, from, tag } = expected;
        if lane == Lane::Direct {
            self.post_deferred();
        }
        let comm = self.comms.get_mut(id)?;
        let &peer = comm.group().members.get(from)?;
        if self.membership.is_halted() || comm.failure_for(lane, tag).is_some() {
            return None;
        }
        let matcher = comm.matcher_mut(lane);
        if !matcher.has_queued(from) {
            return Some(Next::Link(peer, self.outbox.link(peer)?));
        }
        let is_wanted = |label: &Label| tag.is_none_or(|tag| tag == label.tag) && suits(label);
        let mut arrival = matcher.take_oldest(from, is_wanted)?;
        self.progress += 1;
        self.settle_with_sender(peer, id, lane, &mut arrival, Class::Matched);
        Some(Next::Queued(arrival))
    }

    /// The peer and the link that a receive waits for, if it names one.
    #[inline(always)]
    pub(crate) fn link_for(&self, id: OpId) -> Option<(usize, usize)> {
        let peer = self.ops.pending(id).filter(|op| op.stage == Stage::Posted)?.peer()?;
        Some((peer, self.outbox.link(peer)?))
    }

    /// Whether it has nothing to do, and waits for nothing but so many `operations`.
    #[inline(always)]
    pub(crate) fn is_quiet(&self, operations: usize) -> bool {
        self.ops.pending_count() <= operations && !self.bodies.are_coming() && self.is_settled()
    }

    /// Acts on the frame that a receive has read, and collects the receive if it has ended.
    #[inline(always)]
    pub(crate) fn end_with(
        &mut self,
        id: OpId,
        peer: usize,
        head: &mut Head,
        body: Bytes,
        outcome: &mut Outcome,
    ) -> Poll<Result<()>> {
        if let Some(op) =
            self.ops.pending(id).filter(|op| op.stage == Stage::Posted && !op.has_waker())
            && let selector = op.selector()
            && let Some(from) = selector.from
            && !selector.is_probe
            && selector.suits(&Label::of(from, head))
            && self.accept_if_expected(
                Expected::new(op.route, from, selector.tag),
                Some(id),
                peer,
                head,
                body.len(),
            )
        {
            self.comms.release(head.comm);
            let result = self.ops.remove(id, outcome);
            *outcome = Outcome::Message(Arrival::taken(from, head, body, self.progress));
            return Poll::Ready(result);
        }
        self.on_unexpected(peer, head, body);
        self.collect(id, None, outcome)
    }

    /// Counts a frame as arrived and received if it is the message for a new receive, or for one that is
    /// `posted`. Returns whether it is. Otherwise it must be given to [`Self::on_unexpected`].
    #[inline(always)]
    pub(crate) fn accept_if_expected(
        &mut self,
        expected: Expected,
        posted: Option<OpId>,
        peer: usize,
        head: &Head,
        len: usize,
    ) -> bool {
        let Expected { comm: id, lane, from, tag } = expected;
        let is_plain = head.class == Class::Data
            && head.permit == Permit::Credit
            && !head.is_synchronous
            && head.signature.is_none()
            && head.len == len;
        let is_wanted =
            head.comm == id && head.lane == lane && tag.is_none_or(|tag| tag == head.tag);
        // The two have met, since a message comes after the name of its type.
        if !(is_plain && is_wanted && self.membership.hear(peer, &mut self.outbox)) {
            return false;
        }
        let Some(comm) = self.comms.get_mut(id) else { return false };
        let agrees = if lane == Lane::Collective {
            let (theirs, mine) =
                (self.receiver.repeated(peer, head), comm.calls(lane).signature(head.tag));
            matches!((theirs, mine), (Some(theirs), Some(mine)) if mine.agrees_with(theirs))
        } else {
            !head.repeats
        };
        if !agrees
            || comm.foreigner().is_some()
            || comm.failure_for(lane, Some(head.tag)).is_some()
            || !comm.matcher_mut(lane).pass(from, head.seq, posted)
        {
            return false;
        }
        self.progress += 1;
        if let Some(posted) = posted {
            self.change_wants(posted, -1);
        }
        self.receiver.passed(peer, head.len, &mut self.outbox);
        if self.receiver.must_start_asking(peer) {
            self.start_asking(peer);
        }
        true
    }

    #[inline(never)]
    pub(crate) fn on_unexpected(&mut self, peer: usize, head: &mut Head, body: Bytes) {
        self.on_frame(peer, head, body);
    }
}
