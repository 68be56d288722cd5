//! Sends: straight to the link while there is room, held back here while there is none.

use super::ops::Purpose;
use super::{Engine, OpId, Outcome, Route, Unreceived};
use crate::core::transfer::credit;
use crate::error::{self, Error, Result};
use crate::payload::Parcel;
use crate::wire::{Frame, Head, Lane, Signal};

/// A send that waits for room.
pub(super) struct Held {
    op: OpId,
    context: u64,
    member: usize,
    frame: Frame,
}

/// The sender's state for one member on one lane.
#[derive(Default)]
pub(super) struct Outbound {
    started: u64,
    sent: u64,
    /// Tags that the member waits for although its budget is full, and that are not held here.
    wanted: Vec<Option<u64>>,
    /// Whether the member takes no new messages.
    is_stopped: bool,
}

impl Outbound {
    #[inline]
    fn note_sent(&mut self) {
        self.sent += 1;
        self.wanted.clear();
    }
}

impl Engine {
    /// Starts a send. Returns `None` if it has already ended well.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        route: Route,
        to: usize,
        tag: u64,
        parcel: Parcel,
    ) -> Result<Option<OpId>> {
        self.try_send(route, to, tag, parcel)
            .map_err(|error| self.explain(error, route, &Purpose::Send { to, tag }))
    }

    #[inline(always)]
    fn try_send(
        &mut self,
        route: Route,
        to: usize,
        tag: u64,
        parcel: Parcel,
    ) -> Result<Option<OpId>> {
        let Route { context: id, lane, .. } = route;
        let Parcel { kind, bytes, trace } = parcel;
        self.check_running()?;
        let context = self.contexts.usable(id)?;
        context.group.check(to)?;
        if let Some(reason) = context.failure_for(lane, Some(tag)) {
            return Err(reason.clone().into());
        }
        let (peer, remote) = context.group.address(to);
        let (state, len) = (context.lane_mut(lane), bytes.len());
        let stamp = if lane == Lane::Collective { state.calls.stamp(tag) } else { None };
        let outbound = state.outbound(to);

        let receiver = &mut self.peers[peer];
        if receiver.is_gone() || outbound.is_stopped {
            return Err(self.absence(peer));
        }
        let most = self.roster.infos[peer].max_message;
        if len > most {
            let name = self.roster.name(peer);
            return Err(error::limit(format!(
                "{len} bytes are more than the {most} that {name} accepts; raise RANKWIRE_MAX_MESSAGE"
            )));
        }
        let goes = receiver.held.is_empty() && receiver.credit.has_room()
            || outbound.wanted.iter().any(|wanted| wanted.is_none_or(|wanted| wanted == tag));
        if !goes && lane == Lane::Direct && !receiver.held.is_empty() && self.held > self.send_queue
        {
            let limit = self.send_queue;
            return Err(error::limit(format!(
                "more than {limit} bytes of sends wait for room; await them, or raise RANKWIRE_SEND_QUEUE"
            )));
        }
        let head = Head {
            lane,
            len,
            context: remote,
            kind: kind.fingerprint,
            tag,
            seq: outbound.started,
            stamp,
            trace: trace.map(|trace| *trace),
            ..Head::default()
        };
        let mut frame = Frame { head, body: bytes };
        outbound.started += 1;
        if goes {
            outbound.note_sent();
            receiver.credit.spend(credit::cost(len));
        }

        self.moves += 1;
        self.define(peer, kind.fingerprint, |engine| {
            if kind.is_untold() { engine.kind(kind.fingerprint) } else { kind.clone() }.to_string()
        });
        if let Some(stamp) = stamp {
            self.define_call(peer, id, tag, stamp);
        }
        let op = self.ops.next_id();
        if !goes {
            self.held += credit::cost(len);
            self.peers[peer].held.push_back(Held { op, context: id, member: to, frame });
        } else if self.emit(peer, &mut frame, Some(op)) {
            return Ok(None);
        }
        Ok(Some(self.start(route, Purpose::Send { to, tag })))
    }

    /// An operation for a send that has failed at once, so that dropping it is noticed.
    #[cold]
    pub(crate) fn failed_send(&mut self, route: Route, to: usize, tag: u64, error: Error) -> OpId {
        let op = self.start(route, Purpose::Send { to, tag });
        self.complete(op, Err(error));
        op
    }

    /// Nobody will hear that a send has failed because its receiver had finished.
    #[cold]
    pub(super) fn note_unsent(&mut self, route: Route, to: usize, tag: u64) {
        if let Some(context) =
            self.contexts.open.get(route.context).filter(|_| route.lane == Lane::Direct)
        {
            let (peer, remote) = context.group.address(to);
            self.unsent.add(peer, remote, Unreceived::one(tag, Some(&context.group.name)));
        }
    }

    pub(super) fn on_stop_sending(&mut self, peer: usize, id: u64, reply_to: u64) {
        let count = self.contexts.open.get_mut(id).and_then(|context| {
            let member = context.group.rank_of(peer)?;
            let outbound = context.lane_mut(Lane::Direct).outbound(member);
            outbound.is_stopped = true;
            Some(outbound.started)
        });
        self.signal(peer, &Signal::FinalCount { context: reply_to, count: count.unwrap_or(0) });
    }

    pub(super) fn on_credit(&mut self, peer: usize, bytes: u64) {
        self.peers[peer].credit.refund(bytes);
        while self.peers[peer].credit.has_room() && self.let_go(peer, 0) {}
    }

    /// Sends, past the budget, the first held message for each receive that waits.
    pub(super) fn on_want(
        &mut self,
        peer: usize,
        id: u64,
        lane: Lane,
        seen: u64,
        tags: Vec<Option<u64>>,
    ) {
        let Some(context) = self.contexts.open.get_mut(id) else { return };
        let Some(member) = context.group.rank_of(peer) else { return };
        let outbound = context.lane_mut(lane).outbound(member);
        if outbound.sent != seen {
            return;
        }
        // Whatever is sent below clears these again, and its arrival brings a new list.
        outbound.wanted.extend(&tags);
        outbound.wanted.sort_unstable();
        outbound.wanted.dedup();
        for tag in tags {
            if let Some(index) = self.first_held(peer, id, lane, tag) {
                self.let_go(peer, index);
            }
        }
    }

    pub(super) fn first_held(
        &self,
        peer: usize,
        context: u64,
        lane: Lane,
        tag: Option<u64>,
    ) -> Option<usize> {
        self.peers[peer].held.iter().position(|held| {
            held.context == context
                && held.frame.head.lane == lane
                && tag.is_none_or(|tag| tag == held.frame.head.tag)
        })
    }

    /// Sends the held message at `index`, and returns whether there was one.
    pub(super) fn let_go(&mut self, peer: usize, index: usize) -> bool {
        let Some(Held { op, context, member, mut frame }) = self.unhold(peer, index) else {
            return false;
        };
        self.peers[peer].credit.spend(credit::cost(frame.head.len));
        if let Some(context) = self.contexts.open.get_mut(context) {
            context.lane_mut(frame.head.lane).outbound(member).note_sent();
        }
        if self.emit(peer, &mut frame, Some(op)) {
            self.complete(op, Ok(Outcome::Done));
        }
        true
    }

    fn unhold(&mut self, peer: usize, index: usize) -> Option<Held> {
        let held = self.peers[peer].held.remove(index)?;
        self.held -= credit::cost(held.frame.head.len);
        Some(held)
    }

    pub(super) fn held_at(&self, peer: usize, op: OpId) -> Option<usize> {
        self.peers[peer].held.binary_search_by_key(&op, |held| held.op).ok()
    }

    /// Forgets a send that has failed, if it is still held.
    pub(super) fn withdraw(&mut self, context: u64, member: usize, op: OpId) {
        let Some(context) = self.contexts.open.get(context) else { return };
        let (peer, _) = context.group.address(member);
        if let Some(index) = self.held_at(peer, op) {
            self.unhold(peer, index);
        }
    }
}
