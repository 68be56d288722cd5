//! Sends: straight to the link while there is room, held back while there is none.

use super::Engine;
use crate::core::ACTORS;
use crate::core::operations::{Op, Outcome, Purpose, Route, Stage};
use crate::core::outbox::Outbox;
use crate::error::{self, Error, Result};
use crate::wire::{
    Body, Class, Frame, Head, Kind, LONGEST_PACK, Lane, OpId, Signal, TraceContext, Unreceived,
};

/// A message to be sent, without its body.
pub(crate) struct Outgoing {
    pub route: Route,
    /// The receiver's rank in the communicator.
    pub to: usize,
    pub tag: u64,
    pub kind: Kind,
    pub trace: Option<Box<TraceContext>>,
    /// Whether the send ends only once a receive has matched it.
    pub is_synchronous: bool,
}

/// A message that has its place in the order. Its frame must be [queued](Engine::queue_send) before
/// the lock is released, or else be given to the [idle link](Engine::idle_link) under that link's lock.
#[derive(Clone, Copy)]
pub(crate) struct Admitted {
    pub peer: usize,
    may_leave: bool,
}

impl Outgoing {
    fn purpose(&self) -> Purpose {
        Purpose::Send { to: self.to, tag: self.tag, is_synchronous: self.is_synchronous }
    }
}

#[cold]
fn is_pack(kind: Kind, len: usize) -> bool {
    kind == Kind::packed() && len <= LONGEST_PACK
}

#[cold]
fn add_trace(outbox: &mut Outbox, peer: usize, trace: &TraceContext, head: &mut Head) {
    trace.put_in(head);
    if !trace.state().is_empty() {
        outbox.signal(peer, &Signal::TraceState { span: trace.span, state: trace.state().into() });
    }
}

#[cold]
fn too_many(limit: u64) -> Error {
    error::limit(format!(
        "more than {limit} bytes of sends wait for room; await them, or raise RANKWIRE_SEND_QUEUE"
    ))
}

impl Engine {
    /// Starts a send that a link must work at.
    pub(crate) fn send(&mut self, message: &Outgoing, body: Body) -> Result<OpId> {
        let mut head = Head { len: body.len(), ..Head::default() };
        let admitted = self.admit(message, &mut head)?;
        Ok(self.queue_send(message, admitted, &head, body))
    }

    /// Checks a message, and fills in its `head`, of which only the length is given.
    #[inline(always)]
    pub(crate) fn admit(&mut self, message: &Outgoing, head: &mut Head) -> Result<Admitted> {
        self.try_admit(message, head)
            .map_err(|error| self.view().explain(error, message.route, &message.purpose()))
    }

    #[inline(always)]
    fn try_admit(&mut self, message: &Outgoing, head: &mut Head) -> Result<Admitted> {
        let Outgoing { route: Route { comm: id, lane, .. }, to, tag, kind, .. } = *message;
        self.membership.check_running()?;
        let comm = self.comms.usable(id)?;
        comm.group().check(to)?;
        if let Some((reason, _)) = comm.failure_for(lane, Some(tag)) {
            return Err(reason.clone().into());
        }
        let (peer, remote) = comm.group().address(to);
        let started = comm.started(lane, to);
        if self.membership.is_gone(peer) {
            return Err(self.membership.absence(peer));
        }
        if head.len > self.roster.infos[peer].max_message && !is_pack(kind, head.len) {
            return Err(self.too_long(peer, head.len));
        }
        (head.lane, head.comm, head.kind, head.tag) = (lane, remote, kind.fingerprint, tag);
        (head.seq, head.is_synchronous) = (*started, message.is_synchronous);
        if let Some(trace) = &message.trace {
            add_trace(&mut self.outbox, peer, trace, head);
        }
        let (may_leave, limit) = (self.sender.admit(peer, head), self.send_queue);
        if !may_leave
            && lane == Lane::Direct
            // Actors have their own limits, and never more than one send held for a peer.
            && id != ACTORS
            && self.sender.backlog(peer).is_some_and(|cost| cost > limit)
        {
            return Err(too_many(limit));
        }
        *started += 1;

        self.progress += 1;
        self.outbox.define(peer, kind.fingerprint, || {
            if kind.is_untold() { self.names.kind(kind.fingerprint) } else { kind }.to_string()
        });
        if lane == Lane::Collective
            && let Some(signature) = comm.calls(lane).signature(tag)
            && !(may_leave && self.outbox.repeat(peer, signature, head))
        {
            head.signature = self.introduce(peer, id, tag);
        }
        if may_leave {
            self.outbox.sequence(peer, head);
        }
        Ok(Admitted { peer, may_leave })
    }

