//! Receives, and the messages that arrive for them.

use super::Engine;
use crate::core::comm::{Early, Group};
use crate::core::operations::{Outcome, Purpose, Route, Selector, Stage};
use crate::core::transfer::{Arrival, Content, Label, Match, Matcher, Matches, Posted, Taker};
use crate::error::{self, Result};
use crate::wire::{Class, Frame, Head, Lane, OpId, Signal, Unreceived};

impl Engine {
    /// Starts a receive or a probe.
    #[inline(always)]
    pub(crate) fn receive(&mut self, route: Route, selector: Selector) -> Result<OpId> {
        self.post_deferred();
        match self.sender_for(route, &selector) {
            Ok(peer) => {
                let (from, receive) = (selector.from, selector.posted());
                let id = self.start(route, Purpose::Receive(selector), peer);
                self.post(route, from, receive(id));
                Ok(id)
            }
            Err(error) => Err(self.view().explain(error, route, &Purpose::Receive(selector))),
        }
    }

    /// An operation for a receive that has taken its message, so that dropping it puts that back.
    #[inline(always)]
    pub(crate) fn keep_for_collection(&mut self, route: Route, arrival: Arrival) -> OpId {
        self.comms.hold(route.comm);
        self.ops.start_ended(route, Outcome::Message(arrival))
    }

    /// Checks a receive, and gives the rank of the world that it names.
    #[inline(always)]
    fn sender_for(&mut self, route: Route, selector: &Selector) -> Result<Option<usize>> {
        self.membership.check_running()?;
        let comm = self.comms.usable(route.comm)?;
        selector.from.map_or(Ok(()), |from| comm.group().check(from))?;
        match comm.failure_for(route.lane, selector.tag) {
            Some((reason, _)) => Err(reason.clone().into()),
            None => Ok(selector.from.map(|from| comm.group().members[from])),
        }
    }

    /// Gives a receive to the matcher. If that has no message for it, the receive waits there.
    #[inline(always)]
    pub(super) fn post(&mut self, route: Route, from: Option<usize>, receive: Posted) {
        let comm = &mut self.comms[route.comm];
        if let Some(matched) = comm.matcher_mut(route.lane).post(from, receive, &mut self.matches) {
            return self.on_match(route.comm, route.lane, receive.op, matched);
        }
        let is_gone = |peer| self.membership.is_gone(peer);
        let may_be_hopeless = match from {
            Some(from) => {
                is_gone(comm.group().members[from]) || comm.matcher(route.lane).has_dropped(from)
            }
            None => comm.next_sender(is_gone).is_none(),
        };
        if may_be_hopeless {
            self.ops.doubt(vec![receive.op]);
        }
        if from.is_none() {
            self.comms.note_wildcard(route.comm);
        }
        self.ops.pending_mut(receive.op).expect("only a pending receive is posted").stage =
            Stage::Posted;
        self.change_wants(receive.op, 1);
        self.resolve(route.comm, route.lane);
    }

    /// A message's head has come from a peer, with its body or with the number of a transfer.
    /// [`Self::accept_if_expected`] must turn away any message for which this would do more than count.
    #[inline(never)]
    pub(super) fn on_message(&mut self, peer: usize, head: &mut Head, content: Content) {
        if let Err(malformed) = self.receiver.arrived(peer, head) {
            return self.notice_loss(peer, malformed.to_string(), false);
        }
        if self.roster.is_foreign(peer) {
            let executable = |rank: usize| self.roster.infos[rank].executable;
            head.kind =
                self.names.import(head.kind, executable(peer) ^ executable(self.roster.rank));
        }
        if head.lane == Lane::Direct {
            self.post_deferred();
        }
        self.deliver(peer, head, content);
        if self.receiver.must_start_asking(peer) {
            self.start_asking(peer);
        }
    }

