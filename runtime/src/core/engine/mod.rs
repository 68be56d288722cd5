//! Holds the parts of the core, and passes each call and each event to those that it concerns.
//!
//! Handlers do not call each other in circles. What one sets off, such as a frame to this rank
//! itself or the review of an operation, is queued and done by [`Engine::settle`].

mod bodies;
mod collectives;
mod comms;
mod deferred;
mod events;
mod failure;
mod finish;
mod prediction;
mod receive;
mod revoke;
mod send;
mod tick;
mod wants;

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use deferred::Deferred;
pub(crate) use deferred::Ticket;
pub(crate) use prediction::{Expected, Next};
pub(crate) use send::Outgoing;

use super::comm::{Comms, Digests};
use super::diagnose::View;
use super::membership::{Membership, Shutdown};
use super::names::Names;
use super::operations::{Operations, Outcome, Purpose, Route, Stage};
use super::outbox::{LINKS, Outbox};
use super::transfer::{Bodies, Counts, Matches, Receiver, Sender};
use super::wakers::Wakers;
use crate::bootstrap::Roster;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::wire::{Command, Kind, OpId, Wait};

/// One call reviews at most this many operations, so that bad news for very many holds no lock for long.
const REVIEWS: usize = 256;

pub(crate) struct Engine {
    roster: Arc<Roster>,
    names: Names,
    outbox: Outbox,
    sender: Sender,
    receiver: Receiver,
    bodies: Bodies,
    /// The user's messages that have been thrown away.
    unreceived: Counts,
    comms: Comms,
    digests: Digests,
    ops: Operations,
    deferred: Deferred,
    membership: Membership,
    shutdown: Shutdown,
    /// The limit on sends that wait for room.
    send_queue: u64,
    /// The sum of all ticks.
    now: Duration,
    /// Counts what shows that the program is getting on. Pings do not.
    progress: u64,
    running_collectives: usize,
    finish: Option<OpId>,
    /// Empty between calls. It is kept for its memory.
    matches: Matches,
}

impl Engine {
    pub(crate) fn new(roster: Arc<Roster>, settings: &Settings) -> Self {
        Self {
            names: Names::default(),
            outbox: Outbox::new(&roster),
            sender: Sender::new(&roster),
            receiver: Receiver::new(&roster),
            bodies: Bodies::default(),
            unreceived: Counts::default(),
            comms: Comms::default(),
            digests: Digests::default(),
            ops: Operations::new(),
            deferred: Deferred::default(),
            membership: Membership::new(roster.clone(), settings.peer_timeout),
            shutdown: Shutdown::default(),
            send_queue: settings.limits.send_queue as u64,
            now: Duration::ZERO,
            progress: 0,
            running_collectives: 0,
            finish: None,
            matches: Vec::new(),
            roster,
        }
    }