    #[cold]
    fn too_long(&self, peer: usize, len: usize) -> Error {
        let (most, name) = (self.roster.infos[peer].max_message, self.roster.name(peer));
        error::limit(format!(
            "{len} bytes are more than the {most} that {name} accepts; raise RANKWIRE_MAX_MESSAGE"
        ))
    }

    /// The link that the caller may give the frame to itself, because nothing must go before it.
    #[inline]
    pub(crate) fn idle_link(&self, admitted: Admitted, head: &Head) -> Option<usize> {
        self.outbox.idle_link(admitted.peer).filter(|_| admitted.may_leave && !head.is_synchronous)
    }

    /// Starts the operation for a frame, and queues the frame for its link or holds it back.
    #[inline(never)]
    pub(crate) fn queue_send(
        &mut self,
        message: &Outgoing,
        admitted: Admitted,
        &head: &Head,
        body: Body,
    ) -> OpId {
        let frame = Frame { head, body };
        let Admitted { peer, may_leave } = admitted;
        let id = self.start(message.route, message.purpose(), Some(peer));
        if frame.head.is_synchronous {
            self.sender.await_match(peer, &frame.head, id);
            self.ops.pending_mut(id).expect("it has just started").stage =
                Stage::Synchronous { seq: frame.head.seq, is_halfway: false };
        }
        if may_leave {
            self.outbox.queue(peer, frame, Some(id))
        } else {
            self.sender.hold(peer, id, frame)
        }
        id
    }

    /// Starts the operation for a frame that the idle link could not take at once. The lock has been
    /// released since the frame was admitted, so there may have been bad news.
    #[inline(never)]
    pub(crate) fn await_link(&mut self, message: &Outgoing, admitted: Admitted) -> OpId {
        let id = self.start(message.route, message.purpose(), Some(admitted.peer));
        self.review(id);
        id
    }

    /// An operation for a send that has failed at once, so that dropping it is noticed.
    #[cold]
    pub(crate) fn failed_send(&mut self, message: &Outgoing, error: Error) -> OpId {
        self.start_failed(message.route, message.purpose(), error)
    }

    /// The link has taken a send, or a synchronous one has been matched. That one needs both.
    #[inline]
    pub(super) fn advance_send(&mut self, id: OpId) {
        match self.ops.pending_mut(id) {
            Some(Op {
                stage: Stage::Synchronous { is_halfway: is_halfway @ false, .. }, ..
            }) => *is_halfway = true,
            Some(_) => self.complete(id, Ok(Outcome::Done)),
            None => {}
        }
    }

    /// A peer has matched a synchronous send, or says that it never will.
    pub(super) fn on_answer(&mut self, peer: usize, head: &Head) {
        let Some(id) = self.sender.take_unmatched(peer, head.comm, head.seq) else { return };
        if head.class == Class::Matched {
            return self.advance_send(id);
        }
        let name = self.roster.name(peer);
        let error = error::finished(
            peer,
            format!("{name} has finished or dropped the communicator without receiving it"),
        );
        self.fail(id, error);
    }

    /// Forgets a send that is about to fail.
    pub(super) fn withdraw(&mut self, id: OpId) {
        let Some((op, peer)) = self.ops.pending(id).and_then(|op| Some((op, op.peer()?))) else {
            return;
        };
        self.sender.withdraw(peer, id);
        if let (Stage::Synchronous { seq, .. }, Purpose::Send { to, .. }, Some(comm)) =
            (op.stage, &op.purpose, self.comms.get(op.route.comm))
        {
            self.sender.take_unmatched(peer, comm.group().address(*to).1, seq);
        }
    }

    /// Nobody will hear that a send has failed because its receiver had finished.
    #[cold]
    pub(super) fn note_unsent(&mut self, route: Route, to: usize, tag: u64) {
        if let Some(comm) = self.comms.get(route.comm).filter(|_| route.lane == Lane::Direct) {
            let (peer, remote) = comm.group().address(to);
            self.shutdown.note_unsent(peer, remote, Unreceived::one(tag, Some(&comm.group().name)));
        }
    }
}