    #[inline(always)]
    pub(super) fn deliver(&mut self, peer: usize, head: &Head, content: Content) {
        let Head { comm: id, lane, tag, seq, .. } = *head;
        let member =
            self.comms.get_mut(id).and_then(|comm| Some((comm.group().rank_of(peer)?, comm)));
        let Some((source, mut comm)) = member else {
            return self.deliver_early(peer, head, content);
        };
        if let Some(signature) = &head.signature
            && !comm.calls_mut(Lane::Collective).check(tag, peer, signature, true)
        {
            self.disagree(id, tag, (peer, *signature));
            comm = &mut self.comms[id];
        }
        if comm.failure_for(lane, Some(tag)).is_some() {
            // A receive that is about to fail must not take it.
            return self.throw_away(peer, id, lane, Arrival::new(source, head, content, 0));
        }
        // An arrival is large, so it is made only where it goes.
        self.progress += 1;
        let (matcher, order) = (comm.matcher_mut(lane), self.progress);
        let arrival = || Arrival::new(source, head, content, order);
        let is_in_order = matcher.arrive_in_order(source, seq);
        if is_in_order && let Some(op) = matcher.taker(Label::of(source, head), &mut self.matches) {
            self.change_wants(op, -1);
            self.on_taken(peer, id, lane, op, arrival());
            return self.resolve(id, lane);
        } else if is_in_order {
            matcher.queue(arrival());
        } else if let Err(malformed) = matcher.arrive_among_gaps(arrival(), &mut self.matches) {
            return self.notice_loss(peer, malformed.to_string(), false);
        }
        if comm.is_unwanted(lane, tag) {
            self.throw_away_queued(id, lane, source, seq);
            // It may have closed a gap.
            while lane == Lane::Direct
                && let Some(arrival) = self.comms[id].matcher_mut(lane).take_first(source)
            {
                self.throw_away(peer, id, lane, arrival);
            }
        }
        self.resolve(id, lane);
    }

    /// A message has come for a communicator that is not open, or from a rank that is not in it.
    #[cold]
    fn deliver_early(&mut self, peer: usize, head: &Head, content: Content) {
        match self.comms.forming(head.comm) {
            Some(early) => early.push((peer, Early::Message(*head, content))),
            None => self.throw_away(peer, head.comm, head.lane, Arrival::new(0, head, content, 0)),
        }
    }

    #[cold]
    fn throw_away_queued(&mut self, id: u64, lane: Lane, source: usize, seq: u64) {
        let comm = &mut self.comms[id];
        // An early message may be kept for a receive that stands behind another.
        if !comm.matcher(lane).is_early(source, seq)
            && let Some(arrival) = comm.matcher_mut(lane).remove(source, seq)
        {
            let peer = comm.group().members[source];
            self.throw_away(peer, id, lane, arrival);
        }
    }

    /// Acts on the receives that have waited in the matcher, and that it has just matched.
    #[inline(always)]
    fn resolve(&mut self, comm: u64, lane: Lane) {
        if !self.matches.is_empty() {
            self.resolve_matches(comm, lane);
        }
    }

    #[inline(never)]
    fn resolve_matches(&mut self, comm: u64, lane: Lane) {
        // Acting on one may call the matcher again.
        let mut matches = std::mem::take(&mut self.matches);
        for (id, matched) in matches.drain(..) {
            self.change_wants(id, -1);
            self.on_match(comm, lane, id, matched);
        }
        self.matches = matches;
    }

    fn with_matcher(
        &mut self,
        id: u64,
        lane: Lane,
        change: impl FnOnce(&mut Matcher, &mut Matches),
    ) {
        if let Some(comm) = self.comms.get_mut(id) {
            change(comm.matcher_mut(lane), &mut self.matches);
            self.resolve(id, lane);
        }
    }

    #[inline(always)]
    fn on_match(&mut self, comm: u64, lane: Lane, id: OpId, matched: Match) {
        match matched {
            Match::Taken(arrival) => {
                let peer = self.comms[comm].group().members[arrival.label.source];
                self.on_taken(peer, comm, lane, id, arrival);
            }
            Match::Seen(label) => self.on_seen(id, label),
            Match::WrongType(label) | Match::TooLong(label) => self.refuse(id, label),
        }
    }

    #[inline(never)]
    fn on_seen(&mut self, id: OpId, label: Label) {
        self.complete(id, Ok(Outcome::Seen(label)));
    }

    #[inline(always)]
    fn on_taken(&mut self, peer: usize, comm: u64, lane: Lane, id: OpId, mut arrival: Arrival) {
        self.settle_with_sender(peer, comm, lane, &mut arrival, Class::Matched);
        match arrival.content {
            Content::Bytes(_) => self.complete(id, Ok(Outcome::Message(arrival))),
            _ => self.await_body(peer, Taker { op: id, arrival, uses_sink: false }),
        }
    }

    /// Gives the sender its room back and a synchronous send its `answer`, unless that has been done.
    #[inline(always)]
    pub(super) fn settle_with_sender(
        &mut self,
        peer: usize,
        comm: u64,
        lane: Lane,
        arrival: &mut Arrival,
        answer: Class,
    ) {
        if std::mem::take(&mut arrival.is_charged) {
            self.receiver.received(peer, arrival.label.len, &mut self.outbox);
        }
        if std::mem::take(&mut arrival.is_synchronous) {
            self.answer(peer, answer, comm, lane, arrival.seq);
        }
    }

    #[inline(never)]
    fn answer(&mut self, peer: usize, class: Class, comm: u64, lane: Lane, seq: u64) {
        self.outbox.send(
            peer,
            Frame::empty(Head { class, lane, comm, seq, ..Head::default() }),
            None,
        );
    }