    fn view(&self) -> View<'_> {
        View {
            ops: &self.ops,
            comms: &self.comms,
            sender: &self.sender,
            membership: &self.membership,
            shutdown: &self.shutdown,
        }
    }

    /// Whether the last call has left nothing to do.
    #[inline(always)]
    pub(crate) fn is_settled(&self) -> bool {
        self.outbox.is_empty()
            & !(self.receiver.has_changes()
                | self.ops.has_wakers()
                | self.comms.has_unused()
                | self.shutdown.has_started()
                | self.has_chores())
    }

    /// Does what the last call left over. Returns whether there is [output](Self::take_wakers) or a
    /// [chore](Self::has_chores).
    #[inline(always)]
    pub(crate) fn settle(&mut self) -> bool {
        if self.outbox.has_loopback()
            | self.receiver.has_changes()
            | self.ops.has_doubtful()
            | self.comms.has_unused()
            | self.shutdown.has_started()
        {
            self.work_off();
        }
        self.ops.has_wakers() | self.outbox.has_commands().contains(&true) | self.has_chores()
    }

    #[cold]
    fn work_off(&mut self) {
        let mut reviews = 0..REVIEWS;
        loop {
            if let Some((frame, receipt)) = self.outbox.next_loopback() {
                self.on_loopback(frame, receipt);
            } else if self.receiver.has_changes() {
                self.receiver.tell_changes(&mut self.outbox);
            } else if self.ops.has_doubtful() {
                let Some(op) = reviews.next().and_then(|_| self.ops.next_doubtful()) else {
                    return;
                };
                self.review(op);
            } else if let Some(comm) = self.comms.next_unused() {
                self.close_comm(comm);
            } else if !self.advance_finish() {
                return;
            }
        }
    }

    /// Whether work is left that nothing from outside will set off.
    #[inline]
    pub(crate) fn has_chores(&self) -> bool {
        self.ops.has_doubtful() | self.membership.has_exit_news()
    }

    /// Moves the wakers to the end of `list`, and returns whether one is for a request of the user's.
    #[inline]
    pub(crate) fn take_wakers(&mut self, list: &mut Wakers) -> bool {
        self.ops.take_wakers(list)
    }

    #[inline]
    pub(crate) fn has_commands(&self) -> [bool; LINKS] {
        self.outbox.has_commands()
    }

    /// Trades a link's commands for an `empty` list. The caller must hold that link's lock until it
    /// has carried them out.
    #[inline]
    pub(crate) fn take_commands(&mut self, link: usize, empty: &mut Vec<Command>) {
        self.outbox.take_commands(link, empty);
    }

    #[inline(always)]
    fn start(&mut self, route: Route, purpose: Purpose, peer: Option<usize>) -> OpId {
        self.progress += 1;
        self.comms.hold(route.comm);
        self.ops.start(route, purpose, peer, self.now)
    }

    /// An operation for something that has failed at once.
    #[cold]
    fn start_failed(&mut self, route: Route, purpose: Purpose, error: Error) -> OpId {
        let id = self.start(route, purpose, None);
        self.complete(id, Err(error));
        id
    }

    #[inline(always)]
    fn complete(&mut self, id: OpId, outcome: Result<Outcome>) {
        self.progress += 1;
        if self.ops.complete(id, outcome) {
            self.abandon(id);
        }
    }

    /// Ends an operation with an error, and takes it out of the queue that it is in.
    #[cold]
    fn fail(&mut self, id: OpId, error: Error) {
        let Some(op) = self.ops.pending(id) else { return };
        let error = self.view().explain(error, op.route, &op.purpose);
        match op.purpose {
            Purpose::Send { .. } => self.withdraw(id),
            Purpose::Receive(_) => self.cancel(id, false),
            Purpose::Watch(_) | Purpose::Finish | Purpose::Nothing => {}
        }
        self.complete(id, Err(error));
    }

    /// Takes an operation's outcome, or arranges for any `waker` to hear of it.
    #[inline(always)]
    pub(crate) fn collect(
        &mut self,
        id: OpId,
        waker: Option<&Waker>,
        outcome: &mut Outcome,
    ) -> Poll<Result<()>> {
        let Some(comm) = self.ops.ended(id, waker) else { return Poll::Pending };
        self.comms.release(comm);
        Poll::Ready(self.ops.free(id, outcome))
    }

    /// Nobody will collect the operation: a send goes on, and a receive gives its message back.
    #[inline(never)]
    pub(crate) fn abandon(&mut self, id: OpId) {
        let Some(op) = self.ops.get(id) else { return };
        let (route, send) = (
            op.route,
            if let Purpose::Send { to, tag, .. } = op.purpose { Some((to, tag)) } else { None },
        );
        if let Some(op) = self.ops.pending_mut(id) {
            op.is_abandoned = true;
            let is_receive = matches!(op.purpose, Purpose::Receive(_));
            self.ops.forget_waker(id);
            if is_receive {
                self.cancel(id, true);
            } else if send.is_some() {
                return;
            }
        }
        let mut outcome = Outcome::Done;
        match (self.ops.remove(id, &mut outcome), outcome, send) {
            (_, Outcome::Message(arrival), _) => self.put_back(route.comm, route.lane, arrival),
            (Err(Error::Finished { .. }), _, Some((to, tag))) => self.note_unsent(route, to, tag),
            _ => {}
        }
        self.comms.release(route.comm);
    }

    /// Abandons a receive that still waits for a match, and returns whether it has.
    pub(crate) fn abandon_if_unmatched(&mut self, id: OpId) -> bool {
        let is_unmatched = self.ops.pending(id).is_some_and(|op| op.stage == Stage::Posted);
        is_unmatched.then(|| self.abandon(id)).is_some()
    }

    /// The type that a peer has told under this fingerprint.
    pub(crate) fn kind(&self, fingerprint: u64) -> Kind {
        self.names.kind(fingerprint)
    }

    /// Whether a send is waiting, or a body is coming.
    pub(crate) fn is_mid_body(&self) -> bool {
        self.ops.has_pending_sends() || self.bodies.are_coming()
    }

    /// It changes whenever the program gets on.
    #[inline]
    pub(crate) fn progress(&self) -> u64 {
        self.progress
    }

    /// What the rank waits for, oldest first.
    pub(crate) fn waits(&self) -> Vec<Wait> {
        self.view().waits()
    }
}