    pub(super) fn describe_message(&self, peer: usize, label: Label) -> String {
        format!("the message from {} with tag {}", self.roster.name(peer), label.tag)
    }

    /// Fails a receive that cannot take the message that it has matched.
    #[cold]
    fn refuse(&mut self, id: OpId, label: Label) {
        let op = self.ops.pending_mut(id).expect("it has just matched");
        op.stage = Stage::Started;
        let (comm, kind, capacity) = (op.route.comm, op.selector().kind, op.selector().capacity);
        let what = self.describe_message(self.comms[comm].group().members[label.source], label);
        let error = match kind.filter(|kind| kind.fingerprint != label.kind) {
            Some(expected) => self.names.kind(label.kind).is_not(&expected, what),
            None => error::invalid(format!(
                "{what} has {} bytes, and the receive has room for {capacity} bytes; the message stays where it is",
                label.len
            )),
        };
        self.fail(id, error);
    }

    /// Takes a receive that has not ended out of the matcher, or away from the body that it waits for.
    /// That message goes back in its place if it is to be `kept`, and if it can.
    pub(super) fn cancel(&mut self, id: OpId, is_kept: bool) {
        let Some(op) = self.ops.pending(id) else { return };
        let (route, from) = (op.route, op.selector().from);
        match (op.stage, op.peer()) {
            (Stage::Posted, _) => {
                self.change_wants(id, -1);
                self.with_matcher(route.comm, route.lane, |matcher, matches| {
                    matcher.cancel(from, id, matches)
                });
            }
            (Stage::Matched(number), Some(peer)) => {
                match self.bodies.taker(peer, number).and_then(Option::take) {
                    Some(taker) if is_kept && !taker.uses_sink => {
                        self.put_back(route.comm, route.lane, taker.arrival)
                    }
                    Some(taker) => self.throw_away(peer, route.comm, route.lane, taker.arrival),
                    None => {}
                }
            }
            _ => {}
        }
    }

    /// Returns a message whose receive was dropped to its place.
    pub(super) fn put_back(&mut self, id: u64, lane: Lane, arrival: Arrival) {
        let (Label { source, tag, .. }, seq) = (arrival.label, arrival.seq);
        self.post_deferred();
        if !matches!(arrival.content, Content::InSink) {
            self.with_matcher(id, lane, |matcher, matches| matcher.put_back(arrival, matches));
        }
        if self.comms.get(id).is_some_and(|comm| comm.is_unwanted(lane, tag)) {
            self.throw_away_queued(id, lane, source, seq);
        }
    }

    /// The same for a receive that had no operation, and so has not kept its communicator open.
    pub(crate) fn take_back(&mut self, id: u64, group: &Group, arrival: Arrival) {
        if self.comms.get(id).is_some() {
            return self.put_back(id, Lane::Direct, arrival);
        }
        let Label { source, tag, .. } = arrival.label;
        self.unreceived.add(group.members[source], id, Unreceived::one(tag, Some(&group.name)));
    }

    /// Throws away queued messages that nothing can receive any more. `unwanted` is also told whether
    /// the message is early.
    pub(super) fn discard(&mut self, id: u64, lane: Lane, unwanted: impl Fn(Label, bool) -> bool) {
        let Some(comm) = self.comms.get_mut(id) else { return };
        let group = comm.group().clone();
        for arrival in comm.matcher_mut(lane).discard(unwanted) {
            self.throw_away(group.members[arrival.label.source], id, lane, arrival);
        }
    }

    #[cold]
    pub(super) fn throw_away(&mut self, peer: usize, comm: u64, lane: Lane, mut arrival: Arrival) {
        // A peer's synchronous send fails instead. If nobody hears of that, the peer tells it with its fin.
        if lane == Lane::Direct && (!arrival.is_synchronous || peer == self.roster.rank) {
            let name = self.comms.get(comm).map(|comm| &comm.group().name);
            self.unreceived.add(peer, comm, Unreceived::one(arrival.label.tag, name));
        }
        if let Content::Transfer(number) = arrival.content {
            self.bodies.discard(peer, number);
        }
        // If the communicator has failed, that is what must end a synchronous send.
        if let Some(state) = self.comms.get(comm).filter(|_| arrival.is_synchronous)
            && let Some((reason, from)) = state.failure_for(lane, None).cloned()
            && let Some(member) = state.group().rank_of(peer)
        {
            self.outbox.signal(
                peer,
                &Signal::Revoke { comm: state.group().address(member).1, from, reason },
            );
            arrival.is_synchronous = false;
        }
        self.settle_with_sender(peer, comm, lane, &mut arrival, Class::Refused);
    }
}
